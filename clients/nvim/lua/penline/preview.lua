--- Shows the word diff of a rewrite or draft in a floating window.
local M = {}

---@alias penline.ReviewAction 'accept'|'retry'|'reject'
---@alias penline.Extmark [integer, integer, vim.api.keyset.set_extmark] Row, column and options.

local MAX_WINDOW_COLUMNS = 104
local HORIZONTAL_MARGIN_COLUMNS = 4
local VERTICAL_MARGIN_ROWS = 6
local HIGHLIGHT_GROUPS = { removed = 'PenlineRemoved', added = 'PenlineAdded' }
---@type table<string, penline.ReviewAction>
local KEY_ACTIONS = { ['<CR>'] = 'accept', r = 'retry', q = 'reject', ['<Esc>'] = 'reject' }

local namespace = vim.api.nvim_create_namespace('penline.preview')

---@return nil
local function define_highlights()
  local base_highlight = vim.api.nvim_get_hl(0, { name = 'Removed', link = false })
  vim.api.nvim_set_hl(0, HIGHLIGHT_GROUPS.removed, {
    fg = base_highlight.fg,
    ctermfg = base_highlight.ctermfg,
    strikethrough = true,
    default = true,
  })
  vim.api.nvim_set_hl(0, HIGHLIGHT_GROUPS.added, { link = 'DiffAdd', default = true })
end

--- Returns the diff of `proposal`, followed by its note and legend, and the highlights of both.
---@param proposal penline.Proposal
---@return string[] lines
---@return penline.Extmark[] extmarks
local function format_proposal(proposal)
  local lines, extmarks = { '' }, {}
  --- Highlights the text from `start_row` and `start_column` to the current end of `lines`.
  ---@param start_row integer
  ---@param start_column integer
  ---@param group string
  local function add_highlight(start_row, start_column, group)
    local options = { end_row = #lines - 1, end_col = #lines[#lines], hl_group = group }
    table.insert(extmarks, { start_row, start_column, options })
  end

  local has_legend = #proposal.legend > 0
  for _, segment in ipairs(proposal.segments) do
    local kind, text = unpack(segment)
    local start_row, start_column = #lines - 1, #lines[#lines]
    -- A draft starts on a new line, below the outline items that it replaces.
    if kind == 'added' and has_legend then
      text = '\n' .. text
    end
    local segment_lines = vim.split(text, '\n')
    lines[#lines] = lines[#lines] .. segment_lines[1]
    vim.list_extend(lines, segment_lines, 2)
    if HIGHLIGHT_GROUPS[kind] then
      add_highlight(start_row, start_column, HIGHLIGHT_GROUPS[kind])
    end
  end

  local footer_lines = proposal.note ~= '' and { proposal.note } or {}
  vim.list_extend(footer_lines, proposal.legend)
  if #footer_lines > 0 then
    table.insert(lines, '')
    local footer_row = #lines
    vim.list_extend(lines, footer_lines)
    add_highlight(footer_row, 0, 'Comment')
  end
  return lines, extmarks
end

---@param proposal penline.Proposal
---@return integer bufnr
local function create_preview_buffer(proposal)
  local lines, extmarks = format_proposal(proposal)
  local bufnr = vim.api.nvim_create_buf(false, true)
  vim.api.nvim_buf_set_lines(bufnr, 0, -1, true, lines)
  for _, extmark in ipairs(extmarks) do
    vim.api.nvim_buf_set_extmark(bufnr, namespace, unpack(extmark))
  end
  vim.bo[bufnr].modifiable = false
  vim.bo[bufnr].bufhidden = 'wipe'
  return bufnr
end

--- Opens and enters a centered floating window that is as tall as the wrapped text of `bufnr`.
---@param bufnr integer
---@param title string
---@return integer window_id
local function open_floating_window(bufnr, title)
  local width = math.max(math.min(vim.o.columns - HORIZONTAL_MARGIN_COLUMNS, MAX_WINDOW_COLUMNS), 1)
  local window_id = vim.api.nvim_open_win(bufnr, true, {
    relative = 'editor',
    row = 0,
    col = 0,
    width = width,
    height = 1,
    style = 'minimal',
    border = 'rounded',
    title = (' %s '):format(title),
    footer = ' Enter accept · r retry · q reject ',
  })
  vim.wo[window_id].wrap = true
  vim.wo[window_id].linebreak = true
  local text_height = vim.api.nvim_win_text_height(window_id, {}).all
  local height = math.max(math.min(text_height, vim.o.lines - VERTICAL_MARGIN_ROWS), 1)
  vim.api.nvim_win_set_config(window_id, {
    relative = 'editor',
    row = math.floor((vim.o.lines - height) / 2) - 2,
    col = math.floor((vim.o.columns - width) / 2) - 1,
    height = height,
  })
  return window_id
end

--- Shows `proposal`, and calls `on_close` with the selected action. Leaving the window without one
--- of `KEY_ACTIONS` selects 'reject'.
---@param proposal penline.Proposal
---@param on_close fun(action: penline.ReviewAction)
function M.open_preview(proposal, on_close)
  define_highlights()
  local bufnr = create_preview_buffer(proposal)
  local window_id = open_floating_window(bufnr, proposal.title)
  local selected_action = 'reject' ---@type penline.ReviewAction
  for key, action in pairs(KEY_ACTIONS) do
    vim.keymap.set('n', key, function()
      selected_action = action
      vim.api.nvim_win_close(window_id, true)
    end, { buffer = bufnr, nowait = true, desc = 'Penline: ' .. action })
  end
  vim.api.nvim_create_autocmd('WinLeave', {
    buffer = bufnr,
    once = true,
    callback = vim.schedule_wrap(function()
      if vim.api.nvim_win_is_valid(window_id) then
        vim.api.nvim_win_close(window_id, true)
      end
      on_close(selected_action)
    end),
  })
end

return M
