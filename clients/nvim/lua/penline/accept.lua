--- Inserts ghost text into the buffer. The text is pasted, so it joins the current undo step and
--- the `.` register, and bypasses mappings, abbreviations, indentation and formatting.
local ghost = require('penline.ghost')
local positions = require('penline.position')

local M = {}

---@alias penline.AcceptUnit 'all'|'word'|'line'

-- Matches leading whitespace, then punctuation, then keyword characters.
local WORD_PATTERN = [[^\s*\%(\k\@!\S\)*\k*]]

local saved_formatoptions ---@type string?

--- Returns the prefix of `text` that accepting one `unit` inserts.
---@param text string
---@param unit penline.AcceptUnit
---@return string
local function get_accepted_prefix(text, unit)
  if unit == 'word' then
    local single_line_text = text:gsub('[%z\n]', ' ')
    local _, match_end = vim.regex(WORD_PATTERN):match_str(single_line_text)
    return text:sub(1, match_end)
  elseif unit == 'line' then
    return text:match('^%s*[^\n]*')
  end
  return text
end

--- Inserts one `unit` of the suggestion. The keys that `accept_suggestion` feeds call this.
---@param unit penline.AcceptUnit
function M.insert_suggestion(unit)
  if saved_formatoptions then
    vim.bo.formatoptions = saved_formatoptions
    saved_formatoptions = nil
  end
  local suggestion = ghost.get_suggestion()
  if not suggestion then
    return
  end
  local accepted_text = get_accepted_prefix(suggestion.texts[suggestion.index], unit)
  vim.api.nvim_paste(accepted_text, false, -1)
  ghost.set_suggestion(ghost.strip_prefix(suggestion, accepted_text, positions.get_cursor()))
  require('penline.suggest').request_automatic_suggestion()
end

--- Queues keys that insert one `unit` of the suggestion. It does not edit the buffer itself, so it
--- is safe in an expression mapping, where |textlock| applies.
---@param unit penline.AcceptUnit
---@return boolean is_accepted False if no ghost text is visible.
function M.accept_suggestion(unit)
  if not ghost.get_text() then
    return false
  end
  local keys = ''
  -- After a cursor key, Neovim starts a new `.` sequence only when a character is typed.
  if vim.fn.undotree().synced == 1 then
    saved_formatoptions = saved_formatoptions or vim.bo.formatoptions
    vim.bo.formatoptions = ''
    keys = 'x<BS>'
  end
  if vim.api.nvim_get_mode().mode ~= 'i' or vim.o.autocomplete then
    keys = keys .. '<C-x><C-z>' -- Stops Neovim's completion without changing the text.
  end
  keys = keys .. ("<Cmd>lua require('penline.accept').insert_suggestion('%s')<CR>"):format(unit)
  require('penline.keys').feed_keys(keys)
  return true
end

return M
