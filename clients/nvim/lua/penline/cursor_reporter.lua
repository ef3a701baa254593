--- Sends debounced `penline/cursor` notifications, so that the model prefills the cursor's context.
local positions = require('penline.position')
local preconditions = require('penline.preconditions')

local M = {}

local DEBOUNCE_MS = 120

local debounce_timer = assert(vim.uv.new_timer())
local reported_position ---@type penline.Position?

---@param position penline.Position
---@return boolean
local function has_buffer_changed(position)
  return not reported_position or reported_position.bufnr ~= position.bufnr
end

---@return nil
local function report_cursor()
  local cursor = positions.get_cursor()
  if not preconditions.is_document(cursor.bufnr) or vim.deep_equal(cursor, reported_position) then
    return
  end
  local server = require('penline.server')
  local is_empty_unnamed_buffer = vim.api.nvim_buf_get_name(0) == ''
    and vim.fn.line('$') == 1
    and cursor.line_prefix == ''
  if is_empty_unnamed_buffer and not server.get_client() then
    return -- Starting `nvim` without a file must not load a model.
  end
  local needs_state_refresh = has_buffer_changed(cursor)
  reported_position = cursor
  server.send_position_notification('penline/cursor', cursor)
  if needs_state_refresh then
    require('penline.status').refresh_state()
  end
end

--- Reports the cursor once it has not moved for `DEBOUNCE_MS`.
---@return nil
function M.schedule_report()
  debounce_timer:start(DEBOUNCE_MS, 0, vim.schedule_wrap(report_cursor))
end

--- Schedules a report even if the cursor has not moved, because the model may have been unloaded.
---@return nil
function M.on_focus()
  reported_position = nil
  M.schedule_report()
end

--- Cancels the scheduled report, because a completion request sends `position` to the server.
---@param position penline.Position
function M.mark_position_reported(position)
  debounce_timer:stop()
  if has_buffer_changed(position) then
    vim.schedule(require('penline.status').refresh_state)
  end
  reported_position = position
end

return M
