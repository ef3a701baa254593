"""Per-document state between keystrokes: the visible suggestions, a dismissal and a paste."""

import re
from dataclasses import dataclass

from penline.text.document import Document

_CONTEXT_CHARACTERS = 200
_MAX_TYPED_CHARACTERS = 16
"""An edit that adds more characters than this, apart from outer whitespace, is a paste."""
_MAX_WORD_CHARACTERS = 64
_WORD = re.compile(r"\w*")
_DISMISSED_WORD_PATTERN = r"[\w'’]*"


@dataclass(frozen=True)
class _CachedSuggestions:
    offset: int
    text_before: str
    text_after: str
    texts: list[str]
    is_invoked: bool
    cache_key: object


@dataclass(frozen=True)
class _Dismissal:
    word_start: int
    text_before: str
    word_pattern: re.Pattern[str]

    def matches_cursor(self, document: Document, offset: int) -> bool:
        """Return whether `offset` is still in the word at which the suggestion was dismissed."""
        if not self.word_start <= offset <= self.word_start + 2 * _MAX_WORD_CHARACTERS:
            return False
        if _read_text_before(document, self.word_start) != self.text_before:
            return False
        return bool(self.word_pattern.fullmatch(document.read_text(self.word_start, offset)))


class SuggestionState:
    """State is validated against text, not edits, as editors encode one edit in many ways."""

    def __init__(self) -> None:
        self._cached: _CachedSuggestions | None = None
        self._dismissal: _Dismissal | None = None
        self._pasted_range: range = range(0)

    def record_suggestions(
        self, document: Document, offset: int, texts: list[str], is_invoked: bool, cache_key: object
    ) -> None:
        """Cache `texts` for later lookups that pass the identical `cache_key` object."""
        self._cached = _CachedSuggestions(
            offset=offset,
            text_before=_read_text_before(document, offset),
            text_after=_read_text_after(document, offset),
            texts=texts,
            is_invoked=is_invoked,
            cache_key=cache_key,
        )

    def get_remaining_suggestions(
        self, document: Document, offset: int, cache_key: object
    ) -> list[str]:
        """Return the non-blank, untyped suffixes of the cached suggestions."""
        if not self._cached or self._cached.cache_key is not cache_key:
            return []
        return [suffix for suffix in self._get_untyped_suffixes(document, offset) if suffix.strip()]

    def was_invoked_at(self, offset: int) -> bool:
        cached = self._cached
        return cached is not None and cached.is_invoked and cached.offset == offset

    def record_edit(self, start: int, old_text: str, new_text: str) -> None:
        added_length = len(new_text.strip()) - len(old_text.strip())
        is_paste = added_length > _MAX_TYPED_CHARACTERS
        self._pasted_range = range(start, start + len(new_text) + 1) if is_paste else range(0)

    def follows_paste(self, document: Document, offset: int) -> bool:
        """Return whether `offset` is in the last paste. An accepted suggestion is not a paste."""
        return offset in self._pasted_range and not self._get_untyped_suffixes(document, offset)

    def record_dismissal(self, document: Document, offset: int) -> None:
        word_prefix = get_word_prefix(document, offset)
        word_start = offset - len(word_prefix)
        suffixes = self._get_untyped_suffixes(document, offset)
        pattern = _DISMISSED_WORD_PATTERN
        # A suggestion that starts with whitespace is for the next word, so suppress that too.
        if suffixes and suffixes[0][:1].isspace():
            pattern += rf"|{re.escape(word_prefix)}\s+{_DISMISSED_WORD_PATTERN}"
        text_before = _read_text_before(document, word_start)
        self._dismissal = _Dismissal(word_start, text_before, re.compile(pattern))
        self._cached = None

    def is_dismissed(self, document: Document, offset: int) -> bool:
        """Return whether a dismissal applies at `offset`, and discard it if it does not."""
        if self._dismissal and self._dismissal.matches_cursor(document, offset):
            return True
        self._dismissal = None
        return False

    def clear_suppression(self) -> None:
        """Resume suggestions after a dismissal or a paste."""
        self._dismissal = None
        self._pasted_range = range(0)

    def _get_untyped_suffixes(self, document: Document, offset: int) -> list[str]:
        """Return the suffix of each cached suggestion that starts with the text typed since."""
        cached = self._cached
        if not cached:
            return []
        # With CRLF line endings, the document holds two characters for each suggested newline.
        max_distance = 2 * max(map(len, cached.texts))
        if not 0 <= offset - cached.offset <= max_distance:
            return []
        is_context_unchanged = (
            _read_text_before(document, cached.offset) == cached.text_before
            and _read_text_after(document, offset) == cached.text_after
        )
        if not is_context_unchanged:
            return []
        typed_text = document.read_text(cached.offset, offset)
        return [text[len(typed_text) :] for text in cached.texts if text.startswith(typed_text)]


def get_word_prefix(document: Document, offset: int) -> str:
    """Return the word characters that directly precede `offset`."""
    reversed_text = document.read_text(offset - _MAX_WORD_CHARACTERS, offset)[::-1]
    match = _WORD.match(reversed_text)
    return match[0][::-1] if match else ""


def _read_text_before(document: Document, offset: int) -> str:
    return document.read_text(offset - _CONTEXT_CHARACTERS, offset)


def _read_text_after(document: Document, offset: int) -> str:
    return document.read_text(offset, offset + _CONTEXT_CHARACTERS)
