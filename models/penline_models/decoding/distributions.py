"""Pure functions on next-token distributions."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from penline_models.engine.token_tree import Probabilities

TokenIds = NDArray[np.int64] | list[int]

MIN_PROBABILITY = 1e-45
"""The smallest positive float32."""
MIN_CANDIDATE_WEIGHT = 1e-30
"""Added to a candidate's probability, so that it stays positive when it is scaled down."""

_TOP_K_PREFILTER_RATIO = 1e-4


def get_top_k_tokens(probabilities: Probabilities, count: int) -> list[int]:
    """Return up to `count` token ids with a positive probability, most probable first."""
    # A threshold is ten times faster than a partition of the whole vocabulary.
    token_ids = np.flatnonzero(probabilities > probabilities.max() * _TOP_K_PREFILTER_RATIO)
    if len(token_ids) < count:
        token_ids = np.flatnonzero(probabilities)
    order = np.argsort(-probabilities[token_ids], kind="stable")
    top_token_ids: list[int] = token_ids[order[:count]].tolist()
    return top_token_ids


def restrict_to_tokens(probabilities: Probabilities, token_ids: TokenIds) -> Probabilities:
    weights = probabilities[token_ids] + MIN_PROBABILITY
    return scatter_weights(token_ids, weights, len(probabilities))


def scatter_weights(
    token_ids: TokenIds, weights: Probabilities, vocabulary_size: int
) -> Probabilities:
    """Return the distribution that is proportional to `weights` on `token_ids`, and else zero."""
    probabilities = np.zeros(vocabulary_size, dtype=np.float32)
    probabilities[token_ids] = normalize_weights(weights)
    return probabilities


def mask_tokens(probabilities: Probabilities, token_ids: TokenIds) -> Probabilities:
    """Set the probability of `token_ids` to zero, unless that would leave no token."""
    masked_weights = probabilities.copy()
    masked_weights[token_ids] = 0
    return normalize_weights(masked_weights) if masked_weights.any() else probabilities


def apply_logit_shifts(
    probabilities: Probabilities, token_ids: TokenIds, shifts: Probabilities
) -> Probabilities:
    """Add `shifts` to the logits of `token_ids`, and mask every other token."""
    weights = probabilities[token_ids] * np.exp(shifts - shifts.max()) + MIN_PROBABILITY
    return scatter_weights(token_ids, weights, len(probabilities))


def apply_temperature(probabilities: Probabilities, temperature: float) -> Probabilities:
    return normalize_weights((probabilities / probabilities.max()) ** (1 / temperature))


def apply_top_k(probabilities: Probabilities, top_k: int) -> Probabilities:
    return restrict_to_tokens(probabilities, get_top_k_tokens(probabilities, top_k))


def apply_top_p(probabilities: Probabilities, top_p: float) -> Probabilities:
    """Keep the fewest tokens whose probabilities add up to `top_p`."""
    # The tokens below this threshold sum to less than 1 - top_p, so they need no sorting.
    token_ids = np.flatnonzero(probabilities > (1 - top_p) / len(probabilities))
    token_ids = token_ids[np.argsort(-probabilities[token_ids])]
    nucleus_size = np.cumsum(probabilities[token_ids]).searchsorted(top_p) + 1
    return restrict_to_tokens(probabilities, token_ids[:nucleus_size])


def apply_repetition_penalty(
    probabilities: Probabilities, logsumexp: float, seen_token_ids: Collection[int], penalty: float
) -> Probabilities:
    """Apply CTRL's penalty. A negative logit is multiplied, as dividing it would raise it."""
    logits = np.log(np.maximum(probabilities, MIN_PROBABILITY)) + logsumexp
    token_ids = list(seen_token_ids)
    logits[token_ids] *= np.where(logits[token_ids] > 0, 1 / penalty, penalty)
    return normalize_weights(np.exp(logits - logits.max()))


def sample_token(probabilities: Probabilities, generator: np.random.Generator) -> int:
    token_ids = np.flatnonzero(probabilities)
    cumulative_probabilities = np.cumsum(probabilities[token_ids], dtype=np.float64)
    threshold = generator.random() * cumulative_probabilities[-1]
    return int(token_ids[cumulative_probabilities.searchsorted(threshold)])


def normalize_weights(weights: Probabilities) -> Probabilities:
    probabilities: Probabilities = weights / weights.sum()
    return probabilities
