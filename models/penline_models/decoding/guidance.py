"""Classifier-free guidance, for styles, control codes and rewrite instructions."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from penline_models.decoding import distributions
from penline_models.decoding.distributions import TokenIds
from penline_models.engine.token_tree import Node, Probabilities

_SMOOTHING = 1e-9


@dataclass(frozen=True)
class GuidanceTerm:
    """Adds `scale * (clip(log(p_conditional / p_unconditional)) + bias)` to a token's logit.

    An array holds one value for each of the token ids that the term is applied to.
    """

    conditional_node: Node
    unconditional_node: Node
    scale: float
    min_log_ratio: float
    max_log_ratio: Probabilities | float
    bias: Probabilities | float = 0

    def compute_log_ratios(self, token_ids: TokenIds) -> Probabilities:
        conditional = self.conditional_node.get_probabilities()[token_ids] + _SMOOTHING
        unconditional = self.unconditional_node.get_probabilities()[token_ids] + _SMOOTHING
        log_ratios: Probabilities = np.log(conditional / unconditional)
        log_ratios = np.clip(log_ratios, self.min_log_ratio, self.max_log_ratio)
        return log_ratios


def compute_logit_shifts(terms: Iterable[GuidanceTerm], token_ids: TokenIds) -> Probabilities:
    shifts = np.zeros(len(token_ids), dtype=np.float32)
    for term in terms:
        shifts += term.scale * (term.compute_log_ratios(token_ids) + term.bias)
    return shifts


def apply_guidance(
    probabilities: Probabilities, token_ids: TokenIds, terms: Iterable[GuidanceTerm]
) -> Probabilities:
    """Return the guided distribution over `token_ids`. Every other token is masked."""
    shifts = compute_logit_shifts(terms, token_ids)
    return distributions.apply_logit_shifts(probabilities, token_ids, shifts)
