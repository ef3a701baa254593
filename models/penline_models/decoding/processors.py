"""General logits processors. `steering/` has those for styles, codes and term rules."""

import re
import string
from dataclasses import dataclass

import numpy as np

from penline_models.decoding import distributions
from penline_models.decoding.detokenizer import Detokenizer
from penline_models.decoding.hypothesis import Hypothesis
from penline_models.decoding.pipeline import LogitsProcessor
from penline_models.engine.token_tree import Node, Probabilities
from penline_models.engine.vocabulary import Vocabulary

DIGIT_OR_MARKUP = re.compile(rb"[0-9`*_\[\]{}<>\\$#|~@&%^\"]")
"""The characters that a rewrite or a draft may copy from its input, but never add."""

_STARTS_AT_WORD_BOUNDARY = re.compile(rb"[^A-Za-z\x80-\xff]")
_ENDS_IN_ONE_SPACE = re.compile(r"\w \Z")
_JOINING_PREFIXES = [b"-", b"\n"]
_LETTER_PREFIXES = [letter.encode() for letter in string.ascii_letters]


@dataclass(frozen=True)
class RepetitionPenaltyProcessor(LogitsProcessor):
    """Apply `penalty` to every prompt and output token. It must be the first processor."""

    penalty: float

    def __call__(self, hypothesis: Hypothesis, probabilities: Probabilities) -> Probabilities:
        node = hypothesis.node
        return distributions.apply_repetition_penalty(
            probabilities, node.logsumexp, set(node.get_token_ids()), self.penalty
        )


@dataclass(frozen=True)
class NoRepeatNgramProcessor(LogitsProcessor):
    """Mask a token that would repeat an n-gram of the output, if it starts at a word boundary."""

    vocabulary: Vocabulary
    ngram_size: int

    def __call__(self, hypothesis: Hypothesis, probabilities: Probabilities) -> Probabilities:
        masked_ids = [
            token_id
            for token_id in find_repeating_tokens(hypothesis.token_ids, self.ngram_size)
            if _STARTS_AT_WORD_BOUNDARY.match(self.vocabulary.token_bytes[token_id])
        ]
        return distributions.mask_tokens(probabilities, masked_ids) if masked_ids else probabilities


def find_repeating_tokens(token_ids: tuple[int, ...], ngram_size: int) -> list[int]:
    """Return the tokens that would complete an n-gram which `token_ids` already contains."""
    prefix_length = ngram_size - 1
    prefix = token_ids[-prefix_length:]
    return [
        token_ids[end]
        for end in range(prefix_length, len(token_ids))
        if token_ids[end - prefix_length : end] == prefix
    ]


@dataclass(frozen=True)
class TokenHealingProcessor(LogitsProcessor):
    """Allow only first tokens that start with `typed_bytes`."""

    vocabulary: Vocabulary
    typed_bytes: bytes

    def __call__(self, hypothesis: Hypothesis, probabilities: Probabilities) -> Probabilities:
        if hypothesis.token_ids:
            return probabilities
        matching_ids = self.vocabulary.find_tokens_with_prefix(self.typed_bytes)
        probabilities = distributions.restrict_to_tokens(probabilities, matching_ids)
        top_token_id = int(probabilities.argmax())
        is_complete_word = self.vocabulary.token_bytes[top_token_id] == self.typed_bytes
        if is_complete_word and self.typed_bytes.strip():
            # Contrastive search or guidance could turn "It was a" into "It was announced".
            return distributions.restrict_to_tokens(probabilities, [top_token_id])
        return probabilities


@dataclass(frozen=True)
class LeadingNewlineProcessor(LogitsProcessor):
    """Mask a first token that starts with a newline."""

    vocabulary: Vocabulary

    def __call__(self, hypothesis: Hypothesis, probabilities: Probabilities) -> Probabilities:
        if hypothesis.token_ids:
            return probabilities
        newline_ids = self.vocabulary.find_tokens_with_prefix(b"\n")
        return distributions.mask_tokens(probabilities, newline_ids)


@dataclass(frozen=True)
class DoubleSpaceProcessor(LogitsProcessor):
    """Mask a second space between words, which follows the lone space of contrastive search."""

    detokenizer: Detokenizer

    def __call__(self, hypothesis: Hypothesis, probabilities: Probabilities) -> Probabilities:
        detokenizer = self.detokenizer
        text = detokenizer.before[-2:] + detokenizer.get_new_text(hypothesis)
        if not hypothesis.token_ids or not _ENDS_IN_ONE_SPACE.search(text[-2:]):
            return probabilities
        space_ids = detokenizer.vocabulary.find_tokens_with_prefix(b" ")
        return distributions.mask_tokens(probabilities, space_ids)


@dataclass(frozen=True)
class WordSuffixProcessor(LogitsProcessor):
    """Until there is new text, mask a hyphen, a newline or more letters, except the top token.

    These tokens are similar to no earlier one, so contrastive search would attach one of them to
    the user's last word.
    """

    detokenizer: Detokenizer

    def __call__(self, hypothesis: Hypothesis, probabilities: Probabilities) -> Probabilities:
        new_text = self.detokenizer.get_new_text(hypothesis)
        if not hypothesis.token_ids or new_text.strip():
            return probabilities
        vocabulary = self.detokenizer.vocabulary
        is_at_word_end = not new_text and self.detokenizer.before[-1:].isalpha()
        top_token_adds_letters = vocabulary.token_bytes[probabilities.argmax()][:1].isalpha()
        prefixes = _JOINING_PREFIXES
        if is_at_word_end and not top_token_adds_letters:
            prefixes = prefixes + _LETTER_PREFIXES
        suffix_ids = np.concat([vocabulary.find_tokens_with_prefix(prefix) for prefix in prefixes])
        masked_ids = suffix_ids[probabilities[suffix_ids] < probabilities.max()]
        return distributions.mask_tokens(probabilities, masked_ids)


@dataclass(frozen=True)
class NonEmptyOutputProcessor(LogitsProcessor):
    """Mask the control tokens until the output has visible text."""

    detokenizer: Detokenizer

    def __call__(self, hypothesis: Hypothesis, probabilities: Probabilities) -> Probabilities:
        if self.detokenizer.get_new_text(hypothesis).strip():
            return probabilities
        control_ids = self.detokenizer.vocabulary.special_tokens.control_ids
        return distributions.mask_tokens(probabilities, control_ids)


@dataclass(frozen=True)
class SkipFirstTokenProcessor(LogitsProcessor):
    """Apply `processor` from the second generated token on."""

    processor: LogitsProcessor

    def __call__(self, hypothesis: Hypothesis, probabilities: Probabilities) -> Probabilities:
        return self.processor(hypothesis, probabilities) if hypothesis.token_ids else probabilities

    def get_auxiliary_nodes(self, hypothesis: Hypothesis) -> list[Node]:
        return self.processor.get_auxiliary_nodes(hypothesis)


def create_text_processors(
    detokenizer: Detokenizer, is_prose: bool = True, allows_empty_output: bool = False
) -> list[LogitsProcessor]:
    """Return the processors that make an output join the text before the cursor correctly."""
    vocabulary = detokenizer.vocabulary
    processors: list[LogitsProcessor] = [TokenHealingProcessor(vocabulary, detokenizer.typed_bytes)]
    if not detokenizer.before:
        processors.append(LeadingNewlineProcessor(vocabulary))
    if is_prose:
        processors.append(DoubleSpaceProcessor(detokenizer))
    if not allows_empty_output:
        processors += [WordSuffixProcessor(detokenizer), NonEmptyOutputProcessor(detokenizer)]
    return processors
