-- The configuration for vim.lsp.enable('penline'). The plugin also starts its server with it.

--- Maps `lsp.MessageType` values to log levels. Other types use the default level.
local LOG_LEVELS = { vim.log.levels.ERROR, vim.log.levels.WARN }

--- One server handles all root directories, because it resolves project settings per document.
---@param client vim.lsp.Client
---@param config vim.lsp.ClientConfig
---@return boolean
local function can_reuse_client(client, config)
  return client.name == config.name and not client:is_stopped()
end

--- Runs a rewrite or draft code action with the plugin's preview instead of the server's prompt.
---@param command lsp.Command
---@param context { bufnr: integer }
local function run_rewrite_command(command, context)
  require('penline.rewrite').request_proposal(command.arguments[1] --[[@as any]], context.bufnr)
end

---@param model_status penline.ModelStatus
local function on_status(_, model_status)
  require('penline.status').on_model_status(model_status)
end

---@param params lsp.ShowMessageParams
local function on_show_message(_, params)
  require('penline.messages').defer_message(params.message, LOG_LEVELS[params.type])
end

---@type vim.lsp.Config
return {
  cmd = require('penline.server_path').resolve_command() or { 'penline', 'serve' },
  init_options = require('penline.config').get_server_settings(),
  reuse_client = can_reuse_client,
  commands = { ['penline.runRewrite'] = run_rewrite_command },
  handlers = { ['penline/status'] = on_status, ['window/showMessage'] = on_show_message },
}
