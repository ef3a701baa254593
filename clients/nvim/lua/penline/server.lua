--- Manages the single `penline serve` process, which `vim.lsp.enable('penline')` also uses.
local config = require('penline.config')
local documents = require('penline.documents')
local messages = require('penline.messages')
local positions = require('penline.position')

local M = {}

local MAX_STARTS_PER_WINDOW = 3
local START_WINDOW_MS = 60000
local STOP_TIMEOUT_MS = 2000
local INITIALIZE_POLL_INTERVAL_MS = 20

local recent_start_count = 0
local is_start_limit_reached = false
local last_reported_error ---@type string?

--- Returns lsp/penline.lua merged with the user's overrides from `vim.lsp.config()`.
---@return vim.lsp.ClientConfig
function M.get_lsp_config()
  return vim.lsp.config.penline --[[@as vim.lsp.ClientConfig]]
end

--- Returns the client that is running or initializing.
---@return vim.lsp.Client?
function M.get_client()
  for _, client in ipairs(vim.lsp.get_clients({ name = 'penline', _uninitialized = true })) do
    if not client:is_stopped() then
      return client
    end
  end
end

--- Returns an error message if the server cannot be started.
---@return string? error_message
function M.get_startup_error()
  local config_error = config.get_validation_error()
  if config_error then
    return config_error
  end
  local cmd = M.get_lsp_config().cmd
  if type(cmd) == 'table' and vim.fn.executable(cmd[1]) == 0 then
    if cmd[1] == 'penline' then
      return 'The `penline` executable was not found. Run ./install.sh in your clone of Penline.'
    end
    return ('`cmd` must name an executable, got %s.'):format(cmd[1])
  end
  if is_start_limit_reached then
    local template = 'The server exited after %d starts in one minute. See :checkhealth penline.'
    return template:format(MAX_STARTS_PER_WINDOW)
  end
end

--- Starts the server. If it cannot be started, each distinct error is shown once.
---@return vim.lsp.Client?
local function start_client()
  if recent_start_count >= MAX_STARTS_PER_WINDOW then
    is_start_limit_reached = true
  end
  local error_message = M.get_startup_error()
  if error_message then
    if error_message ~= last_reported_error then
      last_reported_error = error_message
      messages.defer_message(error_message, vim.log.levels.WARN)
    end
    return nil
  end
  recent_start_count = recent_start_count + 1
  vim.defer_fn(function()
    recent_start_count = math.max(recent_start_count - 1, 0)
  end, START_WINDOW_MS)
  -- Attaching would apply the user's LspAttach mappings and options to every buffer, even prose.
  vim.lsp.start(vim.deepcopy(M.get_lsp_config()), { attach = false })
  return M.get_client()
end

--- Calls `callback` once `client` is initialized, unless it stops first. It polls, because
--- `on_init` is reserved for the user's `vim.lsp.config()`.
---@param client vim.lsp.Client
---@param callback fun()
local function await_initialization(client, callback)
  if client:is_stopped() then
    return
  elseif client.initialized then
    return callback()
  end
  vim.defer_fn(function()
    await_initialization(client, callback)
  end, INITIALIZE_POLL_INTERVAL_MS)
end

--- Starts the server if necessary, sends the pending edits and then calls `callback`.
---@param callback fun(client: vim.lsp.Client)
function M.acquire_client(callback)
  local client = M.get_client() or start_client()
  if client then
    await_initialization(client, function()
      documents.flush_changes(client)
      callback(client)
    end)
  end
end

--- Returns the message of `response_error`, or of a `result` that rejects the request.
---@param response_error? lsp.ResponseError
---@param result { refused?: string }
---@return string? error_message
function M.get_error_message(response_error, result)
  if response_error then
    return response_error.message
  end
  return result.refused
end

--- Sends a request and passes its result to `on_result`. An error response is shown to the user.
---@param method any A `penline/*` method name.
---@param params? table Defaults to the cursor position.
---@param on_result fun(result: any)
function M.send_request(method, params, on_result)
  local cursor = positions.get_cursor()
  M.acquire_client(function(client)
    if not vim.api.nvim_buf_is_loaded(cursor.bufnr) then
      return
    end
    local request_params = params or documents.make_position_params(client, cursor)
    client:request(method, request_params, function(response_error, result)
      if response_error then
        messages.defer_message(response_error.message, vim.log.levels.ERROR)
      else
        on_result(result)
      end
    end)
  end)
end

--- Sends a notification about `position`, unless its buffer changes before the server is ready.
---@param method any A `penline/*` method name.
---@param position penline.Position
function M.send_position_notification(method, position)
  M.acquire_client(function(client)
    if positions.is_up_to_date(position) then
      client:notify(method, documents.make_position_params(client, position))
    end
  end)
end

--- Sends the settings in `vim.g.penline` to the server, if it is running.
---@return nil
function M.send_settings()
  if M.get_client() then
    M.acquire_client(function(client)
      local settings = { penline = config.get_server_settings() }
      client:notify('workspace/didChangeConfiguration', { settings = settings })
    end)
  end
end

--- Stops the server and clears the failure state. The next start resolves the executable again.
---@return nil
function M.reset_client()
  local client = M.get_client()
  if client then
    client:stop(STOP_TIMEOUT_MS)
    vim.wait(2 * STOP_TIMEOUT_MS, function()
      return not vim.lsp.get_client_by_id(client.id)
    end)
  end
  recent_start_count = 0
  is_start_limit_reached = false
  last_reported_error = nil
  vim.lsp.config('penline', {}) -- Invalidates Neovim's cached copy of lsp/penline.lua.
  if vim.lsp.is_enabled('penline') then
    vim.lsp.enable('penline')
  end
end

return M
