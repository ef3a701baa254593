--- Snapshots of an insertion position in a buffer.
local M = {}

---@class penline.Position
---@field bufnr integer
---@field changedtick integer
---@field row integer Zero-based.
---@field line_prefix string The text of the line before the position.
---@field line_suffix string The text of the line after the position.

---@return boolean
function M.is_insert_mode()
  return vim.startswith(vim.api.nvim_get_mode().mode, 'i')
end

--- Returns the position at `line_number` and `column` in the current buffer.
---@param line_number integer One-based.
---@param column integer A zero-based byte offset.
---@return penline.Position
function M.create_position(line_number, column)
  local line = vim.api.nvim_buf_get_lines(0, line_number - 1, line_number, true)[1]
  return {
    bufnr = vim.api.nvim_get_current_buf(),
    changedtick = vim.api.nvim_buf_get_changedtick(0),
    row = line_number - 1,
    line_prefix = line:sub(1, column),
    line_suffix = line:sub(column + 1),
  }
end

--- Returns the cursor position. Outside Insert mode it is after the character under the cursor,
--- where the last insertion ended.
---@return penline.Position
function M.get_cursor()
  local line_number, column = unpack(vim.api.nvim_win_get_cursor(0))
  local line = vim.api.nvim_get_current_line()
  if not M.is_insert_mode() and column < #line then
    column = column + 1 + vim.str_utf_end(line, column + 1)
  end
  -- `line_number` is 0 during a +command at startup.
  return M.create_position(math.max(line_number, 1), column)
end

--- Returns whether the buffer of `position` is loaded and unchanged since the snapshot.
---@param position penline.Position
---@return boolean
function M.is_up_to_date(position)
  return vim.api.nvim_buf_is_loaded(position.bufnr)
    and vim.api.nvim_buf_get_changedtick(position.bufnr) == position.changedtick
end

--- Returns whether Insert mode is active and the cursor and its buffer still match `position`.
---@param position penline.Position
---@return boolean
function M.is_inserting_at(position)
  return M.is_insert_mode() and vim.deep_equal(position, M.get_cursor())
end

--- Returns the text inserted between `old_position` and `new_position`, or nil if the line changed
--- in any other way.
---@param old_position penline.Position
---@param new_position penline.Position
---@return string?
function M.get_inserted_text(old_position, new_position)
  local is_same_line = old_position.bufnr == new_position.bufnr
    and old_position.row == new_position.row
    and old_position.line_suffix == new_position.line_suffix
  if is_same_line and vim.startswith(new_position.line_prefix, old_position.line_prefix) then
    return new_position.line_prefix:sub(#old_position.line_prefix + 1)
  end
end

return M
