"""Heuristic detection of English text."""

import re

from penline_models.text.stop_words import STOP_WORDS, parse_word_list

WORD_PATTERN = re.compile(r"[^\W\d_]+(?:['’][^\W\d_]+)*")

_FOREIGN_STOP_WORDS = parse_word_list(
    """der die das und ist nicht ein eine einen zu den dem mit auf für von wir ich sie es sich
    im dass sind auch le la les et est une des du que qui dans pour pas sur nous je il ce au el
    los las y un una por con para se del lo como che di non è sono della os não um uma com em de
    het een van en niet dat zijn ik och att det är som på og er ikke jest nie się na że"""
)
_LAST_LATIN_CHARACTER = "\u024f"
_NON_LATIN_WORD = re.compile(rf"[^\W\0-{_LAST_LATIN_CHARACTER}]+")
_MIN_CONCLUSIVE_WORD_COUNT = 8
_MIN_CONCLUSIVE_NON_ASCII_WORD_COUNT = 2


def find_foreign_script_words(text: str) -> list[re.Match[str]]:
    """Return the non-Latin words of English `text`, which a model would treat as errors."""
    return list(_NON_LATIN_WORD.finditer(text)) if is_english(text) else []


def is_english(text: str) -> bool:
    """Return whether `text` is English. The result is `True` if `text` is too short to classify."""
    words = WORD_PATTERN.findall(text)
    # A capitalized word may be a proper noun, which is no evidence of a foreign language.
    lowercase_words = [word for word in words if word.islower()]
    english_stop_words = [word for word in words if word.lower() in STOP_WORDS]
    foreign_stop_words = [word for word in lowercase_words if word in _FOREIGN_STOP_WORDS]
    if len(foreign_stop_words) > max(len(english_stop_words), 1):
        return False
    letters = "".join(words)
    non_latin_letters = [letter for letter in letters if letter > _LAST_LATIN_CHARACTER]
    if len(non_latin_letters) > len(letters) / 2:
        return False
    if english_stop_words:
        return True
    non_ascii_words = [word for word in lowercase_words if not word.isascii()]
    return (
        len(lowercase_words) < _MIN_CONCLUSIVE_WORD_COUNT
        and len(non_ascii_words) < _MIN_CONCLUSIVE_NON_ASCII_WORD_COUNT
    )
