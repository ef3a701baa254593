"""Org. Keywords, planning lines, drawers, tables and all but a few block types are not prose."""

import functools
import re
from collections.abc import Iterator

from penline.markup.blocks import Block, Format, iter_pattern_spans
from penline.markup.line_parser import LineSyntax, parse_outside

_LITERAL_BLOCKS = re.compile(
    r"""
    ^[ \t]*(?:
        \#\+begin_(?!quote|center|note|warning|tip|abstract|theorem|proof)(?P<block>\w++)
            (?s:.*?)(?:^[ \t]*\#\+end_(?P=block)\b.*|\Z)
        | \#\+begin:(?s:.*?)(?:^[ \t]*\#\+end:.*|\Z)
        | :(?!end:)[\w-]+:[ \t]*\r?$(?s:.*?)(?:^[ \t]*:end:.*|(?=^\*+[ ])|\Z)
        | \\begin\{(?P<environment>[^}\n]{1,40})\}(?s:.*?)(?:\\end\{(?P=environment)\}.*|\Z)
        | \\\[(?s:.*?)(?:\\\].*|\Z) | \$\$(?s:.*?)(?:\$\$.*|\Z))
    """,
    re.MULTILINE | re.VERBOSE | re.IGNORECASE,
)
_INLINE_MARKUP = re.compile(
    r"""
    (?<![^\s('"{-])(?P<code>(?P<delimiter>[=~])\S(?:.{0,500}?\S)??(?P=delimiter))(?![^\s\W]|[=~])
    | \[fn:[\w-]{0,40}:(?P<footnote_text>(?:[^\[\]]|\[\[[^\[\]]*+\](?:\[[^\[\]]*+\])?\])++)\]
    | (?P<citation>\[(?:fn:|cite[:/])[^\[\]]*+\])
    | \[\[[^\[\]]++\]\[(?P<link_text>[^\[\]]++)\]\]
    | \[\[[^\[\]]++\]\] | [<\[]\d{4}-\d\d-\d\d[^>\]]{0,60}[>\]] | <<[^<>]++>>>?
    | \{\{\{[^{}]++\}\}\} | @@\w+:.{0,500}?@@ | \b(?:src|call)_[\w-]{1,40}(?:\[[^\[\]]*+\])?
        (?:\{[^{}]*+\}|\([^()]*+\))
    | (?P<math>\$(?=\S)[^$]{1,500}+(?<=\S)\$(?!\d) | \\\(.{1,500}?\\\) | \\\[.{1,500}?\\\])
    | \\[a-zA-Z]++(?:\{[^{}]*+\})* | \b[a-z]{2,12}:[^\s:]\S*(?<![.,;)])
    | (?<![^\s('"{-])(?P<marker>[*/_+])(?P<emphasis_text>\S(?:.{0,500}?\S)??)(?P=marker)(?!\w)
    """,
    re.VERBOSE,
)
_SYNTAX = LineSyntax(
    markup_line=re.compile(r"#(?:\+| |$)|[:|]|\+-|-{5}|%%\(|(?:DEADLINE|SCHEDULED|CLOSED|CLOCK):"),
    heading=re.compile(
        r"\*+ ++(?:[A-Z]{3,}+ ++)*+(?:\[#\w\] ++)?+(?P<title>.*?)(?: \[\d*[/%]\d*\])?"
        r"(?:(?<![ \t])[ \t]++:[\w@#%:]+:)?"
    ),
    item_marker=re.compile(
        r"(?:[-+*]|\d{1,3}[.)])[ \t]+(?:\[@\d+\] )?(?:\[[ xX-]\] )?(?:.{1,80}? ::(?: +|$))?"
        r"|\[fn:[\w-]+\] +"
    ),
    classifier_language="",
    iter_markup=functools.partial(iter_pattern_spans, _INLINE_MARKUP),
)


def parse_blocks(text: str) -> Iterator[Block]:
    return parse_outside(text, _LITERAL_BLOCKS, _SYNTAX)


FORMAT = Format(parse_blocks, _LITERAL_BLOCKS)
