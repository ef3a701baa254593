"""An LRU pool of one model's token trees: one tree per active document, within a memory budget."""

import math
from collections.abc import Sequence

from penline_models.engine.adapters import BASE_MODEL_CONFIG, BranchConfig
from penline_models.engine.forward_batch import ModelRunner
from penline_models.engine.token_tree import PreemptionHook, TokenTree
from penline_models.errors import ErrorCode, ModelError

DEFAULT_SLOT_COUNT = 1536
_MIN_SHARED_PREFIX_TOKENS = 32
_MIN_TREE_COUNT = 2
"""Moving a context window prefills a second tree while the first still serves requests."""
_MAX_TREE_COUNT = 8
_MAX_BUDGETED_CLIENT_COUNT = 3


class TreePool:
    def __init__(
        self, runner: ModelRunner, budget_bytes: int, preemption_hook: PreemptionHook
    ) -> None:
        self._runner = runner
        self._budget_bytes = budget_bytes
        self._preemption_hook = preemption_hook
        self._trees: list[TokenTree] = []  # The least recently used tree is first.
        self.typing_client_count = 1
        """Each client gets `budget_bytes`, so that clients do not evict each other's windows."""

    def count_cached_tokens(
        self, token_ids: Sequence[int], branch_config: BranchConfig = BASE_MODEL_CONFIG
    ) -> int:
        """Return the length of the longest prefix of `token_ids` that any tree has cached."""
        prefix_lengths = (
            tree.count_cached_tokens(token_ids)
            for tree in self._trees
            if tree.root.branch_config is branch_config
        )
        return max(prefix_lengths, default=0)

    def acquire_tree(
        self,
        token_ids: Sequence[int],
        extra_slots: int = 0,
        branch_config: BranchConfig = BASE_MODEL_CONFIG,
    ) -> TokenTree:
        """Return a tree with at least `len(token_ids) + extra_slots` slots.

        The tree with the longest cached prefix of `token_ids` is preferred.
        """
        required_slot_count = len(token_ids) + extra_slots
        self._validate_slot_count(required_slot_count)
        candidate_trees = [
            tree
            for tree in self._trees
            if tree.slot_count >= required_slot_count and tree.root.branch_config is branch_config
        ]
        # The order is reversed so that the most recently used tree wins a tie.
        prefix_lengths = {
            tree: tree.count_cached_tokens(token_ids) for tree in reversed(candidate_trees)
        }
        selected_tree = max(prefix_lengths, key=prefix_lengths.__getitem__, default=None)
        min_prefix_length = min(_MIN_SHARED_PREFIX_TOKENS, (len(token_ids) + 1) // 2)
        if selected_tree is None or prefix_lengths[selected_tree] < min_prefix_length:
            slot_count = math.ceil(required_slot_count / DEFAULT_SLOT_COUNT) * DEFAULT_SLOT_COUNT
            selected_tree = self._allocate_tree(candidate_trees, slot_count, branch_config)
        self._trees = [tree for tree in self._trees if tree is not selected_tree]
        self._trees.append(selected_tree)
        return selected_tree

    def _validate_slot_count(self, required_slot_count: int) -> None:
        full_context_slot_count = self._runner.max_positions + DEFAULT_SLOT_COUNT
        max_slot_count = max(self._compute_slot_budget(client_count=1), full_context_slot_count)
        if required_slot_count > max_slot_count:
            raise ModelError(
                ErrorCode.KV_CACHE_FULL,
                "The search requires {required_slot_count} KV cache slots, but the maximum is "
                "{max_slot_count}. Lower top_k or max_tokens.",
                required_slot_count=required_slot_count,
                max_slot_count=max_slot_count,
            )

    def _allocate_tree(
        self, candidate_trees: list[TokenTree], slot_count: int, branch_config: BranchConfig
    ) -> TokenTree:
        """Return a nearly empty candidate, or evict trees until one of `slot_count` slots fits."""
        for tree in candidate_trees:
            if all(node.depth < _MIN_SHARED_PREFIX_TOKENS for node in tree.cached_nodes):
                return tree
        client_count = min(self.typing_client_count, _MAX_BUDGETED_CLIENT_COUNT)
        max_retained_slots = self._compute_slot_budget(client_count) - slot_count
        reusable_tree = None
        while self._trees and sum(tree.slot_count for tree in self._trees) > max_retained_slots:
            evicted_tree = self._trees.pop(0)
            evicted_tree.clear_cache(branch_config)
            if evicted_tree.slot_count == slot_count:
                reusable_tree = evicted_tree  # Reusing it also preserves its CUDA graphs.
        if reusable_tree is not None:
            return reusable_tree
        return TokenTree(self._runner, slot_count, self._preemption_hook, branch_config)

    def _compute_slot_budget(self, client_count: int) -> int:
        tree_bytes = self._runner.slot_bytes * DEFAULT_SLOT_COUNT
        tree_count = client_count * self._budget_bytes // tree_bytes
        return DEFAULT_SLOT_COUNT * min(max(tree_count, _MIN_TREE_COUNT), _MAX_TREE_COUNT)
