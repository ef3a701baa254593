"""Token healing: the letters typed so far may be the start of a longer token.

The prompt is cut back to the start of its last word, and those letters filter the distributions
that follow. A letter typed inside a word then needs no forward pass.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from penline_models.engine.token_tree import Node, Probabilities, TokenTree
from penline_models.engine.vocabulary import Vocabulary
from penline_models.errors import ErrorCode, ModelError
from penline_models.text.word_boundaries import get_trailing_run

_MAX_HEALED_TOKENS = 4
_MIN_EXPANSION_FRACTION = 0.15
"""An unexpanded split is evaluated if it could have this fraction of the known probability."""
_MIN_TOKENIZATION_FRACTION = 1e-3
_NONCANONICAL_BYTE_PROBABILITY = 0.02
"""The assumed probability of each remaining byte, after a split that the tokenizer never makes."""


@dataclass(frozen=True, slots=True)
class CursorState:
    """The cursor in a token tree: `typed_bytes` follow the tokens that end at `base_node`."""

    tree: TokenTree
    base_node: Node
    typed_bytes: bytes
    steered_probabilities: Probabilities | None = None
    """Replaces the distribution of `base_node` when a style is active."""


@dataclass(frozen=True, slots=True)
class Tokenization:
    """One split of the typed bytes: complete tokens up to `node`, then the start of another."""

    node: Node
    remaining_bytes: bytes
    token_ids: NDArray[np.int64]
    """The tokens that start with `remaining_bytes`."""
    probabilities: NDArray[np.float32]
    """One for each of `token_ids`, given the typed bytes. They sum to 1 over all tokenizations."""


class _Split(NamedTuple):
    token_ids: tuple[int, ...]
    remaining_bytes: bytes
    probability: float


def split_stable_tokens(
    vocabulary: Vocabulary, token_ids: list[int], before: str
) -> tuple[list[int], bytes]:
    """Return the tokens that no further keystroke can change, and the bytes after them."""
    run_length = len(get_trailing_run(before).encode())
    stable_count, typed_bytes = len(token_ids), b""
    min_stable_count = max(len(token_ids) - _MAX_HEALED_TOKENS, 0)
    while len(typed_bytes) < run_length and stable_count > min_stable_count:
        if not (token_bytes := vocabulary.token_bytes[token_ids[stable_count - 1]]):
            break
        stable_count -= 1
        typed_bytes = token_bytes + typed_bytes
    if not before[-1:].isspace():
        typed_bytes = typed_bytes.rstrip(b" ")  # some tokenizers end every word with a space
    return token_ids[:stable_count] or [vocabulary.special_tokens.empty_document_id], typed_bytes


def find_tokenizations(
    vocabulary: Vocabulary, cursor: CursorState
) -> tuple[list[Tokenization], list[Node]]:
    """Return the tokenizations that are cached, and the nodes that could add a probable one."""
    if cursor.base_node.probabilities is None:
        return [], [cursor.base_node]
    expanded_splits, unexpanded_splits = [], []
    stack = [(cursor.base_node, _Split((), cursor.typed_bytes, 1.0))]
    while stack:
        node, split = stack.pop()
        cursor.tree.mark_used(node)
        probabilities = node.get_probabilities()
        if node is cursor.base_node and cursor.steered_probabilities is not None:
            probabilities = cursor.steered_probabilities
        matching_ids = vocabulary.find_tokens_with_prefix(split.remaining_bytes)
        weights = probabilities.take(matching_ids)
        mass = split.probability * float(weights.sum())
        expanded_splits.append((node, split, matching_ids, weights, mass))
        for length in range(1, len(split.remaining_bytes)):
            token_id = vocabulary.token_ids_by_bytes.get(split.remaining_bytes[:length])
            if token_id is None:
                continue
            probability = split.probability * float(probabilities[token_id])
            child_ids = (*split.token_ids, token_id)
            child_split = _Split(child_ids, split.remaining_bytes[length:], probability)
            child = node.children.get(token_id)
            if child and child.probabilities is not None:
                stack.append((child, child_split))
            else:
                unexpanded_splits.append((node, child_split))

    total_mass = sum(mass for *_, mass in expanded_splits)
    tokenizations = []
    for node, split, matching_ids, weights, mass in expanded_splits:
        if mass > total_mass * _MIN_TOKENIZATION_FRACTION:
            # Two float32 steps, because the ratio of two tiny masses could overflow.
            weights = weights / np.float32(mass / split.probability) * np.float32(mass / total_mass)
            tokenizations.append(Tokenization(node, split.remaining_bytes, matching_ids, weights))
    min_mass = total_mass * _MIN_EXPANSION_FRACTION
    return tokenizations, _select_required_nodes(vocabulary, cursor, unexpanded_splits, min_mass)


def find_best_tokenization(vocabulary: Vocabulary, cursor: CursorState) -> Tokenization:
    """Expand the required nodes, and return the most probable tokenization."""
    tokenizations, required_nodes = find_tokenizations(vocabulary, cursor)
    while required_nodes:
        cursor.tree.expand_nodes(required_nodes)
        tokenizations, required_nodes = find_tokenizations(vocabulary, cursor)
    if not tokenizations:
        raise ModelError(
            ErrorCode.TEXT_NOT_ENCODABLE,
            "The model's vocabulary cannot encode the text before the cursor.",
        )
    return max(tokenizations, key=lambda tokenization: tokenization.probabilities.sum())


def _select_required_nodes(
    vocabulary: Vocabulary,
    cursor: CursorState,
    unexpanded_splits: list[tuple[Node, _Split]],
    min_mass: float,
) -> list[Node]:
    """Return the last node of each (parent, split) pair whose mass could reach `min_mass`."""
    probable_splits = [
        (parent, split) for parent, split in unexpanded_splits if split.probability >= min_mass
    ]
    if not probable_splits:
        return []
    canonical_prefixes = _list_canonical_prefixes(vocabulary, cursor.typed_bytes)
    required_nodes = []
    for parent, (token_ids, remaining_bytes, probability) in probable_splits:
        expected_mass = probability * _NONCANONICAL_BYTE_PROBABILITY ** len(remaining_bytes)
        if token_ids in canonical_prefixes or expected_mass > min_mass:
            required_nodes.append(parent.get_child(token_ids[-1]))
    return required_nodes


def _list_canonical_prefixes(vocabulary: Vocabulary, typed_bytes: bytes) -> set[tuple[int, ...]]:
    """Return every prefix of the tokenizer's own encoding of `typed_bytes`."""
    text = typed_bytes.decode(errors="ignore")
    # The last space of an indentation usually belongs to the token that follows it.
    texts = [text, text[:-1]] if text.endswith(" ") else [text]
    encodings = map(vocabulary.encode_continuation, texts)
    return {
        tuple(token_ids[:end]) for token_ids in encodings for end in range(1, len(token_ids) + 1)
    }
