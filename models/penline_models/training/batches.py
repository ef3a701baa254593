"""Length-bucketed batching and padding of training examples."""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

NO_CODE_INDEX = 0

_BUCKET_EXAMPLE_COUNT = 400


class _HasLength(Protocol):
    @property
    def length(self) -> int: ...


class Example(NamedTuple):
    prompt_ids: list[int]
    """Input tokens that are excluded from the loss."""
    target_ids: list[int]
    code_index: int = NO_CODE_INDEX
    """The 1-based index of the control code, or `NO_CODE_INDEX`."""

    @property
    def length(self) -> int:
        return len(self.prompt_ids) + len(self.target_ids)


class PaddedBatch(NamedTuple):
    token_ids: Tensor
    """[batch, length]. Right padding needs no attention mask in a causal model."""
    loss_mask: Tensor
    """[batch, length], true at the target tokens."""
    code_indices: Tensor
    """[batch]"""


def pad_examples(examples: Sequence[Example], device: torch.device) -> PaddedBatch:
    max_length = max(example.length for example in examples)
    token_ids = torch.zeros(len(examples), max_length, dtype=torch.long)
    loss_mask = torch.zeros_like(token_ids, dtype=torch.bool)
    for index, example in enumerate(examples):
        token_ids[index, : example.length] = torch.tensor(example.prompt_ids + example.target_ids)
        loss_mask[index, len(example.prompt_ids) : example.length] = True
    code_indices = torch.tensor([example.code_index for example in examples])
    return PaddedBatch(token_ids.to(device), loss_mask.to(device), code_indices.to(device))


def split_into_chunks(token_ids: list[int], max_length: int) -> list[list[int]]:
    """Split `token_ids` into chunks of nearly equal length, none longer than `max_length`."""
    if not token_ids:
        return []
    chunk_count = math.ceil(len(token_ids) / max_length)
    boundaries = [len(token_ids) * index // chunk_count for index in range(chunk_count + 1)]
    return [token_ids[start:end] for start, end in pairwise(boundaries)]


def iter_batches[T: _HasLength](examples: Iterable[T], max_batch_tokens: int) -> Iterator[list[T]]:
    """Group consecutive `examples` into batches of at most `max_batch_tokens` after padding.

    An example that exceeds `max_batch_tokens` forms its own batch.
    """
    batch: list[T] = []
    max_length = 0
    for example in examples:
        max_length = max(max_length, example.length)
        padded_token_count = max_length * (len(batch) + 1)
        if batch and padded_token_count > max_batch_tokens:
            yield batch
            batch = []
            max_length = example.length
        batch.append(example)
    if batch:
        yield batch


def create_shuffled_batches[T: _HasLength](
    examples: list[T], max_batch_tokens: int, epoch_count: int
) -> list[list[T]]:
    """Return the batches of `epoch_count` epochs, bucketed by length to minimize padding.

    The seed is fixed, so an index identifies the same batch in every run and process.
    """
    rng = random.Random(0)
    batches = []
    for _ in range(epoch_count):
        shuffled_examples = rng.sample(examples, len(examples))
        for start in range(0, len(shuffled_examples), _BUCKET_EXAMPLE_COUNT):
            bucket = shuffled_examples[start : start + _BUCKET_EXAMPLE_COUNT]
            bucket.sort(key=lambda example: example.length)
            bucket_batches = list(iter_batches(bucket, max_batch_tokens))
            batches += rng.sample(bucket_batches, len(bucket_batches))
    return batches
