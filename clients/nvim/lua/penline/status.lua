--- Caches the result of `penline/state` for each buffer, and formats the statusline from it.
local M = {}

---@class penline.ModelStatus
---@field state 'downloading'|'loading'|'ready'|'unloaded'|'error'
---@field model string

---@class penline.StatusSummary
---@field kind 'ready'|'warning'|'busy'|'unloaded'|'error'|'off'|'snoozed'|'excluded'
---@field short_label string Empty if the model is ready and no style, codes or voice is set.
---@field description string

---@class penline.State
---@field enabled boolean
---@field language_enabled boolean
---@field style string
---@field styles penline.PickerEntry[]
---@field actions penline.PickerEntry[]
---@field status? penline.ModelStatus|vim.NIL
---@field summary penline.StatusSummary

---@class penline.StateCacheEntry
---@field sequence_number integer The number of the request that returned `state`, or 0.
---@field state? penline.State Nil until the first response arrives.

local state_cache = {} ---@type table<integer, penline.StateCacheEntry> Keyed by buffer number.
local request_count = 0
local is_downloading = false
local training_progress ---@type lsp.WorkDoneProgressReport?

---@return nil
local function emit_status_changed()
  vim.cmd.redrawstatus({ bang = true })
  vim.api.nvim_exec_autocmds('User', { pattern = 'PenlineStatus', modeline = false })
end

--- Requests and caches the state of `bufnr`. A response never replaces that of a later request.
---@param bufnr integer
---@param on_state? fun(state: penline.State)
local function request_state(bufnr, on_state)
  local server = require('penline.server')
  local entry = state_cache[bufnr] or { sequence_number = 0 }
  state_cache[bufnr] = entry
  if not entry.state then
    emit_status_changed() -- The statusline may now read "starting".
  end
  server.acquire_client(function(client)
    if not vim.api.nvim_buf_is_loaded(bufnr) then
      return
    end
    request_count = request_count + 1
    local sequence_number = request_count
    local uri = require('penline.documents').open_document(client, bufnr)
    server.send_request('penline/state', { textDocument = { uri = uri } }, function(state)
      if sequence_number > entry.sequence_number then
        entry.sequence_number = sequence_number
        entry.state = state
        emit_status_changed()
      end
      if on_state then
        on_state(state)
      end
    end)
  end)
end

--- Requests the state of the current buffer. It starts the server only if `on_state` is given.
---@param on_state? fun(state: penline.State)
function M.refresh_state(on_state)
  local bufnr = vim.api.nvim_get_current_buf()
  local is_document = require('penline.preconditions').is_document(bufnr)
  if is_document and (on_state or require('penline.server').get_client()) then
    request_state(bufnr, on_state)
  end
end

--- Requests the state of each cached buffer that is in a window. A hidden buffer is refreshed when
--- it is entered.
---@return nil
local function refresh_visible_buffers()
  if not require('penline.server').get_client() then
    return
  end
  for bufnr in pairs(state_cache) do
    if not vim.api.nvim_buf_is_loaded(bufnr) then
      state_cache[bufnr] = nil
    elseif #vim.fn.win_findbuf(bufnr) > 0 then
      request_state(bufnr)
    end
  end
end

--- Handles `penline/status`: announces the start of a download, and refreshes the cached states.
---@param model_status penline.ModelStatus
function M.on_model_status(model_status)
  local was_downloading = is_downloading
  is_downloading = model_status.state == 'downloading'
  if is_downloading and not was_downloading then
    require('penline.messages').defer_message(('Downloading %s.'):format(model_status.model))
  end
  refresh_visible_buffers()
end

--- Discards the states that a stopped server returned.
---@return nil
function M.clear_cached_states()
  for bufnr in pairs(state_cache) do
    state_cache[bufnr] = { sequence_number = 0 }
  end
  is_downloading = false
  emit_status_changed()
end

---@param progress? lsp.WorkDoneProgressReport Nil once voice training has ended.
function M.set_training_progress(progress)
  training_progress = progress
  emit_status_changed()
end

--- Returns the last state received for the current buffer.
---@return penline.State?
local function get_cached_state()
  return vim.tbl_get(state_cache, vim.api.nvim_get_current_buf(), 'state')
end

--- Returns the style or action names in the cached state of the current buffer.
---@param field 'styles'|'actions'
---@return string[]
function M.list_cached_names(field)
  local state = get_cached_state()
  return vim.tbl_map(function(entry)
    return entry[1]
  end, state and state[field] or {})
end

--- Returns the note to show at the cursor while a continuation is pending.
---@return string
function M.format_pending_note()
  local state = get_cached_state()
  if state and state.summary.kind == 'busy' then
    return state.summary.short_label .. '…'
  end
  return '…'
end

--- Returns the label of a state that only the client knows, if one applies.
---@return string?
local function get_client_label()
  if training_progress then
    local percentage = training_progress.percentage
    return type(percentage) == 'number' and ('learning %d%%'):format(percentage) or 'learning'
  end
  local client = require('penline.server').get_client()
  if not client then
    return 'stopped'
  elseif not client.initialized then
    return 'starting'
  end
end

--- Returns the statusline text of the current buffer, or '' if it has no state.
---@return string
function M.format_statusline()
  local entry = state_cache[vim.api.nvim_get_current_buf()]
  if not entry then
    return ''
  end
  local label = get_client_label() or entry.state and entry.state.summary.short_label
  if not label then
    return ''
  end
  return label == '' and 'Penline' or 'Penline: ' .. label
end

return M
