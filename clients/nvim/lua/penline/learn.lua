--- Runs `penline/learn` in the background and shows its progress.
local messages = require('penline.messages')
local server = require('penline.server')
local status = require('penline.status')

local M = {}

local PROGRESS_TOKEN = 'penline-learn'
local USAGE = 'Usage: :Penline learn {name} [path ...] [--minutes N] [--git]'

local active_request ---@type { client: vim.lsp.Client, id?: integer }?

---@param event vim.api.keyset.create_autocmd.callback_args
local function on_progress(event)
  local params = event.data.params
  if not active_request or params.token ~= PROGRESS_TOKEN or params.value.kind ~= 'report' then
    return
  end
  status.set_training_progress(params.value)
  if vim.api.nvim_get_mode().mode == 'n' then
    local text = ('Penline: learning, %s'):format(params.value.message)
    vim.api.nvim_echo({ { text:sub(1, vim.v.echospace) } }, false, {})
  end
end

vim.api.nvim_create_autocmd('LspProgress', {
  group = vim.api.nvim_create_augroup('penline.learn', {}),
  callback = on_progress,
})

--- Converts command arguments to `penline/learn` parameters. Returns nil if the name is missing or
--- the value of `--minutes` is not a number.
---@param arguments string[]
---@return table? params
local function parse_arguments(arguments)
  local params = { name = arguments[1], paths = {}, workDoneToken = PROGRESS_TOKEN }
  local index = 2
  while arguments[index] do
    local argument = arguments[index]
    if argument == '--git' then
      params.git = true
    elseif argument == '--minutes' then
      index = index + 1
      params.minutes = tonumber(arguments[index] or '')
      if not params.minutes then
        return nil
      end
    else
      local path = argument == '%' and vim.api.nvim_buf_get_name(0) or argument
      table.insert(params.paths, vim.fs.abspath(vim.fs.normalize(path)))
    end
    index = index + 1
  end
  params.paths[1] = params.paths[1] or vim.fn.getcwd()
  return params.name and params
end

---@return boolean was_running
function M.cancel_training()
  local request = active_request
  if not request then
    return false
  end
  active_request = nil
  request.client:cancel_request(request.id or 0)
  status.set_training_progress(nil)
  return true
end

---@param arguments string[] The voice name, followed by paths and flags.
---@param on_success fun(voice_name: string, training_summary: string)
---@return string? error_message
function M.start_training(arguments, on_success)
  local params = parse_arguments(arguments)
  if not params then
    return USAGE
  elseif active_request then
    return 'A voice is already being learned. Run :Penline cancel to stop it.'
  end
  server.acquire_client(function(client)
    local request = { client = client }
    ---@param response_error? lsp.ResponseError
    ---@param result { summary: string, refused?: string, code?: string }
    local function on_response(response_error, result)
      if active_request ~= request then
        return
      end
      active_request = nil
      status.set_training_progress(nil)
      local error_message = server.get_error_message(response_error, result)
      if error_message then
        messages.defer_message(error_message, vim.log.levels.WARN)
      else
        on_success(params.name, result.summary)
      end
    end
    local _, request_id = client:request('penline/learn' --[[@as any]], params, on_response)
    request.id = request_id
    active_request = request
  end)
end

return M
