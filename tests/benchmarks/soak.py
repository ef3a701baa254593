"""Checks for errors, hangs and memory leaks while three LSP clients share one model host.

    python -m tests.benchmarks.soak FILE... [--minutes 20] [--busy N]

Each client types, invokes completions, rewrites and drafts. `--busy` adds N processes that each
saturate a core. Memory is the total RSS of the host and the three language servers. The first
quarter of the run is the warm-up.
"""

import argparse
import contextlib
import itertools
import random
import re
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from penline_models import paths
from tests.benchmarks import common

CLIENT_COUNT = 3
REQUEST_TIMEOUT_SECONDS = 60
KEYSTROKE_INTERVAL_SECONDS = 0.2
MEMORY_SAMPLE_INTERVAL_SECONDS = 1
KEYSTROKES_PER_DOCUMENT = 119
MIN_REMAINING_CHARACTERS = 200
FALLBACK_REWRITE_CHARACTERS = 200
MAX_PRINTED_ERRORS = 20
REWRITE_ACTIONS = ["fix", "shorten", "simplify", "formal"]
SENTENCE_PATTERN = re.compile(r"(?<=\. )[A-Z][a-z ,]{60,200}\.")
OUTLINE_TEMPLATE = "- {} released on Monday\n- {} tests now pass\n- thanks to everyone"


def run_workload(client: common.LspClient, client_index, file_paths, deadline, latencies_by_kind):
    """Send requests until `deadline`, and append their latencies to `latencies_by_kind`."""
    rng = random.Random(client_index)

    def record_latency(request_kind, send_request, *arguments):
        latency_seconds = common.measure_seconds(send_request, *arguments)
        latencies_by_kind[request_kind].append(latency_seconds)

    for iteration in itertools.count():
        path = rng.choice(file_paths)
        text = path.read_text("utf-8")
        offset = rng.randrange(len(text) // 8, len(text) - MIN_REMAINING_CHARACTERS)
        client.open_document(f"{iteration}-{path.name}", text[:offset])
        for _ in range(KEYSTROKES_PER_DOCUMENT):
            if time.monotonic() > deadline:
                return
            offset += 1
            record_latency("keystroke", client.request_ghost_text, text[:offset])
            time.sleep(KEYSTROKE_INTERVAL_SECONDS)
        record_latency("invoked", client.request_ghost_text, text[:offset], common.TRIGGER_INVOKED)

        sentences = SENTENCE_PATTERN.findall(" ".join(text.split()))
        action = rng.choice(REWRITE_ACTIONS)
        sentence = rng.choice(sentences or [text[:FALLBACK_REWRITE_CHARACTERS]])
        record_latency("rewrite", client.request_rewrite, action, sentence)
        if iteration % CLIENT_COUNT == client_index:
            outline = OUTLINE_TEMPLATE.format(f"version 1.{iteration}", iteration + 20)
            record_latency("draft", client.request_draft, outline)


def monitor_workloads(futures, clients, processes, deadline):
    """Return samples of the total RSS of `processes` in MB, taken until all `futures` are done.

    The servers of `clients` are killed if a request hangs after `deadline`, which ends the futures.
    """
    memory_samples_mb = []
    while not all(future.done() for future in futures):
        memory_samples_mb.append(sum(process.memory_info().rss for process in processes) / 1e6)
        if time.monotonic() > deadline + REQUEST_TIMEOUT_SECONDS:
            for client in clients:
                client.process.kill()
        time.sleep(MEMORY_SAMPLE_INTERVAL_SECONDS)
    return memory_samples_mb


def print_memory_growth(samples_mb):
    window_size = len(samples_mb) // 10
    warm_up_end = len(samples_mb) // 4
    initial_mb = statistics.median(samples_mb[warm_up_end - window_size : warm_up_end])
    final_mb = statistics.median(samples_mb[-1 - window_size : -1])
    periodic_samples = [f"{sample:.0f}" for sample in samples_mb[window_size::window_size]]
    print("RSS at each 10% of the run, MB:", *periodic_samples)
    print(
        f"memory: {initial_mb:.0f} MB after the warm-up, {final_mb:.0f} MB at the end: "
        f"{final_mb / initial_mb - 1:+.1%}"
    )


def print_report(latencies_by_kind, memory_samples_mb, errors):
    timeout_count = 0
    for request_kind, latencies in latencies_by_kind.items():
        timeout_count += sum(1 for latency in latencies if latency > REQUEST_TIMEOUT_SECONDS)
        print(
            f"{request_kind}: {len(latencies)} requests, "
            f"median {statistics.median(latencies):.3f} s, max {max(latencies):.1f} s"
        )
    print_memory_growth(memory_samples_mb)
    print(f"timeouts: {timeout_count}, errors: {len(errors)}")
    for error in errors[:MAX_PRINTED_ERRORS]:
        print(error)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--busy", dest="busy_process_count", type=int, default=0)
    options = parser.parse_args()

    latencies_by_kind = defaultdict(list)
    with (
        common.use_temporary_home(),
        ThreadPoolExecutor() as executor,
        contextlib.ExitStack() as exit_stack,
    ):
        # These two commands load the completion model and the rewrite model.
        common.run_penline("demo")
        common.run_penline("draft", "--title", "Warming up")
        clients = [common.LspClient() for _ in range(CLIENT_COUNT)]
        pids = [common.get_host_pid(), *(client.process.pid for client in clients)]
        processes = [psutil.Process(pid) for pid in pids]
        for _ in range(options.busy_process_count):
            busy_process = subprocess.Popen([sys.executable, "-c", "while True: pass"])
            exit_stack.callback(busy_process.kill)

        deadline = time.monotonic() + 60 * options.minutes
        futures = [
            executor.submit(run_workload, client, index, options.files, deadline, latencies_by_kind)
            for index, client in enumerate(clients)
        ]
        memory_samples_mb = monitor_workloads(futures, clients, processes, deadline)

        errors = [repr(future.exception()) for future in futures if future.exception()]
        errors += [message for client in clients for message in client.error_messages]
        errors += (paths.get_log_directory() / "host.log").read_text().splitlines()
        for client in clients:
            client.close()
    print_report(latencies_by_kind, memory_samples_mb, errors)


if __name__ == "__main__":
    main()
