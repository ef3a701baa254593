--- Synchronizes buffers with the server. Neovim's built-in synchronization gives all unnamed
--- buffers the same URI, misses filetype changes, and shares its debounce with other servers.
local M = {}

local COMPARISON_BLOCK_BYTES = 2048
local MIN_LONG_LINE_BYTES = 4 * COMPARISON_BLOCK_BYTES

---@class penline.LongLine
---@field row integer
---@field text string

---@class penline.Document
---@field client vim.lsp.Client
---@field uri string
---@field language_id string
---@field version integer
---@field synced_line_count integer The line count of the server's copy.
---@field line_count integer The line count of the buffer, derived from its change events.
---@field prefix_line_count? integer Unchanged leading lines, or nil if no change is pending.
---@field suffix_line_count? integer Unchanged trailing lines, or nil if no change is pending.
---@field long_line? penline.LongLine The last line sent, if it had `MIN_LONG_LINE_BYTES` or more.

---@type table<integer, penline.Document>
local documents = {}

-- Replaces CR, which would end an LSP line, and invalid UTF-8, which JSON cannot encode. Each byte
-- is replaced by one byte, so positions stay valid.
local lpeg = vim.lpeg
local UTF8_CHARACTER = lpeg.utfR(0, 0xD7FF) + lpeg.utfR(0xE000, 0x10FFFF)
local SANITIZE_PATTERN = lpeg.Cs((lpeg.P('\r') / ' ' + UTF8_CHARACTER + lpeg.P(1) / '?') ^ 0)

---@param bufnr integer
---@return string
function M.get_language_id(bufnr)
  return vim.bo[bufnr].filetype:match('^[^.]+') or 'text'
end

--- Returns the sanitized, newline-terminated lines from `start_row` up to `end_row`, exclusive.
---@param bufnr integer
---@param start_row integer
---@param end_row integer
---@return string
local function read_lines(bufnr, start_row, end_row)
  local lines = vim.api.nvim_buf_get_lines(bufnr, start_row, end_row, true)
  lines[#lines + 1] = ''
  return SANITIZE_PATTERN:match(table.concat(lines, '\n'))
end

--- Returns whether Neovim synchronizes `bufnr` itself, as it does for a named buffer after
--- `vim.lsp.enable('penline')`.
---@param client vim.lsp.Client
---@param bufnr integer
---@return boolean
local function is_synced_by_neovim(client, bufnr)
  return client.attached_buffers[bufnr] ~= nil and vim.api.nvim_buf_get_name(bufnr) ~= ''
end

--- Stops tracking `bufnr`. The next message about the buffer reopens it on the server.
---@param bufnr integer
function M.close_document(bufnr)
  local document = documents[bufnr]
  documents[bufnr] = nil
  if not document or document.client:is_stopped() then
    return
  end
  local is_reopened_by_neovim = is_synced_by_neovim(document.client, bufnr)
    and document.uri == vim.uri_from_bufnr(bufnr)
  if not is_reopened_by_neovim then
    document.client:notify('textDocument/didClose', { textDocument = { uri = document.uri } })
  end
end

--- Extends the pending change of `document` to cover an edit of the rows from `start_row`.
---@param document penline.Document
---@param start_row integer
---@param old_end_row integer
---@param new_end_row integer
local function record_line_change(document, start_row, old_end_row, new_end_row)
  local line_count = document.line_count
  document.prefix_line_count = math.min(document.prefix_line_count or start_row, start_row)
  document.suffix_line_count =
    math.min(document.suffix_line_count or line_count, line_count - old_end_row)
  document.line_count = line_count + new_end_row - old_end_row
  -- An emptied buffer still has one line, which no event reports.
  if document.line_count < 1 then
    document.line_count = 1
    document.suffix_line_count = 0
  end
end

---@param bufnr integer
---@param document penline.Document
local function track_changes(bufnr, document)
  ---@return nil
  local function close_tracked_document()
    if documents[bufnr] == document then
      M.close_document(bufnr)
    end
  end
  vim.api.nvim_buf_attach(bufnr, false, {
    on_lines = function(_, _, _, start_row, old_end_row, new_end_row)
      record_line_change(document, start_row, old_end_row, new_end_row)
      return documents[bufnr] ~= document -- True detaches the callback.
    end,
    on_reload = close_tracked_document,
    on_detach = close_tracked_document,
  })
end

---@param byte integer
---@return boolean
local function is_utf8_continuation(byte)
  return bit.band(byte, 0xC0) == 0x80
end

--- Returns a lower bound on the byte length of the common prefix or suffix of `old_text` and
--- `new_text`. The bound is at most `max_length` and falls on a character boundary.
---@param old_text string
---@param new_text string
---@param side 'prefix'|'suffix'
---@param max_length integer
---@return integer
local function count_common_bytes(old_text, new_text, side, max_length)
  local is_prefix = side == 'prefix'
  local length = 0
  while length + COMPARISON_BLOCK_BYTES <= max_length do
    local block_start = is_prefix and length + 1 or -length - COMPARISON_BLOCK_BYTES
    local block_end = block_start + COMPARISON_BLOCK_BYTES - 1
    if old_text:sub(block_start, block_end) ~= new_text:sub(block_start, block_end) then
      break
    end
    length = length + COMPARISON_BLOCK_BYTES
  end
  if is_prefix then
    -- The boundary test reads the byte after the prefix, which must also be common.
    length = math.max(length - 1, 0)
  end
  while length > 0 and is_utf8_continuation(new_text:byte(is_prefix and length + 1 or -length)) do
    length = length - 1
  end
  return length
end

--- Returns a change that covers only the edited blocks of a long line, or nil if the full line
--- must be sent. It stores the line in `document.long_line` for the next comparison.
---@param bufnr integer
---@param document penline.Document
---@param row integer The only row that changed.
---@param previous_line? penline.LongLine
---@return lsp.TextDocumentContentChangeEvent?
local function compute_long_line_change(bufnr, document, row, previous_line)
  local new_text = vim.api.nvim_buf_get_lines(bufnr, row, row + 1, true)[1]
  if #new_text < MIN_LONG_LINE_BYTES or document.client.offset_encoding ~= 'utf-8' then
    return nil
  end
  document.long_line = { row = row, text = new_text }
  if not previous_line or previous_line.row ~= row then
    return nil
  end
  local old_text = previous_line.text
  local max_length = math.min(#old_text, #new_text)
  local prefix_length = count_common_bytes(old_text, new_text, 'prefix', max_length)
  local suffix_length = count_common_bytes(old_text, new_text, 'suffix', max_length - prefix_length)
  return {
    range = {
      start = { line = row, character = prefix_length },
      ['end'] = { line = row, character = #old_text - suffix_length },
    },
    text = SANITIZE_PATTERN:match(new_text:sub(prefix_length + 1, #new_text - suffix_length)),
  }
end

--- Sends all pending edits of `document` as one content change.
---@param bufnr integer
---@param document penline.Document
local function send_pending_change(bufnr, document)
  local line_count = vim.api.nvim_buf_line_count(bufnr)
  local prefix_count = assert(document.prefix_line_count)
  local suffix_count = assert(document.suffix_line_count)
  local has_missed_events = line_count ~= document.line_count or suffix_count < 0
  if has_missed_events then
    prefix_count, suffix_count = 0, 0
  end

  local previous_line = document.long_line
  document.long_line = nil
  local is_single_line_edit = line_count == document.synced_line_count
    and prefix_count + suffix_count + 1 == line_count
  local change ---@type lsp.TextDocumentContentChangeEvent?
  if is_single_line_edit then
    change = compute_long_line_change(bufnr, document, prefix_count, previous_line)
  end
  if not change then
    local range = {
      start = { line = prefix_count, character = 0 },
      ['end'] = { line = document.synced_line_count - suffix_count, character = 0 },
    }
    change = { range = range, text = read_lines(bufnr, prefix_count, line_count - suffix_count) }
  end

  document.version = document.version + 1
  document.synced_line_count, document.line_count = line_count, line_count
  document.prefix_line_count, document.suffix_line_count = nil, nil
  document.client:notify('textDocument/didChange', {
    textDocument = { uri = document.uri, version = document.version },
    contentChanges = { change },
  })
end

--- Sends the pending edits of all buffers to `client`, as one change per buffer.
---@param client vim.lsp.Client
function M.flush_changes(client)
  for bufnr, document in pairs(documents) do
    if document.client ~= client or is_synced_by_neovim(client, bufnr) then
      M.close_document(bufnr)
    elseif document.prefix_line_count then
      send_pending_change(bufnr, document)
    end
  end
end

--- Sends the pending edits of `bufnr`, if it is open on a running server.
---@param bufnr integer
function M.flush_buffer_changes(bufnr)
  local document = documents[bufnr]
  if document and document.prefix_line_count and not document.client:is_stopped() then
    M.flush_changes(document.client)
  end
end

--- Opens `bufnr` on the server, unless it is already open with the same URI and language.
---@param client vim.lsp.Client
---@param bufnr integer
---@return string uri
function M.open_document(client, bufnr)
  if is_synced_by_neovim(client, bufnr) then
    return vim.uri_from_bufnr(bufnr)
  end
  local has_name = vim.api.nvim_buf_get_name(bufnr) ~= ''
  local uri = has_name and vim.uri_from_bufnr(bufnr) or ('untitled:Untitled-%d'):format(bufnr)
  local language_id = M.get_language_id(bufnr)
  local document = documents[bufnr]
  if document and document.uri == uri and document.language_id == language_id then
    return uri
  end
  M.close_document(bufnr)
  local line_count = vim.api.nvim_buf_line_count(bufnr)
  documents[bufnr] = {
    client = client,
    uri = uri,
    language_id = language_id,
    version = 0,
    synced_line_count = line_count,
    line_count = line_count,
  }
  track_changes(bufnr, documents[bufnr])
  local text = read_lines(bufnr, 0, line_count)
  client:notify('textDocument/didOpen', {
    textDocument = { uri = uri, languageId = language_id, version = 0, text = text },
  })
  return uri
end

--- Converts `position` to LSP parameters, and opens its buffer on the server if necessary.
---@param client vim.lsp.Client
---@param position penline.Position
---@return lsp.TextDocumentPositionParams
function M.make_position_params(client, position)
  return {
    textDocument = { uri = M.open_document(client, position.bufnr) },
    position = {
      line = position.row,
      character = vim.str_utfindex(position.line_prefix, client.offset_encoding),
    },
  }
end

return M
