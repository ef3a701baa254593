"""Splits the drafting datasets into training rows and held-out rows.

    python -m tests.benchmarks.drafting_data DATA OUT

The training rows are written to `restaurants.jsonl` and `stories.jsonl` in the directory OUT, as
input for `penline train`.
"""

import json
import sys
import zlib
from collections import defaultdict
from pathlib import Path

from penline.datasets.drafting_rows import read_drafting_rows

DATASETS = {"restaurants": ("plan", "restaurants.csv"), "stories": ("context", "stories.jsonl")}
"""The drafting method and the file name of each dataset."""
SPLIT_BUCKET_COUNT = 8
"""Inputs are hashed into this many buckets, of which the first is held out."""
SHUFFLE_BUCKET_COUNT = 997


def compute_shuffle_key(example):
    _, references = example
    return zlib.adler32(references[0].encode()) % SHUFFLE_BUCKET_COUNT


def split_dataset(data_directory, dataset_name):
    """Return the training rows, and the held-out examples in a fixed pseudo-random order.

    Each held-out example is a pair of an input, `(title, *points)`, and its reference texts.
    """
    method, file_name = DATASETS[dataset_name]
    training_rows = []
    references_by_input = defaultdict(list)
    for row in read_drafting_rows(Path(data_directory, "drafting", file_name), method, print):
        draft_input = (row.title, *row.points)
        bucket_index = zlib.crc32(repr(draft_input).lower().encode()) % SPLIT_BUCKET_COUNT
        if bucket_index == 0:
            references_by_input[draft_input].append(row.text)
        else:
            training_rows.append(row)
    return training_rows, sorted(references_by_input.items(), key=compute_shuffle_key)


def main(data_directory, output_directory):
    for dataset_name in DATASETS:
        training_rows, _ = split_dataset(data_directory, dataset_name)
        lines = [json.dumps(row.model_dump()) + "\n" for row in training_rows]
        Path(output_directory, f"{dataset_name}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
