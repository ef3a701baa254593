"""The input of one tree-attention forward pass, and the protocols of model runners."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray

from penline_models.engine.adapters import Adapter, BatchAdapters, ModuleAdapter

_MAX_CPU_BATCH_ROWS = 128
_MAX_GPU_BATCH_ROWS = 512


def skip_preemption() -> None:
    """Do nothing. This is the default `on_layer_boundary` callback."""


@dataclass(frozen=True)
class ForwardBatch:
    """One row per token. Each token attends only to itself and its ancestors."""

    token_ids: list[int]
    positions: list[int]
    slots: list[int]
    """The KV cache slot that receives each row's keys and values."""
    attention_mask: NDArray[np.bool_]
    """[rows, attention_length]: the slots that each row attends to, including the row's slot."""
    logits_indices: list[int]
    """The indices of the rows that need logits."""
    on_layer_boundary: Callable[[], None] = skip_preemption
    """Called between layers. It may raise to abort the forward pass."""
    adapters: BatchAdapters = ()
    soft_embeddings: torch.Tensor | None = None
    """The input embeddings of the soft tokens in `token_ids`."""

    @classmethod
    def from_sequence(cls, token_ids: list[int]) -> ForwardBatch:
        """Return a batch that runs `token_ids` with causal attention on an empty cache."""
        row_indices = list(range(len(token_ids)))
        return cls(
            token_ids=token_ids,
            positions=row_indices,
            slots=row_indices,
            attention_mask=np.tri(len(token_ids), dtype=np.bool_),
            logits_indices=row_indices,
        )


class KVCache(Protocol):
    def run_batch(self, batch: ForwardBatch) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the hidden states after the final norm, and the logits.

        Their shapes are [rows, hidden_size] and [len(batch.logits_indices), vocabulary_size].
        """


class ModelRunner(Protocol):
    max_positions: int
    slot_bytes: int
    max_batch_rows: int
    """Longer input is split into batches, between which other requests can preempt it."""

    def create_cache(self, slot_count: int) -> KVCache: ...


@runtime_checkable
class AdapterRunner(Protocol):
    def create_adapter(self, module_adapters: Mapping[str, ModuleAdapter]) -> Adapter:
        """Convert `module_adapters`, keyed by transformers module name, for this runner."""


@runtime_checkable
class PrefixCache(Protocol):
    def write_prefix(self, slots: list[int], prefix: torch.Tensor) -> None:
        """Write the keys and values of a `BranchConfig.prefix` to `slots`, one per position."""


def build_attention_bias(attention_mask: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    bias = torch.zeros_like(attention_mask, dtype=dtype)
    return bias.masked_fill_(~attention_mask, torch.finfo(dtype).min)


def build_index_tensor(indices: list[int], device: torch.device) -> torch.Tensor:
    """Copy `indices` to `device` without the GPU synchronization that indexing by a list causes."""
    return torch.tensor(indices, dtype=torch.long).to(device, non_blocking=device.type == "cuda")


def get_max_batch_rows(device: torch.device) -> int:
    return _MAX_CPU_BATCH_ROWS if device.type == "cpu" else _MAX_GPU_BATCH_ROWS
