"""The interface between the format parsers and the rest of the package."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from penline.markup.protected_spans import ProtectedSpan

BlockKind = Literal["paragraph", "fragment", "title", "underlined_title", "math"]
"""A fragment need not be a sentence, and a title is never wrapped. The last two are read-only."""

INDENTATION = r"[ \t]*"


class Block(NamedTuple):
    """A run of prose at `text[start:end]`. Text outside all blocks is never edited."""

    kind: BlockKind
    start: int
    end: int
    markup: tuple[ProtectedSpan, ...] = ()
    """The inline markup. An enclosing span precedes the spans in its `inner_range`."""
    leader: str = INDENTATION
    """The pattern of the text that precedes the prose on each continuation line."""


class Format(NamedTuple):
    parse_blocks: Callable[[str], Iterable[Block]]
    """Yields the blocks of a text that has LF line endings."""
    multiline_constructs: re.Pattern[str] | None
    """Matches each construct that can contain an unindented line after a blank line.

    Parsing can start at any other such line. If it is `None`, parsing starts at offset 0.
    """


def compile_line_break(leader: str) -> re.Pattern[str]:
    """Return the pattern of the text between the prose of two lines of a block."""
    return re.compile(rf"(?:(?<![ \t])[ \t]++)?(?:(?:\r\n?|\n)(?:{leader}))+")


def blank_line_breaks(text: str, leader: str) -> str:
    """Replace each line break and its `leader` with spaces, which preserves all offsets."""
    return compile_line_break(leader).sub(lambda match: " " * len(match[0]), text)


def iter_pattern_spans(
    pattern: re.Pattern[str], text: str, start: int, end: int
) -> Iterator[ProtectedSpan]:
    """Yield a span for each match of `pattern`. The last matched group's name is its kind.

    A group whose name ends in `_text` holds the prose inside the span.
    """
    for match in pattern.finditer(text, start, end):
        group_name = match.lastgroup or "command"
        if group_name.endswith("_text"):
            inner_range = match.span(group_name)
            yield ProtectedSpan(group_name.split("_")[0], *match.span(), inner_range)
            yield from iter_pattern_spans(pattern, text, *inner_range)
        else:
            yield ProtectedSpan(group_name, *match.span())
