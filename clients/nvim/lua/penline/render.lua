--- Renders ghost text as an extmark.
local layout = require('penline.layout')

local M = {}

-- Inline virtual text makes Neovim measure its line several times per keystroke, so longer lines
-- use an overlay.
local MAX_INLINE_LINE_BYTES = 20000
local MAX_UTF8_CHARACTER_BYTES = 4

local namespace = vim.api.nvim_create_namespace('penline')
local rendered_bufnr ---@type integer?

vim.api.nvim_set_hl(0, 'PenlineGhost', { link = 'ComplHint', default = true })
vim.api.nvim_set_hl(0, 'PenlineNote', { link = 'ComplHintMore', default = true })

---@return nil
function M.clear_ghost_text()
  if rendered_bufnr and vim.api.nvim_buf_is_valid(rendered_bufnr) then
    vim.api.nvim_buf_clear_namespace(rendered_bufnr, namespace, 0, -1)
  end
  rendered_bufnr = nil
end

--- Scrolls until `virtual_line_count` lines fit below `row`. Neovim does not scroll for virtual
--- lines below the last row of the window.
---@param row integer
---@param virtual_line_count integer
local function reveal_virtual_lines(row, virtual_line_count)
  local max_height = vim.fn.winheight(0) - virtual_line_count
  local original_top_row = vim.fn.line('w0') - 1
  local top_row = original_top_row
  while top_row < row do
    local row_range = { start_row = top_row, start_vcol = 0, end_row = row }
    if vim.api.nvim_win_text_height(0, row_range).all <= max_height then
      break
    end
    top_row = top_row + 1
  end
  if top_row ~= original_top_row then
    vim.fn.winrestview({ topline = top_row + 1, topfill = 0, skipcol = 0 })
  end
end

--- Returns the virtual text chunks of each row. The last `note_length` bytes of `rows` are
--- highlighted with `PenlineNote`, and the others with `PenlineGhost`.
---@param rows string[]
---@param note_length integer
---@return [string, string?][][]
local function build_highlight_chunks(rows, note_length)
  local row_chunks = {}
  local remaining_note_length = note_length
  for index = #rows, 1, -1 do
    local text_length = math.max(#rows[index] - remaining_note_length, 0)
    local note_text = rows[index]:sub(text_length + 1)
    remaining_note_length = remaining_note_length - #note_text
    row_chunks[index] = { { rows[index]:sub(1, text_length), 'PenlineGhost' } }
    if note_text ~= '' then
      table.insert(row_chunks[index], { note_text, 'PenlineNote' })
    end
  end
  return row_chunks
end

--- Replaces the rendered ghost text with `text`, followed by `note`.
---@param cursor penline.Position
---@param text string
---@param note string
function M.draw_ghost_text(cursor, text, note)
  M.clear_ghost_text()
  local is_inline = #cursor.line_prefix + #cursor.line_suffix <= MAX_INLINE_LINE_BYTES
  local visible_suffix = cursor.line_suffix:sub(1, MAX_UTF8_CHARACTER_BYTES * vim.o.columns)
  local rows = layout.wrap_text(text .. note, visible_suffix, is_inline)
  -- Virtual lines below a long wrapped line would be off screen, so multiple rows stay inline.
  if not is_inline and vim.wo.wrap and #rows > 1 then
    is_inline = true
    rows = layout.wrap_text(text .. note, visible_suffix, is_inline)
  end
  local row_chunks = build_highlight_chunks(rows, #note)
  if not is_inline then
    table.insert(row_chunks[1], { layout.escape_control_characters(visible_suffix) })
  end
  rendered_bufnr = cursor.bufnr
  vim.api.nvim_buf_set_extmark(cursor.bufnr, namespace, cursor.row, #cursor.line_prefix, {
    virt_text = row_chunks[1],
    virt_text_pos = is_inline and 'inline' or 'overlay',
    virt_lines = vim.list_slice(row_chunks, 2),
    hl_mode = 'combine',
  })
  reveal_virtual_lines(cursor.row, #rows - 1)
end

return M
