"""Stopping criteria. Each takes a hypothesis that has at least one generated token."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from penline_models.api import CompletionExtent
from penline_models.decoding.detokenizer import Detokenizer
from penline_models.decoding.hypothesis import Hypothesis
from penline_models.engine.vocabulary import Vocabulary
from penline_models.text.sentences import ends_with_sentence
from penline_models.text.stop_conditions import find_extent_end


@dataclass(frozen=True)
class MaxTokensCriterion:
    max_tokens: int

    def __call__(self, hypothesis: Hypothesis) -> bool:
        return len(hypothesis.token_ids) >= self.max_tokens


@dataclass(frozen=True)
class MinProbabilityCriterion:
    min_probability: float

    def __call__(self, hypothesis: Hypothesis) -> bool:
        return math.exp(hypothesis.log_probability) < self.min_probability


@dataclass(frozen=True)
class EndTokenCriterion:
    end_token_ids: Collection[int]

    def __call__(self, hypothesis: Hypothesis) -> bool:
        return hypothesis.token_ids[-1] in self.end_token_ids


@dataclass(frozen=True)
class ControlTokenCriterion:
    """Stop at any token that has no text."""

    vocabulary: Vocabulary

    def __call__(self, hypothesis: Hypothesis) -> bool:
        return not self.vocabulary.token_bytes[hypothesis.token_ids[-1]]


@dataclass(frozen=True)
class LineEndCriterion:
    """Stop at a token that contains a newline, or that has no text."""

    vocabulary: Vocabulary

    def __call__(self, hypothesis: Hypothesis) -> bool:
        return self.is_line_end(hypothesis.token_ids[-1])

    def is_line_end(self, token_id: int) -> bool:
        token_bytes = self.vocabulary.token_bytes[token_id]
        return not token_bytes or b"\n" in token_bytes


@dataclass(frozen=True)
class SentenceEndCriterion:
    """Stop at the first sentence end after `min_tokens` tokens."""

    detokenizer: Detokenizer
    min_tokens: int = 1

    def __call__(self, hypothesis: Hypothesis) -> bool:
        if len(hypothesis.token_ids) < self.min_tokens:
            return False
        return ends_with_sentence(self.detokenizer.get_new_text(hypothesis))


@dataclass(frozen=True)
class ExtentCriterion:
    """Stop once the output is known to include the end of a sentence, paragraph, line or block."""

    detokenizer: Detokenizer
    extent: CompletionExtent

    def __call__(self, hypothesis: Hypothesis) -> bool:
        new_text = self.detokenizer.get_new_text(hypothesis)
        return find_extent_end(self.extent, self.detokenizer.before, new_text) is not None
