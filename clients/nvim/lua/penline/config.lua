--- Reads and validates the options in `vim.g.penline`.
local M = {}

---@alias penline.Action 'accept'|'accept_word'|'accept_line'|'next'|'previous'|'dismiss'|'continue'

---@class penline.Options
---@field cmd? string|string[] The path of the `penline` executable, or a full command line.
---@field keys? false|table<penline.Action, string|false>
---@field [string] any Every other key is a server setting.

---@type table<penline.Action, string>
M.default_keys = {
  accept = '<Tab>',
  accept_word = '<M-Right>',
  accept_line = '<M-Down>',
  next = '<M-]>',
  previous = '<M-[>',
  dismiss = '<C-]>',
  continue = '<M-Bslash>',
}

---@param value any
---@return boolean
local function is_nonempty_string(value)
  return type(value) == 'string' and value ~= ''
end

---@param value any
---@return string
local function format_value(value)
  return vim.inspect(value, { newline = ' ', indent = '' })
end

---@param options any
---@return string? error_message
local function validate_options(options)
  if type(options) ~= 'table' then
    return ('vim.g.penline must be a table, got %s.'):format(format_value(options))
  end
  local cmd, keys = options.cmd, options.keys
  local is_command_line = vim.islist(cmd) and #cmd > 0 and vim.iter(cmd):all(is_nonempty_string)
  if cmd ~= nil and not is_nonempty_string(cmd) and not is_command_line then
    return ('`cmd` must be a path or a list of strings, got %s.'):format(format_value(cmd))
  end
  if keys and type(keys) ~= 'table' then
    return ('`keys` must be a table or false, got %s.'):format(format_value(keys))
  end
  for action, key in pairs(keys or {}) do
    if not M.default_keys[action] then
      return ('`keys.%s` is not an action. See :help penline-keys.'):format(action)
    elseif key ~= false and not is_nonempty_string(key) then
      local template = '`keys.%s` must be a key such as "<C-y>", or false, got %s.'
      return template:format(action, format_value(key))
    end
  end
end

--- Returns the first error in `vim.g.penline`. The server does not start while there is one.
---@return string? error_message
function M.get_validation_error()
  return validate_options(vim.g.penline or {})
end

--- Returns `vim.g.penline`, or an empty table if it is unset or invalid.
---@return penline.Options
function M.get_options()
  if M.get_validation_error() then
    return {}
  end
  return vim.g.penline or {}
end

--- Returns only the server settings that the user set, so that config.toml supplies the others.
---@return table<string, any>
function M.get_server_settings()
  local settings = vim.empty_dict()
  for name, value in pairs(M.get_options()) do
    if name ~= 'cmd' and name ~= 'keys' then
      settings[name] = vim.deep_equal(value, {}) and vim.empty_dict() or value
    end
  end
  return settings
end

return M
