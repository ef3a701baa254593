"""Masks the markup in a passage for the model, and restores it in the model's output."""

import bisect
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from penline.markup.protected_spans import ProtectedSpan, iter_protected_spans, list_literals
from penline.rewriting.credential_spans import CREDENTIAL_KIND, clip_ranges, merge_credential_spans
from penline.rewriting.diff import iter_diff_blocks
from penline.rewriting.language_detection import find_foreign_script_words
from penline.rewriting.typography import normalize_text

_TOKEN = re.compile(r"\w+|\S")
_MAX_VERBATIM_SPAN_CHARACTERS = 24
_MAX_PROTECTED_EMPHASIS_WORDS = 4
_LATEX_TIE_PREFIX = "~\\"
"""The start of a LaTeX command that a non-breaking space attaches to the previous word."""


@dataclass(frozen=True)
class _Mask:
    """The markup that belongs to `plain_text[start:end]`."""

    start: int
    end: int
    markup: str
    closing_markup: str | None = None
    """If set, `markup` and `closing_markup` enclose the range. Otherwise `markup` replaces it."""


class _MarkupEdit(NamedTuple):
    start: int
    sort_order: int
    """Sorts edits with the same `start`: closing markup, opening markup, then replacements."""
    end: int
    text: str


class MaskedText:
    """A passage as `plain_text`, whose `protected_ranges` the model must copy verbatim."""

    def __init__(
        self,
        text: str,
        allows_emphasis_edits: bool,
        markup: list[ProtectedSpan] | None = None,
        credential_ranges: Sequence[tuple[int, int]] = (),
    ) -> None:
        """Mask `text`. Short emphasized phrases are protected unless `allows_emphasis_edits`."""
        self._source = text
        self._markup = markup
        self._credential_ranges = credential_ranges
        self._allows_emphasis_edits = allows_emphasis_edits
        self._masks: list[_Mask] = []  # An inner mask precedes the mask that encloses it.
        self.plain_text = ""
        self.protected_ranges: list[tuple[int, int]] = []
        self._mask_range(0, len(text))
        for word in find_foreign_script_words(self.plain_text):
            is_protected = any(
                start < word.end() and word.start() < end for start, end in self.protected_ranges
            )
            if not is_protected:
                self._masks.insert(0, _Mask(word.start(), word.end(), word[0]))
                self.protected_ranges.append(word.span())

    def restore_markup(self, output: str) -> str | None:
        """Return `output` with the source's markup, or `None` if it altered a protected span."""
        edits = self._compute_markup_edits(output)
        if edits is None or list_literals(output) != list_literals(self.plain_text):
            return None
        restored_text = ""
        offset = 0
        for edit in sorted(edits):
            if edit.start < offset:
                return None
            restored_text += output[offset : edit.start] + edit.text
            offset = edit.end
        return restored_text + output[offset:]

    def _compute_markup_edits(self, output: str) -> list[_MarkupEdit] | None:
        """Return the edits that add the markup to `output`, or `None` if a mask has no match."""
        alignment = _Alignment(self.plain_text, output)
        edits = []
        start_pairs = []
        for index, mask in enumerate(self._masks):
            output_range = alignment.find_exact_range(mask.start, mask.end)
            if not output_range and (mask.start, mask.end) not in self.protected_ranges:
                output_range = alignment.find_replacement_range(mask.start, mask.end)
            if not output_range:
                return None
            start, end = output_range
            start_pairs.append((mask.start, start))
            if mask.closing_markup is None:
                has_tie = mask.markup.startswith(_LATEX_TIE_PREFIX)
                if has_tie and self.plain_text[mask.start - 1] != " ":
                    start = len(output[:start].rstrip())
                edits.append(_MarkupEdit(start, 0, end, mask.markup))
            else:
                # Outer markup opens first and closes last.
                opening_order = -1 - index
                closing_order = index - 2 * len(self._masks)
                edits.append(_MarkupEdit(start, opening_order, start, mask.markup))
                edits.append(_MarkupEdit(end, closing_order, end, mask.closing_markup))
        output_starts = [output_start for _, output_start in sorted(start_pairs)]
        return edits if output_starts == sorted(output_starts) else None

    def _mask_range(self, start: int, end: int) -> None:
        """Append the source text from `start` to `end` to `plain_text`, and record its masks."""
        offset = start
        spans = iter_protected_spans(self._source, start, end, self._markup)
        for span in merge_credential_spans(spans, clip_ranges(self._credential_ranges, start, end)):
            self.plain_text += normalize_text(self._source[offset : span.start])
            self._mask_span(span)
            offset = span.end
        self.plain_text += normalize_text(self._source[offset:end])

    def _mask_span(self, span: ProtectedSpan) -> None:
        mask_start = len(self.plain_text)
        inner_start, inner_end = span.inner_range or (0, 0)
        inner_text = self._source[inner_start:inner_end]
        if inner_text and inner_text == inner_text.strip():
            self._mask_range(inner_start, inner_end)
            markup = self._source[span.start : inner_start]
            closing_markup = self._source[inner_end : span.end]
            is_long = len(inner_text.split()) > _MAX_PROTECTED_EMPHASIS_WORDS
            is_editable = span.kind == "emphasis" and (is_long or self._allows_emphasis_edits)
        else:
            self.plain_text += self._create_placeholder(span)
            markup = self._source[span.start : span.end]
            closing_markup = None
            is_editable = False
        mask_end = len(self.plain_text)
        self._masks.append(_Mask(mask_start, mask_end, markup, closing_markup))
        if not is_editable:
            self.protected_ranges.append((mask_start, mask_end))

    def _create_placeholder(self, span: ProtectedSpan) -> str:
        """Return a short substitute for `span`. Long spans add latency and mislead the model."""
        mask_index = len(self._masks)
        if span.kind == "citation":
            return f"[{mask_index + 1}]"
        text = self._source[span.start : span.end]
        is_short = len(text) <= _MAX_VERBATIM_SPAN_CHARACTERS
        is_always_masked = span.kind in ("display", CREDENTIAL_KIND)
        if is_short and not is_always_masked and not text.startswith(_LATEX_TIE_PREFIX):
            return text
        letter = string.ascii_lowercase[mask_index % len(string.ascii_lowercase)]
        return f"`{letter}`"


class _Alignment:
    """Maps character ranges of `old_text` to `new_text` through a token-level diff."""

    def __init__(self, old_text: str, new_text: str) -> None:
        self._old_text = old_text
        self._new_text = new_text
        self._old_tokens = list(_TOKEN.finditer(old_text))
        self._new_tokens = list(_TOKEN.finditer(new_text))
        old_strings = [token[0] for token in self._old_tokens]
        new_strings = [token[0] for token in self._new_tokens]
        self._blocks = list(iter_diff_blocks(old_strings, new_strings))

    def find_exact_range(self, start: int, end: int) -> tuple[int, int] | None:
        """Return the range of `old_text[start:end]` in `new_text`, if it is aligned or unique."""
        text = self._old_text[start:end]
        first_index, last_index = self._find_token_indices(start, end)
        for block in self._blocks:
            if block.is_equal and block.old_start <= first_index and last_index < block.old_end:
                new_token = self._new_tokens[block.new_start + first_index - block.old_start]
                offset_in_token = start - self._old_tokens[first_index].start()
                new_start = new_token.start() + offset_in_token
                if self._new_text.startswith(text, new_start):
                    return new_start, new_start + len(text)
        matches = list(re.finditer(rf"(?<!\w){re.escape(text)}(?!\w)", self._new_text))
        is_unique = len(matches) == 1 and self._old_text.count(text) == 1
        return matches[0].span() if is_unique else None

    def find_replacement_range(self, start: int, end: int) -> tuple[int, int] | None:
        """Return the range that replaced `old_text[start:end]`, unless an edit crosses an end."""
        first_index, last_index = self._find_token_indices(start, end)
        new_first_index = new_last_index = None
        for is_equal, old_start, old_end, new_start, new_end in self._blocks:
            is_one_to_one = is_equal or old_end - old_start == new_end - new_start
            if old_start <= first_index < old_end and (is_one_to_one or first_index == old_start):
                new_first_index = new_start + first_index - old_start
            if old_start <= last_index < old_end and (is_one_to_one or last_index == old_end - 1):
                new_last_index = new_end - (old_end - last_index)
        if new_first_index is None or new_last_index is None or new_first_index > new_last_index:
            return None
        return self._new_tokens[new_first_index].start(), self._new_tokens[new_last_index].end()

    def _find_token_indices(self, start: int, end: int) -> tuple[int, int]:
        """Return the indices of the first and last tokens that overlap `old_text[start:end]`."""
        first_index = bisect.bisect_right(self._old_tokens, start, key=lambda token: token.end())
        end_index = bisect.bisect_left(self._old_tokens, end, key=lambda token: token.start())
        return first_index, end_index - 1
