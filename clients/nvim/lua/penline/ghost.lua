--- Stores the active suggestion. Its untyped remainder is always computed from the buffer, because
--- Neovim defers change events while there is typeahead.
local keys = require('penline.keys')
local positions = require('penline.position')
local render = require('penline.render')

local M = {}

---@class penline.Suggestion
---@field position penline.Position
---@field texts string[] The alternatives, each to be inserted at `position`.
---@field index integer The index in `texts` of the visible alternative.

local active_suggestion ---@type penline.Suggestion?
local active_note ---@type { position: penline.Position, text: string }?

--- Returns the alternatives of `suggestion` that extend `prefix`, with `prefix` removed. Returns
--- nil if the visible alternative does not extend `prefix`.
---@param suggestion penline.Suggestion
---@param prefix string
---@param position penline.Position The position of the end of `prefix` in the buffer.
---@return penline.Suggestion?
function M.strip_prefix(suggestion, prefix, position)
  local remainder = { position = position, texts = {} }
  for index, text in ipairs(suggestion.texts) do
    if #text > #prefix and vim.startswith(text, prefix) then
      table.insert(remainder.texts, text:sub(#prefix + 1))
      if index == suggestion.index then
        remainder.index = #remainder.texts
      end
    end
  end
  return remainder.index and remainder or nil
end

--- Returns the active suggestion at the cursor, without the prefix that the user has typed.
---@return penline.Suggestion?
function M.get_suggestion()
  if active_suggestion and positions.is_insert_mode() then
    local cursor = positions.get_cursor()
    local typed_text = positions.get_inserted_text(active_suggestion.position, cursor)
    return typed_text and M.strip_prefix(active_suggestion, typed_text, cursor)
  end
end

--- Returns the visible ghost text, if there is any.
---@return string?
function M.get_text()
  local suggestion = M.get_suggestion()
  return suggestion and suggestion.texts[suggestion.index]
end

--- Returns the text that follows the ghost text: the active note, or an alternative counter.
---@return string
local function format_note()
  if active_note then
    return active_note.text
  elseif active_suggestion and #active_suggestion.texts > 1 then
    return (' (%d/%d)'):format(active_suggestion.index, #active_suggestion.texts)
  end
  return ''
end

--- Renders the suggestion and the note for the current buffer text, cursor and window size.
---@return nil
function M.redraw_suggestion()
  local cursor = positions.get_cursor()
  active_suggestion = M.get_suggestion()
  if active_note and not vim.deep_equal(active_note.position, cursor) then
    active_note = nil
  end
  keys.set_accept_key_mapped(active_suggestion ~= nil)
  if not active_suggestion and not active_note then
    return render.clear_ghost_text()
  end
  local text = active_suggestion and active_suggestion.texts[active_suggestion.index] or ''
  render.draw_ghost_text(cursor, text, format_note())
end

--- Replaces the active suggestion and clears the note.
---@param suggestion penline.Suggestion?
function M.set_suggestion(suggestion)
  active_suggestion = suggestion
  active_note = nil
  M.redraw_suggestion()
end

--- Shows `text` at the cursor until the cursor moves. Insert mode overwrites the message area.
---@param text string? Nil clears the note.
function M.set_note(text)
  active_note = text and { position = positions.get_cursor(), text = ' ' .. text } or nil
  M.redraw_suggestion()
end

return M
