"""Slot allocation, attention masks and eviction, tested without a model."""

import subprocess
import sys
from dataclasses import dataclass, field

import numpy as np
import pytest

from penline_models.engine.kv_cache_manager import (
    EVICTION_INTERVAL_SLOTS,
    RECENT_NODE_COUNT,
    KVCacheManager,
)
from penline_models.errors import ErrorCode, ModelError

PROBABILITIES = np.float32([0.5, 0.5])


@dataclass(eq=False)
class FakeNode:
    parent: FakeNode | None = None
    token_id: int = -1
    children: dict = field(default_factory=dict)
    slot: int | None = None
    attention_bitmask: int = 0
    probabilities: np.ndarray | None = None
    last_used_at: int = 0


@pytest.fixture
def root():
    return FakeNode()


def allocate_branch(manager, parent, token_ids):
    """Create a chain of nodes below `parent`, allocate their slots and return them."""
    nodes = []
    for token_id in token_ids:
        parent = FakeNode(parent, token_id)
        nodes.append(parent)
    return manager.allocate_slots(nodes)


def get_slots(nodes):
    return [node.slot for node in nodes]


def test_import_does_not_load_torch():
    script = "import sys, penline_models.engine.kv_cache_manager; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


def test_allocation_skips_cached_nodes(root):
    manager = KVCacheManager(4)
    [parent] = allocate_branch(manager, root, [1])
    child = FakeNode(parent, 2)
    assert manager.allocate_slots([parent, child]) == [child]
    assert manager.cached_nodes == [parent, child]
    assert get_slots(manager.cached_nodes) == [0, 1]


def test_allocation_reuses_lowest_free_slots(root):
    manager = KVCacheManager(8)
    allocate_branch(manager, root, [1, 2])
    retained_nodes = allocate_branch(manager, root, [3])
    manager.retain_nodes(set(retained_nodes))
    assert get_slots(allocate_branch(manager, root, [4, 5, 6])) == [0, 1, 3]


def test_attention_mask_includes_ancestors_and_excludes_siblings(root):
    manager = KVCacheManager(16)
    parent, child = allocate_branch(manager, root, [1, 2])
    [sibling] = allocate_branch(manager, parent, [3])
    bitmasks = [node.attention_bitmask for node in (root, parent, child, sibling)]
    mask = manager.build_attention_mask(bitmasks)
    assert mask.dtype == np.bool_
    assert mask.tolist() == [[0, 0, 0], [1, 0, 0], [1, 1, 0], [1, 0, 1]]


@pytest.mark.parametrize("slot_count", [7, 8, 9, 65])
def test_attention_mask_of_full_cache_is_causal(slot_count, root):
    manager = KVCacheManager(slot_count)
    nodes = allocate_branch(manager, root, range(slot_count))
    mask = manager.build_attention_mask([node.attention_bitmask for node in nodes])
    np.testing.assert_array_equal(mask, np.tri(slot_count))


def test_attention_length_tracks_highest_allocated_slot(root):
    manager = KVCacheManager(8)
    nodes = [allocate_branch(manager, root, [token_id])[0] for token_id in range(3)]
    assert manager.attention_length == 3
    manager.retain_nodes({nodes[1]})
    assert manager.attention_length == 2
    allocate_branch(manager, root, [3])
    assert manager.attention_length == 2
    manager.retain_nodes(set())
    assert manager.attention_length == 0


def test_freed_nodes_are_detached_until_reallocated(root):
    manager = KVCacheManager(4)
    parent, child = allocate_branch(manager, root, [1, 2])
    manager.retain_nodes(set())
    assert get_slots([parent, child]) == [None, None]
    assert root.children == parent.children == {}
    manager.allocate_slots([parent, child])
    assert root.children == {1: parent}
    assert parent.children == {2: child}


def test_freeing_a_node_does_not_detach_its_replacement(root):
    manager = KVCacheManager(4)
    allocate_branch(manager, root, [1])
    [replacement] = allocate_branch(manager, root, [1])
    manager.retain_nodes({replacement})
    assert root.children == {1: replacement}


def test_eviction_is_required_when_free_slots_are_insufficient(root):
    manager = KVCacheManager(4)
    allocate_branch(manager, root, [1, 2])
    assert not manager.should_evict(2)
    assert manager.should_evict(3)


def test_eviction_is_due_after_the_allocation_interval(root):
    manager = KVCacheManager(4 * EVICTION_INTERVAL_SLOTS)
    nodes = allocate_branch(manager, root, range(EVICTION_INTERVAL_SLOTS - 1))
    assert not manager.should_evict(1)
    nodes += allocate_branch(manager, nodes[-1], [0])
    assert manager.should_evict(1)
    manager.evict_nodes(nodes, pinned_nodes=[], required_slot_count=1)
    assert not manager.should_evict(1)


def test_eviction_retains_most_recently_used_nodes(root):
    node_count = RECENT_NODE_COUNT + 3
    manager = KVCacheManager(node_count)
    nodes = [
        FakeNode(root, index, probabilities=PROBABILITIES, last_used_at=index)
        for index in range(node_count)
    ]
    manager.allocate_slots(nodes)
    manager.evict_nodes([], pinned_nodes=[], required_slot_count=1)
    assert manager.cached_nodes == nodes[3:]


@pytest.mark.parametrize(
    ("required_slot_count", "expected_token_ids"), [(2, [1, 2, 3, 4, 5, 6]), (3, [1, 2])]
)
def test_pinned_and_recent_nodes_are_evicted_only_when_necessary(
    required_slot_count, expected_token_ids, root
):
    manager = KVCacheManager(8)
    required_node = allocate_branch(manager, root, [1, 2])[-1]
    pinned_node = allocate_branch(manager, root, [3, 4])[-1]
    recent_node = allocate_branch(manager, root, [5, 6])[-1]
    recent_node.probabilities = PROBABILITIES
    allocate_branch(manager, root, [7, 8])
    manager.evict_nodes([required_node], [pinned_node], required_slot_count)
    assert [node.token_id for node in manager.cached_nodes] == expected_token_ids


def test_eviction_discards_distributions_of_unprotected_ancestors(root):
    manager = KVCacheManager(3)
    parent, child = allocate_branch(manager, root, [1, 2])
    allocate_branch(manager, root, [3])
    for node in manager.cached_nodes:
        node.probabilities = PROBABILITIES
    manager.evict_nodes([child], pinned_nodes=[], required_slot_count=1)
    assert manager.cached_nodes == [parent, child]
    assert parent.probabilities is None
    assert child.probabilities is PROBABILITIES


def test_eviction_raises_instead_of_freeing_required_nodes(root):
    manager = KVCacheManager(4)
    nodes = allocate_branch(manager, root, [1, 2, 3])
    with pytest.raises(ModelError, match="requires 2 more slots, and 1 of 4") as exception_info:
        manager.evict_nodes([nodes[-1]], pinned_nodes=[], required_slot_count=2)
    assert exception_info.value.code == ErrorCode.KV_CACHE_FULL
    assert manager.cached_nodes == nodes
