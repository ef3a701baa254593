"""Retypes real documents at five keystrokes per second, over LSP and against llama.cpp's server.

    python -m tests.benchmarks.retyping [--llama PROGRAM GGUF] [--settings JSON ...] FILE...

One keystroke accepts a suggestion that matches the text, or its matching first word. Any other
keystroke types one character. The simulation waits for every response. CPU time is system-wide, so
run this on an idle machine.
"""

import argparse
import json
import re
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from rapidfuzz.distance import Prefix

from penline.features.typing_simulation import simulate_keystroke
from tests.benchmarks import common
from tests.benchmarks.llama_server import LlamaServer

KEYSTROKE_INTERVAL_SECONDS = 0.2
WARM_UP_TEXT = "Thank you very much for your"
# Typing starts near the end of a long word, where every engine has a suggestion.
LONG_WORD = re.compile(r" [a-z]{9,}")
UNTYPED_SUFFIX_CHARACTERS = 3


@dataclass
class RetypingStats:
    character_count: int = 0
    exact_match_count: int = 0
    incorrect_character_count: int = 0
    cpu_seconds: float = 0
    first_response_latencies: list[float] = field(default_factory=list)
    keystroke_latencies: list[float] = field(default_factory=list)
    suggestion_latencies: list[float] = field(default_factory=list)
    """The subset of `keystroke_latencies` whose response was a visible suggestion."""

    def compute_metrics(self):
        latencies = self.keystroke_latencies
        # The first character of each file takes one keystroke, whose latency is not recorded.
        keystroke_count = len(latencies) + len(self.first_response_latencies)
        suggestion_count = len(self.suggestion_latencies)
        incorrect_fraction = self.incorrect_character_count / self.character_count
        return {
            "keystrokes saved, %": 100 - 100 * keystroke_count / self.character_count,
            "exact-match rate, %": 100 * self.exact_match_count / suggestion_count,
            "incorrect characters shown per character": incorrect_fraction,
            "mean latency per keystroke, ms": 1000 * statistics.fmean(latencies),
            "mean latency per suggestion, ms": 1000 * statistics.fmean(self.suggestion_latencies),
            "p90 latency per keystroke, ms": 1000 * statistics.quantiles(latencies, n=10)[-1],
            "CPU time per character, ms": 1000 * self.cpu_seconds / self.character_count,
            "first response after opening, s": statistics.fmean(self.first_response_latencies),
        }


def get_system_cpu_seconds():
    cpu_times = psutil.cpu_times()
    return cpu_times.user + cpu_times.nice + cpu_times.system


def retype_file(client, path, min_offset, max_characters, stats):
    """Type about `max_characters` from the first long word after `min_offset`, updating `stats`."""
    text = path.read_text(encoding="utf-8")
    start_offset = LONG_WORD.search(text, min_offset).end() - UNTYPED_SUFFIX_CHARACTERS
    end_offset = min(start_offset + max_characters, len(text))
    start_time = time.perf_counter()
    client.open_document(path.name, text[:start_offset])
    client.request_ghost_text(text[:start_offset])
    stats.first_response_latencies.append(time.perf_counter() - start_time)

    start_cpu_seconds = get_system_cpu_seconds()
    offset = start_offset + 1
    while offset < end_offset:
        start_time = time.perf_counter()
        ghost_text = client.request_ghost_text(text[:offset])
        latency_seconds = time.perf_counter() - start_time
        stats.keystroke_latencies.append(latency_seconds)
        time.sleep(max(KEYSTROKE_INTERVAL_SECONDS - latency_seconds, 0))
        inserted_length, is_exact_match = simulate_keystroke(ghost_text, text, offset)
        if ghost_text.strip():
            stats.suggestion_latencies.append(latency_seconds)
            matching_length = Prefix.similarity(ghost_text, text[offset:])
            stats.incorrect_character_count += len(ghost_text) - matching_length
            if is_exact_match and len(ghost_text) > 1:
                stats.exact_match_count += 1
        offset += inserted_length
    stats.cpu_seconds += get_system_cpu_seconds() - start_cpu_seconds
    stats.character_count += offset - start_offset


def benchmark_client(client, options):
    """Warm up `client`, retype `options.files`, close it, and return the metrics."""
    client.open_document("warm-up.md", WARM_UP_TEXT)
    client.request_ghost_text(WARM_UP_TEXT)
    stats = RetypingStats()
    for path in options.files:
        retype_file(client, path, options.start, options.characters, stats)
    client.close()
    return stats.compute_metrics()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--llama", nargs=2, metavar=("PROGRAM", "GGUF"))
    parser.add_argument("--settings", action="append", help="JSON; repeat it for each Penline run")
    parser.add_argument("--start", type=int, default=2500, help="offset at which typing starts")
    parser.add_argument("--characters", type=int, default=400, help="characters to type per file")
    options = parser.parse_args()

    metrics_by_run = {}
    with common.use_temporary_home():
        for settings_json in options.settings or ["{}"]:
            client = common.LspClient(json.loads(settings_json))
            metrics_by_run[f"Penline {settings_json}"] = benchmark_client(client, options)
    if options.llama:
        metrics_by_run["llama-server"] = benchmark_client(LlamaServer(*options.llama), options)
    for run_name, metrics in metrics_by_run.items():
        print(run_name)
        for label, value in metrics.items():
            print(f"  {label}: {value:.2f}")


if __name__ == "__main__":
    main()
