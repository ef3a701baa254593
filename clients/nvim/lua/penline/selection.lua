--- Captures the range of a rewrite or draft: the Visual selection, a line range or the cursor.
local create_position = require('penline.position').create_position

local M = {}

---@alias penline.LineRange [integer, integer] The first and last line numbers of a command's range.

---@class penline.Selection
---@field start_position penline.Position
---@field end_position penline.Position Exclusive.

--- Returns the selection between two marks. A blockwise selection is treated as linewise.
---@param start_mark string
---@param end_mark string
---@param visual_mode string
---@return penline.Selection
local function get_visual_selection(start_mark, end_mark, visual_mode)
  local options = { type = visual_mode == 'v' and 'v' or 'V' }
  local regions = vim.fn.getregionpos(vim.fn.getpos(start_mark), vim.fn.getpos(end_mark), options)
  local _, start_line, start_column = unpack(regions[1][1])
  local _, end_line, end_column = unpack(regions[#regions][2])
  return {
    start_position = create_position(start_line, math.max(start_column - 1, 0)),
    end_position = create_position(end_line, end_column),
  }
end

--- Returns the selection and leaves Visual mode. With no Visual selection and no `line_range`, it
--- returns an empty selection at the cursor.
---@param line_range? penline.LineRange
---@return penline.Selection
function M.capture_selection(line_range)
  local mode = vim.fn.mode()
  if mode:match('^[vV\22]') then
    local selection = get_visual_selection('v', '.', mode)
    vim.cmd.normal({ vim.keycode('<Esc>'), bang = true })
    return selection
  elseif not line_range then
    local cursor = create_position(unpack(vim.api.nvim_win_get_cursor(0)))
    return { start_position = cursor, end_position = cursor }
  end
  local start_line, end_line = unpack(line_range)
  if start_line == vim.fn.line("'<") and end_line == vim.fn.line("'>") then
    return get_visual_selection("'<", "'>", vim.fn.visualmode())
  end
  return {
    start_position = create_position(start_line, 0),
    end_position = create_position(end_line, vim.v.maxcol - 1),
  }
end

return M
