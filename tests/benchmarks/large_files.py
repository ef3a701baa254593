"""Measure keystroke latency in a 10 MB file and in a 1 MB line, over LSP and in Neovim.

    python -m tests.benchmarks.large_files FILE

Every document ends with the last 10,000 characters of FILE, and receives the same keystrokes.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks import common
from tests.editors.nvim.editor import Editor as Neovim
from tests.polling import wait_until

TYPED_TEXT = " The release is ready, and we would like to thank everyone who helped."
PREFILL_SECONDS = 4
KEY_INTERVAL_SECONDS = 0.2
POLL_INTERVAL_SECONDS = 0.001
COUNT_RESPONSES_LUA = """
require('penline.server').acquire_client(function(client)
  response_count = 0
  local send_request = client.request
  client.request = function(self, method, params, handler, ...)
    return send_request(self, method, params, function(...)
      handler(...)
      if method == 'textDocument/inlineCompletion' then
        response_count = response_count + 1
      end
    end, ...)
  end
end)
"""


def measure_lsp(text):
    """Return the seconds to open `text`, and the latency of each keystroke in milliseconds."""
    editor = common.LspClient()
    start_time = time.perf_counter()
    editor.open_document("large.md", text)
    editor.type_text("")
    open_seconds = time.perf_counter() - start_time
    latencies_ms = measure_keystrokes(editor.type_text)
    editor.close()
    return open_seconds, latencies_ms


def measure_neovim(text, is_plugin_enabled=True):
    """Return the seconds to open `text`, and the latency of each keystroke in milliseconds.

    A keystroke ends when the plugin has handled the completion response or, if
    `is_plugin_enabled` is false, when Neovim has processed the key.
    """
    with tempfile.TemporaryDirectory() as working_directory:
        options = {"cmd": [*common.PENLINE_COMMAND, "serve"]}
        init_lua = "" if is_plugin_enabled else "vim.g.loaded_penline = true"
        neovim = Neovim(Path(working_directory), options, init_lua)

        def get_response_count():
            return neovim.exec_lua("return response_count")

        def press_key(key):
            previous_count = get_response_count()
            neovim.nvim.input(key)
            # Without the plugin, one RPC still runs: it returns after Neovim has processed `key`.
            wait_until(
                lambda: get_response_count() != previous_count or not is_plugin_enabled,
                timeout=neovim.timeout,
                poll_interval=POLL_INTERVAL_SECONDS,
            )

        start_time = time.perf_counter()
        neovim.open_file("large.txt", text)
        neovim.nvim.command("syntax off | set nowrap")
        neovim.press_keys("GA")
        if is_plugin_enabled:
            neovim.exec_lua(COUNT_RESPONSES_LUA)
            neovim.wait_until(lambda: get_response_count() is not None)
        press_key(" ")
        open_seconds = time.perf_counter() - start_time
        latencies_ms = measure_keystrokes(press_key)
        neovim.close()
    return open_seconds, latencies_ms


def measure_keystrokes(press_key):
    """Return the milliseconds that `press_key` takes for each character of `TYPED_TEXT`."""
    time.sleep(PREFILL_SECONDS)
    latencies_ms = []
    for key in TYPED_TEXT:
        start_time = time.perf_counter()
        press_key(key)
        latencies_ms.append(1000 * (time.perf_counter() - start_time))
        time.sleep(KEY_INTERVAL_SECONDS)
    return latencies_ms


def repeat_to_length(text, length):
    """Return the last `length` characters of `text` repeated."""
    repeat_count = length // len(text) + 1
    return (text * repeat_count)[-length:]


def main():
    text = Path(sys.argv[1]).read_text("utf-8")
    single_line_text = " ".join(text.split())
    documents = {
        "10 kB": text[-10_000:],
        "10 MB": repeat_to_length(text, 10**7),
        "a line of 10 kB": single_line_text[-10_000:],
        "a line of 1 MB": repeat_to_length(single_line_text, 10**6),
    }
    with common.use_temporary_home():
        common.run_penline("demo")
        for document_name, content in documents.items():
            measurements = {
                "LSP": measure_lsp(content),
                "Neovim": measure_neovim(content),
                "Neovim alone": measure_neovim(content, is_plugin_enabled=False),
            }
            for client_name, (open_seconds, latencies_ms) in measurements.items():
                median_ms = statistics.median(latencies_ms)
                mean_ms = statistics.fmean(latencies_ms)
                print(
                    f"{document_name:16}{client_name:13} open {open_seconds:.2f} s, "
                    f"key {median_ms:.1f} ms, mean {mean_ms:.1f} ms"
                )


if __name__ == "__main__":
    main()
