"""Deletes one to three words from real sentences, and measures the exact-match rate of infilling.

    python -m tests.benchmarks.gaps FILE...

The invoked baseline without the suffix has an oracle length: its greedy output is truncated to the
number of deleted words.
"""

import random
import re
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

from penline.completion.postprocess import postprocess_suggestion
from penline.context.window import DocumentWindow
from penline.text import languages
from penline.text.document import Document
from penline_models.api import ContinueRequest, CursorContext, DecodingParams, SuggestRequest
from tests.benchmarks import common

GAP_WORD_COUNTS = (1, 2, 3)
GAPS_PER_WORD_COUNT = 10
MIN_GAP_OFFSET = 1000
MAX_GAP_OFFSET = 6000
MAX_NEW_TOKENS = 10


def sample_gap_ranges(text):
    """Return the sorted ranges to delete from `text`. A word of the sentence follows each one."""
    rng = random.Random(0)
    gap_ranges = []
    for word_count in GAP_WORD_COUNTS:
        pattern = re.compile(rf"(?<=[a-z,] )(?=([a-z]+(?: [a-z]+){{{word_count - 1}}}) [a-z]+\b)")
        matches = pattern.finditer(text, MIN_GAP_OFFSET, MAX_GAP_OFFSET)
        candidate_ranges = [match.span(1) for match in matches]
        gap_ranges += rng.sample(candidate_ranges, min(GAPS_PER_WORD_COUNT, len(candidate_ranges)))
    return sorted(gap_ranges)


def evaluate_gap(engine, path, text, start, end):
    """Fill the gap `text[start:end]`, and return each metric's outcome and the inline latency."""
    language = languages.detect_language(path)
    view = DocumentWindow(language).get_view(Document(text[:start] + text[end:]), start, "auto")
    infill_context = CursorContext(before=view.before, after=view.after, document_key=path.name)
    prefix_context = infill_context.model_copy(update={"after": ""})

    def build_ghost_text(chunks):
        first_alternative = "".join(chunk.text for chunk in chunks if chunk.alternative_index == 0)
        return postprocess_suggestion(first_alternative, view, language)

    def invoke_completion(context):
        request = ContinueRequest(
            context=context,
            decoding_params=DecodingParams(method="greedy"),
            max_tokens=MAX_NEW_TOKENS,
            extent="sentence",
        )
        return build_ghost_text(engine.continue_text(request))

    # This request goes first, so that the timed request finds the prefix in the KV cache.
    invoked_baseline = invoke_completion(prefix_context)
    start_time = time.perf_counter()
    inline_infill = build_ghost_text(engine.suggest_text(SuggestRequest(context=infill_context)))
    latency_seconds = time.perf_counter() - start_time
    invoked_infill = invoke_completion(infill_context)
    baseline_request = SuggestRequest(context=prefix_context, low_latency=False)
    inline_baseline = build_ghost_text(engine.suggest_text(baseline_request))

    expected_text = text[start:end]
    expected_words = expected_text.split()
    truncated_words = invoked_baseline.split()[: len(expected_words)]
    outcomes = {
        "invoked, exact-match rate": invoked_infill == expected_text,
        "invoked without suffix, exact-match rate": truncated_words == expected_words,
        "inline, exact-match rate": inline_infill == expected_text,
        "inline without suffix, exact-match rate": inline_baseline == expected_text,
        "inline, suggestion rate": inline_infill != "",
    }
    return outcomes, latency_seconds


def main():
    engine = common.create_engine(common.load_model())
    success_counts = Counter()
    latencies = []
    for path in map(Path, sys.argv[1:]):
        text = path.read_text(encoding="utf-8")
        for start, end in sample_gap_ranges(text):
            outcomes, latency_seconds = evaluate_gap(engine, path, text, start, end)
            latencies.append(latency_seconds)
            for label, is_success in outcomes.items():
                success_counts[label] += 1 if is_success else 0
    gap_count = len(latencies)
    print(f"{gap_count} gaps, median inline latency {1000 * statistics.median(latencies):.0f} ms")
    for label, success_count in success_counts.items():
        print(f"{label}: {success_count / gap_count:.1%}")


if __name__ == "__main__":
    main()
