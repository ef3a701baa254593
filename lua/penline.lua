-- Forwards to clients/nvim. Plugin managers add the repository root to 'runtimepath', and may
-- require this module before plugin/ is sourced, or without sourcing it.
local module_path = debug.getinfo(1, 'S').source:sub(2)
local repository_root = vim.fs.dirname(vim.fs.dirname(module_path))
local plugin_directory = vim.fs.joinpath(repository_root, 'clients', 'nvim')
vim.opt.runtimepath:append(plugin_directory)
return dofile(vim.fs.joinpath(plugin_directory, 'lua', 'penline', 'init.lua'))
