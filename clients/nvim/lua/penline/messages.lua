--- Shows notifications without interrupting typing.
local M = {}

--- Shows `text` immediately, prefixed with the plugin's name unless it already starts with it.
---@param text string
---@param level? vim.log.levels
function M.show_message(text, level)
  vim.notify(vim.startswith(text, 'Penline') and text or 'Penline: ' .. text, level)
end

--- Shows `text` once Insert or Replace mode ends. In those modes a message is cleared immediately,
--- or causes a |hit-enter| prompt that consumes the next key.
---@param text string
---@param level? vim.log.levels
function M.defer_message(text, level)
  if not vim.api.nvim_get_mode().mode:match('^[iR]') then
    return M.show_message(text, level)
  end
  vim.api.nvim_create_autocmd('ModeChanged', {
    pattern = '*:n',
    once = true,
    callback = vim.schedule_wrap(function()
      M.defer_message(text, level)
    end),
  })
end

return M
