"""Measures startup latency, memory and idle CPU time. The default model must be downloaded.

    python -m tests.benchmarks.startup FILE...

Each file is opened and typed into before memory is measured, to fill the host's KV caches.
"""

import sys
import time
from pathlib import Path

import psutil

from tests.benchmarks import common

PROMPT = "If you have any questions, please do not hes"
TRUNCATED_CHARACTERS = 100
KEYSTROKES_PER_FILE = 30
KEYSTROKE_INTERVAL_SECONDS = 0.1
PREFILL_DELAY_SECONDS = 2
IDLE_SECONDS = 10


def measure_startup(label):
    """Start a language server, print its startup latencies, and return its client."""
    start_time = time.perf_counter()
    client = common.LspClient()
    initialize_seconds = time.perf_counter() - start_time
    client.open_document("letter.md", PROMPT)
    ghost_text = client.request_ghost_text(PROMPT)
    suggestion_seconds = time.perf_counter() - start_time
    assert ghost_text, f"no suggestion for {PROMPT!r}; server messages: {client.error_messages}"
    print(
        f"{label}: initialize {initialize_seconds:.2f} s, "
        f"first suggestion {suggestion_seconds:.2f} s"
    )
    return client


def type_into_file(client: common.LspClient, path):
    """Open `path`, and type `KEYSTROKES_PER_FILE` characters near its end."""
    text = path.read_text(encoding="utf-8")[:-TRUNCATED_CHARACTERS]
    client.open_document(path.name, text[:-KEYSTROKES_PER_FILE])
    time.sleep(PREFILL_DELAY_SECONDS)
    for offset in range(len(text) - KEYSTROKES_PER_FILE, len(text)):
        client.request_ghost_text(text[:offset])
        time.sleep(KEYSTROKE_INTERVAL_SECONDS)


def get_cpu_seconds(process):
    cpu_times = process.cpu_times()
    return cpu_times.user + cpu_times.system


def print_idle_usage(processes_by_name):
    """Print each process's RSS, and the CPU time that it uses in `IDLE_SECONDS`."""
    initial_cpu_seconds = {
        name: get_cpu_seconds(process) for name, process in processes_by_name.items()
    }
    time.sleep(IDLE_SECONDS)
    for name, process in processes_by_name.items():
        cpu_ms = 1000 * (get_cpu_seconds(process) - initial_cpu_seconds[name])
        rss_mb = process.memory_info().rss / 1e6
        print(f"{name}: RSS {rss_mb:.0f} MB, CPU time {cpu_ms:.0f} ms in {IDLE_SECONDS} s idle")


def main():
    with common.use_temporary_home():
        for label in ("First start, with quantization", "Cold start"):
            common.run_penline("stop")
            measure_startup(label).close()
        client = measure_startup("Warm start")
        for path in map(Path, sys.argv[1:]):
            type_into_file(client, path)
        time.sleep(PREFILL_DELAY_SECONDS)
        host_process = psutil.Process(common.get_host_pid())
        print_idle_usage({"host": host_process, "serve": psutil.Process(client.process.pid)})
        client.close()


if __name__ == "__main__":
    main()
