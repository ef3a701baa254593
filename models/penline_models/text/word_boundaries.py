"""Detects word boundaries at the end of a text."""

import re

from penline_models.text.writing_systems import SPACED_WORD_CHARACTER

_FINAL_WORD_CHARACTER = re.compile(rf"{SPACED_WORD_CHARACTER}\Z")
_TRAILING_RUN = re.compile(r"(?: ?\w+| ?[^\w\s]+|\s+)\Z")
WORD_CONTINUATION_PATTERN = re.compile(rf"['’]?{SPACED_WORD_CHARACTER}|[\u0300-\u036f]")
_MAX_RUN_LENGTH = 48


def ends_in_word(text: str) -> bool:
    return bool(_FINAL_WORD_CHARACTER.match(text[-1:]))


def strip_partial_word(text: str) -> str:
    """Return `text` without its last word, if more characters could still extend that word."""
    return re.sub(r"[\w'’]+\Z", "", text) if ends_in_word(text) else text


def get_trailing_run(before: str) -> str:
    """Return the final word, punctuation or white space, which the next keystroke may extend."""
    match = _TRAILING_RUN.search(before[-_MAX_RUN_LENGTH:])
    return match[0] if match else ""
