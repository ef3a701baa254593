--- Sends inline completion requests and applies their responses to the ghost text.
local cursor_reporter = require('penline.cursor_reporter')
local documents = require('penline.documents')
local ghost = require('penline.ghost')
local positions = require('penline.position')
local preconditions = require('penline.preconditions')
local server = require('penline.server')

local M = {}

local TRIGGER_INVOKED = 1
local TRIGGER_AUTOMATIC = 2

---@class penline.CompletionRequest
---@field position penline.Position
---@field client? vim.lsp.Client
---@field id? integer Set while the response is pending.

local latest_request ---@type penline.CompletionRequest?

--- Returns the text that `item` inserts at `position`, or nil if it also changes existing text.
---@param item lsp.InlineCompletionItem
---@param position penline.Position
---@param encoding 'utf-8'|'utf-16'|'utf-32'
---@return string?
local function extract_insertion(item, position, encoding)
  local text = item.insertText --[[@as string]]
  local replaced_prefix, replaced_suffix = '', ''
  if item.range then
    local line = position.line_prefix .. position.line_suffix
    local start_byte = vim.str_byteindex(line, encoding, item.range.start.character, false)
    local end_byte = vim.str_byteindex(line, encoding, item.range['end'].character, false)
    replaced_prefix = position.line_prefix:sub(start_byte + 1)
    replaced_suffix = line:sub(#position.line_prefix + 1, end_byte)
  end
  local insertion = text:sub(#replaced_prefix + 1, #text - #replaced_suffix)
  if insertion ~= '' and replaced_prefix .. insertion .. replaced_suffix == text then
    return insertion
  end
end

--- Requests completions at the cursor, and calls `on_result` unless the request has become stale.
--- The previous request is not cancelled, because the server drops superseded requests.
---@param trigger_kind lsp.InlineCompletionTriggerKind
---@param on_result fun(texts: string[], position: penline.Position)
local function request_completions(trigger_kind, on_result)
  local position = positions.get_cursor()
  local request = { position = position } ---@type penline.CompletionRequest
  latest_request = request
  cursor_reporter.mark_position_reported(position)
  ---@return boolean
  local function is_request_current()
    return latest_request == request and positions.is_inserting_at(position)
  end
  server.acquire_client(function(client)
    if not is_request_current() then
      return
    end
    local params = documents.make_position_params(client, position)
    ---@cast params lsp.InlineCompletionParams
    params.context = { triggerKind = trigger_kind }
    local _, request_id = client:request('textDocument/inlineCompletion', params, function(_, items)
      request.id = nil
      if is_request_current() then
        local insertions = vim.iter(items or {}):map(function(item)
          return extract_insertion(item, position, client.offset_encoding)
        end)
        on_result(vim.list.unique(insertions:totable()), position)
      end
    end)
    request.client = client
    request.id = request_id
  end)
end

--- Returns whether a suggestion was already requested or dismissed at the cursor.
---@return boolean
function M.is_cursor_handled()
  return latest_request ~= nil and vim.deep_equal(latest_request.position, positions.get_cursor())
end

---@return nil
function M.cancel_request()
  if latest_request and latest_request.id then
    latest_request.client:cancel_request(latest_request.id)
  end
  latest_request = nil
end

--- Cancels the pending request and removes the ghost text.
---@return nil
function M.clear_suggestion()
  M.cancel_request()
  ghost.set_suggestion(nil)
end

--- Requests a suggestion after a keystroke. The response can extend visible ghost text but never
--- replaces it, because the user may be reading it.
---@return nil
function M.request_automatic_suggestion()
  request_completions(TRIGGER_AUTOMATIC, function(texts, position)
    if #texts == 0 then
      return
    end
    local suggestion = ghost.get_suggestion()
    if not suggestion then
      ghost.set_suggestion({ position = position, texts = texts, index = 1 })
    elseif vim.startswith(texts[1], suggestion.texts[suggestion.index]) then
      suggestion.texts[suggestion.index] = texts[1]
      ghost.set_suggestion(suggestion)
    end
  end)
end

--- Shows the server's reason for returning no suggestion at `position`.
---@param position penline.Position
local function explain_empty_response(position)
  server.send_request('penline/why', nil, function(result)
    if positions.is_inserting_at(position) then
      ghost.set_note(result.message)
    end
  end)
end

--- Requests a long suggestion with alternatives. Visible ghost text becomes the last alternative,
--- unless the first one extends it.
---@return nil
function M.request_continuation()
  local error_message = preconditions.check_request_allowed()
    or preconditions.check_suggestions_allowed()
  if error_message then
    return ghost.set_note(error_message)
  end
  ghost.set_note(require('penline.status').format_pending_note())
  request_completions(TRIGGER_INVOKED, function(texts, position)
    if #texts == 0 then
      ghost.set_note(nil)
      return explain_empty_response(position)
    end
    local visible_text = ghost.get_text()
    if visible_text and not vim.startswith(texts[1], visible_text) then
      table.insert(texts, visible_text)
    end
    ghost.set_suggestion({ position = position, texts = vim.list.unique(texts), index = 1 })
  end)
end

--- Shows the next or previous alternative, or requests a continuation if there are none.
---@param step 1|-1
function M.cycle_alternatives(step)
  local suggestion = ghost.get_suggestion()
  if suggestion and #suggestion.texts > 1 then
    M.cancel_request()
    suggestion.index = (suggestion.index - 1 + step) % #suggestion.texts + 1
    ghost.set_suggestion(suggestion)
  elseif positions.is_insert_mode() then
    M.request_continuation()
  end
end

--- Clears the suggestion, and sends `penline/dismissed` if ghost text was visible.
---@return nil
function M.dismiss_suggestion()
  local was_visible = ghost.get_text() ~= nil
  local cursor = positions.get_cursor()
  M.clear_suggestion()
  latest_request = { position = cursor } -- Prevents another request at this position.
  if was_visible then
    server.send_position_notification('penline/dismissed', cursor)
  end
end

return M
