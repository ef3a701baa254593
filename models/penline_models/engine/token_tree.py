"""A prefix tree of tokens over one KV cache, evaluated with tree attention.

Each evaluated token occupies one cache slot and attends to its ancestors' slots. Prompts,
candidates, beams, speculative drafts and prefetched words are all branches, so keys and values are
never copied. An evicted node remains valid: expanding it again recomputes the missing slots.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from penline_models.engine.adapters import (
    BASE_MODEL_CONFIG,
    FIRST_SOFT_TOKEN_ID,
    BatchAdapters,
    BranchConfig,
)
from penline_models.engine.forward_batch import (
    ForwardBatch,
    ModelRunner,
    PrefixCache,
    build_index_tensor,
)
from penline_models.engine.kv_cache_manager import KVCacheManager

Probabilities = NDArray[np.float32]

ADJUSTMENT_CONTEXT_TOKENS = 16
"""The maximum number of token IDs passed to `BranchConfig.adjust_probabilities`."""
_VIRTUAL_TOKEN_ID = -1
"""The token ID of a root, and of a node that represents one position of `BranchConfig.prefix`."""
_PREFIX_POSITION_AXIS = 3


class PreemptionHook(Protocol):
    """Lets a scheduler preempt a long request. Either callback may raise to cancel the request."""

    def on_step_boundary(self) -> None: ...

    def on_layer_boundary(self) -> None: ...


class NoPreemption:
    def on_step_boundary(self) -> None:
        pass

    def on_layer_boundary(self) -> None:
        pass


class Node:
    __slots__ = (
        "attention_bitmask",
        "branch_config",
        "children",
        "depth",
        "last_used_at",
        "logsumexp",
        "parent",
        "probabilities",
        "slot",
        "token_id",
    )

    def __init__(
        self, parent: Node | None, token_id: int, branch_config: BranchConfig = BASE_MODEL_CONFIG
    ) -> None:
        self.parent = parent
        self.token_id = token_id
        self.branch_config: BranchConfig = parent.branch_config if parent else branch_config
        self.depth: int = parent.depth + 1 if parent else 0
        self.children: dict[int, Node] = {}
        self.slot: int | None = None
        self.attention_bitmask = 0
        """One set bit for this node's slot and for each ancestor's slot."""
        self.probabilities: Probabilities | None = None
        """The next-token distribution."""
        self.logsumexp = 0.0
        """The softmax normalizer: `logits = log(probabilities) + logsumexp`."""
        self.last_used_at = 0

    def get_child(self, token_id: int) -> Node:
        """Return the child for `token_id`, creating it if necessary."""
        if (child := self.children.get(token_id)) is None:
            child = self.children[token_id] = Node(self, token_id)
        return child

    def get_descendant(self, token_ids: Iterable[int]) -> Node:
        node = self
        for token_id in token_ids:
            node = node.get_child(token_id)
        return node

    def get_path_nodes(self, token_ids: Iterable[int]) -> list[Node]:
        """Return the nodes from this node's child down to `get_descendant(token_ids)`."""
        return list(itertools.accumulate(token_ids, Node.get_child, initial=self))[1:]

    def iter_ancestors(self) -> Iterator[Node]:
        """Yield this node and then its ancestors, excluding the root."""
        node = self
        while node.parent:
            yield node
            node = node.parent

    def get_token_ids(self) -> list[int]:
        return [node.token_id for node in self.iter_ancestors()][::-1]

    @property
    def is_expanded(self) -> bool:
        return self.slot is not None and self.probabilities is not None

    def get_probabilities(self) -> Probabilities:
        assert self.probabilities is not None, "probabilities is None; call expand_nodes first"
        return self.probabilities


class TokenTree:
    def __init__(
        self,
        runner: ModelRunner,
        slot_count: int,
        preemption_hook: PreemptionHook,
        branch_config: BranchConfig = BASE_MODEL_CONFIG,
    ) -> None:
        self.root = Node(None, _VIRTUAL_TOKEN_ID, branch_config)
        self.slot_count = slot_count
        self.preemption_hook = preemption_hook
        self.pinned_nodes: list[Node] = []
        """Rarely used nodes that are expensive to recompute. Only a full cache evicts them."""
        self._roots = {branch_config: self.root}
        self._runner = runner
        self._kv_cache = runner.create_cache(slot_count)
        self._cache_manager = KVCacheManager[Node](slot_count)
        self._normalized_hidden_states: torch.Tensor | None = None  # [slot_count, hidden_size]
        self._logical_clock = 0

    @property
    def cached_nodes(self) -> list[Node]:
        return self._cache_manager.cached_nodes

    def count_cached_tokens(self, token_ids: Sequence[int]) -> int:
        """Return the length of the longest cached prefix of `token_ids`."""
        node = self.root
        for token_id in token_ids:
            child = node.children.get(token_id)
            if child is None or child.slot is None:
                break
            node = child
        return node.depth

    def get_branch_root(self, branch_config: BranchConfig) -> Node:
        """Return the root for `branch_config`, or the last node of its prefix if it has one."""
        root = self._roots.setdefault(branch_config, Node(None, _VIRTUAL_TOKEN_ID, branch_config))
        if branch_config.prefix is None:
            return root
        prefix_length = branch_config.prefix.shape[_PREFIX_POSITION_AXIS]
        return root.get_descendant([_VIRTUAL_TOKEN_ID] * prefix_length)

    def mark_used(self, node: Node) -> None:
        node.last_used_at = self._logical_clock

    def expand_nodes(self, nodes: Sequence[Node]) -> None:
        """Compute the hidden states and next-token distributions of `nodes`, in batches."""
        self._logical_clock += 1
        for node in nodes:
            node.last_used_at = self._logical_clock
        while not all(node.is_expanded for node in nodes):
            # Another request may run during this call, and evict nodes.
            self.preemption_hook.on_step_boundary()
            pending_nodes = _collect_pending_nodes(nodes)
            if pending_nodes and self._cache_manager.should_evict(len(pending_nodes)):
                self._evict_nodes(nodes, len(pending_nodes))
            self._write_prefixes(pending_nodes)
            token_nodes = [node for node in pending_nodes if node.token_id != _VIRTUAL_TOKEN_ID]
            if token_nodes:
                self._run_forward_pass(token_nodes[: self._runner.max_batch_rows], set(nodes))

    def compute_sequence_probabilities(
        self, start_node: Node, sequences: Sequence[Sequence[int]]
    ) -> list[float]:
        """Return the joint probability of each token sequence in `sequences` after `start_node`."""
        paths = []
        for token_ids in sequences:
            context_nodes = [start_node, *start_node.get_path_nodes(token_ids[:-1])]
            paths.append(list(zip(context_nodes, token_ids, strict=False)))
        self.expand_nodes([node for path in paths for node, _ in path])
        return [
            math.prod(float(node.get_probabilities()[token_id]) for node, token_id in path)
            for path in paths
        ]

    def compute_max_cosine_similarity(self, nodes: Sequence[Node]) -> list[float]:
        """Return each node's maximum cosine similarity to its ancestors' hidden states.

        Every node in `nodes` must hold a KV cache slot, so call `expand_nodes(nodes)` first.
        """
        assert self._normalized_hidden_states is not None
        hidden_states = self._normalized_hidden_states[: self._cache_manager.attention_length]
        similarities = hidden_states[[node.slot for node in nodes]] @ hidden_states.T
        parent_bitmasks = [node.parent.attention_bitmask if node.parent else 0 for node in nodes]
        ancestor_mask = self._cache_manager.build_attention_mask(parent_bitmasks)
        non_ancestor_mask = torch.from_numpy(~ancestor_mask).to(similarities.device)
        return similarities.masked_fill_(non_ancestor_mask, -1).amax(1).tolist()

    def compute_mean_hidden_state(self, node: Node, token_count: int) -> torch.Tensor:
        """Return the mean normalized hidden state of the `token_count` tokens that end at `node`.

        `node` must hold a KV cache slot, so call `expand_nodes([node])` first.
        """
        assert self._normalized_hidden_states is not None
        ancestors = itertools.islice(node.iter_ancestors(), token_count)
        slots = [ancestor.slot for ancestor in ancestors]
        return self._normalized_hidden_states[slots].mean(0)

    def clear_cache(self, branch_config: BranchConfig = BASE_MODEL_CONFIG) -> None:
        """Free every slot, and replace all roots with one for `branch_config`."""
        self._cache_manager.retain_nodes(set())
        self.pinned_nodes = []
        self.root = Node(None, _VIRTUAL_TOKEN_ID, branch_config)
        self._roots = {branch_config: self.root}

    @torch.inference_mode()
    def _write_prefixes(self, pending_nodes: list[Node]) -> None:
        """Allocate slots for the virtual nodes in `pending_nodes`, and write their prefixes."""
        virtual_nodes = [node for node in pending_nodes if node.token_id == _VIRTUAL_TOKEN_ID]
        for node in self._cache_manager.allocate_slots(virtual_nodes):
            prefix = node.branch_config.prefix
            assert prefix is not None and isinstance(self._kv_cache, PrefixCache)
            is_last_position = node.depth == prefix.shape[_PREFIX_POSITION_AXIS]
            if is_last_position:
                reversed_slots = [ancestor.slot or 0 for ancestor in node.iter_ancestors()]
                self._kv_cache.write_prefix(reversed_slots[::-1], prefix)

    @torch.inference_mode()
    def _run_forward_pass(self, nodes: list[Node], requested_nodes: set[Node]) -> None:
        """Evaluate `nodes` in one batch, and store distributions for those in `requested_nodes`."""
        allocated_nodes = self._cache_manager.allocate_slots(nodes)
        token_ids, soft_embeddings = _collect_batch_inputs(nodes)
        bitmasks = [node.attention_bitmask for node in nodes]
        batch = ForwardBatch(
            token_ids=token_ids,
            positions=[node.depth - 1 for node in nodes],
            slots=[node.slot or 0 for node in nodes],
            attention_mask=self._cache_manager.build_attention_mask(bitmasks),
            logits_indices=[row for row, node in enumerate(nodes) if node in requested_nodes],
            on_layer_boundary=self.preemption_hook.on_layer_boundary,
            adapters=_collect_batch_adapters(nodes),
            soft_embeddings=soft_embeddings,
        )
        try:
            hidden_states, logits = self._kv_cache.run_batch(batch)
        except BaseException:
            # The new slots are only partially written, so their allocation is rolled back.
            self._cache_manager.retain_nodes(set(self.cached_nodes) - set(allocated_nodes))
            self._remove_empty_roots()
            raise
        self._store_hidden_states(batch.slots, hidden_states)
        if batch.logits_indices:
            _store_distributions([nodes[row] for row in batch.logits_indices], logits.float())

    def _store_hidden_states(self, slots: list[int], hidden_states: torch.Tensor) -> None:
        if self._normalized_hidden_states is None:
            self._normalized_hidden_states = hidden_states.new_zeros(
                self.slot_count, hidden_states.shape[1], dtype=torch.float32
            )
        unit_vectors = torch.nn.functional.normalize(hidden_states.float(), dim=1)
        slot_indices = build_index_tensor(slots, hidden_states.device)
        self._normalized_hidden_states[slot_indices] = unit_vectors

    def _evict_nodes(self, required_nodes: Sequence[Node], required_slot_count: int) -> None:
        try:
            self._cache_manager.evict_nodes(required_nodes, self.pinned_nodes, required_slot_count)
        finally:
            self._remove_empty_roots()

    def _remove_empty_roots(self) -> None:
        self._roots = {
            branch_config: root
            for branch_config, root in self._roots.items()
            if root.children or root is self.root
        }


def _collect_pending_nodes(nodes: Sequence[Node]) -> list[Node]:
    """Return the nodes that must be evaluated to expand `nodes`, parents before children."""
    pending_nodes: dict[Node, None] = {}  # An ordered set.
    for node in nodes:
        branch = []
        if node.slot is not None and node.probabilities is None:
            branch.append(node)
        while node.slot is None and node.parent and node not in pending_nodes:
            branch.append(node)
            node = node.parent
        pending_nodes.update(dict.fromkeys(reversed(branch)))
    return list(pending_nodes)


def _collect_batch_inputs(nodes: list[Node]) -> tuple[list[int], torch.Tensor | None]:
    """Return the token IDs and the soft embedding table for a batch of `nodes`.

    Each branch config has a separate table, so soft token IDs are remapped to one merged table.
    """
    token_ids = [node.token_id for node in nodes]
    merged_embeddings: list[torch.Tensor] = []
    for row, node in enumerate(nodes):
        if node.token_id >= FIRST_SOFT_TOKEN_ID and node.branch_config.soft_embeddings is not None:
            token_ids[row] = FIRST_SOFT_TOKEN_ID + len(merged_embeddings)
            soft_index = node.token_id - FIRST_SOFT_TOKEN_ID
            merged_embeddings.append(node.branch_config.soft_embeddings[soft_index])
    soft_embeddings = torch.stack(merged_embeddings) if merged_embeddings else None
    return token_ids, soft_embeddings


def _collect_batch_adapters(nodes: list[Node]) -> BatchAdapters:
    """Return each adapter of `nodes` with its row mask, which is `None` if all rows use it."""
    row_adapters = [node.branch_config.adapter for node in nodes]
    distinct_adapters = dict.fromkeys(row_adapters)
    batch_adapters = []
    for adapter in filter(None, distinct_adapters):
        row_mask = None
        if len(distinct_adapters) > 1:
            row_mask = torch.tensor([[row_adapter is adapter] for row_adapter in row_adapters])
        batch_adapters.append((adapter, row_mask))
    return batch_adapters


def _store_distributions(nodes: list[Node], logits: torch.Tensor) -> None:
    """Set `probabilities` and `logsumexp` of `nodes` from `logits` [nodes, vocabulary_size]."""
    probabilities = logits.softmax(1)
    logsumexps = (logits.amax(1) - probabilities.amax(1).log()).tolist()
    distributions = probabilities.cpu().numpy()
    for node, distribution, logsumexp in zip(nodes, distributions, logsumexps, strict=True):
        node.probabilities = distribution.copy()
        node.logsumexp = logsumexp
        if adjust_probabilities := node.branch_config.adjust_probabilities:
            ancestors = itertools.islice(node.iter_ancestors(), ADJUSTMENT_CONTEXT_TOKENS)
            adjust_probabilities([ancestor.token_id for ancestor in ancestors], node.probabilities)
