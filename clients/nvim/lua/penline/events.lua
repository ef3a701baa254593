--- Registers the plugin's autocommands. The Insert mode modules load on first use.
local M = {}

local WRITABLE_DIRECTORY = 2 -- The result of filewritable() for a writable directory.

--- Handles ModeChanged, which unlike InsertLeave also fires for CTRL-C and for Replace mode.
---@param event { match: string }
local function on_mode_changed(event)
  local old_mode, new_mode = event.match:match('(.*):(.*)')
  local was_insert_mode = vim.startswith(old_mode, 'i')
  local is_insert_mode = vim.startswith(new_mode, 'i')
  if is_insert_mode and not was_insert_mode then
    require('penline.typing').on_insert_enter(old_mode)
  elseif was_insert_mode and not is_insert_mode then
    require('penline.typing').on_insert_leave()
  end
end

--- Generates the help tags if they are stale, so that `:help penline` needs no plugin manager.
---@return nil
local function update_help_tags()
  local help_path = vim.api.nvim_get_runtime_file('doc/penline.txt', false)[1]
  if not help_path then
    return
  end
  local help_directory = vim.fs.dirname(help_path)
  local is_stale = vim.fn.getftime(help_directory .. '/tags') < vim.fn.getftime(help_path)
  if is_stale and vim.fn.filewritable(help_directory) == WRITABLE_DIRECTORY then
    vim.cmd.helptags(vim.fn.fnameescape(help_directory))
  end
end

---@return nil
function M.register_autocmds()
  local group = vim.api.nvim_create_augroup('penline', {})
  ---@param events string|string[]
  ---@param callback fun(event: vim.api.keyset.create_autocmd.callback_args): boolean?
  ---@param pattern? string
  local function create_autocmd(events, callback, pattern)
    vim.api.nvim_create_autocmd(events, { group = group, pattern = pattern, callback = callback })
  end
  local cursor_reporter = require('penline.cursor_reporter')

  create_autocmd('ModeChanged', function()
    require('penline.keys').map_default_keys()
    return true -- Deletes the autocommand.
  end, '*:i')
  create_autocmd('ModeChanged', on_mode_changed)
  create_autocmd({ 'TextChangedI', 'TextChangedP', 'CursorMovedI' }, function()
    require('penline.typing').update_suggestion()
  end)
  create_autocmd({ 'WinScrolled', 'WinResized' }, function()
    if require('penline.position').is_insert_mode() then
      require('penline.ghost').redraw_suggestion()
    end
  end)
  create_autocmd('CursorMoved', cursor_reporter.schedule_report)
  create_autocmd({ 'BufEnter', 'BufFilePost', 'FileType', 'FocusGained' }, cursor_reporter.on_focus)
  create_autocmd('LspDetach', function(event)
    local client = vim.lsp.get_client_by_id(event.data.client_id)
    if client and client.name == 'penline' then
      require('penline.documents').close_document(event.buf)
    end
  end)

  cursor_reporter.on_focus()
  vim.schedule(update_help_tags)
end

return M
