"""Finds and redacts the credentials in a text. The result depends only on the text."""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from penline_models.privacy import labels, token_shapes, user_information
from penline_models.privacy.label_values import PLACEHOLDER as PLACEHOLDER

CUT_MARGIN_CHARACTERS = 512
"""The text on each side of a cut that is needed to detect a credential across it."""

_MIN_CACHED_CHARACTERS = 4 * CUT_MARGIN_CHARACTERS
_MAX_CACHED_CHARACTERS = 20_000
_WHITESPACE = re.compile(r"\s")
_MIN_REPEATED_CHARACTERS = 8
_REPEAT_CANDIDATE = re.compile(rf"""[^\s"'`=<>()\[\]]{{{_MIN_REPEATED_CHARACTERS},}}""")


type _Ranges = list[tuple[int, int]]


class Credential(NamedTuple):
    start: int
    end: int


def find_credentials(text: str, cursor: int | None = None) -> list[Credential]:
    """Return the disjoint credentials of `text`, in order, including a partial one at `cursor`."""
    if cursor is None or not _MIN_CACHED_CHARACTERS <= cursor <= _MAX_CACHED_CHARACTERS:
        labelled, tokens = _detect_ranges(text, cursor)
    else:
        labelled, tokens = _detect_ranges_incrementally(text, cursor)
    ranges = [*tokens, *_iter_repeated_ranges(text, labelled)]
    credentials: list[Credential] = []
    for start, end in sorted([*labelled, *ranges]):
        if credentials and start <= credentials[-1].end:
            previous = credentials.pop()
            start, end = previous.start, max(previous.end, end)
        credentials.append(Credential(start, end))
    return credentials


def contains_credential(text: str) -> bool:
    """Return whether `text` has a credential, or the placeholder of one."""
    return PLACEHOLDER in text or bool(find_credentials(text))


def redact_text(text: str) -> str:
    """Return `text` with each credential replaced by `PLACEHOLDER`."""
    return redact_range(text, find_credentials(text), 0, len(text))


def redact_range(text: str, credentials: Iterable[Credential], start: int, end: int) -> str:
    """Return `text[start:end]`, with `PLACEHOLDER` for each part of `credentials` in that range."""
    parts = []
    for credential in credentials:
        if credential.start < end and credential.end > start:
            parts += [text[start : credential.start], PLACEHOLDER]
            start = credential.end
    return "".join([*parts, text[start:end]])


def align_excerpt_start(text: str, start: int) -> int:
    """Move `start` past each credential that is no longer detected after a cut there."""
    end = start + CUT_MARGIN_CHARACTERS
    for credential in _find_excerpt_credentials(text, start - CUT_MARGIN_CHARACTERS, end):
        if credential.end > start and credential not in _find_excerpt_credentials(text, start, end):
            start = credential.end
    return start


def align_excerpt_end(text: str, end: int) -> int:
    """Move `end` before each credential that is no longer detected after a cut there."""
    start = end - CUT_MARGIN_CHARACTERS
    for credential in reversed(_find_excerpt_credentials(text, start, end + CUT_MARGIN_CHARACTERS)):
        if credential.start < end and credential not in _find_excerpt_credentials(text, start, end):
            end = credential.start
    return end


def _detect_ranges(text: str, cursor: int | None) -> tuple[_Ranges, _Ranges]:
    """Return the ranges of the labelled values, and those of the tokens. They can overlap."""
    labelled = [
        *labels.iter_labelled_ranges(text, cursor),
        *user_information.iter_user_information_ranges(text, cursor),
    ]
    tokens = list(token_shapes.iter_token_ranges(text))
    if cursor is not None:
        tokens += token_shapes.iter_partial_token_ranges(text, cursor)
    return labelled, tokens


_detect_ranges_cached = functools.lru_cache(maxsize=4)(_detect_ranges)


def _detect_ranges_incrementally(text: str, cursor: int) -> tuple[_Ranges, _Ranges]:
    """Return `_detect_ranges(text, cursor)`, with a cache for the text far before `cursor`."""
    margin = CUT_MARGIN_CHARACTERS
    split_offset = (cursor // margin - 2) * margin
    whitespace = _WHITESPACE.search(text, split_offset + margin)
    head_results = _detect_ranges_cached(text[: whitespace.end()] if whitespace else text, None)
    offset = split_offset - margin
    tail_results = _detect_ranges(text[offset:], cursor - offset)
    labelled, tokens = (
        [(start, end) for start, end in head if start < split_offset]
        + [(start + offset, end + offset) for start, end in tail if start >= margin]
        for head, tail in zip(head_results, tail_results, strict=True)
    )
    return labelled, tokens


def _find_excerpt_credentials(text: str, start: int, end: int) -> list[Credential]:
    """Return the credentials that `text[start:end]` alone reveals, as ranges of `text`."""
    start = max(start, 0)
    credentials = find_credentials(text[start:end])
    return [Credential(start + item.start, start + item.end) for item in credentials]


def _iter_repeated_ranges(text: str, labelled: _Ranges) -> Iterator[tuple[int, int]]:
    """Yield the later occurrences of `labelled` values. Earlier text must stay in the KV cache."""
    first_ends: dict[str, int] = {}
    for start, end in sorted(labelled):
        value = text[start:end]
        if len(value) >= _MIN_REPEATED_CHARACTERS and any(map(str.isdigit, value)):
            first_ends.setdefault(value, end)
    if not first_ends:
        return
    for match in _REPEAT_CANDIDATE.finditer(text, min(first_ends.values())):
        word = match[0].lstrip("*“‘")
        start = match.end() - len(word)
        for value in (word.rstrip(".,;:?*”’"), word.rstrip(".,;:?!*”’")):
            if first_ends.get(value, len(text)) <= start:
                yield start, start + len(value)
