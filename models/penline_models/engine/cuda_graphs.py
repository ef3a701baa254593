"""Pads forward batches to a few static shapes, each of which CUDA replays as one graph."""

import functools
import logging
import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from penline_models.engine.adapters import BatchAdapters

ForwardFunction = Callable[[Tensor, Tensor, BatchAdapters], Tensor]
"""Maps packed inputs [3, rows], an attention mask [rows, slots] and adapters to hidden states."""

_PADDED_ROW_COUNTS = (4, 16, 64, 512)
_MASK_ALIGNMENT_SLOTS = 512
_MAX_BUCKET_COUNT = 48
"""Buckets are evicted because each references its adapters, even after the user changes packs."""
_REPLAY_TOLERANCE = 0.02

capture_lock = threading.Lock()
"""Held during graph capture, when no other thread may empty CUDA's memory cache."""

logger = logging.getLogger(__name__)


class StaticBuffers:
    """An LRU cache with one bucket for each combination of padded shape and adapters."""

    def __init__(self, forward: ForwardFunction, slot_count: int, device: torch.device) -> None:
        self._forward = forward
        self._slot_count = slot_count
        self._device = device
        # torch's default capture stream belongs to whichever GPU captured first.
        self._capture_stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self.buckets: OrderedDict[Hashable, _Bucket] = OrderedDict()

    def compute_hidden_states(
        self, packed_inputs: Tensor, attention_mask: Tensor, adapters: BatchAdapters
    ) -> Tensor:
        padded_inputs = self._pad_inputs(packed_inputs, attention_mask, adapters)
        padded_mask_shape = padded_inputs[1].shape
        adapter_keys = ((adapter, row_mask is None) for adapter, row_mask in adapters)
        bucket_key = (padded_mask_shape, *adapter_keys)
        if bucket_key not in self.buckets:
            self.buckets[bucket_key] = self._create_bucket(padded_inputs, adapters)
        self.buckets.move_to_end(bucket_key)
        if len(self.buckets) > _MAX_BUCKET_COUNT:
            self.buckets.popitem(last=False)
        hidden_states = self.buckets[bucket_key].compute_hidden_states(padded_inputs)
        return hidden_states[: len(attention_mask)].clone()

    def _create_bucket(self, padded_inputs: list[Tensor], adapters: BatchAdapters) -> _Bucket:
        input_buffers = [tensor.to(self._device) for tensor in padded_inputs]
        bucket = _Bucket(self._forward, input_buffers, adapters)
        if self._capture_stream is not None:
            # Graphs can share a memory pool in any replay order, because each output is cloned
            # immediately.
            existing_graphs = (
                existing_bucket.capture.graph
                for existing_bucket in self.buckets.values()
                if existing_bucket.capture
            )
            bucket.capture_graph(self._capture_stream, next(existing_graphs, None))
        return bucket

    def _pad_inputs(
        self, packed_inputs: Tensor, attention_mask: Tensor, adapters: BatchAdapters
    ) -> list[Tensor]:
        """Return padded copies of `packed_inputs`, `attention_mask` and each adapter row mask."""
        row_count, attention_length = attention_mask.shape
        sufficient_row_counts = (count for count in _PADDED_ROW_COUNTS if count >= row_count)
        row_padding = next(sufficient_row_counts, row_count) - row_count
        aligned_length = math.ceil(attention_length / _MASK_ALIGNMENT_SLOTS) * _MASK_ALIGNMENT_SLOTS
        column_padding = min(aligned_length, self._slot_count) - attention_length
        packed_inputs = F.pad(packed_inputs, (0, row_padding))
        attention_mask = F.pad(attention_mask, (0, column_padding, 0, row_padding))
        # Padding rows write to the extra slot at index `slot_count`. They attend to slot 0, which
        # keeps their softmax finite.
        packed_inputs[2, row_count:] = self._slot_count
        attention_mask[row_count:, 0] = True
        row_masks = [
            F.pad(row_mask, (0, 0, 0, row_padding))
            for _, row_mask in adapters
            if row_mask is not None
        ]
        return [packed_inputs, attention_mask, *row_masks]


class _GraphCapture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    output_buffer: Tensor


class _Bucket:
    """The input buffers of one static shape, and its CUDA graph if the capture succeeded."""

    def __init__(
        self, forward: ForwardFunction, input_buffers: list[Tensor], adapters: BatchAdapters
    ) -> None:
        self._input_buffers = input_buffers
        packed_inputs, attention_mask, *row_mask_buffers = input_buffers
        static_adapters = [
            (adapter, None if row_mask is None else row_mask_buffers.pop(0))
            for adapter, row_mask in adapters
        ]
        self._forward = functools.partial(forward, packed_inputs, attention_mask, static_adapters)
        self.capture: _GraphCapture | None = None

    def capture_graph(
        self, stream: torch.cuda.Stream, pool_owner: torch.cuda.CUDAGraph | None
    ) -> None:
        """Capture the forward pass on `stream`, sharing the memory pool of `pool_owner` if given.

        The graph is retained only if its replay matches the eager output. Repeating the forward
        pass is idempotent: it writes the same values to the same slots.
        """
        original_stream = torch.cuda.current_stream(stream.device)
        stream.wait_stream(original_stream)
        try:
            # Libraries allocate workspaces per stream, so the warm-up pass runs on `stream`.
            # This context also restores `original_stream`, which a failed capture does not.
            with capture_lock, torch.cuda.stream(stream):
                expected_output = self._forward()
                graph = torch.cuda.CUDAGraph()
                pool = pool_owner.pool() if pool_owner else None
                # The mode is thread-local because another thread may be loading a model.
                with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                    output_buffer = self._forward()
                graph.replay()
        except RuntimeError:
            logger.warning("CUDA graph capture failed; this batch shape runs in eager mode.")
            return
        finally:
            original_stream.wait_stream(stream)
        if torch.allclose(
            output_buffer, expected_output, rtol=_REPLAY_TOLERANCE, atol=_REPLAY_TOLERANCE
        ):
            self.capture = _GraphCapture(graph, output_buffer)
        else:
            logger.warning(
                "CUDA graph replay differs from the eager output; this batch shape runs in eager "
                "mode."
            )

    def compute_hidden_states(self, padded_inputs: list[Tensor]) -> Tensor:
        for buffer, tensor in zip(self._input_buffers, padded_inputs, strict=True):
            buffer.copy_(tensor, non_blocking=True)
        if self.capture is None:
            return self._forward()
        self.capture.graph.replay()
        return self.capture.output_buffer
