"""Constrained beam search for one sentence, over a mixture of the items' distributions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from penline_models.decoding import distributions
from penline_models.decoding.beam import BeamSearch
from penline_models.decoding.hypothesis import Hypothesis
from penline_models.decoding.loop import decode_sequence
from penline_models.decoding.pipeline import DecodingPipeline, LogitsProcessor
from penline_models.drafting.coverage_state import CoverageState
from penline_models.drafting.lexical_constraint import LexicalConstraint, ParserStates
from penline_models.drafting.plan_scorer import ItemBranch, PlanScorer, PlanStep
from penline_models.engine.token_tree import Node, Probabilities, TokenTree
from penline_models.engine.vocabulary import Vocabulary
from penline_models.steering.guidance import StyleGuidance
from penline_models.text.term_rules import TermRules

_BEAM_WIDTH = 3
_BEAM_MARGIN_NATS = 3.5
"""Beams this far below the best are pruned, so an unambiguous step runs only one beam."""
_KEY_REWARD_NATS = 1.2
_TOP_K_SCHEDULE = (24, 400)
"""The second value is used only if the first gives no allowed token."""
_MAX_ALLOWED_TOKENS = 4
_NOISE_STD_NATS = 0.8
_PROBABILITY_EPSILON = 1e-12


class Sentence(NamedTuple):
    text: str
    item_indices: tuple[int, ...]
    token_ids: tuple[int, ...] = ()
    max_surprisal: float = 0
    """The negative log-probability of the least probable token."""


class _BeamState(NamedTuple):
    parser_states: ParserStates
    coverage: CoverageState
    log_likelihoods: dict[int, float]
    """The log-likelihood of the tokens since the last key, by item index."""
    max_surprisal: float = 0


@dataclass
class SentenceSearch(LogitsProcessor):
    vocabulary: Vocabulary
    tree: TokenTree
    constraint: LexicalConstraint
    initial_states: ParserStates
    branches: Sequence[ItemBranch]
    """One branch for each pending item, or a single branch whose prompt contains all of them."""
    scorer: PlanScorer
    max_tokens: int
    term_rules: TermRules
    guidance: StyleGuidance | None
    rng: np.random.Generator | None
    _beam_states: dict[tuple[int, ...], _BeamState] = field(default_factory=dict)

    def find_best_sentence(self) -> Sentence | None:
        """Return the best sentence, or `None` if no beam satisfies the constraint."""
        self._beam_states[()] = _BeamState(self.initial_states, CoverageState(), {})
        strategy = BeamSearch(_BEAM_WIDTH, 1, margin=_BEAM_MARGIN_NATS)
        pipeline = DecodingPipeline([self], [self.is_finished])
        start_node = self.branches[0].prompt_node
        for hypothesis in decode_sequence(self.tree, start_node, strategy, pipeline):
            token_ids = hypothesis.token_ids
            text = self.vocabulary.decode_tokens(token_ids).decode(errors="replace").strip()
            state = self._beam_states[token_ids]
            return Sentence(text, state.coverage.item_indices, token_ids, state.max_surprisal)
        return None

    def get_auxiliary_nodes(self, hypothesis: Hypothesis) -> list[Node]:
        """Return the current node of each active item branch, then those of the guidance."""
        token_ids = hypothesis.token_ids
        branches = self._get_active_branches(self._beam_states[token_ids].coverage)
        nodes = [branch.prompt_node.get_descendant(token_ids) for branch in branches]
        if self.guidance:
            nodes += self.guidance.get_branch_nodes(self.tree, token_ids)
        return nodes

    def is_finished(self, hypothesis: Hypothesis) -> bool:
        parser_states = self._beam_states[hypothesis.token_ids].parser_states
        return all(parser_state.is_final for parser_state in parser_states)

    def __call__(self, hypothesis: Hypothesis, probabilities: Probabilities) -> Probabilities:
        """Return the allowed tokens' mixture probabilities, scaled by their coverage rewards.

        The weights are not renormalised, so a beam loses the probability of its masked tokens.
        """
        state = self._beam_states[hypothesis.token_ids]
        weights = np.zeros_like(probabilities)
        if len(hypothesis.token_ids) >= self.max_tokens:
            return weights
        branches = self._get_active_branches(state.coverage)
        nodes = self.get_auxiliary_nodes(hypothesis)
        item_nodes, guidance_nodes = nodes[: len(branches)], nodes[len(branches) :]
        log_likelihoods = [state.log_likelihoods.get(branch.item_index, 0.0) for branch in branches]
        step = PlanStep(self.tree, branches, item_nodes, np.array(log_likelihoods), state.coverage)
        mixture = self._compute_mixture(step)
        if self.guidance:
            mixture = self.guidance.condition_probabilities(guidance_nodes, mixture)
        for token_id, parser_states in self._find_allowed_tokens(hypothesis, mixture).items():
            coverage = self.constraint.get_best_coverage(parser_states)
            has_new_key = coverage.consumed_keys != state.coverage.consumed_keys
            self._beam_states[*hypothesis.token_ids, token_id] = _BeamState(
                parser_states,
                coverage,
                {} if has_new_key else _accumulate_log_likelihoods(step, token_id),
                max(state.max_surprisal, -math.log(mixture[token_id])),
            )
            log_bias = _KEY_REWARD_NATS * (coverage.reward - state.coverage.reward)
            if self.rng:
                log_bias += self.rng.normal(0, _NOISE_STD_NATS)
            weights[token_id] = mixture[token_id] * math.exp(log_bias)
        return weights

    def _get_active_branches(self, coverage: CoverageState) -> Sequence[ItemBranch]:
        """Return the branches in the mixture. Any other is evaluated when it becomes active."""
        if len(self.branches) == 1:
            return self.branches
        item_indices = coverage.get_next_item_indices(self.constraint.pending_items)
        if not coverage.is_at_clause_start or not item_indices:
            item_indices = [*coverage.item_indices[-1:], *item_indices]
        branches_by_index = {branch.item_index: branch for branch in self.branches}
        return [branches_by_index[item_index] for item_index in item_indices]

    def _compute_mixture(self, step: PlanStep) -> Probabilities:
        if len(step.nodes) == 1:
            return step.nodes[0].get_probabilities()
        scores = self.scorer(step)
        weights = np.exp(scores - scores.max()).astype(np.float32)
        branch_probabilities = np.stack([node.get_probabilities() for node in step.nodes])
        mixture: Probabilities = np.einsum("i,ij", weights / weights.sum(), branch_probabilities)
        return mixture

    def _find_allowed_tokens(
        self, hypothesis: Hypothesis, probabilities: Probabilities
    ) -> dict[int, ParserStates]:
        """Return the most probable allowed token IDs, each with the parser states after it."""
        parser_states = self._beam_states[hypothesis.token_ids].parser_states
        allowed_tokens: dict[int, ParserStates] = {}
        for top_k in _TOP_K_SCHEDULE:
            for token_id in distributions.get_top_k_tokens(probabilities, top_k):
                token_bytes = self.vocabulary.token_bytes[token_id]
                if not token_bytes:
                    continue
                next_states = self.constraint.consume_bytes(parser_states, token_bytes)
                token_ids = (*hypothesis.token_ids, token_id)
                if next_states and not self._has_term_violation(token_ids, next_states):
                    allowed_tokens[token_id] = next_states
                if len(allowed_tokens) == _MAX_ALLOWED_TOKENS:
                    break
            if allowed_tokens:
                break
        return allowed_tokens

    def _has_term_violation(self, token_ids: tuple[int, ...], parser_states: ParserStates) -> bool:
        """Check a complete sentence for multi-word terms. The lexicon excludes single words."""
        if not self.term_rules or not any(state.is_final for state in parser_states):
            return False
        text = self.vocabulary.decode_tokens(token_ids).decode(errors="ignore")
        return any(self.term_rules.find_matches(text, 0))


def _accumulate_log_likelihoods(step: PlanStep, token_id: int) -> dict[int, float]:
    """Return `step.log_likelihoods` plus the log-probability of `token_id`, by item index."""
    token_probabilities = [
        node.get_probabilities()[token_id] + _PROBABILITY_EPSILON for node in step.nodes
    ]
    log_likelihoods = step.log_likelihoods + np.log(token_probabilities)
    item_indices = [branch.item_index for branch in step.branches]
    return dict(zip(item_indices, log_likelihoods, strict=True))
