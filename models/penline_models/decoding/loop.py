"""The decoding loop. A strategy selects tokens, and a pipeline constrains and stops them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from penline_models.api import DecodingParams
from penline_models.decoding.beam import BeamSearch
from penline_models.decoding.contrastive import ContrastiveSearch
from penline_models.decoding.hypothesis import DecodingStrategy, Hypothesis
from penline_models.decoding.limits import DEFAULT_BEAM_COUNT
from penline_models.decoding.ngram_proposer import NgramProposer
from penline_models.decoding.pipeline import DecodingPipeline
from penline_models.decoding.processors import RepetitionPenaltyProcessor
from penline_models.decoding.sampling import DiversePrefixSearch, GreedySearch, Sampler
from penline_models.engine.token_tree import Node, Probabilities, TokenTree
from penline_models.text.sampling_defaults import resolve_sampling_params

_MAX_CANDIDATES_WITH_AUXILIARY_NODES = 6
"""Up to this count, expanding every candidate's auxiliary nodes is cheaper than a second pass."""


class Proposer(Protocol):
    def propose_nodes(self, hypotheses: list[Hypothesis], candidate_count: int) -> list[Node]:
        """Return the nodes that a strategy with `candidate_count` will probably need next."""


def decode_alternatives(
    tree: TokenTree,
    start_node: Node,
    params: DecodingParams,
    pipeline: DecodingPipeline,
    contrastive_defaults: ContrastiveSearch,
    alternative_count: int = 1,
) -> Iterator[Hypothesis]:
    """Decode one prompt, and yield an alternative each time that it gains final tokens."""
    strategy = _create_strategy(params, contrastive_defaults, alternative_count)
    if params.repeat_penalty and params.repeat_penalty != 1:
        penalty_processor = RepetitionPenaltyProcessor(params.repeat_penalty)
        pipeline = replace(pipeline, processors=[penalty_processor, *pipeline.processors])
    proposer = NgramProposer(start_node.get_token_ids())
    search = _Search(tree, strategy, [pipeline] * alternative_count, proposer)
    start_count = 1 if isinstance(strategy, BeamSearch) else alternative_count
    return search.run_loop([start_node] * start_count, is_synchronized=True)


def decode_sequence(
    tree: TokenTree, start_node: Node, strategy: DecodingStrategy, pipeline: DecodingPipeline
) -> Iterator[Hypothesis]:
    return _Search(tree, strategy, [pipeline]).run_loop([start_node], is_synchronized=True)


def decode_batch(
    tree: TokenTree,
    start_nodes: list[Node],
    strategy: GreedySearch,
    pipelines: Sequence[DecodingPipeline],
    proposer: Proposer | None = None,
) -> Iterator[Hypothesis]:
    """Decode independent prompts, each with its own entry of `pipelines`.

    A sequence advances through its accepted proposals until all sequences need a forward pass.
    """
    return _Search(tree, strategy, pipelines, proposer).run_loop(start_nodes, is_synchronized=False)


def _create_strategy(
    params: DecodingParams, contrastive_defaults: ContrastiveSearch, alternative_count: int
) -> DecodingStrategy:
    if params.method == "beam":
        return BeamSearch(params.top_k or DEFAULT_BEAM_COUNT, alternative_count)
    if params.method == "sample":
        return Sampler(np.random.default_rng(params.seed), resolve_sampling_params(params))
    strategy: DecodingStrategy = GreedySearch()
    if params.method == "contrastive":
        strategy = replace(
            contrastive_defaults,
            candidate_count=params.top_k or contrastive_defaults.candidate_count,
            alpha=contrastive_defaults.alpha if params.alpha is None else params.alpha,
        )
    # With a fixed seed, a repeated request gives the same alternatives.
    return DiversePrefixSearch(strategy, np.random.default_rng(params.seed or 0))


@dataclass
class _Search:
    tree: TokenTree
    strategy: DecodingStrategy
    pipelines: Sequence[DecodingPipeline]
    """Indexed by `Hypothesis.alternative_index`."""
    proposer: Proposer | None = None
    _current_batch: list[Hypothesis] = field(default_factory=list)

    def run_loop(self, start_nodes: list[Node], is_synchronized: bool) -> Iterator[Hypothesis]:
        """With `is_synchronized`, every step advances all unfinished hypotheses."""
        streams_tokens = not isinstance(self.strategy, BeamSearch)
        active_hypotheses = [Hypothesis(node, index) for index, node in enumerate(start_nodes)]
        while active_hypotheses:
            self._current_batch, active_hypotheses = _select_next_batch(
                active_hypotheses, is_synchronized
            )
            self._expand_batch([])
            for hypothesis in self.strategy.advance_hypotheses(self._current_batch, self):
                is_finished = self.is_finished(hypothesis)
                if is_finished or streams_tokens:
                    yield hypothesis
                if not is_finished:
                    active_hypotheses.append(hypothesis)

    def get_probabilities(self, hypothesis: Hypothesis) -> Probabilities:
        pipeline = self.pipelines[hypothesis.alternative_index]
        # A processor's own forward pass may have evicted these nodes since the step began.
        self.tree.expand_nodes([hypothesis.node, *pipeline.get_auxiliary_nodes(hypothesis)])
        return pipeline.compute_probabilities(hypothesis)

    def compute_max_cosine_similarity(self, candidates: Sequence[Hypothesis]) -> list[float]:
        nodes = [candidate.node for candidate in candidates]
        self._expand_batch(candidates)
        return self.tree.compute_max_cosine_similarity(nodes) if nodes else []

    def is_finished(self, hypothesis: Hypothesis) -> bool:
        return self.pipelines[hypothesis.alternative_index].is_finished(hypothesis)

    def _expand_batch(self, candidates: Sequence[Hypothesis]) -> None:
        hypotheses = [*self._current_batch, *candidates]
        nodes = [hypothesis.node for hypothesis in hypotheses]
        if len(candidates) > _MAX_CANDIDATES_WITH_AUXILIARY_NODES:
            hypotheses = self._current_batch
        for hypothesis in hypotheses:
            nodes += self.pipelines[hypothesis.alternative_index].get_auxiliary_nodes(hypothesis)
        candidate_count = self.strategy.candidate_count
        needs_forward_pass = not all(node.is_expanded for node in nodes)
        if self.proposer and candidate_count and needs_forward_pass:
            nodes += self.proposer.propose_nodes(self._current_batch, candidate_count)
        self.tree.expand_nodes(nodes)


def _select_next_batch(
    hypotheses: list[Hypothesis], is_synchronized: bool
) -> tuple[list[Hypothesis], list[Hypothesis]]:
    """Return the hypotheses of the next step, and those that wait for a later forward pass."""
    cached_hypotheses = [hypothesis for hypothesis in hypotheses if hypothesis.node.is_expanded]
    if is_synchronized or not cached_hypotheses:
        return hypotheses, []
    uncached_hypotheses = [
        hypothesis for hypothesis in hypotheses if not hypothesis.node.is_expanded
    ]
    return cached_hypotheses, uncached_hypotheses
