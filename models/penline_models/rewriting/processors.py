"""The logits processors of a rewrite, in the order in which they apply."""

import math
from dataclasses import dataclass

import numpy as np

from penline_models.decoding import distributions
from penline_models.decoding.guidance import GuidanceTerm, apply_guidance
from penline_models.decoding.hypothesis import Hypothesis
from penline_models.decoding.pipeline import LogitsProcessor
from penline_models.decoding.processors import DIGIT_OR_MARKUP
from penline_models.decoding.stopping import LineEndCriterion
from penline_models.engine.token_tree import Node, Probabilities, TokenTree
from penline_models.rewriting.error_candidates import get_correction_weight
from penline_models.rewriting.passage_task import PassageTask

_CANDIDATE_COUNT = 12
_MIN_GUIDED_RELATIVE_PROBABILITY = 0.02
_MAX_LOG_RATIO = math.log(10)
_PROTECTED_SPAN_BIAS = 4.0


class CandidateProcessor(LogitsProcessor):
    """Keep the next source token, and the top tokens that add no new digit or markup character."""

    def __init__(self, task: PassageTask) -> None:
        self._task = task
        self._source_characters = set(DIGIT_OR_MARKUP.findall(task.passage.text.encode()))

    def __call__(self, hypothesis: Hypothesis, probabilities: Probabilities) -> Probabilities:
        vocabulary = self._task.vocabulary
        token_ids = [
            token_id
            for token_id in distributions.get_top_k_tokens(probabilities, _CANDIDATE_COUNT)
            if self._source_characters.issuperset(
                DIGIT_OR_MARKUP.findall(vocabulary.token_bytes[token_id])
            )
        ]
        copy_id = self._task.get_copy_token(hypothesis)
        if copy_id is not None and copy_id not in token_ids:
            token_ids.append(copy_id)
        token_ids = token_ids or vocabulary.special_tokens.end_ids
        weights = probabilities[token_ids] + distributions.MIN_CANDIDATE_WEIGHT
        return distributions.scatter_weights(token_ids, weights, len(probabilities))


@dataclass(frozen=True)
class InstructionGuidanceProcessor(LogitsProcessor):
    """Favour the tokens that the instruction makes more probable than a plain request does."""

    task: PassageTask
    tree: TokenTree
    guidance_scale: float

    def __call__(self, hypothesis: Hypothesis, probabilities: Probabilities) -> Probabilities:
        token_ids = _list_candidates(probabilities)
        weights = probabilities[token_ids]
        is_plausible = weights >= _MIN_GUIDED_RELATIVE_PROBABILITY * weights.max()
        max_log_ratios = np.where(is_plausible, _MAX_LOG_RATIO, -_MAX_LOG_RATIO)
        (unconditional_node,) = self.get_auxiliary_nodes(hypothesis)
        term = GuidanceTerm(
            conditional_node=hypothesis.node,
            unconditional_node=unconditional_node,
            scale=self.guidance_scale,
            min_log_ratio=-_MAX_LOG_RATIO,
            max_log_ratio=max_log_ratios.astype(np.float32),
        )
        return apply_guidance(probabilities, token_ids, [term])

    def get_auxiliary_nodes(self, hypothesis: Hypothesis) -> list[Node]:
        token_ids = [*self.task.unconditional_prompt_ids, *hypothesis.token_ids]
        return [self.tree.root.get_descendant(token_ids)]


@dataclass(frozen=True)
class CopyBiasProcessor(LogitsProcessor):
    """Add `copy_bias` to the logit of the next source token, or of ending with the source."""

    task: PassageTask
    copy_bias: float

    def __call__(self, hypothesis: Hypothesis, probabilities: Probabilities) -> Probabilities:
        position, run_length = self.task.get_source_position(hypothesis)
        if not run_length:
            return probabilities
        token_ids = _list_candidates(probabilities)
        if (copy_id := self.task.get_copy_token(hypothesis)) is not None:
            follows_source = [token_id == copy_id for token_id in token_ids]
        else:
            follows_source = [*map(LineEndCriterion(self.task.vocabulary).is_line_end, token_ids)]
        shifts = np.where(follows_source, self._get_bias(position), 0)
        return distributions.apply_logit_shifts(probabilities, token_ids, shifts)

    def _get_bias(self, position: int) -> float:
        if position in self.task.protected_positions:
            return max(self.copy_bias, 0) + _PROTECTED_SPAN_BIAS
        # A negative bias inside a word would only misspell it.
        return self.copy_bias if self.task.is_word_start(position) else max(self.copy_bias, 0)


@dataclass(frozen=True)
class EvidenceProcessor(LogitsProcessor):
    """Lower the logit of each change by `min_evidence` divided by its correction weight."""

    task: PassageTask
    copy_bias: float
    """The bias of `CopyBiasProcessor`, which this processor cancels."""
    min_evidence: float

    def __call__(self, hypothesis: Hypothesis, probabilities: Probabilities) -> Probabilities:
        if (copy_id := self.task.get_copy_token(hypothesis)) is None:
            return probabilities
        position = self.task.get_source_position(hypothesis).position
        token_ids, token_bytes = _list_candidates(probabilities), self.task.vocabulary.token_bytes
        shifts = np.zeros(len(token_ids), dtype=np.float32)
        for index, token_id in enumerate(token_ids):
            if token_id != copy_id:
                weight = get_correction_weight(
                    token_bytes[token_id], token_bytes[copy_id], position
                )
                shifts[index] = self.copy_bias - self.min_evidence / weight
        return distributions.apply_logit_shifts(probabilities, token_ids, shifts)


@dataclass(frozen=True)
class ProtectedSpanProcessor(LogitsProcessor):
    """Force the next source token inside a protected span that the output has begun."""

    task: PassageTask

    def __call__(self, hypothesis: Hypothesis, probabilities: Probabilities) -> Probabilities:
        position = self.task.get_source_position(hypothesis).position
        copy_id = self.task.get_copy_token(hypothesis)
        if copy_id is not None and self.task.continues_protected_span(position):
            return distributions.restrict_to_tokens(probabilities, [copy_id])
        return probabilities


def _list_candidates(probabilities: Probabilities) -> list[int]:
    """Return the tokens that `CandidateProcessor` kept."""
    token_ids: list[int] = np.flatnonzero(probabilities > 0).tolist()
    return token_ids
