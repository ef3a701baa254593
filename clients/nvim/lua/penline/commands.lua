--- Validates, dispatches and completes the arguments of :Penline.
local messages = require('penline.messages')
local preconditions = require('penline.preconditions')
local server = require('penline.server')
local status = require('penline.status')
local subcommands = require('penline.subcommands')

local M = {}

---@return string[]
local function list_subcommand_names()
  local names = vim.tbl_keys(subcommands)
  table.sort(names)
  return names
end

---@param subcommand penline.Subcommand
---@return number
local function get_max_argument_count(subcommand)
  if subcommand.is_variadic then
    return math.huge
  end
  return subcommand.completions and 1 or 0
end

--- Returns an error message if the subcommand `name` cannot run with `arguments` and `line_range`.
---@param name string
---@param arguments string[]
---@param line_range? penline.LineRange
---@return string? error_message
local function validate_invocation(name, arguments, line_range)
  local subcommand = subcommands[name]
  if not subcommand then
    local valid_names = table.concat(list_subcommand_names(), ', ')
    return ('Unknown subcommand "%s". Expected one of: %s.'):format(name, valid_names)
  end
  if line_range and not subcommand.accepts_range then
    return ('%s does not accept a range.'):format(name)
  end
  local max_count = get_max_argument_count(subcommand)
  if #arguments > max_count then
    local template = 'Too many arguments for %s: expected at most %d, got %d.'
    return template:format(name, max_count, #arguments)
  end
  if not subcommand.is_global then
    return preconditions.check_request_allowed()
  end
  if name ~= 'restart' and not server.get_client() then
    return server.get_startup_error()
  end
end

--- Runs :Penline with `command_arguments`, the first of which names the subcommand.
---@param command_arguments string[]
---@param line_range? penline.LineRange
function M.run_command(command_arguments, line_range)
  local name = command_arguments[1] or 'status'
  local arguments = vim.list_slice(command_arguments, 2)
  local error_message = validate_invocation(name, arguments, line_range)
  if not error_message then
    local argument_text = arguments[1] and table.concat(arguments, ' ')
    error_message = subcommands[name].handler(argument_text, line_range, arguments)
  end
  if error_message then
    messages.show_message(error_message, vim.log.levels.WARN)
  end
end

--- Returns the candidates for the last element of `arguments`, before filtering by prefix.
---@param arguments string[]
---@return string[]
local function list_completion_candidates(arguments)
  if #arguments == 1 then
    return list_subcommand_names()
  end
  local subcommand = subcommands[arguments[1]]
  if #arguments > 2 or not subcommand then
    return {}
  end
  if subcommand.completion_field then
    return status.list_cached_names(subcommand.completion_field)
  end
  return subcommand.completions or {}
end

---@param command_line string The command line up to the cursor.
---@return string[]
function M.complete_arguments(command_line)
  local arguments = vim.split(command_line:match('Pe%a*%s+(.*)') or '', '%s+')
  local prefix = arguments[#arguments]
  if arguments[1] == 'learn' and #arguments > 2 then
    return vim.fn.getcompletion(prefix, 'file')
  end
  return vim.tbl_filter(function(candidate)
    return vim.startswith(candidate, prefix)
  end, list_completion_candidates(arguments))
end

return M
