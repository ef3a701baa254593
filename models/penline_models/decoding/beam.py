"""Beam search. Finished hypotheses rank by their mean log-probability, as in transformers."""

import math
from dataclasses import replace

from penline_models.decoding.distributions import get_top_k_tokens
from penline_models.decoding.hypothesis import Hypothesis, SearchState


class BeamSearch:
    candidate_count = 0

    def __init__(self, beam_count: int, result_count: int, margin: float = math.inf) -> None:
        """A finite `margin` ranks by total log-probability, and prunes beams that trail by more."""
        self._beam_count = max(beam_count, result_count)
        self._result_count = result_count
        self._margin = margin
        self._get_score = _get_mean_score if margin == math.inf else _get_total_score
        self._finished_beams: list[Hypothesis] = []

    def advance_hypotheses(
        self, hypotheses: list[Hypothesis], search: SearchState
    ) -> list[Hypothesis]:
        """Return the next beams, or the best finished hypotheses once no beam can beat them."""
        beams: list[Hypothesis] = []
        for rank, candidate in enumerate(self._rank_candidates(hypotheses, search)):
            if not search.is_finished(candidate):
                beams.append(candidate)
            elif rank < self._beam_count:
                self._finished_beams.append(candidate)
        self._finished_beams.sort(key=self._get_score, reverse=True)
        del self._finished_beams[self._beam_count :]

        best_score = max(map(_get_total_score, [*beams[:1], *self._finished_beams[:1]]), default=0)
        beams = [beam for beam in beams if beam.log_probability >= best_score - self._margin]
        if beams and self._can_improve_results(beams[0]):
            return beams[: self._beam_count]
        results = self._finished_beams[: self._result_count]
        return [replace(result, alternative_index=rank) for rank, result in enumerate(results)]

    def _rank_candidates(
        self, hypotheses: list[Hypothesis], search: SearchState
    ) -> list[Hypothesis]:
        """Return twice as many candidates as there are beams, since some may be finished."""
        candidate_count = 2 * self._beam_count
        candidates = []
        for hypothesis in hypotheses:
            probabilities = search.get_probabilities(hypothesis)
            candidates += [
                hypothesis.append_token(token_id, float(probabilities[token_id]))
                for token_id in get_top_k_tokens(probabilities, candidate_count)
            ]
        return sorted(candidates, key=_get_total_score, reverse=True)[:candidate_count]

    def _can_improve_results(self, beam: Hypothesis) -> bool:
        if len(self._finished_beams) < self._beam_count:
            return True
        return self._get_score(beam) > self._get_score(self._finished_beams[-1])


def _get_total_score(hypothesis: Hypothesis) -> float:
    return hypothesis.log_probability


def _get_mean_score(hypothesis: Hypothesis) -> float:
    return hypothesis.log_probability / len(hypothesis.token_ids)
