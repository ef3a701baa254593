"""Allocates and evicts the KV cache slots of one token tree. This module does not import torch."""

import heapq
from collections.abc import Iterable, Sequence
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from penline_models.errors import ErrorCode, ModelError

EVICTION_INTERVAL_SLOTS = 96
"""Attention costs time for every slot up to the highest in use, so eviction runs after this many
allocations even if free slots remain."""
RECENT_NODE_COUNT = 64
"""The number of most recently used expanded nodes that an eviction retains if capacity allows."""


class CacheNode(Protocol):
    """The attributes of a token tree node that the manager reads and writes."""

    parent: Self | None
    children: dict[int, Self]
    token_id: int
    slot: int | None
    attention_bitmask: int
    probabilities: NDArray[np.float32] | None
    last_used_at: int


class KVCacheManager[NodeT: CacheNode]:
    """Assigns one slot to each cached node. A root has no slot; every other ancestor has one."""

    def __init__(self, slot_count: int) -> None:
        self.slot_count = slot_count
        self.cached_nodes: list[NodeT] = []
        self.attention_length = 0
        """The highest allocated slot plus one, which is the width of an attention mask."""
        self._free_slots = list(range(slot_count))  # A min-heap keeps `attention_length` low.
        self._allocations_since_eviction = 0

    def allocate_slots(self, nodes: Sequence[NodeT]) -> list[NodeT]:
        """Assign a slot and an attention bitmask to each node without a slot, and return those.

        `nodes` must list parents before children, and enough slots must be free.
        """
        allocated_nodes = [node for node in nodes if node.slot is None]
        for node in allocated_nodes:
            assert node.parent
            slot = heapq.heappop(self._free_slots)
            node.slot = slot
            node.attention_bitmask = node.parent.attention_bitmask | (1 << slot)
            node.parent.children[node.token_id] = node  # An eviction may have detached the node.
            if slot >= self.attention_length:
                self.attention_length = slot + 1
        self.cached_nodes += allocated_nodes
        self._allocations_since_eviction += len(allocated_nodes)
        return allocated_nodes

    def build_attention_mask(self, bitmasks: Sequence[int]) -> NDArray[np.bool_]:
        """Unpack `bitmasks` into a boolean array of shape [len(bitmasks), attention_length]."""
        bytes_per_row = self.slot_count // 8 + 1
        buffer = b"".join(bitmask.to_bytes(bytes_per_row, "little") for bitmask in bitmasks)
        packed_rows = np.frombuffer(buffer, dtype=np.uint8).reshape(len(bitmasks), bytes_per_row)
        mask = np.unpackbits(packed_rows, axis=1, count=self.attention_length, bitorder="little")
        return mask.view(np.bool_)

    def should_evict(self, required_slot_count: int) -> bool:
        """Return whether to call `evict_nodes` before allocating `required_slot_count` slots."""
        is_eviction_due = self._allocations_since_eviction >= EVICTION_INTERVAL_SLOTS
        return is_eviction_due or required_slot_count > len(self._free_slots)

    def evict_nodes(
        self,
        required_nodes: Sequence[NodeT],
        pinned_nodes: Sequence[NodeT],
        required_slot_count: int,
    ) -> None:
        """Evict unprotected nodes so that at least `required_slot_count` slots are free.

        `required_nodes` are always protected. `pinned_nodes` and recently used nodes are protected
        unless that leaves too few free slots. The ancestors of a protected node keep their slots,
        but not their distributions. Raise `ModelError` if too few slots are free even so.
        """
        self._allocations_since_eviction = 0
        preferred_nodes = {*required_nodes, *self._get_recent_nodes(), *pinned_nodes}
        for protected_nodes in (preferred_nodes, set(required_nodes)):
            retained_nodes = self._collect_ancestors(protected_nodes)
            self.retain_nodes(retained_nodes)
            if required_slot_count <= len(self._free_slots):
                for ancestor in retained_nodes - protected_nodes:
                    ancestor.probabilities = None
                return
        raise ModelError(
            ErrorCode.KV_CACHE_FULL,
            "The search does not fit in the KV cache: it requires {required_slot_count} more "
            "slots, and {free_slot_count} of {slot_count} are free. Lower top_k or max_tokens.",
            required_slot_count=required_slot_count,
            free_slot_count=len(self._free_slots),
            slot_count=self.slot_count,
        )

    def retain_nodes(self, retained_nodes: set[NodeT]) -> None:
        """Free the slot of every cached node outside `retained_nodes`, and detach that node."""
        for node in self.cached_nodes:
            if node in retained_nodes:
                continue
            assert node.slot is not None and node.parent
            heapq.heappush(self._free_slots, node.slot)
            node.slot = None
            # Without reference cycles, the node's distribution is deallocated immediately.
            node.children = {}
            if node.parent.children.get(node.token_id) is node:
                del node.parent.children[node.token_id]
        self.cached_nodes = [node for node in self.cached_nodes if node in retained_nodes]
        highest_slot = max((node.slot or 0 for node in self.cached_nodes), default=-1)
        self.attention_length = highest_slot + 1

    def _get_recent_nodes(self) -> list[NodeT]:
        expanded_nodes = (node for node in self.cached_nodes if node.probabilities is not None)
        return heapq.nlargest(RECENT_NODE_COUNT, expanded_nodes, key=lambda node: node.last_used_at)

    @staticmethod
    def _collect_ancestors(nodes: Iterable[NodeT]) -> set[NodeT]:
        """Return `nodes` and all of their ancestors, excluding roots."""
        ancestors: set[NodeT] = set()
        for node in nodes:
            while node.parent and node not in ancestors:
                ancestors.add(node)
                node = node.parent
        return ancestors
