--- Wraps ghost text to the window width. Neovim truncates virtual lines, and with 'nowrap' it also
--- truncates inline virtual text.
local M = {}

--- Splits `text` after the last word that fits in `available_width`. A word wider than `row_width`
--- is split at a character boundary.
---@param text string
---@param available_width number The free cells in the current row.
---@param row_width integer The cells in a full row.
---@return string row
---@return string remainder
local function split_at_width(text, available_width, row_width)
  if vim.api.nvim_strwidth(text) <= available_width then
    return text, ''
  end
  local used_width, byte_count, last_word_end = 0, 0, 0
  for _, character in ipairs(vim.fn.split(text, [[\zs]])) do
    used_width = used_width + vim.api.nvim_strwidth(character)
    -- A full row takes at least one character, so that wrapping terminates.
    local can_split = byte_count > 0 or available_width < row_width
    if used_width > available_width and can_split then
      break
    end
    byte_count = byte_count + #character
    if character == ' ' then
      last_word_end = byte_count
    end
  end
  local next_word = text:match('^%S*', last_word_end + 1)
  local split_index = vim.api.nvim_strwidth(next_word) > row_width and byte_count or last_word_end
  return text:sub(1, split_index), text:sub(split_index + 1)
end

--- Returns the cells that ghost text can use at the cursor while `line_suffix` stays visible.
---@param line_suffix string
---@param window_width integer
---@param is_inline boolean
---@return number
local function get_first_row_width(line_suffix, window_width, is_inline)
  if is_inline and vim.wo.wrap then
    return math.huge
  end
  local available_width = window_width - vim.fn.wincol() + 1
  local suffix_width = vim.api.nvim_strwidth(line_suffix)
  if suffix_width < available_width then
    return available_width - suffix_width
  end
  return math.floor(available_width / 2)
end

--- Expands the tabs in `line`, and converts other control characters to caret notation.
---@param line string
---@return string
function M.escape_control_characters(line)
  local expanded_line = line:gsub('\t', (' '):rep(vim.bo.tabstop)):gsub('%z', '^@')
  return vim.fn.strtrans(expanded_line)
end

--- Splits `text` into screen rows. The first row starts at the cursor; the others go below it.
---@param text string
---@param line_suffix string The text after the cursor on its line.
---@param is_inline boolean Whether the first row is inline virtual text, which wraps with its line.
---@return string[]
function M.wrap_text(text, line_suffix, is_inline)
  local window_info = vim.fn.getwininfo(vim.api.nvim_get_current_win())[1]
  local row_width = math.max(window_info.width - window_info.textoff, 1)
  local available_width = get_first_row_width(line_suffix, window_info.width, is_inline)
  local rows = {}
  for line in vim.gsplit(text, '\n', { plain = true }) do
    local remainder = M.escape_control_characters(line)
    repeat
      rows[#rows + 1], remainder = split_at_width(remainder, available_width, row_width)
      available_width = row_width
    until remainder == ''
  end
  return rows
end

return M
