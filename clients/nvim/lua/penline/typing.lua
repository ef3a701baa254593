--- Tracks Insert mode, and distinguishes typed edits from macros and cursor movement.
local cursor_reporter = require('penline.cursor_reporter')
local documents = require('penline.documents')
local ghost = require('penline.ghost')
local positions = require('penline.position')
local preconditions = require('penline.preconditions')
local suggest = require('penline.suggest')

local M = {}

local key_listener_namespace = vim.api.nvim_create_namespace('penline.typing')
local is_processing_typed_keys = false
local previous_cursor ---@type penline.Position?

--- Runs as a scheduled callback, so the typeahead is empty and its autocommands have fired.
---@return nil
local function end_key_batch()
  M.update_suggestion()
  is_processing_typed_keys = false
end

--- Marks the edits until the typeahead is empty as typed. Earlier edits are sent first: merged with
--- a pending paste, a keystroke would be classified by the server as part of that paste.
---@return nil
local function begin_key_batch()
  if not is_processing_typed_keys then
    is_processing_typed_keys = true
    vim.schedule(end_key_batch)
    documents.flush_buffer_changes(vim.api.nvim_get_current_buf())
  end
end

---@param typed_keys string The keys that the user pressed. Empty for a key from a macro or mapping.
local function on_key(_, typed_keys)
  if typed_keys ~= '' then
    begin_key_batch()
  end
end

---@return boolean
local function is_menu_item_selected()
  return vim.fn.pumvisible() == 1 and vim.fn.complete_info({ 'selected' }).selected >= 0
end

---@return boolean
local function can_request_suggestion()
  return is_processing_typed_keys
    and preconditions.is_document(0)
    and not preconditions.check_suggestions_allowed()
    and not is_menu_item_selected()
    and not preconditions.is_builtin_completion_enabled()
end

--- Redraws the ghost text after an edit or a cursor movement. A typed edit also requests a
--- suggestion; any other change only reports the cursor.
---@return nil
function M.update_suggestion()
  local cursor = positions.get_cursor()
  if not positions.is_insert_mode() or vim.deep_equal(cursor, previous_cursor) then
    return
  end
  local has_text_changed = not previous_cursor
    or previous_cursor.bufnr ~= cursor.bufnr
    or previous_cursor.changedtick ~= cursor.changedtick
  previous_cursor = cursor
  ghost.redraw_suggestion()
  if suggest.is_cursor_handled() then
    return
  elseif has_text_changed and can_request_suggestion() then
    suggest.request_automatic_suggestion()
  else
    suggest.cancel_request()
    cursor_reporter.schedule_report()
  end
end

---@param previous_mode string
function M.on_insert_enter(previous_mode)
  previous_cursor = nil
  vim.on_key(on_key, key_listener_namespace)
  -- Insert mode resumes from "ni*" after CTRL-O, and from "c" after CTRL-R =.
  local is_resumed = vim.startswith(previous_mode, 'ni') or previous_mode == 'c'
  if not is_resumed and vim.fn.reg_executing() == '' then
    begin_key_batch()
  end
end

---@return nil
function M.on_insert_leave()
  vim.on_key(nil, key_listener_namespace)
  suggest.clear_suggestion()
end

return M
