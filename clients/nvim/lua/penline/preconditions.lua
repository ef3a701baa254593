--- Checks the client-side conditions for a request. The server checks all other conditions.
local M = {}

--- Returns whether `bufnr` is a normal, modifiable text buffer.
---@param bufnr integer
---@return boolean
function M.is_document(bufnr)
  local buffer_options = vim.bo[bufnr]
  return buffer_options.buftype == '' and buffer_options.modifiable and not buffer_options.binary
end

--- Returns an error message if no request can be sent for the current buffer.
---@return string? error_message
function M.check_request_allowed()
  if not M.is_document(0) then
    return 'This buffer is not an editable text file.'
  end
  local server = require('penline.server')
  if not server.get_client() then
    return server.get_startup_error()
  end
end

--- Returns a message if a macro or the 'paste' option currently disables suggestions.
---@return string? reason
function M.check_suggestions_allowed()
  if vim.fn.reg_recording() ~= '' or vim.fn.reg_executing() ~= '' then
    return 'Suggestions are disabled while a macro is recorded or executed.'
  elseif vim.o.paste then
    return "Suggestions are disabled while 'paste' is set."
  end
end

--- Returns whether Neovim's built-in inline completion handles Penline in the current buffer.
---@return boolean
function M.is_builtin_completion_enabled()
  local client = vim.lsp.get_clients({ name = 'penline', bufnr = 0, _uninitialized = true })[1]
  return client ~= nil
    and vim.lsp.inline_completion.is_enabled({ bufnr = 0, client_id = client.id })
end

return M
