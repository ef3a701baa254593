--- Implements :checkhealth penline.
local M = {}

local health = vim.health

local RESPONSE_TIMEOUT_MS = 20000
local INSTALL_ADVICE = {
  'Run ./install.sh in a clone of Penline. It creates .venv there and links ~/.local/bin/penline.',
  "Or set the executable's path: vim.g.penline = { cmd = '/path/to/penline' }",
  'Then run :Penline restart.',
}

--- Starts the server if necessary, and reports whether it initializes within the timeout.
---@param cmd string[]|function The `cmd` field of the LSP configuration.
---@return vim.lsp.Client?
local function check_initialization(cmd)
  local server = require('penline.server')
  local initialized_client ---@type vim.lsp.Client?
  server.acquire_client(function(client)
    initialized_client = client
  end)
  vim.wait(RESPONSE_TIMEOUT_MS, function()
    return initialized_client ~= nil or not server.get_client()
  end)
  if initialized_client then
    local version = vim.tbl_get(initialized_client, 'server_info', 'version') or '?'
    health.ok(('The server responds (version %s).'):format(version))
  else
    local command_line = type(cmd) == 'table' and table.concat(cmd, ' ') or 'cmd'
    health.error('The server did not respond.', {
      'Run it in a terminal: ' .. command_line,
      'Its errors are logged in ' .. vim.lsp.log.get_filename(),
    })
  end
  return initialized_client
end

--- Reports the server's description of its status, as an error if the model failed to load.
---@param client vim.lsp.Client
local function check_status(client)
  -- For a URI that is not open, the server describes the global settings.
  local params = { textDocument = { uri = 'untitled:checkhealth' } }
  local response = client:request_sync('penline/state' --[[@as any]], params, RESPONSE_TIMEOUT_MS)
  if not response or response.err then
    return health.error('The `penline/state` request failed. See ' .. vim.lsp.log.get_filename())
  end
  local state = response.result ---@type penline.State
  local has_model_error = vim.tbl_get(state, 'status', 'state') == 'error'
  local report_status = has_model_error and health.error or health.info
  report_status('Status: ' .. state.summary.description)
end

---@return nil
local function check_server()
  health.start('Server')
  local config_error = require('penline.config').get_validation_error()
  if config_error then
    return health.error(config_error, 'See :help penline-options.')
  end
  local server = require('penline.server')
  local cmd = server.get_lsp_config().cmd
  if type(cmd) == 'table' and vim.fn.executable(cmd[1]) == 0 then
    health.error(assert(server.get_startup_error()), INSTALL_ADVICE)
    local candidate_paths = require('penline.server_path').list_candidate_paths()
    return health.info('Paths searched if `cmd` is unset: ' .. table.concat(candidate_paths, ', '))
  elseif type(cmd) == 'table' then
    health.ok('Command: ' .. table.concat(cmd, ' '))
  end
  local client = check_initialization(cmd)
  if client then
    check_status(client)
  end
  health.info('`penline doctor` checks the machine and the model.')
end

---@return nil
local function check_key_bindings()
  health.start('Keys')
  local bindings = require('penline.keys').bindings
  if not next(bindings) then
    health.info('No keys are mapped. Default keys are mapped on first entering Insert mode.')
  end
  for action, binding in vim.spairs(bindings) do
    if binding.has_conflict then
      local advice = ('Choose a key with `keys.%s`. See :help penline-keys.'):format(action)
      health.warn(('%s: %s already has a mapping.'):format(action, binding.key), advice)
    else
      health.ok(('%s: %s'):format(action, binding.key))
    end
  end
end

--- The entry point that |:checkhealth| calls.
---@return nil
function M.check()
  check_server()
  check_key_bindings()
end

return M
