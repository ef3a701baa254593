"""Wraps a rewritten paragraph like the original, and moves as few line breaks as possible."""

import bisect
import itertools
import re
from collections.abc import Container, Iterator

from penline.markup.line_classifier import TAB_WIDTH, may_start_line
from penline.markup.paragraphs import Paragraph
from penline.markup.protected_spans import ProtectedSpan, iter_protected_spans
from penline.rewriting.diff import iter_diff_blocks
from penline.text import languages
from penline.text.document import NEWLINE

_WORD = re.compile(r"[^ ]+")
_BLOCK_MARKERS = ("<", "{", "%", "@", "$$", ":::", "!!!", "//")
"""Prefixes that start a block in some dialect, in addition to those of the line classifier."""
_MIN_LINE_FILL_FRACTION = 0.75
"""A changed line is refilled if it is shorter than this fraction of the wrap width."""


def reflow_paragraph(paragraph: Paragraph, text: str, language: str) -> str:
    """Return the unwrapped `text` with the line breaks, leader and wrap width of `paragraph`."""
    return _LineBreaker(paragraph, text, language).wrap_text()


class _LineBreaker:
    """Splits `text` into lines. The `start` and `end` of a line are word indices."""

    def __init__(self, paragraph: Paragraph, text: str, language: str) -> None:
        self._paragraph = paragraph
        self._text = text
        self._language = language if language in languages.PROSE_LANGUAGES else "plaintext"
        self._words = list(_WORD.finditer(text))
        relocated_spans = list(_relocate_spans(paragraph, text))
        markup = None if paragraph.markup is None else [span for span, _ in relocated_spans]
        self._literal_offsets = {
            offset
            for span in iter_protected_spans(text, markup=markup)
            if not span.inner_range
            for offset in range(span.start + 1, span.end)
        }
        fixed_offsets = dict(_iter_fixed_breaks(paragraph, relocated_spans))
        word_indices = {word.start(): index for index, word in enumerate(self._words)}
        self._fixed_breaks = {
            word_indices[offset]: paragraph.line_breaks[break_index]
            for break_index, offset in fixed_offsets.items()
            if offset in word_indices
        }
        original_first_words = {word for line in paragraph.lines[1:] for word in line.split()[:1]}
        aligned_breaks = _align_line_breaks(
            paragraph, [word[0] for word in self._words], fixed_offsets.keys()
        )
        self._original_breaks = {
            index: line_break
            for index, line_break in aligned_breaks.items()
            if self._words[index].start() not in self._literal_offsets
            and (self._words[index][0] in original_first_words or self._can_start_line(index))
        } | self._fixed_breaks

    def wrap_text(self) -> str:
        wrapped_text = ""
        start = 0
        column = self._paragraph.start_column
        while start < len(self._words):
            end = self._find_line_end(start, column)
            wrapped_text += self._get_line(start, end)
            if end < len(self._words):
                line_break = self._original_breaks.get(end, self._paragraph.line_separator)
                wrapped_text += line_break
                column = len(NEWLINE.split(line_break)[-1].expandtabs(TAB_WIDTH))
            start = end
        return wrapped_text

    def _find_line_end(self, start: int, column: int) -> int:
        """Return the next original break after `start`, unless the line has to be refilled."""
        word_count = len(self._words)
        end = min((index for index in self._original_breaks if index > start), default=word_count)
        line = self._get_line(start, end)
        wrap_width = self._paragraph.wrap_width
        starts_at_original_break = start == 0 or start in self._original_breaks
        is_unchanged = starts_at_original_break and line in self._paragraph.lines
        if not wrap_width or is_unchanged:
            return end
        line_width = column + len(line)
        is_underfull = end < word_count and line_width < _MIN_LINE_FILL_FRACTION * wrap_width
        if line_width > wrap_width or is_underfull:
            return self._fill_line(start, column)
        return end

    def _fill_line(self, start: int, column: int) -> int:
        """Return the last break after `start` that fits the wrap width, or else the first break."""
        break_indices = filter(self._can_break_before, range(start + 1, len(self._words) + 1))
        end = next(break_indices)
        for next_end in break_indices:
            next_width = column + len(self._get_line(start, next_end))
            if end in self._fixed_breaks or next_width > self._paragraph.wrap_width:
                break
            end = next_end
        return end

    def _get_line(self, start: int, end: int) -> str:
        return self._text[self._words[start].start() : self._words[end - 1].end()]

    def _can_break_before(self, word_index: int) -> bool:
        if word_index == len(self._words) or word_index in self._original_breaks:
            return True
        offset = self._words[word_index].start()
        follows_single_unescaped_space = self._text[offset - 2] not in " \\"
        if offset in self._literal_offsets or not follows_single_unescaped_space:
            return False
        return self._can_start_line(word_index)

    def _can_start_line(self, word_index: int) -> bool:
        word = self._words[word_index][0]
        return not word.startswith(_BLOCK_MARKERS) and may_start_line(word, self._language)


def _relocate_spans(paragraph: Paragraph, text: str) -> Iterator[tuple[ProtectedSpan, int]]:
    """Yield each verbatim part of the markup at its offsets in `text`, and its displacement."""
    parts = []
    for span in paragraph.markup or []:
        if span.inner_range:
            inner_start, inner_end = span.inner_range
            parts.append(ProtectedSpan(span.kind, span.start, inner_start))
            parts.append(ProtectedSpan(span.kind, inner_end, span.end))
        else:
            parts.append(span)
    offset = 0
    for part in sorted(parts, key=lambda part: part.start):
        start = text.find(paragraph.text[part.start : part.end], offset)
        if start >= 0:
            yield part.shift(start - part.start), start - part.start
            offset = start + part.end - part.start


def _iter_fixed_breaks(
    paragraph: Paragraph, relocated_spans: list[tuple[ProtectedSpan, int]]
) -> Iterator[tuple[int, int]]:
    """Yield the index and the new end offset of each line break in a span or next to a display."""
    break_ends = list(itertools.accumulate(len(line) + 1 for line in paragraph.lines[:-1]))
    for span, displacement in relocated_spans:
        margin = 1 if span.kind == "display" else 0
        start_index = bisect.bisect_right(break_ends, span.start - displacement - margin)
        end_index = bisect.bisect_right(break_ends, span.end - displacement + margin)
        for index in range(start_index, end_index):
            yield index, break_ends[index] + displacement


def _align_line_breaks(
    paragraph: Paragraph, new_words: list[str], fixed_indices: Container[int]
) -> dict[int, str]:
    """Return the movable line breaks, keyed by the index of the next word in `new_words`."""
    words_by_line = [_WORD.findall(line) for line in paragraph.lines]
    old_words = list(itertools.chain.from_iterable(words_by_line))
    old_break_indices = itertools.accumulate(len(words) for words in words_by_line)
    break_pairs = zip(old_break_indices, paragraph.line_breaks, strict=False)
    old_breaks = dict(pair for index, pair in enumerate(break_pairs) if index not in fixed_indices)
    new_breaks = {}
    for block in iter_diff_blocks(old_words, new_words):
        for old_index in range(block.old_start, block.old_end):
            new_index = min(block.new_start + old_index - block.old_start, block.new_end)
            if old_index in old_breaks and 0 < new_index < len(new_words):
                new_breaks[new_index] = old_breaks[old_index]
    return new_breaks
