"""Mail. Headers, quotations, attributions, forwarded messages and signatures are not prose."""

import re
from collections.abc import Iterator

from penline.markup.blocks import Block, Format
from penline.markup.line_parser import LineSyntax, parse_outside
from penline.markup.syntax import FENCED_BLOCK

_HEADER_NAME = r"(?i:from|to|b?cc|subject|date|sent|received|return-path|(?:content|mime|x)-[\w-]+)"
_LITERAL_BLOCKS = re.compile(
    rf"""
    ^(?:--[ ]?\r?$ | -+[ ]?(?i:original|forwarded)[ ]message | Begin[ ]forwarded[ ]message
        | _{{20}} | diff[ ]--git[ ] | -----BEGIN[ ] | Sent[ ]from[ ]my[ ]
        | (?<=\n)From:.*\nSent:)(?s:.*)
    | (?:\A(?:From[ ]\S+[ ].*\n|(?:[\w-]+:.*\n){{1,9}}?)?|^){_HEADER_NAME}:.*(?:\n[ \t]*\S.*)*+
    | ^(?:On[ ].*\n)?.*\b(?:wrote|writes|schrieb\b.{{0,200}}|écrit[ ]?):[ ]*\r?$
    | {FENCED_BLOCK}
    """,
    re.MULTILINE | re.VERBOSE,
)
_SYNTAX = LineSyntax(markup_line=re.compile(r"[A-Z]{0,4}>|\||\$ "), has_indented_code=True)


def parse_blocks(text: str) -> Iterator[Block]:
    return parse_outside(text, _LITERAL_BLOCKS, _SYNTAX)


FORMAT = Format(parse_blocks, _LITERAL_BLOCKS)
