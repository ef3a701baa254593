"""Splits a paragraph into passages that are rewritten independently."""

import re
from collections.abc import Iterator

from penline.markup.protected_spans import ProtectedSpan, iter_protected_spans
from penline_models.text.sentences import iter_sentence_ends

_MAX_PASSAGE_CHARACTERS = 700
_MIN_SPLIT_PASSAGE_CHARACTERS = _MAX_PASSAGE_CHARACTERS // 3
_MIN_SENTENCE_GROUP_CHARACTERS = 400
_SENTENCE_SEPARATOR = re.compile(" *")
_CLAUSE_SEPARATOR = re.compile(r"(?<=[;:,]) +")
_WORD_SEPARATOR = re.compile(r" +")
_WORD_CHARACTER_PAIR = re.compile(r"[\w\u0300-\u036f'’-]{2}")


def split_passages(
    text: str,
    start: int,
    end: int,
    group_sentences: bool,
    markup: list[ProtectedSpan] | None = None,
) -> Iterator[tuple[int, int]]:
    """Yield the range of each sentence in `text[start:end]`, and split overlong ones.

    With `group_sentences`, merge consecutive sentences until they reach the minimum group length.
    """
    protected_offsets = {
        offset
        for span in iter_protected_spans(text, markup=markup)
        for offset in range(span.start + 1, span.end)
    }
    start, end = _snap_to_boundaries(text, start, end, protected_offsets)
    separators = [
        match.span()
        for sentence_end in iter_sentence_ends(text, start, end)
        if sentence_end not in protected_offsets
        and (match := _SENTENCE_SEPARATOR.match(text, sentence_end, end))
    ]
    for sentence_end, next_start in [*separators, (end, end)]:
        is_short_group = sentence_end - start < _MIN_SENTENCE_GROUP_CHARACTERS
        if group_sentences and is_short_group and next_start < end:
            continue
        while sentence_end - start > _MAX_PASSAGE_CHARACTERS:
            separator = _find_fallback_separator(text, start, protected_offsets)
            if not separator:
                break
            yield start, separator.start()
            start = separator.end()
        if start < sentence_end:
            yield start, sentence_end
        start = next_start


def _snap_to_boundaries(
    text: str, start: int, end: int, protected_offsets: set[int]
) -> tuple[int, int]:
    """Trim whitespace from the range, then extend it to whole words and protected spans."""

    def is_boundary(offset: int) -> bool:
        if offset in protected_offsets:
            return False
        return offset == 0 or not _WORD_CHARACTER_PAIR.fullmatch(text[offset - 1 : offset + 1])

    selected_text = text[start:end]
    start, end = end - len(selected_text.lstrip()), start + len(selected_text.rstrip())
    while start < end and not is_boundary(start):
        start -= 1
    while start < end and not is_boundary(end):
        end += 1
    return start, end


def _find_fallback_separator(
    text: str, start: int, protected_offsets: set[int]
) -> re.Match[str] | None:
    """Return the last clause separator, or else word separator, for a passage at `start`."""
    min_end = start + _MIN_SPLIT_PASSAGE_CHARACTERS
    max_end = start + _MAX_PASSAGE_CHARACTERS
    for pattern in (_CLAUSE_SEPARATOR, _WORD_SEPARATOR):
        matches = pattern.finditer(text, min_end, max_end)
        if separators := [match for match in matches if match.start() not in protected_offsets]:
            return separators[-1]
    return None
