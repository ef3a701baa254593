require('penline') -- Adds clients/nvim to 'runtimepath'.
vim.cmd.runtime({ 'clients/nvim/plugin/penline.lua' })
