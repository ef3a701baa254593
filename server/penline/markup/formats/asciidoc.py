"""AsciiDoc. The header, attributes, macros, tables and verbatim blocks are not prose."""

import functools
import re
from collections.abc import Iterator

from penline.markup.blocks import Block, Format, iter_pattern_spans
from penline.markup.line_parser import LineSyntax, parse_outside
from penline.markup.syntax import FENCED_BLOCK

_VERBATIM_STYLE = (
    r"\[(?:source|listing|literal|verse|stem|latexmath|asciimath|pass|comment|,)[^\n]*\]\r?\n"
    r"(?:[.\[][^.\s].*\n){0,5}+"
)
_LITERAL_BLOCKS = re.compile(
    rf"""
    ^(?:{_VERBATIM_STYLE})?(?P<delimiter>-{{4,}}+|\.{{4,}}+|\+{{4,}}+|/{{4,}}+|[|,:!]={{3,}}+)
        [ \t]*\r?$(?s:.*?)(?:^(?P=delimiter)[ \t]*\r?$|\Z)
    | {FENCED_BLOCK}
    | ^{_VERBATIM_STYLE}(?:(?P<styled>--|_{{4}})\r?$(?s:.*?)(?:^(?P=styled)\r?$|\Z)|(?:.*\S.*\n?)*+)
    | \A=[ ].*(?:\n.*\S.*)++
    | ^:!?[\w-]+!?:(?:.*\\\r?\n)*+.*
    | (?<=\n\n)[ \t]++(?![*.-]+[ ]|\d+\.[ ])\S.*(?:\n.*\S.*)*+
    """,
    re.MULTILINE | re.VERBOSE,
)
_INLINE_MARKUP = re.compile(
    r"""
    (?P<code>``.{1,500}?`` | `[^`]{1,500}+` | \+\+\+.{1,500}?\+\+\+ | \+\+.{1,500}?\+\+
        | (?<!\w)\+\S(?:[^+]{0,500}+)\+)
    | footnote:[\w-]{0,40}\[(?P<footnote_text>(?:[^\[\]]|\[[^\[\]]*+\])++)\]
    | (?P<citation><<[^<>]++>>)
    | \b[a-z]{2,12}:[^\s\[]{0,500}+\[[^\[\]]*+\] | \[\[[^\[\]]++\]\] | \[[^\[\]]*+\](?=[\#*_`])
    | \(\(\([^()]++\)\)\) | \(\([^()]++\)\) | \{[\w:-]++\} | \((?:C|R|TM)\)
    | (?<![\w*])(?P<marker>\*\*?|__?|\#\#?)(?P<emphasis_text>[^\s*_\#](?:.{0,500}?\S)??)
        (?P=marker)(?!\w)
    """,
    re.VERBOSE,
)
_SYNTAX = LineSyntax(
    markup_line=re.compile(r"//|\[.*\]$|[\w-]+::\S*\[|\||[-=*_+'<~^]+$|.*(?:::|;;)$"),
    heading=re.compile(r"(?:=+ +|#+ +|\.(?=[^\s.]))(?P<title>.+)"),
    item_marker=re.compile(
        r"(?:[*.-]+|\d{1,3}\.|<(?:\d+|\.)>)[ \t]+(?:\[[ x*]\] )?"
        r"|(?:NOTE|TIP|IMPORTANT|WARNING|CAUTION): +|.{1,80}?(?:::|;;) +"
    ),
    has_indented_code=True,
    classifier_language="",
    iter_markup=functools.partial(iter_pattern_spans, _INLINE_MARKUP),
)


def parse_blocks(text: str) -> Iterator[Block]:
    return parse_outside(text, _LITERAL_BLOCKS, _SYNTAX)


FORMAT = Format(parse_blocks, _LITERAL_BLOCKS)
