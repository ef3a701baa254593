"""Plain text, which may borrow Markdown's headings, lists, quotes and fences."""

import re
from collections.abc import Iterator

from penline.markup.blocks import Block, Format
from penline.markup.line_parser import LineSyntax, parse_outside
from penline.markup.syntax import FENCED_BLOCK, FRONT_MATTER

_LITERAL_BLOCKS = re.compile(f"{FRONT_MATTER}|{FENCED_BLOCK}", re.MULTILINE)
_SYNTAX = LineSyntax(
    leader=r"[ \t]*(?:>(?!>>)[ \t]*)*",
    markup_line=re.compile(r"#\+|:::|\{[%{]|\$ "),
    literal_opener=re.compile(r">>> "),
    heading=re.compile(r"#{1,6} +(?P<title>.+)"),
)


def parse_blocks(text: str) -> Iterator[Block]:
    return parse_outside(text, _LITERAL_BLOCKS, _SYNTAX)


FORMAT = Format(parse_blocks, _LITERAL_BLOCKS)
