"""Commit messages. Comments, trailers, quotations, indented text and the diff are not prose."""

import re
from collections.abc import Iterator

from penline.markup import commit_message
from penline.markup.blocks import Block, Format
from penline.markup.line_parser import LineSyntax, list_lines, parse_lines

_SUBJECT_SYNTAX = LineSyntax(
    markup_line=re.compile(
        r"#|(?:fixup|squash|amend)! |Revert \"|Merge (?:branch|pull|tag|remote)"
    ),
    item_marker=re.compile(r"(?:\[[^\]]+\] |[\w./-]+(?:\([^)]*\))?!?: )+"),
)
_BODY_SYNTAX = LineSyntax(
    markup_line=re.compile(
        r"[#>]|\$ |JJ:|This reverts commit |\(cherry picked from |\[\d+\]:? "
        r"|(?:Fixes|Closes|Resolves|Refs?|Link|Cc|Bug|See):|(?:Fixes|Closes|Resolves) #"
    ),
    item_marker=re.compile(r"(?:[-*+•]|\d{1,3}[.)])[ \t]+(?:\[[ xX]\] )?|BREAKING CHANGE: "),
    has_indented_code=True,
)


def parse_blocks(text: str) -> Iterator[Block]:
    lines = list_lines(text, 0, commit_message.find_message_end(text))
    for block in parse_lines(text, lines[:1], _SUBJECT_SYNTAX):
        yield block._replace(kind="title")
    yield from parse_lines(text, lines[1:], _BODY_SYNTAX)


FORMAT = Format(parse_blocks, multiline_constructs=None)
