--- The public API. Each function loads its dependencies on first call.

--- Assigns `options` to `vim.g.penline`, and sends the new settings to a running server.
---@param options? penline.Options
local function apply_options(options)
  vim.validate('options', options, 'table', true)
  vim.g.penline = options
  if package.loaded['vim.lsp'] then
    vim.lsp.config('penline', {}) -- Invalidates Neovim's cached copy of lsp/penline.lua.
    require('penline.server').send_settings()
  end
end

---@return boolean
local function is_ghost_text_visible()
  return require('penline.ghost').get_text() ~= nil
end

---@return boolean is_accepted
local function accept_suggestion()
  return require('penline.accept').accept_suggestion('all')
end

---@return boolean is_accepted
local function accept_word()
  return require('penline.accept').accept_suggestion('word')
end

---@return boolean is_accepted
local function accept_line()
  return require('penline.accept').accept_suggestion('line')
end

---@return nil
local function show_next_alternative()
  require('penline.suggest').cycle_alternatives(1)
end

---@return nil
local function show_previous_alternative()
  require('penline.suggest').cycle_alternatives(-1)
end

---@return nil
local function dismiss_suggestion()
  require('penline.suggest').dismiss_suggestion()
end

--- Requests the rest of the sentence or paragraph. In Normal mode it first appends, like `a`.
---@return nil
local function request_continuation()
  local error_message = require('penline.preconditions').check_request_allowed()
  if error_message then
    require('penline.messages').show_message(error_message, vim.log.levels.WARN)
  elseif require('penline.position').is_insert_mode() then
    require('penline.suggest').request_continuation()
  else
    local request_keys = "<Cmd>lua require('penline.suggest').request_continuation()<CR>"
    require('penline.keys').feed_keys('<C-\\><C-n>a' .. request_keys)
  end
end

--- Returns the statusline text for the current buffer. It is empty until the server is launched.
---@return string
local function format_statusline()
  return require('penline.status').format_statusline()
end

return {
  setup = apply_options,
  visible = is_ghost_text_visible,
  accept = accept_suggestion,
  accept_word = accept_word,
  accept_line = accept_line,
  next = show_next_alternative,
  previous = show_previous_alternative,
  dismiss = dismiss_suggestion,
  continue = request_continuation,
  statusline = format_statusline,
}
