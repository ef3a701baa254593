"""Chunked prefill for the pauses between keystrokes."""

import itertools

from penline_models.engine.token_tree import Node, TokenTree

_MIN_CHUNK_SIZE = 12


class ChunkedPrefill:
    """A keystroke discards the running pass, so chunks shrink until one fits between two keys."""

    def __init__(self, max_chunk_size: int) -> None:
        self._chunk_size = self._max_chunk_size = max_chunk_size

    def prefill_path(self, tree: TokenTree, last_node: Node) -> None:
        """Cache all but the last few uncached ancestors of `last_node`."""
        while len(uncached_nodes := _list_uncached_ancestors(last_node)) > _MIN_CHUNK_SIZE:
            size = self._chunk_size
            # The smaller size remains if the pass is cancelled.
            self._chunk_size = max(size // 2, _MIN_CHUNK_SIZE)
            tree.expand_nodes([uncached_nodes[-size:][0]])
            self._chunk_size = min(size + size // 4, self._max_chunk_size)


def _list_uncached_ancestors(node: Node) -> list[Node]:
    """Return `node` and its ancestors that need a forward pass, deepest first."""
    return list(itertools.takewhile(_needs_forward_pass, node.iter_ancestors()))


def _needs_forward_pass(node: Node) -> bool:
    is_prefix_position = node.token_id < 0  # it is written to the KV cache directly
    return node.slot is None and not is_prefix_position
