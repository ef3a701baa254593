"""Measure the latency from a keystroke to rendered ghost text in Neovim, with the default model.

    python -m tests.benchmarks.nvim_latency FILE...

Each file is truncated at its midpoint, and the following characters are retyped. Latency is
measured in the UI process, from sending a key to the first flush that leaves ghost text visible.
"""

import argparse
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.editors.nvim.editor import Editor

GHOST_TEXT_COLOR = 0x123456
WARMUP_SECONDS = 3
KEY_NOTATION = {"<": "<lt>", "\t": "<C-v><Tab>"}
INIT_LUA = f"""
vim.api.nvim_set_hl(0, 'PenlineGhost', {{ fg = {GHOST_TEXT_COLOR} }})
vim.cmd('filetype plugin indent off | set noautoindent')
"""


@dataclass
class Keystroke:
    matches_ghost_text: bool
    """Whether the key was a proper prefix of the ghost text, so that no response was needed."""
    latency_ms: float | None


class RedrawMonitor:
    """Tracks the cells that hold ghost text, from Neovim's `redraw` UI events."""

    def __init__(self, editor):
        self._nvim = editor.nvim
        self._ghost_highlight_ids = set()
        self._ghost_cells = set()
        self._input_time = None
        self._render_time = None

    def measure_latency(self, duration_seconds, keys=""):
        """Send `keys` and process UI events for `duration_seconds`.

        Return the milliseconds until ghost text was rendered, or `None` if it was not.
        """

        def send_keys():
            self._nvim.loop.call_later(duration_seconds, self._nvim.stop_loop)
            self._render_time = None
            self._input_time = time.perf_counter()
            self._nvim.api.input(keys, async_=True)

        # Events queued by earlier calls are handled before `send_keys`, so they are not measured.
        self._nvim.loop.call_soon(send_keys)
        self._nvim.run_loop(None, self._on_notification)
        if self._render_time is None:
            return None
        return 1000 * (self._render_time - self._input_time)

    def _on_notification(self, method, batches):
        if method != "redraw":
            return
        for event_name, *events in batches:
            if handler := getattr(self, f"_on_{event_name}", None):
                for arguments in events:
                    handler(*arguments)

    def _on_hl_attr_define(self, highlight_id, attributes, *_):
        if attributes.get("foreground") == GHOST_TEXT_COLOR:
            self._ghost_highlight_ids.add(highlight_id)

    def _on_grid_line(self, grid, row, column, cells, *_):
        # A cell is [text, highlight_id?, repeat_count?]. It inherits an omitted highlight_id.
        for cell in cells:
            if len(cell) > 1:
                is_ghost_text = cell[1] in self._ghost_highlight_ids
            repeat_count = cell[2] if len(cell) > 2 else 1
            for _ in range(repeat_count):
                if is_ghost_text:
                    self._ghost_cells.add((row, column))
                else:
                    self._ghost_cells.discard((row, column))
                column += 1

    def _on_grid_scroll(self, grid, top, bottom, left, right, row_count, *_):
        shifted_cells = {(row - row_count, column) for row, column in self._ghost_cells}
        self._ghost_cells = {(row, column) for row, column in shifted_cells if top <= row < bottom}

    def _on_grid_clear(self, grid):
        self._ghost_cells.clear()

    def _on_flush(self):
        # Only a flush is visible: one update can draw stale ghost text and then erase it.
        if self._ghost_cells and self._render_time is None:
            self._render_time = time.perf_counter()


def is_model_ready(editor):
    """Return whether the model has loaded. Exit with the server's message if loading failed."""
    model_status = editor.sync_with_server()["status"]
    if not model_status:
        return False
    if model_status["state"] == "error":
        sys.exit(model_status["message"])
    return model_status["state"] == "ready"


def retype_file(editor, monitor, path, character_count, key_interval_ms):
    """Yield a `Keystroke` for each of `character_count` characters after the midpoint of `path`."""
    text = path.read_text(encoding="utf-8")
    start_offset = text.rfind(" ", 0, len(text) // 2) + 1
    editor.start_insert(text[:start_offset] + "‸\n", f"retyped{path.suffix}")
    editor.wait_until(lambda: is_model_ready(editor))
    monitor.measure_latency(WARMUP_SECONDS)
    for character in text[start_offset : start_offset + character_count]:
        ghost_text = editor.get_ghost_text()
        is_proper_prefix = len(ghost_text) > 1 and ghost_text.startswith(character)
        keys = KEY_NOTATION.get(character, character)
        yield Keystroke(
            matches_ghost_text=is_proper_prefix and character != "\n",
            latency_ms=monitor.measure_latency(key_interval_ms / 1000, keys),
        )
    editor.press_keys("<Esc>:bwipeout!<CR>")


def print_latencies(label, keystrokes):
    latencies_ms = [key.latency_ms for key in keystrokes if key.latency_ms is not None]
    if len(latencies_ms) < 2:
        print(f"{label}: at least 2 samples are required, got {len(latencies_ms)}")
        return
    median_ms = statistics.median(latencies_ms)
    p90_ms = statistics.quantiles(latencies_ms, n=10)[-1]
    print(f"{label}: median {median_ms:.1f} ms, p90 {p90_ms:.1f} ms ({len(latencies_ms)} keys)")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--characters", type=int, default=200, help="characters to retype per file")
    parser.add_argument("--pace-ms", type=int, default=200, help="interval between keystrokes")
    arguments = parser.parse_args()
    keystrokes = []
    with tempfile.TemporaryDirectory() as working_directory:
        options = {"cmd": [sys.executable, "-m", "penline", "serve"]}
        editor = Editor(
            Path(working_directory), options, init_lua=INIT_LUA, screen_size=(120, 40), timeout=600
        )
        try:
            monitor = RedrawMonitor(editor)
            for path in arguments.files:
                keystrokes += retype_file(
                    editor, monitor, path, arguments.characters, arguments.pace_ms
                )
        finally:
            editor.close()
    miss_count = [key.latency_ms for key in keystrokes].count(None)
    print(f"{len(keystrokes)} keys; {miss_count} rendered no ghost text before the next key")
    print_latencies("All ghost text", keystrokes)
    print_latencies("Server response", [key for key in keystrokes if not key.matches_ghost_text])
    print_latencies("Typed through", [key for key in keystrokes if key.matches_ghost_text])


if __name__ == "__main__":
    main()
