"""A conservative, line-based block parser for the formats that have no parser library."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from penline.markup.blocks import INDENTATION, Block, BlockKind, blank_line_breaks
from penline.markup.line_classifier import (
    LIST_MARKER,
    NEVER_MATCHES,
    TAB_WIDTH,
    BlockState,
    Line,
    classify_line,
)
from penline.markup.protected_spans import ProtectedSpan, iter_generic_markup
from penline.markup.syntax import HEADING_UNDERLINE

_LINE = re.compile(r"^.*", re.MULTILINE)
_NO_MATCH = re.compile(NEVER_MATCHES)
_TRAILING_BREAK = re.compile(r"(?:\\{1,2}|<br>| \+)\Z")
_CODE_SUFFIXES = ("{", ");")
_MIN_CODE_INDENT_COLUMNS = 2

LineRange = tuple[int, int]


@dataclass(frozen=True)
class LineSyntax:
    leader: str = INDENTATION
    """The pattern of the indentation and the quote or comment markers that start a line."""
    markup_line: re.Pattern[str] = _NO_MATCH
    """Matches the start of a line that is not prose."""
    literal_opener: re.Pattern[str] = _NO_MATCH
    """Matches the start of a literal block that extends to the next blank line."""
    heading: re.Pattern[str] = _NO_MATCH
    """Matches a whole heading line, and captures its `title`."""
    item_marker: re.Pattern[str] = LIST_MARKER
    has_indented_code: bool = False
    classifier_language: str = "plaintext"
    """The language whose line classifier rules also apply, or "" for none."""
    kind: BlockKind = "paragraph"
    iter_markup: Callable[[str, int, int], Iterable[ProtectedSpan]] = iter_generic_markup


def list_lines(text: str, start: int, end: int) -> list[LineRange]:
    """Return the range of each line in `text[start:end]`, where `start` begins a line."""
    return [match.span() for match in _LINE.finditer(text, start, end)]


def parse_outside(
    text: str, literal_blocks: re.Pattern[str], syntax: LineSyntax
) -> Iterator[Block]:
    """Yield the blocks of the lines that no match of `literal_blocks` covers."""
    start = 0
    for match in literal_blocks.finditer(text):
        yield from parse_lines(text, list_lines(text, start, match.start()), syntax)
        start = match.end()
    yield from parse_lines(text, list_lines(text, start, len(text)), syntax)


def parse_lines(text: str, lines: list[LineRange], syntax: LineSyntax) -> Iterator[Block]:
    """Yield the blocks of the consecutive `lines`, with their inline markup."""
    for kind, start, end in _LineParser(text, syntax).parse_lines(lines):
        content = blank_line_breaks(text[start:end], syntax.leader)
        markup = tuple(span.shift(start) for span in syntax.iter_markup(content, 0, len(content)))
        yield Block(kind, start, end, markup, syntax.leader)


class _LineParser:
    def __init__(self, text: str, syntax: LineSyntax) -> None:
        self._text = text
        self._syntax = syntax
        self._leader_pattern = re.compile(f"(?:{syntax.leader})?")
        self._ranges: list[tuple[BlockKind, int, int]] = []
        self._state = BlockState()
        self._is_literal = False
        self._open_leader: str | None = None
        """The leader of the previous line, if the next line can continue its block."""
        self._is_item = False
        self._base_indent: int | None = None
        self._item_indent = 0

    def parse_lines(self, lines: list[LineRange]) -> list[tuple[BlockKind, int, int]]:
        for start, end in lines:
            self._parse_line(start, end)
        return self._ranges

    def _parse_line(self, line_start: int, line_end: int) -> None:
        syntax = self._syntax
        raw_line = self._text[line_start:line_end]
        leader_match = self._leader_pattern.match(raw_line)
        leader = leader_match[0] if leader_match else ""
        content = raw_line[len(leader) :].rstrip()
        start = line_start + len(leader)
        end = start + len(_TRAILING_BREAK.sub("", content))
        indent = len(leader.expandtabs(TAB_WIDTH))
        open_leader, self._open_leader = self._open_leader, None
        line = self._classify_line(indent, content)
        self._is_literal = bool(content) and (
            self._is_literal or bool(syntax.literal_opener.match(content))
        )
        if not content or self._is_literal or line.is_literal:
            return
        if self._base_indent is None or indent < self._base_indent:
            self._base_indent = indent
        if open_leader is not None and HEADING_UNDERLINE.fullmatch(content):
            _, title_start, title_end = self._ranges.pop()
            self._ranges.append(("underlined_title", title_start, title_end))
            return
        if heading := syntax.heading.fullmatch(raw_line.rstrip()):
            title_start, title_end = heading.span("title")
            self._ranges.append(("title", line_start + title_start, line_start + title_end))
            return
        if not line.is_prose or syntax.markup_line.match(content):
            return
        marker = syntax.item_marker.match(content)
        if not marker and open_leader is not None and self._continues_block(open_leader, leader):
            kind, block_start, _ = self._ranges.pop()
            self._ranges.append((kind, block_start, end))
        elif marker:
            self._is_item = True
            self._item_indent = indent + marker.end()
            self._ranges.append(("fragment", start + marker.end(), end))
        elif self._is_indented_code(indent):
            return
        else:
            self._is_item = False
            self._ranges.append((syntax.kind, start, end))
        has_hard_break = end < start + len(content) or raw_line.endswith("  ")
        if not has_hard_break and not content.endswith(_CODE_SUFFIXES):
            self._open_leader = leader

    def _classify_line(self, indent: int, content: str) -> Line:
        language = self._syntax.classifier_language
        if not language:
            return Line(content, "", content, is_prose=True)
        line, self._state = classify_line(" " * indent + content, language, self._state)
        return line

    def _continues_block(self, previous_leader: str, leader: str) -> bool:
        """A list item allows a hanging indent, and a paragraph allows a first-line indent."""
        if leader.split() != previous_leader.split():
            return False
        if self._is_item:
            return len(leader) >= len(previous_leader)
        return len(leader) == len(previous_leader) or not leader

    def _is_indented_code(self, indent: int) -> bool:
        if not self._syntax.has_indented_code or (self._is_item and indent == self._item_indent):
            return False
        return indent - (self._base_indent or 0) >= _MIN_CODE_INDENT_COLUMNS
