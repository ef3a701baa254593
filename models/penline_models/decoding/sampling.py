"""Greedy search and sampling, which need only the next-token distribution."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from penline_models.decoding import distributions
from penline_models.decoding.hypothesis import DecodingStrategy, Hypothesis, SearchState
from penline_models.engine.token_tree import Node, Probabilities
from penline_models.text.sampling_defaults import SamplingParams

_PREFIX_SAMPLING = SamplingParams(top_k=12, top_p=0.9)
_SAMPLED_PREFIX_TOKENS = 2
_MIN_REMAINING_PROBABILITY = 0.02
"""Tokens that other alternatives chose are masked only if the rest have this much probability."""


class GreedySearch:
    candidate_count = 1

    def advance_hypotheses(
        self, hypotheses: list[Hypothesis], search: SearchState
    ) -> list[Hypothesis]:
        successors = []
        for hypothesis in hypotheses:
            probabilities = search.get_probabilities(hypothesis)
            token_id = self.select_token(probabilities)
            successors.append(hypothesis.append_token(token_id, float(probabilities[token_id])))
        return successors

    def select_token(self, probabilities: Probabilities) -> int:
        return int(probabilities.argmax())


@dataclass
class Sampler(GreedySearch):
    generator: np.random.Generator
    params: SamplingParams

    def select_token(self, probabilities: Probabilities) -> int:
        temperature, top_k, top_p = self.params
        if temperature != 1:
            probabilities = distributions.apply_temperature(probabilities, temperature)
        if top_k:
            probabilities = distributions.apply_top_k(probabilities, top_k)
        if top_p < 1:
            probabilities = distributions.apply_top_p(probabilities, top_p)
        return distributions.sample_token(probabilities, self.generator)


class DiversePrefixSearch:
    """Makes the alternatives of a deterministic strategy differ, by sampling their first tokens."""

    def __init__(self, strategy: DecodingStrategy, generator: np.random.Generator) -> None:
        self.candidate_count = strategy.candidate_count
        self._strategy = strategy
        self._sampler = Sampler(generator, _PREFIX_SAMPLING)

    def advance_hypotheses(
        self, hypotheses: list[Hypothesis], search: SearchState
    ) -> list[Hypothesis]:
        nodes = [hypothesis.node for hypothesis in hypotheses]
        sampled_hypotheses = [
            hypothesis for hypothesis in hypotheses if _needs_sampling(hypothesis, nodes)
        ]
        deterministic_hypotheses = [
            hypothesis for hypothesis in hypotheses if hypothesis not in sampled_hypotheses
        ]
        successors = self._strategy.advance_hypotheses(deterministic_hypotheses, search)

        chosen_token_ids: defaultdict[Node | None, list[int]] = defaultdict(list)
        for successor in successors:
            chosen_token_ids[successor.node.parent].append(successor.node.token_id)
        for hypothesis in sampled_hypotheses:
            probabilities = search.get_probabilities(hypothesis)
            token_id = self._sample_new_token(probabilities, chosen_token_ids[hypothesis.node])
            chosen_token_ids[hypothesis.node].append(token_id)
            successors.append(hypothesis.append_token(token_id, float(probabilities[token_id])))
        return successors

    def _sample_new_token(self, probabilities: Probabilities, chosen_token_ids: list[int]) -> int:
        if 1 - probabilities[chosen_token_ids].sum() > _MIN_REMAINING_PROBABILITY:
            probabilities = distributions.mask_tokens(probabilities, chosen_token_ids)
        return self._sampler.select_token(probabilities)


def _needs_sampling(hypothesis: Hypothesis, active_nodes: list[Node]) -> bool:
    """Every alternative but the first samples its prefix, and then until its node is unique."""
    if hypothesis.alternative_index == 0:
        return False
    is_duplicate = active_nodes.count(hypothesis.node) > 1
    return is_duplicate or len(hypothesis.token_ids) < _SAMPLED_PREFIX_TOKENS
