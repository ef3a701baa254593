"""Comments and docstrings in source code, as Pygments tokenizes them."""

import functools
import re
from collections.abc import Iterator
from dataclasses import replace

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, String
from pygments.util import ClassNotFound

from penline.markup.blocks import INDENTATION, Block, Format
from penline.markup.line_parser import LineRange, LineSyntax, parse_lines
from penline.markup.syntax import find_line_start

_LEXER_NAMES = {"shellscript": "bash"}
_COMMENT_TOKENS = (Comment, Comment.Single, Comment.Multiline, Comment.Special, String.Doc)
_LINE_MARKER = re.compile(r"//[/!]?|#+'?|--+(?![-\[])(?: ?[|^])?|;+|%+")
_BLOCK_COMMENT = re.compile(
    r"""(?:/\*[*!]?|<!--|--\[\[|\{-(?!#)\|?|[rRuU]?(?P<quotes>\"\"\"|'''))(?P<body>.*?)"""
    r"""(?:\*/|-->|\]\]|-\}|(?P=quotes))\s*""",
    re.DOTALL,
)
_BLOCK_LEADER = r"[ \t]*(?:\*(?!\S)[ \t]*)?"
_DIRECTIVE = r"""
    [!+$@<] | \#\S | -\*- | %% | [\w.-]+:\S | \w+\[ | [a-z]+(?:-[a-z]+)+(?:$|:|[ ]\S+$)
    | (?i:(?:es|ts|style|ox|swift|kt|deno-|markdown|cpp|no|py)lint|js[hl]int|prettier-|biome-
        |istanbul[ ]|[cv]8[ ]ignore|clang-|noqa|nosec|nosonar|noinspection|shellcheck[ ]|spdx-
        |copyright\b|(?:end)?region\b|pragma\b|iwyu[ ]|lcov_|falls?[ ]?thr|resharper[ ]|webpack\w
        |code[ ]generated[ ]|phpcs|rubocop|codespell|cspell)
    | (?:globals?|exported|export)[ ][\w$]+(?:[:,]|$)
    | (?:type|fmt|ruff|mypy|pyright|pyre|isort|flake8|yapf|vim?|(?:en)?coding|luacheck|lint|typed
        |frozen_string_literal|penline|ignore|ignore_for_file|doctest|cython|Output):
"""
_CODE = r"""
    (?:import|from)[ ][\w.]+(?:$|[ ]import|[ ]as[ ]) | .*[{}]$ | [\w.]+\(.*\)[:;]?$
    | (?:def|class|if|for|while|return|let|var|const)\b.*(?:[;)]|\):)$ | .*[)\]];$
    | (?:\S+[ ]){0,3}[\w.\]]+[ ]?[-+:=!]?=[ ]?[\w"'\[({]
"""
_TAG = r"@(?:param|arg|property|throws|exception|returns?|brief|note|deprecated)\b"
COMMENT_SYNTAX = LineSyntax(
    markup_line=re.compile(rf"(?!{_TAG})(?:{_DIRECTIVE}|{_CODE})", re.VERBOSE),
    literal_opener=re.compile(r">>>|iex>|[@\\](?:example|code)|<pre>|/// \w+$|Output:"),
    item_marker=re.compile(
        r"(?:[-*+•]|\d{1,3}[.)])[ \t]+|(?:TODO|FIXME|NOTE|XXX|HACK|SAFETY)(?:\([^)]*\))?:? +"
        r"|@(?:param|arg|property|throws|exception)(?: +\{.*?\})? +\S+(?: +-)? *"
        rf"|{_TAG}(?: +\{{.*?\}})? *|:\w[^:`]*:(?: +|$)|\*{{0,2}}\w+(?: \([^)]*\))?:(?: +|$)"
    ),
    has_indented_code=True,
    kind="fragment",
)
_DOCSTRING_SYNTAX = replace(
    COMMENT_SYNTAX,
    markup_line=re.compile(
        rf":(?:type|rtype|vartype)\b|\w+(?:,[ ]\w+)*[ ]:[ ]|{_CODE}", re.VERBOSE
    ),
    classifier_language="restructuredtext",
)
_PYTHON_LITERALS = (
    r"""#.*|(?P<quotes>\"\"\"|''')(?:\\.|.|\n)*?(?:(?P=quotes)|\Z)"""
    r"""|"(?:[^"\\\n]|\\(?s:.))*+"?|'(?:[^'\\\n]|\\(?s:.))*+'?"""
)
_C_LITERALS = (
    r"//.*|/\*(?s:.*?)(?:\*/|\Z)|\"\"\"(?s:.*?)(?:\"\"\"|\Z)"
    r'|R"(?P<delimiter>\w{0,16})\((?s:.*?)(?:\)(?P=delimiter)"|\Z)'
    r"""|"(?:[^"\\\n]|\\(?s:.))*+"?|'(?:[^'\\\n]|\\(?s:.))*+'?"""
)
_JAVASCRIPT_LITERALS = (
    rf"{_C_LITERALS}|(?:[=(,:\[!&|?>]|return) ?/(?![/*])(?:[^/\\\[\n]|\\.|\[[^\]\n]*+\])++/"
    r"|`(?:[^`\\$]|\\(?s:.)|\$(?!\{)|\$\{(?:[^{}`]|`[^`\n]*+`|\{[^{}`]*+\})*+\})*+`"
    # Only the lexer can find the end of a more deeply nested template literal.
    r"|`(?s:.*)"
)
_MULTILINE_CONSTRUCTS = {
    "python": _PYTHON_LITERALS,
    "go": rf"{_C_LITERALS}|`[^`]*+`?",
    **dict.fromkeys(("c", "cpp", "java"), _C_LITERALS),
    **dict.fromkeys(("javascript", "typescript"), _JAVASCRIPT_LITERALS),
}
_DOCSTRING_OWNER = re.compile(r"(?:\A|:|#.*)\s*\Z")
_DOCSTRING_LOOKBEHIND_CHARACTERS = 200


def create_format(language: str) -> Format:
    """Return the format of `language`. It has no prose if Pygments has no lexer for it."""
    try:
        lexer = get_lexer_by_name(_LEXER_NAMES.get(language, language), startinline=True)
    except ClassNotFound:
        return Format(lambda text: [], multiline_constructs=None)
    pattern = _MULTILINE_CONSTRUCTS.get(language)
    constructs = re.compile(pattern) if pattern else None
    return Format(functools.partial(_parse_blocks, lexer), constructs)


def _parse_blocks(lexer: Lexer, text: str) -> Iterator[Block]:
    lines: list[LineRange] = []
    marker = ""
    for start, end in _iter_comments(lexer, text):
        line_start = find_line_start(text, start)
        starts_line = not text[line_start:start].strip()
        marker_match = _LINE_MARKER.match(text, start, end)
        new_marker = marker_match[0] if marker_match else ""
        if lines and not (starts_line and new_marker == marker and line_start == lines[-1][1] + 1):
            yield from parse_line_comments(text, lines, marker)
            lines = []
        marker = new_marker
        if not marker:
            yield from _parse_block_comment(text, start, end)
        elif starts_line:
            lines.append((line_start, end))
        else:
            # A comment after code cannot be wrapped.
            blocks = parse_line_comments(text, [(start, end)], marker)
            yield from (block._replace(kind="title") for block in blocks)
    yield from parse_line_comments(text, lines, marker)


def parse_line_comments(text: str, lines: list[LineRange], marker: str) -> Iterator[Block]:
    """Yield the blocks of consecutive comment `lines` that each start with `marker`."""
    leader = rf"[ \t]*{re.escape(marker)}[ \t]*"
    return parse_lines(text, lines, replace(COMMENT_SYNTAX, leader=leader))


def _iter_comments(lexer: Lexer, text: str) -> Iterator[LineRange]:
    """Yield the range of each block comment, docstring and line of a line comment."""
    ranges: list[LineRange] = []
    # Many lexers end a line comment only at a line ending.
    for start, token_type, value in lexer.get_tokens_unprocessed(text + "\n"):
        if token_type in _COMMENT_TOKENS:
            is_adjacent = bool(ranges) and ranges[-1][1] == start
            ranges.append((ranges.pop()[0] if is_adjacent else start, start + len(value)))
    for start, end in ranges:
        comment = text[start:end]
        if _LINE_MARKER.match(comment.lstrip()):
            for line in re.finditer(r"\S.*", comment):
                yield start + line.start(), start + line.end()
        else:
            yield end - len(comment.lstrip()), end


def _parse_block_comment(text: str, start: int, end: int) -> Iterator[Block]:
    match = _BLOCK_COMMENT.fullmatch(text, start, end)
    if not match:
        return
    if match["quotes"]:
        preceding_text = text[max(start - _DOCSTRING_LOOKBEHIND_CHARACTERS, 0) : start]
        # Pygments also reports a string that starts a line in an argument list.
        if not _DOCSTRING_OWNER.search(preceding_text.rstrip("rRuU").rstrip()):
            return
        syntax = replace(_DOCSTRING_SYNTAX, leader=INDENTATION)
    else:
        syntax = replace(COMMENT_SYNTAX, leader=_BLOCK_LEADER)
    # The delimiter is replaced with the indentation that aligns its text with the next lines.
    body_start, body_end = match.span("body")
    prefix_length = min(start - find_line_start(text, start), _DOCSTRING_LOOKBEHIND_CHARACTERS)
    indentation = " " * (prefix_length if match["quotes"] else prefix_length + len("/*"))
    body = indentation + text[body_start:body_end]
    shift = body_start - len(indentation)
    lines = [line.span() for line in re.finditer(r"^.*", body, re.MULTILINE)]
    for block in parse_lines(body, lines, syntax):
        markup = tuple(span.shift(shift) for span in block.markup)
        yield block._replace(start=block.start + shift, end=block.end + shift, markup=markup)
