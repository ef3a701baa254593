"""A runner for models without tree attention: recurrent, hybrid and ALiBi architectures.

Their caches cannot be masked or truncated, so each branch resumes from a copy of a checkpoint.
"""

import copy
from collections import OrderedDict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from penline_models.engine.forward_batch import ForwardBatch
from penline_models.engine.transformers_compat import (
    accepts_argument,
    get_cache_argument_name,
    get_max_positions,
    get_output_cache,
)

_MAX_CHECKPOINT_COUNT = 16
_MAX_RESUME_TOKENS = 24
"""Some models resume only one token per forward pass. For longer suffixes, a prefill is faster."""
_CHECKPOINTED_SUFFIX_TOKENS = 4

TokenSequence = tuple[int, ...]


class SequentialRunner:
    def __init__(self, model: Any) -> None:
        self.model = model
        config = model.config.get_text_config()
        self.max_positions = get_max_positions(config)
        self.max_batch_rows = self.max_positions
        layer_bytes = 2 * config.hidden_size * model.dtype.itemsize
        self.slot_bytes = _MAX_CHECKPOINT_COUNT * config.num_hidden_layers * layer_bytes

    def create_cache(self, slot_count: int) -> SequentialCache:
        return SequentialCache(self.model, slot_count)


class SequentialCache:
    def __init__(self, model: Any, slot_count: int) -> None:
        self._model = model
        self._cache_argument_name = get_cache_argument_name(model)
        self._accepts_logits_to_keep = accepts_argument(model, "logits_to_keep")
        self._slot_token_ids = np.zeros(slot_count, dtype=np.int64)
        self._slot_positions = np.zeros(slot_count, dtype=np.int64)
        self._checkpoints: OrderedDict[TokenSequence, Any] = OrderedDict()

    def run_batch(self, batch: ForwardBatch) -> tuple[Tensor, Tensor]:
        self._slot_token_ids[batch.slots] = batch.token_ids
        self._slot_positions[batch.slots] = batch.positions
        hidden_states_by_row: dict[int, Tensor] = {}
        logits_by_row: dict[int, Tensor] = {}
        rows = range(len(batch.token_ids))
        for leaf_row in reversed(rows):
            if leaf_row in hidden_states_by_row:
                continue
            leaf_mask = batch.attention_mask[leaf_row]
            slots = np.flatnonzero(leaf_mask)
            ordered_slots = slots[np.argsort(self._slot_positions[slots])]
            token_ids = tuple(self._slot_token_ids[ordered_slots].tolist())
            branch_rows = [row for row in rows if leaf_mask[batch.slots[row]]]
            logits_rows = [row for row in branch_rows if row in batch.logits_indices]
            hidden_states_start = min(batch.positions[row] for row in branch_rows)
            logits_start = min(
                (batch.positions[row] for row in logits_rows), default=len(token_ids)
            )
            branch_states, branch_logits = self._run_sequence(
                token_ids, hidden_states_start, logits_start, batch
            )
            # Both tensors end at the leaf, so they are indexed from the end.
            for row in branch_rows:
                hidden_states_by_row[row] = branch_states[batch.positions[row] - len(token_ids)]
            for row in logits_rows:
                logits_by_row[row] = branch_logits[batch.positions[row] - len(token_ids)]
        hidden_states = torch.stack([hidden_states_by_row[row] for row in rows])
        if not batch.logits_indices:
            return hidden_states, hidden_states[:0]
        return hidden_states, torch.stack([logits_by_row[row] for row in batch.logits_indices])

    def _run_sequence(
        self,
        token_ids: TokenSequence,
        hidden_states_start: int,
        logits_start: int,
        batch: ForwardBatch,
    ) -> tuple[Tensor, Tensor]:
        """Return hidden states and logits that both end at the last position of `token_ids`.

        They begin no later than the positions `hidden_states_start` and `logits_start`.
        """
        processed_count, model_cache = self._restore_checkpoint(token_ids, hidden_states_start)
        suffix_start = len(token_ids) - _CHECKPOINTED_SUFFIX_TOKENS
        hidden_state_chunks = []
        logits_chunks = []
        while processed_count < len(token_ids):
            batch.on_layer_boundary()
            if model_cache is None:
                start, end = 0, max(suffix_start, processed_count + 1)
            else:
                start, end = processed_count, processed_count + 1
            # The logits of an entire prompt can occupy a gigabyte.
            logits_count = max(end - max(logits_start, processed_count), 1)
            model_options = {self._cache_argument_name: model_cache}
            if self._accepts_logits_to_keep:
                model_options["logits_to_keep"] = logits_count
            input_ids = torch.tensor([token_ids[start:end]], device=self._model.device)
            output = self._model(
                input_ids, use_cache=True, output_hidden_states=True, **model_options
            )
            hidden_state_chunks.append(output.hidden_states[-1][0, processed_count - start :])
            logits_chunks.append(output.logits[0, -logits_count:])
            model_cache = get_output_cache(output)
            processed_count = end
            if model_cache is not None and processed_count >= suffix_start:
                self._save_checkpoint(token_ids[:processed_count], model_cache)
        return torch.cat(hidden_state_chunks), torch.cat(logits_chunks)

    def _restore_checkpoint(self, token_ids: TokenSequence, max_length: int) -> tuple[int, Any]:
        """Return the length and a cache copy of the longest checkpointed prefix of `token_ids`.

        Return `(0, None)` if no prefix of at most `max_length` tokens is worth resuming from.
        """
        excluded_length = max(len(token_ids) - _MAX_RESUME_TOKENS, 0)
        for length in range(max_length, excluded_length, -1):
            prefix = token_ids[:length]
            if prefix in self._checkpoints:
                self._checkpoints.move_to_end(prefix)
                return length, copy.deepcopy(self._checkpoints[prefix])
        return 0, None

    def _save_checkpoint(self, token_ids: TokenSequence, model_cache: Any) -> None:
        self._checkpoints[token_ids] = copy.deepcopy(model_cache)
        if len(self._checkpoints) > _MAX_CHECKPOINT_COUNT:
            self._checkpoints.popitem(last=False)
