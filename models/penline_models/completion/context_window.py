"""Selects the prompt tokens so that the KV cache stays valid while the user types.

A window keeps its start until it is nearly full, and then moves in one large step. The new window
is prefilled in the pauses, while the old one, or a short one after a cursor jump, still answers.
"""

import re
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from penline_models.api import CursorContext
from penline_models.engine.vocabulary import Vocabulary
from penline_models.text.sentences import iter_sentence_ends

_MAX_WINDOW_TOKENS = 1152
_MAX_RESERVED_POSITIONS = 128
_SHORT_WINDOW_TOKENS = 64
_MAX_PREFILL_TOKENS = 48
"""The most tokens that a keystroke waits for, if a shorter window is available."""
_ANCHOR_CHARACTERS = 64
_MAX_CHARACTERS_PER_TOKEN = 12
_MAX_SUFFIX_TOKENS = 96
_MAX_DOCUMENTS = 32
_LINE_END = re.compile(r"\n(?=.)")
_WORD_END = re.compile(r"\S(?= )")


@dataclass
class _Window:
    preamble: str
    anchor: str
    """The window's first characters, by which it is found again after an edit."""
    start: int
    length: int


class ContextWindowManager:
    def __init__(
        self,
        vocabulary: Vocabulary,
        max_positions: int,
        count_cached_tokens: Callable[[CursorContext, Sequence[int]], int],
    ) -> None:
        self._vocabulary, self._count_cached_tokens = vocabulary, count_cached_tokens
        reserved_positions = min(_MAX_RESERVED_POSITIONS, max_positions // 3)
        self.max_token_count = min(_MAX_WINDOW_TOKENS, max_positions - reserved_positions)
        self._initial_token_count = self.max_token_count * 2 // 3
        self._move_threshold = self.max_token_count * 8 // 9
        self._windows_by_document: OrderedDict[str, list[_Window]] = OrderedDict()
        """Each document's full window, followed by up to two fallback windows."""

    def get_full_window(self, context: CursorContext) -> list[int]:
        windows = self._windows_by_document.setdefault(context.document_key, [])
        self._windows_by_document.move_to_end(context.document_key)
        if len(self._windows_by_document) > _MAX_DOCUMENTS:
            self._windows_by_document.popitem(last=False)
        if windows and windows[0].preamble == context.preamble:
            token_ids = self._relocate_and_encode(windows[0], context)
            min_token_count = 1 if windows[0].start == 0 else max(self._initial_token_count // 2, 1)
            if min_token_count <= len(token_ids) <= self._move_threshold:
                return token_ids
        window = self._create_window(context, self._initial_token_count, context.preamble)
        windows[:] = [window, *windows[:2]]
        return self._encode_prompt(window, context)[-self.max_token_count :]

    def get_low_latency_window(self, context: CursorContext) -> list[int]:
        """Return the longest window that is nearly all cached, or else a short one."""

        def count_uncached_tokens(token_ids: list[int]) -> int:
            return len(token_ids) - self._count_cached_tokens(context, token_ids)

        full_ids = self.get_full_window(context)
        uncached_count = count_uncached_tokens(full_ids)
        if uncached_count <= _MAX_PREFILL_TOKENS:
            return full_ids
        windows = self._windows_by_document[context.document_key]
        cached_fallbacks = [
            token_ids
            for window in windows[1:]
            if (token_ids := self._relocate_and_encode(window, context))
            and count_uncached_tokens(token_ids) <= _MAX_PREFILL_TOKENS
        ]
        if cached_fallbacks:
            return max(cached_fallbacks, key=len)
        token_count = min(_SHORT_WINDOW_TOKENS, self._initial_token_count)
        short_window = self._create_window(context, token_count, preamble="")
        short_ids = self._encode_prompt(short_window, context)
        if uncached_count <= 2 * len(short_ids):
            return full_ids
        windows[1:] = [short_window, *windows[1:2]]
        return short_ids

    def get_limited_window(self, context: CursorContext, max_token_count: int) -> list[int]:
        """Return the full window, or a shorter one if it exceeds `max_token_count`."""
        token_ids = self.get_full_window(context)
        if len(token_ids) <= max_token_count:
            return token_ids
        window = self._create_window(context, max_token_count, preamble="")
        return self._encode_prompt(window, context)[-max_token_count:]

    def uses_fill_in_the_middle(self, context: CursorContext) -> bool:
        """Return whether the prompt includes the text after the cursor."""
        return bool(self._vocabulary.special_tokens.infill_ids and context.after.strip())

    def _create_window(self, context: CursorContext, token_count: int, preamble: str) -> _Window:
        before = context.before
        token_count -= len(self._encode_preamble(preamble))
        token_count = max(token_count - len(self._encode_suffix(context)), token_count // 2, 1)
        start = max(len(before) - token_count * _MAX_CHARACTERS_PER_TOKEN, 0)
        token_ids = self._vocabulary.encode_window(before[start:])
        if start or len(token_ids) > token_count:
            text = self._vocabulary.decode_tokens(token_ids[-token_count:]).decode(errors="ignore")
            start = _align_window_start(before, max(len(before) - len(text), 0))
        anchor = before[start : start + _ANCHOR_CHARACTERS]
        return _Window(preamble, anchor, start, len(before) - start)

    def _relocate_and_encode(self, window: _Window, context: CursorContext) -> list[int]:
        """Return no tokens if the window's anchor is gone, or is too far from the cursor."""
        before = context.before
        if not before.startswith(window.anchor, window.start):
            expected_start = max(len(before) - window.length, 0)
            next_start = before.find(window.anchor, expected_start)
            previous_start = before.rfind(window.anchor, 0, expected_start + _ANCHOR_CHARACTERS)
            starts = [start for start in (next_start, previous_start) if start >= 0]
            if not starts:
                return []
            window.start = min(starts, key=lambda start: abs(start - expected_start))
        window.length = len(before) - window.start
        if window.length > self.max_token_count * _MAX_CHARACTERS_PER_TOKEN:
            return []
        token_ids = self._encode_prompt(window, context)
        return token_ids if len(token_ids) <= self.max_token_count else []

    def _encode_prompt(self, window: _Window, context: CursorContext) -> list[int]:
        vocabulary, special_tokens = self._vocabulary, self._vocabulary.special_tokens
        text, preamble_ids = context.before[window.start :], self._encode_preamble(window.preamble)
        if not self.uses_fill_in_the_middle(context):
            token_ids = special_tokens.start_ids + preamble_ids + vocabulary.encode_window(text)
            return token_ids or [special_tokens.empty_document_id]
        # The cursor's line follows the middle token, so that typing only appends tokens.
        line_start = text.rfind("\n") + 1
        prefix_id, suffix_id, middle_id = special_tokens.infill_ids
        return [
            *special_tokens.start_ids,
            prefix_id,
            *preamble_ids,
            *vocabulary.encode_window(text[:line_start]),
            suffix_id,
            *self._encode_suffix(context),
            middle_id,
            *vocabulary.encode_continuation(text[line_start:]),
        ]

    def _encode_preamble(self, preamble: str) -> list[int]:
        if not preamble:
            return []
        return self._vocabulary.encode_window(preamble)[-self._initial_token_count * 2 // 3 :]

    def _encode_suffix(self, context: CursorContext) -> list[int]:
        if not self.uses_fill_in_the_middle(context):
            return []
        token_count = min(_MAX_SUFFIX_TOKENS, self._initial_token_count // 4)
        suffix = context.after[: token_count * _MAX_CHARACTERS_PER_TOKEN]
        return self._vocabulary.encode_continuation(suffix)[:token_count]


def _align_window_start(text: str, start: int) -> int:
    """Return the first line, sentence or word boundary in the first quarter of `text[start:]`."""
    max_start = start + (len(text) - start) // 4
    if line_end := _LINE_END.search(text, start, max_start):
        return line_end.end()
    if sentence_end := next(iter_sentence_ends(text, start, max_start - 1), None):
        return sentence_end
    word_end = _WORD_END.search(text, start, max_start)
    return word_end.end() if word_end else start
