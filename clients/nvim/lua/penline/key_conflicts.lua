--- Detects menus, snippets and plugins that take precedence for the default accept key.
local M = {}

--- Maps a plugin's module name to its predicates for a visible menu, suggestion or active snippet.
local PLUGIN_PREDICATES = {
  ['blink.cmp'] = { 'is_visible', 'snippet_active' },
  ['cmp'] = { 'visible' },
  ['copilot.suggestion'] = { 'is_visible' },
  ['luasnip'] = { 'locally_jumpable' },
}

---@return boolean
local function is_lua_plugin_active()
  for module_name, predicate_names in pairs(PLUGIN_PREDICATES) do
    local plugin = package.loaded[module_name]
    if type(plugin) == 'table' then
      for _, predicate_name in ipairs(predicate_names) do
        local ok, is_active = pcall(plugin[predicate_name])
        if ok and is_active then
          return true
        end
      end
    end
  end
  return false
end

--- Returns whether Neovim's built-in inline completion or copilot.vim shows ghost text.
---@return boolean
local function is_other_ghost_text_visible()
  local namespace = vim.api.nvim_get_namespaces()['nvim.lsp.inline_completion']
  if namespace and #vim.api.nvim_buf_get_extmarks(0, namespace, 0, -1, { limit = 1 }) > 0 then
    return true
  end
  return vim.fn.exists('*copilot#GetDisplayedSuggestion') == 1
    and vim.fn['copilot#GetDisplayedSuggestion']().text ~= ''
end

---@return boolean
function M.has_accept_key_conflict()
  return vim.fn.pumvisible() == 1
    or vim.snippet.active({ direction = 1 })
    or is_lua_plugin_active()
    or is_other_ghost_text_visible()
end

return M
