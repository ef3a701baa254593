"""Contrastive search (Su et al. 2022): model confidence minus a degeneration penalty."""

from dataclasses import dataclass

from penline_models.decoding.distributions import get_top_k_tokens
from penline_models.decoding.hypothesis import Hypothesis, SearchState

_COSINE_RANGE = 2


@dataclass(frozen=True)
class ContrastiveSearch:
    candidate_count: int
    alpha: float
    min_relative_probability: float = 0
    """Relative to the top token. It excludes rare tokens, whose degeneration penalty is low."""

    def advance_hypotheses(
        self, hypotheses: list[Hypothesis], search: SearchState
    ) -> list[Hypothesis]:
        candidate_groups = [
            self._select_candidates(hypothesis, search) for hypothesis in hypotheses
        ]
        penalized_candidates = [
            *candidates for candidates in candidate_groups if len(candidates) > 1
        ]
        similarities = search.compute_max_cosine_similarity(penalized_candidates)
        penalties = dict(zip(penalized_candidates, similarities, strict=True))
        return [
            self._select_best_candidate(confidences, penalties) for confidences in candidate_groups
        ]

    def _select_candidates(
        self, hypothesis: Hypothesis, search: SearchState
    ) -> dict[Hypothesis, float]:
        """Return the successors of `hypothesis` that can score highest, with their confidence."""
        probabilities = search.get_probabilities(hypothesis)
        token_ids = get_top_k_tokens(probabilities, self.candidate_count)
        top_probability = float(probabilities[token_ids[0]])
        confidences = {}
        for token_id in token_ids:
            probability = float(probabilities[token_id])
            confidence_gap = (1 - self.alpha) * (top_probability - probability)
            is_viable = confidence_gap <= _COSINE_RANGE * self.alpha
            if is_viable and probability >= self.min_relative_probability * top_probability:
                candidate = hypothesis.append_token(token_id, probability)
                confidences[candidate] = (1 - self.alpha) * probability
        return confidences

    def _select_best_candidate(
        self, confidences: dict[Hypothesis, float], penalties: dict[Hypothesis, float]
    ) -> Hypothesis:
        def compute_score(candidate: Hypothesis) -> float:
            return confidences[candidate] - self.alpha * penalties.get(candidate, 0)

        return max(confidences, key=compute_score)


PUBLISHED_DEFAULTS = ContrastiveSearch(candidate_count=4, alpha=0.6)
PROSE_DEFAULTS = ContrastiveSearch(candidate_count=8, alpha=0.6, min_relative_probability=0.03)
CODE_DEFAULTS = ContrastiveSearch(candidate_count=3, alpha=0.4, min_relative_probability=0.03)
