"""Converts the parsed blocks of a text into paragraphs that can be rewritten and reflowed."""

import bisect
import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from penline.markup.blocks import Block, compile_line_break
from penline.markup.line_classifier import LIST_MARKER, TAB_WIDTH, Line
from penline.markup.parsing import parse_blocks
from penline.markup.protected_spans import ProtectedSpan, slice_spans
from penline.markup.syntax import detect_newline
from penline.markup.wrap_width import detect_wrap_width
from penline.text.document import NEWLINE

_MIN_WRAPPED_LINE_COLUMNS = 40
"""The line break after a shorter line is assumed to be intentional."""
_FULL_LINE_TOLERANCE_COLUMNS = 8
_MAX_LINE_PREFIX_CHARACTERS = 1000
_HANGING_MARKER = re.compile(rf"(?:{LIST_MARKER.pattern})+|\.\. |:[^:\n]+: +|: +")


@dataclass(frozen=True)
class Paragraph:
    start: int
    lines: list[str]
    """The prose of each line."""
    line_breaks: list[str]
    """The text between consecutive `lines`: a line ending and the next line's leader."""
    start_column: int
    line_separator: str
    """The line ending and the leader to insert at a new line break."""
    wrap_width: int
    """The maximum line width in columns, or 0 if the paragraph is not hard-wrapped."""
    is_fragment: bool
    """Whether it is a heading, list item or comment, which need not be a complete sentence."""
    markup: list[ProtectedSpan] | None = None
    """The parsed inline markup, at indices into `text`. It is `None` if there was no parse."""

    @functools.cached_property
    def raw(self) -> str:
        """The source text, including `line_breaks`."""
        pairs = zip(self.lines, [*self.line_breaks, ""], strict=True)
        return "".join(itertools.chain.from_iterable(pairs))

    @property
    def end(self) -> int:
        return self.start + len(self.raw)

    @functools.cached_property
    def text(self) -> str:
        """The unwrapped prose, with a space for each line break."""
        return " ".join(self.lines)

    def get_text_index(self, offset: int) -> int:
        """Convert the document `offset` to an index into `text`."""
        offset = max(offset, self.start)
        row = bisect.bisect_right(self._line_starts, offset, key=lambda starts: starts[0]) - 1
        line_offset, line_index = self._line_starts[row]
        return line_index + min(offset - line_offset, len(self.lines[row]))

    def get_offset(self, index: int) -> int:
        """Convert an `index` into `text` to a document offset."""
        row = bisect.bisect_right(self._line_starts, index, key=lambda starts: starts[1]) - 1
        line_offset, line_index = self._line_starts[row]
        return line_offset + index - line_index

    @functools.cached_property
    def _line_starts(self) -> list[tuple[int, int]]:
        """Each line's offset in the document, and its index in `text`."""
        starts = [(self.start, 0)]
        for line, line_break in zip(self.lines, self.line_breaks, strict=False):
            offset, index = starts[-1]
            starts.append((offset + len(line) + len(line_break), index + len(line) + 1))
        return starts


@dataclass(frozen=True)
class _BlockLine:
    start: int
    end: int
    line: Line


def iter_paragraphs(
    text: str, language: str, wrap_width: int | Literal["auto"]
) -> Iterator[Paragraph]:
    """Yield the prose paragraphs of `text`, which may use any line ending."""
    return iter_block_paragraphs(text, parse_blocks(text, language), wrap_width)


def iter_block_paragraphs(
    text: str, blocks: list[Block], wrap_width: int | Literal["auto"]
) -> Iterator[Paragraph]:
    """Yield the paragraphs of the editable `blocks`, which were parsed from `text`."""
    blocks = [block for block in blocks if block.kind != "underlined_title"]
    lines_by_block = [_split_lines(text, block) for block in blocks]
    all_lines = [block_line.line for lines in lines_by_block for block_line in lines]
    width = detect_wrap_width(all_lines) if wrap_width == "auto" else wrap_width
    newline = detect_newline(text)
    for block, lines in zip(blocks, lines_by_block, strict=True):
        for group in _group_lines(block, lines, width):
            yield _build_paragraph(text, block, group, width, newline)


def _split_lines(text: str, block: Block) -> list[_BlockLine]:
    line_breaks = compile_line_break(block.leader).finditer(text, block.start, block.end)
    offsets = [
        block.start,
        *(offset for match in line_breaks for offset in match.span()),
        block.end,
    ]
    lines = []
    for start, end in itertools.batched(offsets, 2, strict=True):
        prefix = _get_line_prefix(text, start)
        content = text[start:end]
        # Equal leaders make each line continue the previous one, except at the block's start.
        line = Line(prefix + content, "", content, is_prose=True, starts_item=start == block.start)
        lines.append(_BlockLine(start, end, line))
    return lines


def _get_line_prefix(text: str, offset: int) -> str:
    preceding_text = text[max(offset - _MAX_LINE_PREFIX_CHARACTERS, 0) : offset]
    line_start = max(preceding_text.rfind("\n"), preceding_text.rfind("\r")) + 1
    return preceding_text[line_start:].removeprefix("\ufeff")


def _group_lines(
    block: Block, lines: list[_BlockLine], wrap_width: int | None
) -> Iterator[list[_BlockLine]]:
    """Split `lines` at each line break that is intentional and outside the inline markup."""
    group = [lines[0]]
    span_index = markup_end = 0
    for previous, current in itertools.pairwise(lines):
        touches_display = False
        while span_index < len(block.markup) and block.markup[span_index].start <= current.start:
            span = block.markup[span_index]
            if span.kind == "display":
                touches_display = True
                markup_end = max(markup_end, span.end + 1)
            elif span.start == current.start:
                break
            markup_end = max(markup_end, span.end)
            span_index += 1
        is_in_markup = touches_display or markup_end > previous.end
        if not is_in_markup and not _is_continuation(previous.line, current.line, wrap_width):
            yield group
            group = []
        group.append(current)
    yield group


def _is_continuation(previous: Line, current: Line, wrap_width: int | None) -> bool:
    """Return whether the line break between `previous` and `current` is only a wrap."""
    if previous.ends_sentence:
        # Unless the line is full, assume a style of one sentence or one paragraph per line.
        if not wrap_width:
            return False
        joined_width = previous.column_count + len(current.text.partition(" ")[0])
        return joined_width >= wrap_width - _FULL_LINE_TOLERANCE_COLUMNS
    return previous.column_count >= _MIN_WRAPPED_LINE_COLUMNS or not current.text[:1].isupper()


def _build_paragraph(
    text: str, block: Block, lines: list[_BlockLine], wrap_width: int | None, newline: str
) -> Paragraph:
    """Build a paragraph. If `wrap_width` is `None`, infer it from the longest of `lines`."""
    if wrap_width is None:
        max_columns = max(block_line.line.column_count for block_line in lines)
        is_wrapped = len(lines) > 1 and max_columns >= _MIN_WRAPPED_LINE_COLUMNS
        wrap_width = max_columns if is_wrapped else 0
    start, end = lines[0].start, lines[-1].end
    line_breaks = [
        text[previous.end : current.start] for previous, current in itertools.pairwise(lines)
    ]
    prefix = _get_line_prefix(text, start)
    if line_breaks:
        leader = NEWLINE.split(line_breaks[-1])[-1]
    else:
        leader = _derive_continuation_leader(prefix, block.leader)
    paragraph = Paragraph(
        start=start,
        lines=[block_line.line.text for block_line in lines],
        line_breaks=line_breaks,
        start_column=len(prefix.expandtabs(TAB_WIDTH)),
        line_separator=newline + leader,
        wrap_width=0 if block.kind == "title" else wrap_width,
        is_fragment=block.kind != "paragraph",
    )
    spans = slice_spans(block.markup, start, end)
    return replace(paragraph, markup=[span.map_offsets(paragraph.get_text_index) for span in spans])


def _derive_continuation_leader(line_prefix: str, leader_pattern: str) -> str:
    """Return the leader of the line after one whose prose follows `line_prefix`."""
    leader_match = re.match(leader_pattern, line_prefix)
    leader = leader_match[0] if leader_match else ""
    marker = _HANGING_MARKER.match(line_prefix, len(leader))
    return leader + " " * len(marker[0]) if marker else leader
