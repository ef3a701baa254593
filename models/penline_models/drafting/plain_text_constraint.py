"""Logits processors that exclude markup, numerals and repeated n-grams from generated prose."""

import functools
import re
import unicodedata

import numpy as np
from numpy.typing import NDArray

from penline_models.decoding import distributions
from penline_models.decoding.hypothesis import Hypothesis
from penline_models.decoding.pipeline import LogitsProcessor
from penline_models.decoding.processors import DIGIT_OR_MARKUP, NoRepeatNgramProcessor
from penline_models.engine.token_tree import Probabilities
from penline_models.engine.vocabulary import Vocabulary

_NON_PROSE_BYTES = re.compile(
    DIGIT_OR_MARKUP.pattern + rb"|[:/=]|--| -|http|www|\xf0|\xe2[\x81-\xaf]|\xc2\Z"
)
"""A colon introduces a list or a URL. The other patterns start code, symbols or emoji."""
_WORD_START = re.compile(rb" ?[A-Za-z\x80-\xff]")
_NO_REPEAT_NGRAM_SIZE = 4


class PlainTextProcessor(LogitsProcessor):
    """Mask markup, numerals and symbols, and a first token that starts no word."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._is_prose_token, self._is_word_start_token = _compute_token_masks(vocabulary)

    def __call__(self, hypothesis: Hypothesis, probabilities: Probabilities) -> Probabilities:
        is_allowed = self._is_prose_token
        if not hypothesis.token_ids:
            is_allowed = is_allowed & self._is_word_start_token
        return distributions.mask_tokens(probabilities, np.flatnonzero(~is_allowed))


def create_plain_text_processors(vocabulary: Vocabulary) -> list[LogitsProcessor]:
    no_repeat_processor = NoRepeatNgramProcessor(vocabulary, _NO_REPEAT_NGRAM_SIZE)
    return [PlainTextProcessor(vocabulary), no_repeat_processor]


@functools.lru_cache(2)
def _compute_token_masks(vocabulary: Vocabulary) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return the masks of the prose tokens and of the tokens that can start a word."""
    prose_mask = [_is_prose(token_bytes) for token_bytes in vocabulary.token_bytes]
    start_mask = [bool(_WORD_START.match(token_bytes)) for token_bytes in vocabulary.token_bytes]
    return np.array(prose_mask), np.array(start_mask)


def _is_prose(token_bytes: bytes) -> bool:
    if _NON_PROSE_BYTES.search(token_bytes):
        return False
    if token_bytes.isascii():
        return True
    # With the digits masked, a model generates other Unicode numerals, such as ½.
    categories = map(unicodedata.category, token_bytes.decode(errors="ignore"))
    return not any(category.startswith("N") for category in categories)
