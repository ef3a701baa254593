"""An n-gram model of the user's text, mixed into the language model's next-token distribution.

Each order whose context occurs in the text is an expert. At each token, a fitted softmax gate
computes the mixture weights of the experts and the language model.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from penline_models.engine.token_tree import Probabilities
from penline_models.engine.vocabulary import Vocabulary
from penline_models.privacy.redaction import PLACEHOLDER

NGRAM_ORDERS = (1, 2, 3, 4, 6, 9, 14)
"""The context length of each expert, in tokens."""
DEFAULT_GATE = (-3.5, -2.5, -2.0, -2.0, -1.5, -1.5, -1.0, 0.7, -1.0, -0.5, 0.1, 0.5)
"""One weight for each column of `compute_gate_features`. Stored gates have this layout."""

_MAX_ORDER = NGRAM_ORDERS[-1]
_TEXT_SEPARATOR_IDS = [-1] * _MAX_ORDER
"""Padding that prevents a context from spanning two texts."""
_MAX_GATE_LOGIT = 20
_FIRST_ORDER_CACHE_SIZE = 4096


class Expert(NamedTuple):
    """The empirical next-token distribution after one context."""

    token_ids: NDArray[np.int32]
    probabilities: NDArray[np.float64]
    context_count: int
    """The number of occurrences of the context."""
    in_word_fraction: float
    """The probability of continuing a word. The language model is weakest on private words."""


class NgramModel:
    def __init__(
        self, vocabulary: Vocabulary, texts: Iterable[str], gate: Sequence[float] = DEFAULT_GATE
    ) -> None:
        self.gate = np.array(gate)
        corpus_ids = list(_TEXT_SEPARATOR_IDS)
        for text in texts:
            # The placeholder of a credential separates texts, so that it is never predicted.
            for segment in text.split(PLACEHOLDER):
                corpus_ids += vocabulary.encode_text(segment.rstrip(" ")) + _TEXT_SEPARATOR_IDS
        self._corpus_ids = np.array(corpus_ids, dtype=np.int32)
        # Sort the token positions by their preceding token, for binary search.
        positions = np.flatnonzero(self._corpus_ids >= 0)
        sort_order = np.argsort(self._corpus_ids[positions - 1], kind="stable")
        self._sorted_positions = positions[sort_order]
        self._sorted_preceding_ids = self._corpus_ids[self._sorted_positions - 1]
        self._is_word_continuation = np.array(
            [token_bytes[:1].isalnum() for token_bytes in vocabulary.token_bytes]
        )
        self._find_successors_cached = functools.lru_cache(_FIRST_ORDER_CACHE_SIZE)(
            self._find_successors
        )

    def adjust_probabilities(
        self, reversed_context_ids: list[int], probabilities: Probabilities
    ) -> None:
        """Mix the experts of `reversed_context_ids` into `probabilities`, in place."""
        experts = self.get_experts(reversed_context_ids)
        if not experts:
            return
        gate_logits = compute_gate_features(experts, probabilities) @ self.gate
        expert_weights = np.exp(np.minimum(gate_logits, _MAX_GATE_LOGIT))
        # The language model's logit is fixed at 0, so its unnormalized weight is 1.
        total_weight = 1 + expert_weights.sum()
        probabilities /= total_weight
        for expert, weight in zip(experts, expert_weights / total_weight, strict=True):
            probabilities[expert.token_ids] += weight * expert.probabilities

    def get_experts(self, reversed_context_ids: list[int]) -> list[Expert]:
        """Return an expert for each of `NGRAM_ORDERS`, up to the longest context in the corpus.

        `reversed_context_ids` lists the preceding tokens, most recent first.
        """
        positions, first_order_expert = self._find_successors_cached(reversed_context_ids[0])
        experts = [first_order_expert] if first_order_expert else []
        for order, token_id in enumerate(reversed_context_ids[1:_MAX_ORDER], 2):
            positions = positions[self._corpus_ids[positions - order] == token_id]
            if len(positions) == 0:
                break
            if order in NGRAM_ORDERS:
                has_same_positions = len(positions) == experts[-1].context_count
                experts.append(
                    experts[-1] if has_same_positions else self._create_expert(positions)
                )
        return experts

    def _find_successors(self, token_id: int) -> tuple[NDArray[np.int64], Expert | None]:
        """Return the corpus positions that follow `token_id`, and their expert if there are any."""
        id_range = np.array([token_id, token_id + 1], dtype=np.int32)
        start, end = self._sorted_preceding_ids.searchsorted(id_range)
        positions = self._sorted_positions[start:end]
        expert = self._create_expert(positions) if len(positions) > 0 else None
        return positions, expert

    def _create_expert(self, positions: NDArray[np.int64]) -> Expert:
        token_ids, token_counts = np.unique(self._corpus_ids[positions], return_counts=True)
        probabilities = token_counts / len(positions)
        in_word_fraction = float(probabilities @ self._is_word_continuation[token_ids])
        return Expert(token_ids, probabilities, len(positions), in_word_fraction)


def compute_gate_features(
    experts: list[Expert], probabilities: Probabilities
) -> NDArray[np.float64]:
    """Return the gate's inputs, given the language model's `probabilities`: [experts, gate_size].

    The columns are the one-hot order; the logarithms of the context count, the distinct successor
    count, the model's top probability and its agreement with the expert; and `in_word_fraction`.
    """
    top_probability = float(probabilities.max())
    statistics = np.array(
        [
            (
                expert.context_count,
                len(expert.token_ids),
                top_probability,
                expert.probabilities @ probabilities[expert.token_ids] + 1e-6,
                expert.in_word_fraction,
            )
            for expert in experts
        ]
    )
    one_hot_orders = np.eye(len(experts), len(NGRAM_ORDERS))
    return np.hstack([one_hot_orders, np.log(statistics[:, :-1]), statistics[:, -1:]])
