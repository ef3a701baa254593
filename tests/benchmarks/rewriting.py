"""Measures the quality of `penline rewrite`.

    python -m tests.benchmarks.rewriting fix|simplify ROWS.jsonl START END
    python -m tests.benchmarks.rewriting clean FILE...
    python -m tests.benchmarks.rewriting markup FILE...

`fix` and `simplify` score the rows `START:END`, each of which has a `text` and its `references`.
`clean` counts the published paragraphs that `fix` leaves unchanged. `markup` assigns paragraphs
with code, links, math or emphasis to the other actions in round-robin order.
"""

import itertools
import json
import random
import re
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

from penline.markup.paragraphs import iter_paragraphs
from penline.rewriting import diff
from penline.text import languages
from tests.benchmarks import common, scores

PARAGRAPH_COUNT = 100
MIN_PARAGRAPH_WORDS = 25
MAX_PARAGRAPH_WORDS = 150
MARKUP_ACTIONS = ("shorten", "simplify", "paraphrase", "formal", "casual", "expand")
MARKUP_DELIMITER = re.compile(r"[`$*\\]|\]\(")
# This pattern is independent of the product's patterns, so that it can detect their bugs.
MARKUP_SPAN = re.compile(r"`+[^`]+`+|\$[^$]+\$|\[[^\]]*\]\([^)]*\)|\\\w+\{?|[*\[\]{}]|\d+")


def rewrite_texts(action, texts, language="plaintext"):
    command = [*common.PENLINE_COMMAND, "rewrite", action, "--jsonl", "--language", language]
    input_jsonl = "".join(json.dumps({"text": text}) + "\n" for text in texts)
    output_jsonl = subprocess.check_output(command, input=input_jsonl, text=True)
    return [json.loads(line)["text"] for line in output_jsonl.splitlines()]


def sample_paragraphs(file_paths, required_pattern=None):
    """Return up to `PARAGRAPH_COUNT` distinct `(language, text)` pairs, with a fixed seed."""
    candidates = set()
    for path in map(Path, file_paths):
        language = languages.detect_language(path)
        for paragraph in iter_paragraphs(path.read_text(encoding="utf-8"), language, "auto"):
            if required_pattern and not required_pattern.search(paragraph.text):
                continue
            if MIN_PARAGRAPH_WORDS <= len(paragraph.text.split()) <= MAX_PARAGRAPH_WORDS:
                candidates.add((language, paragraph.text))
    return random.Random(0).sample(sorted(candidates), min(PARAGRAPH_COUNT, len(candidates)))


def rewrite_paragraphs(actions, paragraphs):
    """Cycle through `actions`, print each diff, and return the `(source, output)` pairs."""
    batches = defaultdict(list)
    for action, (language, text) in zip(itertools.cycle(actions), paragraphs):
        batches[action, language].append(text)
    text_pairs = []
    for (action, language), sources in batches.items():
        outputs = rewrite_texts(action, sources, language)
        for source, output in zip(sources, outputs, strict=True):
            text_pairs.append((source, output))
            if output != source:
                segments = diff.iter_segments(source, diff.compute_edits(source, output))
                print(f"{action}: {diff.format_word_diff(segments)}")
    return text_pairs


def evaluate_against_references(action, rows_path, start_index, end_index):
    rows = common.read_jsonl(rows_path)[int(start_index) : int(end_index)]
    sources = [row["text"] for row in rows]
    if action == "fix":
        metric_name, compute_score = "GLEU", scores.compute_gleu
    else:
        metric_name, compute_score = "SARI", scores.compute_sari
    score = compute_score(rows, rewrite_texts(action, sources))
    baseline_score = compute_score(rows, sources)
    print(f"{metric_name} on {len(rows)} rows: {score:.1f}, unchanged text {baseline_score:.1f}")


def evaluate_false_positives(file_paths):
    text_pairs = rewrite_paragraphs(["fix"], sample_paragraphs(file_paths))
    unchanged_count = sum(1 for source, output in text_pairs if source == output)
    print(f"{unchanged_count} of {len(text_pairs)} paragraphs unchanged")


def evaluate_markup_preservation(file_paths):
    text_pairs = rewrite_paragraphs(MARKUP_ACTIONS, sample_paragraphs(file_paths, MARKUP_DELIMITER))
    rewritten_count = 0
    altered_count = 0
    for source, output in text_pairs:
        if output != source:
            rewritten_count += 1
        if Counter(MARKUP_SPAN.findall(output)) != Counter(MARKUP_SPAN.findall(source)):
            altered_count += 1
    print(
        f"paragraphs: {len(text_pairs)}, rewritten: {rewritten_count}, "
        f"markup altered: {altered_count}"
    )


def main(task, *arguments):
    with common.use_temporary_home():
        if task == "clean":
            evaluate_false_positives(arguments)
        elif task == "markup":
            evaluate_markup_preservation(arguments)
        else:
            evaluate_against_references(task, *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
