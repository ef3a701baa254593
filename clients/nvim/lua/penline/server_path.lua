--- Locates the `penline` executable.
local M = {}

--- Returns the default executable paths, in search order.
---@return string[]
function M.list_candidate_paths()
  local module_path = assert(vim.uv.fs_realpath(debug.getinfo(1, 'S').source:sub(2)))
  local repository_root = vim.fs.normalize(module_path .. '/../../../../..')
  local scripts_directory = vim.fn.has('win32') == 1 and 'Scripts' or 'bin'
  return {
    'penline',
    vim.fs.normalize('~/.local/bin/penline'),
    vim.fs.joinpath(repository_root, '.venv', scripts_directory, 'penline'),
  }
end

--- Returns the command line of the server. A configured `cmd` is returned even if its executable
--- is missing, so that a different installation never runs instead.
---@return string[]?
function M.resolve_command()
  local cmd = require('penline.config').get_options().cmd
  if cmd then
    local command = type(cmd) == 'table' and cmd or { cmd, 'serve' }
    command[1] = command[1]:gsub('^~%f[/\\]', vim.fs.normalize)
    return command
  end
  for _, candidate_path in ipairs(M.list_candidate_paths()) do
    if vim.fn.executable(candidate_path) == 1 then
      return { vim.fn.exepath(candidate_path), 'serve' }
    end
  end
end

return M
