"""Classifier-free guidance toward a style or a control code.

The two branches of a pair read only the document's last words, with and without the condition. So
guidance is as strong deep in a document as at its start. The document's own branch never reads a
style prompt, so the prompt cannot leak into it, and a change of style keeps its KV cache valid.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from penline_models.decoding import distributions
from penline_models.decoding.distributions import TokenIds
from penline_models.decoding.guidance import GuidanceTerm, apply_guidance, compute_logit_shifts
from penline_models.decoding.hypothesis import Hypothesis
from penline_models.decoding.pipeline import LogitsProcessor
from penline_models.engine.adapters import BranchConfig
from penline_models.engine.token_tree import Node, Probabilities, TokenTree
from penline_models.engine.vocabulary import Vocabulary
from penline_models.text import style_prompts

_GUIDANCE_SCALE = 3.5
_MIN_RELATIVE_PROBABILITY = 0.002
"""Relative to the top token. The log-ratios of rarer tokens are noise."""
_MIN_CONDITIONED_PROBABILITY = 1e-6
_MAX_LOG_RATIO = 3.0
_TOPIC_BIAS = 0.7
_STEM_LENGTH = 5


class GuidanceBranch(NamedTuple):
    branch_config: BranchConfig
    token_ids: tuple[int, ...]

    @property
    def length(self) -> int:
        prefix = self.branch_config.prefix
        return len(self.token_ids) + (0 if prefix is None else prefix.shape[3])


class GuidancePair(NamedTuple):
    conditional: GuidanceBranch
    unconditional: GuidanceBranch
    weight: float
    description: str = ""
    """The condition's own words, which guidance does not favour."""
    topic: tuple[str, ...] = ()


@dataclass(frozen=True)
class StyleGuidance:
    vocabulary: Vocabulary
    pairs: list[GuidancePair]

    @functools.cached_property
    def branches(self) -> list[GuidanceBranch]:
        return list(dict.fromkeys(*(pair.conditional, pair.unconditional) for pair in self.pairs))

    @property
    def max_branch_length(self) -> int:
        return max(branch.length for branch in self.branches)

    @property
    def slot_count(self) -> int:
        return sum(branch.length for branch in self.branches)

    def get_branch_nodes(self, tree: TokenTree, output_ids: Sequence[int] = ()) -> list[Node]:
        """Return the node after `output_ids` in each of `branches`."""
        # A newline would end the styled passage of the prompt.
        token_bytes = self.vocabulary.token_bytes
        output_ids = [token_id for token_id in output_ids if b"\n" not in token_bytes[token_id]]
        return [
            tree.get_branch_root(branch_config).get_descendant([*prompt_ids, *output_ids])
            for branch_config, prompt_ids in self.branches
        ]

    def condition_probabilities(
        self, nodes: list[Node], probabilities: Probabilities
    ) -> Probabilities:
        """Apply Bayes' rule, with a scale of at most 1, so that the result stays calibrated."""
        token_ids = np.flatnonzero(probabilities > _MIN_CONDITIONED_PROBABILITY)
        terms = [
            self.create_term(pair, nodes, token_ids, scale=max(min(pair.weight, 1), -1))
            for pair in self.pairs
        ]
        weights = probabilities.copy()
        weights[token_ids] *= np.exp(compute_logit_shifts(terms, token_ids))
        return distributions.normalize_weights(weights)

    def measure_log_ratio_deviation(self, tree: TokenTree, text_ids: list[int]) -> float:
        """Return the standard deviation of the only pair's log-ratios along `text_ids`."""
        (pair,) = self.pairs
        nodes_by_position = [
            self.get_branch_nodes(tree, text_ids[:end]) for end in range(1, len(text_ids))
        ]
        tree.expand_nodes([*nodes for nodes in nodes_by_position])
        variances = []
        for nodes in nodes_by_position:
            token_ids = _select_plausible_tokens(nodes[-1].get_probabilities())
            term = self.create_term(pair, nodes, token_ids, scale=1)
            variances.append(term.compute_log_ratios(token_ids).var())
        return float(np.sqrt(np.mean(variances)))

    def create_term(
        self, pair: GuidancePair, nodes: list[Node], token_ids: TokenIds, scale: float
    ) -> GuidanceTerm:
        """`nodes` are expanded results of `get_branch_nodes`."""
        return GuidanceTerm(
            conditional_node=nodes[self.branches.index(pair.conditional)],
            unconditional_node=nodes[self.branches.index(pair.unconditional)],
            scale=scale,
            min_log_ratio=-_MAX_LOG_RATIO,
            max_log_ratio=_build_max_log_ratios(self.vocabulary, pair.description)[token_ids],
        )


@dataclass(frozen=True)
class StyleGuidanceProcessor(LogitsProcessor):
    guidance: StyleGuidance
    tree: TokenTree

    def __call__(self, hypothesis: Hypothesis, probabilities: Probabilities) -> Probabilities:
        nodes = self.get_auxiliary_nodes(hypothesis)
        token_ids = _select_plausible_tokens(probabilities)
        terms = []
        for pair in self.guidance.pairs:
            topic_ids = _get_topic_tokens(self.guidance.vocabulary, pair.topic)
            is_unused_topic = np.isin(token_ids, [*topic_ids.difference(hypothesis.token_ids)])
            bias = np.where(is_unused_topic, np.float32(_TOPIC_BIAS), np.float32(0))
            term = self.guidance.create_term(pair, nodes, token_ids, _GUIDANCE_SCALE * pair.weight)
            terms.append(replace(term, bias=bias))
        return apply_guidance(probabilities, token_ids, terms)

    def get_auxiliary_nodes(self, hypothesis: Hypothesis) -> list[Node]:
        return self.guidance.get_branch_nodes(self.tree, hypothesis.token_ids)


def _select_plausible_tokens(probabilities: Probabilities) -> TokenIds:
    return np.flatnonzero(probabilities >= _MIN_RELATIVE_PROBABILITY * probabilities.max())


@functools.lru_cache(16)
def _build_max_log_ratios(vocabulary: Vocabulary, description: str) -> Probabilities:
    """Return each token's bound, which is 0 if it ends the text or repeats `description`."""
    bounds = np.full(len(vocabulary.token_bytes), _MAX_LOG_RATIO, dtype=np.float32)
    bounds[vocabulary.find_tokens_with_prefix(b"\n")] = 0
    bounds[vocabulary.special_tokens.control_ids] = 0
    for word in style_prompts.extract_content_words(description):
        stem = word[:_STEM_LENGTH]
        for spelling in (f" {stem}", f" {stem.title()}", stem.title()):
            bounds[vocabulary.find_tokens_with_prefix(spelling.encode())] = 0
    return bounds


@functools.lru_cache(16)
def _get_topic_tokens(vocabulary: Vocabulary, topic: tuple[str, ...]) -> frozenset[int]:
    """Return the first tokens of the `topic` words, except those that begin many other words."""
    first_ids = {*vocabulary.encode_continuation(f" {word}")[:1] for word in topic}
    token_bytes = vocabulary.token_bytes
    return frozenset(
        token_id for token_id in first_ids if len(token_bytes[token_id]) >= _STEM_LENGTH
    )
