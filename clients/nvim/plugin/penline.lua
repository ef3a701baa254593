if vim.g.loaded_penline then
  return
end
vim.g.loaded_penline = true

if vim.fn.has('nvim-0.12') == 0 then
  vim.notify('Penline requires Neovim 0.12 or later.', vim.log.levels.WARN)
  return
end

vim.api.nvim_create_user_command('Penline', function(command)
  local line_range = command.range > 0 and { command.line1, command.line2 } or nil
  require('penline.commands').run_command(command.fargs, line_range)
end, {
  nargs = '*',
  range = true,
  desc = 'Control Penline, the local writing assistant',
  complete = function(_, command_line, cursor_column)
    return require('penline.commands').complete_arguments(command_line:sub(1, cursor_column))
  end,
})

local actions =
  { 'accept', 'accept_word', 'accept_line', 'next', 'previous', 'dismiss', 'continue' }
for _, action in ipairs(actions) do
  local modes = action == 'continue' and { 'i', 'n' } or 'i'
  vim.keymap.set(modes, ('<Plug>(penline-%s)'):format((action:gsub('_', '-'))), function()
    require('penline')[action]()
  end, { desc = 'Penline: ' .. action:gsub('_', ' ') })
end

---@return nil
local function register_autocmds()
  require('penline.events').register_autocmds()
end

if vim.v.vim_did_enter == 1 then
  register_autocmds()
else
  vim.api.nvim_create_autocmd({ 'BufReadPost', 'BufNewFile', 'InsertEnter' }, {
    group = vim.api.nvim_create_augroup('penline', {}),
    callback = register_autocmds,
  })
end
