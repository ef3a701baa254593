--- Manages the key mappings. The accept key is mapped only while ghost text is visible, so its
--- previous mapping applies at all other times. Other default keys are mapped only if unused.
local config = require('penline.config')

local M = {}

local ACCEPT_DESCRIPTION = 'Penline: accept'

local accept_key = '' -- Empty if the accept action has no key.
local accept_override ---@type { bufnr: integer, previous_mapping: table }?

--- The key of each action, for :checkhealth. It is empty until Insert mode is first entered.
---@type table<penline.Action, { key: string, has_conflict: boolean }>
M.bindings = {}

--- Inserts `keys` at the front of the typeahead buffer.
---@param keys string
---@param remap? boolean Whether mappings apply to `keys`.
function M.feed_keys(keys, remap)
  vim.api.nvim_feedkeys(vim.keycode(keys), remap and 'im' or 'in', false)
end

---@return boolean
local function is_accept_mapping_active()
  return vim.fn.maparg(accept_key, 'i', false, true).desc == ACCEPT_DESCRIPTION
end

--- Removes the accept mapping, and restores the buffer-local mapping that it replaced.
---@return nil
local function restore_previous_mapping()
  local override = accept_override
  accept_override = nil
  if not override or not vim.api.nvim_buf_is_valid(override.bufnr) then
    return
  end
  vim.api.nvim_buf_call(override.bufnr, function()
    if is_accept_mapping_active() then
      vim.keymap.del('i', accept_key, { buffer = true })
      if override.previous_mapping.buffer == 1 then
        vim.fn.mapset(override.previous_mapping)
      end
    end
  end)
end

--- Accepts the suggestion, or passes the key on to its previous mapping.
---@return nil
local function on_accept_key()
  local has_conflict = accept_key == config.default_keys.accept
    and require('penline.key_conflicts').has_accept_key_conflict()
  if not has_conflict and require('penline').accept() then
    return
  end
  -- A plugin that replaced this mapping may call it as a fallback. Remapping would then loop.
  local can_remap = is_accept_mapping_active()
  restore_previous_mapping()
  M.feed_keys(accept_key, can_remap)
  vim.schedule(require('penline.ghost').redraw_suggestion)
end

--- Adds or removes the accept mapping in the current buffer.
---@param is_mapped boolean
function M.set_accept_key_mapped(is_mapped)
  local bufnr = vim.api.nvim_get_current_buf()
  if accept_override and (not is_mapped or accept_override.bufnr ~= bufnr) then
    restore_previous_mapping()
  end
  if is_mapped and accept_key ~= '' and not accept_override then
    local previous_mapping = vim.fn.maparg(accept_key, 'i', false, true)
    accept_override = { bufnr = bufnr, previous_mapping = previous_mapping }
    local options = { buffer = true, nowait = true, desc = ACCEPT_DESCRIPTION }
    vim.keymap.set('i', accept_key, on_accept_key, options)
  end
end

--- Maps `key` to `action`. Without ghost text, most keys fall back to their built-in behaviour.
---@param action penline.Action
---@param key string
local function map_action_key(action, key)
  -- Alt keys have no fallback: an unmapped one leaves Insert mode, for example after the last word
  -- of a suggestion has been accepted.
  local has_fallback = action ~= 'continue' and not key:match('^<[MmAa]%-')
  vim.keymap.set('i', key, function()
    local penline = require('penline')
    local uses_fallback = has_fallback and not penline.visible()
    if uses_fallback then
      M.feed_keys(key)
    end
    if not uses_fallback or action == 'dismiss' then
      penline[action]()
    end
  end, { desc = 'Penline: ' .. action:gsub('_', ' ') })
end

--- Maps the configured and default keys. It runs on first entering Insert mode, after plugins that
--- load on InsertEnter have defined their mappings.
---@return nil
function M.map_default_keys()
  local configured_keys = config.get_options().keys
  if configured_keys == false then
    return
  end
  for action, default_key in pairs(config.default_keys) do
    local key = (configured_keys or {})[action]
    local plug_mapping = ('<Plug>(penline-%s)'):format((action:gsub('_', '-')))
    local has_conflict = key == nil
      and action ~= 'accept'
      and vim.fn.mapcheck(default_key, 'i') ~= ''
    if key == nil and vim.fn.hasmapto(plug_mapping, 'i') == 0 then
      key = default_key
    end
    M.bindings[action] = key and { key = key, has_conflict = has_conflict } or nil
    if key and action == 'accept' then
      accept_key = key
    elseif key and not has_conflict then
      map_action_key(action, key)
    end
  end
end

return M
