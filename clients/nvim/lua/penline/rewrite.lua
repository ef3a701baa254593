--- Runs one rewrite or draft at a time: sends the request, opens the preview and applies the edit.
local documents = require('penline.documents')
local messages = require('penline.messages')
local server = require('penline.server')

local M = {}

---@class penline.Proposal
---@field id integer
---@field title string
---@field segments ['same'|'removed'|'added', string][]
---@field note string
---@field legend string[] For a draft, the outline items that each sentence covers.
---@field refused? string The error message of a rejected request, which has no fields above.
---@field code? string The error code of a rejected request.

---@class penline.RewriteTarget
---@field bufnr integer
---@field row integer The row below which progress is shown.
---@field kind 'rewrite'|'draft'

---@class penline.RewriteTask: penline.RewriteTarget
---@field client vim.lsp.Client
---@field progress_token string
---@field request_id? integer Set while the request is pending.
---@field proposal? penline.Proposal

local LABEL_EXTMARK_ID = 1

local namespace = vim.api.nvim_create_namespace('penline.rewrite')
local active_task ---@type penline.RewriteTask?
local task_count = 0

--- Shows `text` as a virtual line below the row of `task`, which follows edits to the buffer.
---@param task penline.RewriteTask
---@param text? string Nil removes the label.
local function set_label(task, text)
  if not vim.api.nvim_buf_is_loaded(task.bufnr) then
    return
  end
  local extmark = vim.api.nvim_buf_get_extmark_by_id(task.bufnr, namespace, LABEL_EXTMARK_ID, {})
  task.row = extmark[1] or task.row
  vim.api.nvim_buf_clear_namespace(task.bufnr, namespace, 0, -1)
  if text then
    vim.api.nvim_buf_set_extmark(task.bufnr, namespace, task.row, 0, {
      id = LABEL_EXTMARK_ID,
      virt_lines = { { { text, 'Comment' } } },
      strict = false,
    })
  end
end

---@param task penline.RewriteTask
---@param message? string
local function show_progress(task, message)
  local operation = task.kind == 'draft' and 'drafting' or 'rewriting'
  set_label(task, ('Penline: %s… (:Penline cancel) %s'):format(operation, message or ''))
end

---@param event vim.api.keyset.create_autocmd.callback_args
local function on_progress(event)
  local params = event.data.params
  local is_active_token = active_task and params.token == active_task.progress_token
  if is_active_token and params.value.kind == 'report' then
    show_progress(active_task, params.value.message)
  end
end

vim.api.nvim_create_autocmd('LspProgress', {
  group = vim.api.nvim_create_augroup('penline.rewrite', {}),
  callback = on_progress,
})

--- Cancels the task that is running or pending review.
---@return boolean had_task
function M.cancel_task()
  local task = active_task
  if not task then
    return false
  end
  active_task = nil
  set_label(task, nil)
  if task.request_id then
    task.client:cancel_request(task.request_id)
  end
  return true
end

--- Returns the current window, changedtick and cursor, for detecting user activity.
---@return table
local function capture_editor_state()
  local cursor = vim.api.nvim_win_get_cursor(0)
  return { vim.api.nvim_get_current_win(), vim.b.changedtick, cursor }
end

--- Opens the preview of `task` if the editor is idle and still in `initial_editor_state`. Otherwise
--- it only notifies the user, because the preview would read keys in flight as a review action.
---@param task penline.RewriteTask
---@param initial_editor_state table
local function present_proposal(task, initial_editor_state)
  local is_idle = vim.api.nvim_get_mode().mode == 'n' and vim.fn.state('mo') == ''
  if is_idle and vim.deep_equal(initial_editor_state, capture_editor_state()) then
    M.review_proposal()
  else
    set_label(task, ('Penline: the %s is ready (:Penline review)'):format(task.kind))
    messages.defer_message(('The %s is ready. :Penline review shows it.'):format(task.kind))
  end
end

--- Replaces the active task with a new request for a proposal.
---@param client vim.lsp.Client
---@param target penline.RewriteTarget
---@param method any A `penline/*` method name.
---@param params table
local function start_task(client, target, method, params)
  M.cancel_task()
  task_count = task_count + 1
  ---@type penline.RewriteTask
  local task = {
    bufnr = target.bufnr,
    row = target.row,
    kind = target.kind,
    client = client,
    progress_token = 'penline-rewrite-' .. task_count,
  }
  local initial_editor_state = capture_editor_state()
  active_task = task
  params.workDoneToken = task.progress_token
  show_progress(task)
  local _, request_id = client:request(method, params, function(response_error, proposal)
    task.request_id = nil
    if active_task ~= task then
      return
    end
    local error_message = server.get_error_message(response_error, proposal)
    if error_message then
      M.cancel_task()
      return messages.defer_message(error_message)
    end
    task.proposal = proposal
    present_proposal(task, initial_editor_state)
  end, task.bufnr)
  task.request_id = request_id
end

--- Ends the current undo step of `bufnr`. See |undo-close-block|.
---@param bufnr integer
local function close_undo_block(bufnr)
  vim.bo[bufnr].undolevels = vim.bo[bufnr].undolevels
end

--- Requests the edits of `proposal_id` and applies them as one undo step. The request is repeated
--- if `bufnr` changes before the response arrives.
---@param bufnr integer
---@param proposal_id integer
local function apply_proposal(bufnr, proposal_id)
  server.acquire_client(function(client)
    local changedtick = vim.api.nvim_buf_get_changedtick(bufnr)
    local params = { id = proposal_id }
    client:request('penline/accept' --[[@as any]], params, function(response_error, result)
      local error_message = server.get_error_message(response_error, result)
      if error_message then
        messages.defer_message(error_message, vim.log.levels.WARN)
      elseif not vim.api.nvim_buf_is_loaded(bufnr) then
        return
      elseif not vim.bo[bufnr].modifiable then
        messages.defer_message("The buffer is not 'modifiable'.", vim.log.levels.WARN)
      elseif vim.api.nvim_buf_get_changedtick(bufnr) ~= changedtick then
        apply_proposal(bufnr, proposal_id)
      else
        close_undo_block(bufnr)
        vim.lsp.util.apply_text_edits(result.edits, bufnr, client.offset_encoding)
        close_undo_block(bufnr)
      end
    end, bufnr)
  end)
end

--- Opens the preview of the proposal that is pending review.
---@return boolean had_proposal
function M.review_proposal()
  local task = active_task
  local proposal = task and task.proposal
  if not task or not proposal then
    return false
  end
  M.cancel_task()
  require('penline.preview').open_preview(proposal, function(action)
    if not vim.api.nvim_buf_is_loaded(task.bufnr) then
      return
    elseif action == 'accept' then
      apply_proposal(task.bufnr, proposal.id)
    elseif action == 'retry' then
      server.acquire_client(function(client)
        start_task(client, task, 'penline/retry', { id = proposal.id })
      end)
    end
  end)
  return true
end

--- Requests a rewrite if `params.action` is set, and a draft otherwise.
---@param params { textDocument: lsp.TextDocumentIdentifier, range: lsp.Range, action?: string }
---@param bufnr integer
function M.request_proposal(params, bufnr)
  server.acquire_client(function(client)
    local kind = params.action and 'rewrite' or 'draft'
    local target = { bufnr = bufnr, row = params.range['end'].line, kind = kind }
    start_task(client, target, 'penline/' .. kind, params)
  end)
end

--- Requests a proposal for `selection`, unless its buffer has changed since it was captured.
---@param options { action?: string, elaborate?: boolean } Without `action`, it requests a draft.
---@param selection penline.Selection
function M.request_selection_proposal(options, selection)
  local start_position = selection.start_position
  server.acquire_client(function(client)
    if not require('penline.position').is_up_to_date(start_position) then
      return messages.defer_message('The text changed before the request was sent. Try again.')
    end
    local start_params = documents.make_position_params(client, start_position)
    local end_params = documents.make_position_params(client, selection.end_position)
    local params = {
      textDocument = start_params.textDocument,
      range = { start = start_params.position, ['end'] = end_params.position },
    }
    M.request_proposal(vim.tbl_extend('keep', params, options), start_position.bufnr)
  end)
end

return M
