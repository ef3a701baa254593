--- The handlers of the :Penline subcommands, and the table that declares them.
local documents = require('penline.documents')
local messages = require('penline.messages')
local preconditions = require('penline.preconditions')
local server = require('penline.server')
local status = require('penline.status')

local EAGERNESS_LEVELS = { 'cautious', 'balanced', 'eager' }
local DEFAULT_SNOOZE_MINUTES = 15
local MAX_SNOOZE_MINUTES = 24 * 60
local MS_PER_MINUTE = 60000
local SNOOZE_REFRESH_MARGIN_MS = 1000

--- Receives the arguments both joined by spaces and as a list, and may return an error message.
---@alias penline.Handler fun(text?: string, range?: penline.LineRange, args: string[]): string?

---@class penline.Subcommand
---@field handler penline.Handler
---@field completions? string[] Candidates for a single optional argument.
---@field completion_field? 'styles'|'actions' The field of `penline/state` that lists candidates.
---@field is_variadic? boolean Whether it accepts any number of arguments.
---@field accepts_range? boolean
---@field is_global? boolean Whether it also works in a buffer that is not a text document.

--- Sends a request that changes the server's state, and shows `confirmation` once it succeeds.
---@param method string
---@param params table
---@param confirmation string
local function send_state_change(method, params, confirmation)
  require('penline.suggest').clear_suggestion()
  server.send_request(method, params, function()
    status.refresh_state()
    messages.show_message(confirmation)
  end)
end

---@param settings table<string, any>
---@param confirmation string
local function override_settings(settings, confirmation)
  send_state_change('penline/choose', { settings = settings }, confirmation)
end

---@param is_enabled boolean
local function set_enabled(is_enabled)
  override_settings({ enabled = is_enabled }, is_enabled and 'on' or 'off')
end

---@type penline.Handler
local function enable_suggestions()
  set_enabled(true)
end

---@type penline.Handler
local function disable_suggestions()
  set_enabled(false)
end

---@type penline.Handler
local function toggle_suggestions()
  status.refresh_state(function(state)
    set_enabled(not state.enabled)
  end)
end

---@type penline.Handler
local function toggle_language()
  local language = documents.get_language_id(0)
  status.refresh_state(function(state)
    local is_enabled = not state.language_enabled
    local confirmation = ('%s for %s'):format(is_enabled and 'on' or 'off', language)
    override_settings({ languages = { [language] = is_enabled } }, confirmation)
  end)
end

---@param argument? string The duration in minutes.
---@return string? error_message
local function snooze_suggestions(argument)
  local minutes = tonumber(argument or DEFAULT_SNOOZE_MINUTES)
  local is_in_range = minutes and minutes >= 0 and minutes <= MAX_SNOOZE_MINUTES
  if not is_in_range then
    local template = 'snooze expects minutes from 0 to %d, got "%s".'
    return template:format(MAX_SNOOZE_MINUTES, argument)
  end
  local confirmation = minutes == 0 and 'snooze ended' or ('snoozed for %g min'):format(minutes)
  send_state_change('penline/snooze', { minutes = minutes }, confirmation)
  vim.defer_fn(status.refresh_state, math.ceil(minutes * MS_PER_MINUTE) + SNOOZE_REFRESH_MARGIN_MS)
end

---@param level? string Nil if the picker was cancelled.
local function set_eagerness(level)
  if level then
    override_settings({ eagerness = level }, level)
  end
end

--- Sets the eagerness to `level`, or opens a picker if `level` is nil.
---@param level? string
---@return string? error_message
local function select_eagerness(level)
  if not level then
    vim.ui.select(EAGERNESS_LEVELS, { prompt = 'Penline eagerness' }, set_eagerness)
  elseif vim.list_contains(EAGERNESS_LEVELS, level) then
    set_eagerness(level)
  else
    local valid_levels = table.concat(EAGERNESS_LEVELS, ', ')
    return ('eagerness must be one of %s, got "%s".'):format(valid_levels, level)
  end
end

--- Returns a handler that sets `setting_name` to its argument, or opens a picker if it has none.
---@param setting_name 'style'|'codes'|'voice'
---@return penline.Handler
local function create_setting_handler(setting_name)
  ---@param value string
  ---@param pack_name? string Set if the codes belong to a pack other than the active one.
  local function apply_setting(value, pack_name)
    override_settings({ [setting_name] = value, pack = pack_name }, setting_name .. ' ' .. value)
  end
  return function(argument)
    if argument then
      apply_setting(argument)
    else
      require('penline.pickers')['select_' .. setting_name](apply_setting)
    end
  end
end

---@param voice_name string
---@param training_summary string
local function activate_learned_voice(voice_name, training_summary)
  server.send_request('penline/choose', { settings = { voice = voice_name } }, function()
    status.refresh_state()
    messages.defer_message(training_summary .. ' It is now your voice.')
  end)
end

---@type penline.Handler
local function learn_voice(_, _, arguments)
  return require('penline.learn').start_training(arguments, activate_learned_voice)
end

---@param action? string An action name or an instruction. If it is nil, a picker opens.
---@param line_range? penline.LineRange
local function rewrite_selection(action, line_range)
  local selection = require('penline.selection').capture_selection(line_range)
  ---@param selected_action string
  local function start_rewrite(selected_action)
    require('penline.rewrite').request_selection_proposal({ action = selected_action }, selection)
  end
  if action then
    start_rewrite(action)
  else
    require('penline.pickers').select_action(start_rewrite)
  end
end

---@param argument? string
---@param line_range? penline.LineRange
---@return string? error_message
local function draft_selection(argument, line_range)
  if argument and argument ~= 'elaborate' then
    return ('draft expects "elaborate" or no argument, got "%s".'):format(argument)
  end
  local selection = require('penline.selection').capture_selection(line_range)
  require('penline.rewrite').request_selection_proposal({ elaborate = argument ~= nil }, selection)
end

---@return string? error_message
local function review_proposal()
  if not require('penline.rewrite').review_proposal() then
    return 'No rewrite or draft is pending review.'
  end
end

--- Cancels the rewrite or draft if there is one, and otherwise the voice training.
---@return string? error_message
local function cancel_task()
  local is_cancelled = require('penline.rewrite').cancel_task()
    or require('penline.learn').cancel_training()
  if not is_cancelled then
    return 'No rewrite or draft is running.'
  end
end

--- Shows `reason` at the cursor in Insert mode, and in the message area otherwise.
---@param reason string
local function show_reason(reason)
  if require('penline.position').is_insert_mode() then
    require('penline.ghost').set_note(reason)
  else
    messages.show_message(reason)
  end
end

---@type penline.Handler
local function explain_missing_suggestion()
  local client_reason = preconditions.check_suggestions_allowed()
  if client_reason then
    return show_reason(client_reason)
  end
  server.send_request('penline/why', nil, function(result)
    show_reason(result.message)
  end)
end

---@type penline.Handler
local function show_status()
  status.refresh_state(function(state)
    messages.show_message(state.summary.description)
  end)
end

---@type penline.Handler
local function restart_server()
  require('penline.rewrite').cancel_task()
  require('penline.learn').cancel_training()
  require('penline.suggest').clear_suggestion()
  server.reset_client()
  status.clear_cached_states()
  server.acquire_client(function()
    require('penline.cursor_reporter').on_focus()
    messages.show_message('restarted')
  end)
end

---@type table<string, penline.Subcommand>
return {
  cancel = { handler = cancel_task, is_global = true },
  codes = { handler = create_setting_handler('codes'), is_variadic = true },
  continue = { handler = require('penline').continue },
  draft = { handler = draft_selection, completions = { 'elaborate' }, accepts_range = true },
  eagerness = { handler = select_eagerness, completions = EAGERNESS_LEVELS, is_global = true },
  learn = { handler = learn_voice, is_variadic = true, is_global = true },
  off = { handler = disable_suggestions, is_global = true },
  on = { handler = enable_suggestions, is_global = true },
  restart = { handler = restart_server, is_global = true },
  review = { handler = review_proposal, is_global = true },
  rewrite = {
    handler = rewrite_selection,
    completion_field = 'actions',
    is_variadic = true,
    accepts_range = true,
  },
  snooze = {
    handler = snooze_suggestions,
    completions = { '0', '5', '15', '60' },
    is_global = true,
  },
  status = { handler = show_status },
  style = {
    handler = create_setting_handler('style'),
    completion_field = 'styles',
    is_variadic = true,
  },
  toggle = { handler = toggle_suggestions },
  ['toggle-language'] = { handler = toggle_language },
  voice = { handler = create_setting_handler('voice'), completions = { 'none' } },
  why = { handler = explain_missing_suggestion },
}
