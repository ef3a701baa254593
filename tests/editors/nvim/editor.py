"""A driver for an embedded Neovim that has the plugin loaded and a UI attached."""

import contextlib
import os
from pathlib import Path

import psutil
import pynvim

from tests.polling import wait_until

PLUGIN_DIRECTORY = Path(__file__).parents[3] / "clients" / "nvim"
CURSOR_MARKER = "‸"
POLL_INTERVAL_SECONDS = 0.005

SETUP_LUA = """
vim.opt.runtimepath:prepend((...))
vim.opt.shortmess:append('I')
_G.notifications = {}
vim.notify = function(text) table.insert(notifications, text) end
"""

GET_GHOST_TEXT_LUA = """
local namespace = vim.api.nvim_create_namespace(...)
local extmark = vim.api.nvim_buf_get_extmarks(0, namespace, 0, -1, { details = true })[1]
if not extmark then
  return ''
end
local rows = {}
for _, chunks in ipairs({ extmark[4].virt_text, unpack(extmark[4].virt_lines or {}) }) do
  local is_ghost_text = chunks[1] and chunks[1][2] ~= 'PenlineNote'
  table.insert(rows, is_ghost_text and chunks[1][1] or '')
end
return table.concat(rows, '\\n')
"""

RUN_SCHEDULED_CALLBACKS_LUA = """
local is_done = false
vim.schedule(function() is_done = true end)
vim.wait(10000, function() return is_done end, 1)
"""

GET_SCREEN_ROWS_LUA = """
vim.cmd.redraw()
local rows = {}
for row = 1, vim.o.lines do
  rows[row] = ''
  for column = 1, vim.o.columns do
    rows[row] = rows[row] .. vim.fn.screenstring(row, column)
  end
end
return rows
"""

REQUEST_STATE_LUA = """
_G.server_state = nil
require('penline.server').send_request('penline/state', nil, function(state)
  _G.server_state = state
end)
"""


class Editor:
    def __init__(
        self,
        working_directory,
        options,
        init_lua="",
        plugin_directory=PLUGIN_DIRECTORY,
        screen_size=(80, 24),
        timeout=20,
    ):
        self.working_directory = working_directory
        self.timeout = timeout
        # Redirect the XDG directories, so that the user's Neovim logs and state are not modified.
        variables = [f"XDG_{kind}_HOME={working_directory}/.nvim" for kind in ("STATE", "DATA")]
        command = ["env", *variables, "nvim", "--clean", "-n", "--embed"]
        self.nvim = pynvim.attach("child", argv=command)
        self._process = psutil.Process(self.nvim.funcs.getpid())
        self.nvim.vars["penline"] = options
        self.nvim.api.set_current_dir(os.fspath(working_directory))
        self.exec_lua(SETUP_LUA, str(plugin_directory))
        self.exec_lua(init_lua)
        self.nvim.ui_attach(*screen_size, ext_linegrid=True)  # Startup blocks until a UI attaches.
        self.wait_until(lambda: self.nvim.vvars["vim_did_enter"])

    def close(self):
        """Terminate Neovim and its language server. The model host runs until `penline stop`."""
        child_processes = self._process.children()
        with contextlib.suppress(OSError, EOFError):
            self.nvim.input("<C-\\><C-n>:qall!<CR>")
        _, running_processes = psutil.wait_procs([self._process], timeout=5)
        for process in running_processes + child_processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.nvim.close()

    def exec_lua(self, code, *args):
        return self.nvim.exec_lua(code, *args)

    def is_blocked(self):
        """Return whether Neovim is waiting for input, for example at a hit-enter prompt."""
        return self.nvim.api.get_mode()["blocking"]

    def wait_until(self, condition):
        """Return the first truthy result of `condition()`. A timeout reports the screen."""
        return wait_until(condition, self._describe_screen, self.timeout, POLL_INTERVAL_SECONDS)

    def sync_with_server(self):
        """Return the result of `penline/state`, after which all earlier messages are handled."""
        self.exec_lua(REQUEST_STATE_LUA)
        return self.wait_until(lambda: self.exec_lua("return server_state"))

    def press_keys(self, keys):
        """Send `keys`, and wait until they and the callbacks that they scheduled have run."""
        self.nvim.input(keys)
        self.wait_until(lambda: not self.is_blocked())
        self.exec_lua(RUN_SCHEDULED_CALLBACKS_LUA)

    def open_file(self, file_name, content):
        (self.working_directory / file_name).write_bytes(content.encode())
        self.nvim.command(f"silent edit {file_name}")

    def start_insert(self, marked_text, file_name="notes.txt"):
        """Open `marked_text` as `file_name`, and enter Insert mode at its `CURSOR_MARKER`."""
        prefix, suffix = marked_text.split(CURSOR_MARKER)
        self.open_file(file_name, prefix + suffix)
        column = len(prefix.split("\n")[-1].encode())
        self.nvim.current.window.cursor = (prefix.count("\n") + 1, column)
        is_at_line_end = suffix[:1] in "\r\n"
        self.press_keys("A" if is_at_line_end else "i")

    def save_file(self):
        """Write the current buffer, and return the content of its file."""
        self.press_keys("<Esc>:silent write<CR>")
        return Path(self.nvim.current.buffer.name).read_bytes().decode()

    def get_text(self):
        return "\n".join(self.nvim.current.buffer[:])

    def get_marked_text(self):
        """Return the buffer text with `CURSOR_MARKER` inserted at the cursor."""
        line_number, column = self.nvim.current.window.cursor
        lines = [line.encode() for line in self.nvim.current.buffer]
        cursor_line = lines[line_number - 1]
        marked_line = cursor_line[:column] + CURSOR_MARKER.encode() + cursor_line[column:]
        lines[line_number - 1] = marked_line
        return b"\n".join(lines).decode()

    def get_ghost_text(self, namespace="penline"):
        return self.exec_lua(GET_GHOST_TEXT_LUA, namespace)

    def get_builtin_ghost_text(self):
        return self.get_ghost_text("nvim.lsp.inline_completion")

    def get_screen_rows(self):
        return [row.rstrip() for row in self.exec_lua(GET_SCREEN_ROWS_LUA)]

    def get_screen_text(self):
        """Return all screen cells in row order, so that a wrapped line keeps its spaces."""
        return "".join(self.exec_lua(GET_SCREEN_ROWS_LUA))

    def get_notifications(self):
        return self.exec_lua("return notifications")

    def wait_for_notification(self, substring):
        self.wait_until(lambda: any(substring in text for text in self.get_notifications()))

    def run_subcommand(self, arguments):
        """Run `:Penline` with `arguments`, and return the notification that it shows."""
        self.exec_lua("notifications = {}")
        self.nvim.command(f"Penline {arguments}")
        return self.wait_until(self.get_notifications)[-1]

    def get_statusline(self):
        return self.exec_lua("return require('penline').statusline()")

    def run_health_check(self):
        self.nvim.command("silent checkhealth penline")
        return self.get_text()

    def _describe_screen(self):
        if self.is_blocked():
            return "Neovim is blocked at a prompt."
        return "\n".join(["Neovim shows:", *self.get_screen_rows(), *self.get_notifications()])
