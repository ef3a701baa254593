"""Splits the rows of a codes job into training, held-out and unlabelled sets."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from penline_models.training.jobs import CodesJob, LabelledRow

_HELD_OUT_FRACTION = 0.1
_MAX_HELD_OUT_ROWS = 300
_MIN_LABEL_ROWS_FOR_HOLDOUT = 5


@dataclass(frozen=True)
class DatasetSplit:
    code_names: list[str]
    training_rows: list[LabelledRow]
    held_out_rows: list[LabelledRow]
    unlabelled_rows: list[LabelledRow]
    test_rows: list[LabelledRow]

    def encode_labels(self, rows: Sequence[LabelledRow]) -> Tensor:
        """Return the index in `code_names` of each row's label."""
        return torch.tensor([self.code_names.index(row.label) for row in rows], dtype=torch.long)


def split_dataset(job: CodesJob) -> DatasetSplit:
    """Shuffle `job.rows` and hold out a sample that is stratified by label.

    If no row has a label, `job.name` is the only code. With one code, no row stays unlabelled.
    """
    rows = random.Random(0).sample(job.rows, len(job.rows))
    if not any(row.label for row in rows):
        rows = [row.model_copy(update={"label": job.name}) for row in rows]
    label_counts = Counter(row.label for row in rows if row.label)
    held_out_fraction = min(_HELD_OUT_FRACTION, _MAX_HELD_OUT_ROWS / label_counts.total())
    held_out_quotas = {
        label: max(round(row_count * held_out_fraction), 1)
        for label, row_count in label_counts.items()
        if row_count >= _MIN_LABEL_ROWS_FOR_HOLDOUT
    }
    code_names = sorted(label_counts)
    training_rows = []
    held_out_rows = []
    unlabelled_rows = []
    for row in rows:
        if not row.label and len(code_names) > 1:
            unlabelled_rows.append(row)
        elif held_out_quotas.get(row.label, 0) > 0:
            held_out_quotas[row.label] -= 1
            held_out_rows.append(row)
        else:
            training_rows.append(row.model_copy(update={"label": row.label or code_names[0]}))
    return DatasetSplit(code_names, training_rows, held_out_rows, unlabelled_rows, job.test_rows)
