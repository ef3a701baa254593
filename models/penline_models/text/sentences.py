"""Sentence boundaries. Every feature that splits text or stops at a sentence end uses these."""

import re
from collections.abc import Iterator

_CLOSERS = r"""["'”’»)\]}*_`」』）]*+"""
_SPACED_TERMINATOR = rf"(?<![.!?…])[.!?…]++{_CLOSERS}"
_UNSPACED_TERMINATOR = rf"(?<![。！？])[。！？]++{_CLOSERS}"
_TERMINATOR = re.compile(rf"{_SPACED_TERMINATOR}(?=\s|\Z)|(?P<unspaced>{_UNSPACED_TERMINATOR})")
_ABBREVIATION = re.compile(
    r"""(?: \b(?: [A-Z] | Mrs? | Ms | Dr | Prof | St | Jr | Mt | Inc | Ltd | Corp
        | Figs? | Eqs? | Sec | Ch | Vol | pp? | al | [eE]\.g | [iI]\.e | [cC]f | vs | approx )
    | ^[ \t]*\d{1,3}  # the number of a list item
    )\Z""",
    re.VERBOSE | re.MULTILINE,
)
_NUMBER_SIGN = re.compile(r"\bNo\. \d")
_NEXT_WORD_START = re.compile(r" +(\S)")
_MAX_ABBREVIATION_LENGTH = 12
_MAX_TERMINATOR_LENGTH = 12

CONTEXT_CHARACTERS = 200
"""The length of text before a terminator that can decide whether it ends a sentence."""


def iter_sentence_ends(text: str, start: int = 0, end: int | None = None) -> Iterator[int]:
    """Yield the offset after each sentence that ends within `text[start:end]`.

    A sentence includes its closing quotes and brackets. The end of `text` counts as white space,
    so a caller whose text still grows must ignore an offset equal to `len(text)`.
    """
    end = len(text) if end is None else end
    for terminator in _TERMINATOR.finditer(text, start):
        if terminator.end() > end:
            return
        if terminator["unspaced"] or not _is_mid_sentence(text, *terminator.span()):
            yield terminator.end()


def ends_with_sentence(text: str) -> bool:
    """Return whether `text`, without its trailing white space, ends at a sentence end."""
    text = text.rstrip()
    return len(text) in iter_sentence_ends(text, max(len(text) - _MAX_TERMINATOR_LENGTH, 0))


def iter_sentence_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield each sentence's start and end, without white space. The last may be unterminated."""
    start = 0
    for end in (*iter_sentence_ends(text), len(text.rstrip())):
        if sentence := text[start:end].lstrip():
            yield end - len(sentence), end
        start = end


def _is_mid_sentence(text: str, start: int, end: int) -> bool:
    """Return whether the sentence continues after the terminator at `text[start:end]`."""
    if text[start:end] == ".":
        window_start = max(start - _MAX_ABBREVIATION_LENGTH, 0)
        if _ABBREVIATION.search(text, window_start, start):
            return True
        if _NUMBER_SIGN.match(text, max(start - len("No"), 0)):
            return True
    next_word = _NEXT_WORD_START.match(text, end)
    if not next_word or not next_word[1].islower():
        return False
    uses_capitals = not text[max(start - CONTEXT_CHARACTERS, 0) : start].islower()
    return uses_capitals
