--- Pickers for styles, codes, voices and rewrite actions, built on `vim.ui.select`.
local M = {}

---@alias penline.PickerEntry [string, string] A name and its description.
---@alias penline.Pack { name: string, codes: penline.PickerEntry[] }

---@param entry penline.PickerEntry
---@return string
local function format_entry(entry)
  local name, description = unpack(entry)
  if description == '' or description == name then
    return name
  end
  return name .. ': ' .. description
end

--- Prompts for one of `entries`. A final entry, labelled `input_prompt`, prompts for free text.
---@param entries penline.PickerEntry[]
---@param prompt string
---@param input_prompt string
---@param on_select fun(value: string)
local function select_entry(entries, prompt, input_prompt, on_select)
  local input_label = input_prompt .. '…'
  local items = vim.list_slice(entries)
  table.insert(items, { input_label, '' })
  vim.ui.select(items, { prompt = prompt, format_item = format_entry }, function(entry)
    if entry and entry[1] == input_label then
      vim.ui.input({ prompt = input_prompt .. ': ' }, function(text)
        if text and text:match('%S') then
          on_select(text)
        end
      end)
    elseif entry then
      on_select(entry[1])
    end
  end)
end

---@param on_select fun(style: string)
function M.select_style(on_select)
  require('penline.status').refresh_state(function(state)
    local prompt = ('Penline style (current: %s)'):format(state.style)
    select_entry(state.styles, prompt, 'Describe a style', on_select)
  end)
end

---@param pack penline.Pack
---@return string
local function get_pack_name(pack)
  return pack.name
end

--- Prompts for a pack, if there are several, and then for its codes. `on_select` receives
--- `pack_name` only if it differs from the active pack.
---@param on_select fun(codes: string, pack_name?: string)
function M.select_codes(on_select)
  require('penline.server').send_request('penline/packs', nil, function(result)
    ---@param pack? penline.Pack Nil if the picker was cancelled.
    local function on_pack_selected(pack)
      if not pack then
        return
      end
      local entries = vim.list_extend({ { 'none', '' } }, pack.codes)
      local new_pack_name = pack.name ~= result.pack and pack.name or nil
      local input_prompt = 'Mix codes, as in name:0.5, topic:words'
      select_entry(entries, 'Penline codes', input_prompt, function(codes)
        on_select(codes, new_pack_name)
      end)
    end
    if #result.packs == 1 then
      return on_pack_selected(result.packs[1])
    end
    local options = { prompt = 'Penline pack', format_item = get_pack_name }
    vim.ui.select(result.packs, options, on_pack_selected)
  end)
end

---@param on_select fun(voice_name: string)
function M.select_voice(on_select)
  require('penline.server').send_request('penline/packs', nil, function(result)
    local voice_names = { 'none' }
    for _, entry in ipairs(result.voices) do
      table.insert(voice_names, entry[1])
    end
    vim.ui.select(voice_names, { prompt = 'Penline voice' }, function(voice_name)
      if voice_name then
        on_select(voice_name)
      end
    end)
  end)
end

---@param on_select fun(action: string)
function M.select_action(on_select)
  require('penline.status').refresh_state(function(state)
    select_entry(state.actions, 'Penline rewrite', 'Give an instruction', on_select)
  end)
end

return M
