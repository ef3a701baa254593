"""Markdown and its dialects. markdown-it-py parses the blocks, with a rule for each extension."""

import itertools
import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.parser_block import RuleFuncBlockType
from markdown_it.rules_block import StateBlock, html_block
from markdown_it.token import Token
from mdit_py_plugins.deflist import deflist_plugin
from mdit_py_plugins.footnote import footnote_plugin

from penline.markup.blocks import Block, BlockKind, Format
from penline.markup.formats.markdown_inline import BRACES, TAG, parse_markup
from penline.markup.syntax import FRONT_MATTER

_LEADER = r"[ \t>]*"
_CONTENT_INDENT_COLUMNS = 4
_MAX_NESTING_DEPTH = 40
_FRONT_MATTER = re.compile(FRONT_MATTER, re.MULTILINE)
_RAW_TAG_NAMES = "pre|script|style|textarea"
_CODE_SHORTCODES = "highlight|raw|comment|code|codeblock|mermaid|math|katex|capture"
_LITERAL_BLOCK = rf"""
    \{{[{{%][<%-]?[ ]*(?P<shortcode>{_CODE_SHORTCODES})\b(?s:.*?)
        (?:(?:/|end)[ ]?(?P=shortcode)\b.*|\Z)
    | <(?P<element>svg|math|code|table|CodeBlock)\b(?![^\n]*(?:/>|</(?P=element)>))
        (?s:.*?)(?:</(?P=element)>.*|\Z)
    | \{{/\*(?s:.*?)(?:\*/.*|\Z)
    | (?:import[ ](?:[{{*'"]|\w+(?:,|[ ]from[ ]['"])|type[ ]\{{)
        |export[ ](?:const|let|var|function|default|class|async|[{{*]))
        .*(?:\n(?:[ \t]*\S.*|[ \t\r]*(?=\n+[ \t}})\]])))*+
"""
_MATH_BLOCK = r"""
    \$\$(?:[^$]|\$(?!\$))++\$\$ | \\\[(?:[^\\]|\\[^\[\]])*+\\\]
    | \\begin\{(?P<environment>[\w*]{1,40})\}(?s:.*?)(?:\\end\{(?P=environment)\}|\Z)
"""
_MATH_LINES = re.compile(
    rf"(?:{_MATH_BLOCK})(?:[ ]*(?:\{{.*\}}|\(\S+\)))?[ \t]*$", re.MULTILINE | re.VERBOSE
)
_DIRECTIVE_LINES = re.compile(
    rf"""
    (?:{_LITERAL_BLOCK}
    | :::[ ]\w+(?:\.\w+)+(?:\n[ \t]+\S.*)*+ | :{{3,}}.*(?:\n:[\w-]+:.*)*+ | ///(?:[ ].*)?
    | -+8<-+.* | \*\[[^\]\n]+\]:.* | \[![\w-]+\].* | \([\w:.-]+\)= | %[ ].* | \+[-=:+]{{3,}}.*
    | (?:(?:{TAG}|{BRACES})[ \t]*)++
    )[ \t]*$
    """,
    re.MULTILINE | re.VERBOSE,
)
_RAW_HTML_OPENER = re.compile(rf"<(?:[!?]|(?:{_RAW_TAG_NAMES})\b)", re.IGNORECASE)
_INDENTED_CONTAINER = re.compile(r"""(?:!!!|\?\?\?\+?) ?[\w"]|===[+!]{0,2} +["']""")
_ADMONITION_FENCE = re.compile(
    r"(?P<fence>`{3,})\{(?:note|tip|hint|warning|important|caution|attention|danger|admonition"
    r"|seealso)\}.*(?:\n:[\w-]+:.*)*"
)
_TABLE_LINE = re.compile(r"^[ \t>]*(?:\||-{3,}+(?: ++-{3,}+)+ *$)", re.MULTILINE)
_TASK_MARKER = re.compile(r"\[[ xX]\][ \xa0]+")
_HEADING_MARKER = re.compile(r"#+[ \t]+")
_PASTED_LIST_MARKER = re.compile(r"^[ \t]*(?:•[ \t\xa0]|[-*+]\xa0)", re.MULTILINE)
_MULTILINE_CONSTRUCTS = re.compile(
    rf"""
    {FRONT_MATTER}
    | ^(?P<fence>`{{3,}}+(?=[^`\n]*$)|~{{3,}}+)(?s:.*?)(?:^[ ]{{0,3}}(?P=fence)[`~]*[ \t]*\r?$|\Z)
    # Only the parser can tell if an unindented line ends an indented fence, so match the rest.
    | ^(?:[ ]{{1,3}}|[ ]*(?:[-*+]|\d+[.)])[ ]+)(?P<nested_fence>`{{3,}}+(?=[^`\n]*$)|~{{3,}}+).*
        (?:(?:\n(?:[ \t].*|\r?$))*?\n[ \t]+(?P=nested_fence)[`~]*[ \t]*\r?$|(?s:.*))
    | ^[ ]*(?:<!--(?s:.*?)(?:-->|\Z) | <\?(?s:.*?)(?:\?>|\Z) | <!\[CDATA\[(?s:.*?)(?:\]\]>|\Z)
        | (?i:<(?:{_RAW_TAG_NAMES})\b(?s:.*?)(?:</(?:{_RAW_TAG_NAMES})>|\Z))
        | {_LITERAL_BLOCK} | {_MATH_BLOCK} | {TAG} | {BRACES})
    """,
    re.MULTILINE | re.VERBOSE,
)


def parse_blocks(text: str) -> Iterator[Block]:
    front_matter = _FRONT_MATTER.match(text)
    body_start = front_matter.end() if front_matter else 0
    # A pasted list has other markers, which are replaced with text of the same length.
    body = _PASTED_LIST_MARKER.sub(lambda match: match[0][:-2] + "- ", text[body_start:])
    lines = body.split("\n")
    offsets = list(itertools.accumulate((len(line) + 1 for line in lines), initial=body_start))
    tokens: list[Token] = []
    _PARSER.block.parse(body, _PARSER, {}, tokens)
    for index, token in enumerate(tokens):
        if not token.map:
            continue
        first_row, end_row = token.map
        if token.type == "math":
            yield Block("math", offsets[first_row] + token.meta["column"], offsets[end_row] - 1)
        if token.type != "inline" or not token.content.strip():
            continue
        kind = _get_block_kind(tokens[max(index - 2, 0)], tokens[index - 1])
        if not kind or _TABLE_LINE.search(token.content):
            continue
        content_lines = token.content.split("\n")
        last_row = first_row + len(content_lines) - 1
        first_column = _find_column(lines[first_row], content_lines[0], kind)
        if first_column < 0:
            continue
        start = offsets[first_row] + first_column
        end = start + len(token.content) if kind == "title" else offsets[last_row + 1] - 1
        if kind == "fragment" and (task_marker := _TASK_MARKER.match(text, start, end)):
            start = task_marker.end()
        yield Block(kind, start, end, parse_markup(text, start, end), _LEADER)


def _get_block_kind(container: Token, opener: Token) -> BlockKind | None:
    """Return the kind of the inline content of `opener`, or `None` for a table cell."""
    if opener.type == "heading_open":
        return "title" if opener.markup.startswith("#") else "underlined_title"
    if opener.type == "dt_open":
        return "title"
    if opener.type != "paragraph_open":
        return None
    return "fragment" if container.type in ("list_item_open", "dd_open") else "paragraph"


def _find_column(line: str, content: str, kind: BlockKind) -> int:
    marker = _HEADING_MARKER.search(line) if kind == "title" else None
    if marker and line.startswith(content, marker.end()):
        return marker.end()
    return line.rfind(content.strip())


def _get_content_start(state: StateBlock, row: int) -> int:
    return state.bMarks[row] + state.tShift[row]


def _create_lines_rule(token_type: str, pattern: re.Pattern[str]) -> RuleFuncBlockType:
    """Return a rule that consumes the lines that `pattern` matches as one token."""

    def parse_lines(state: StateBlock, row: int, end_row: int, is_silent: bool) -> bool:
        start = _get_content_start(state, row)
        match = pattern.match(state.src, start, state.eMarks[end_row - 1])
        if match and not is_silent:
            state.line = row + match[0].count("\n") + 1
            token = state.push(token_type, "", 0)
            token.map = [row, state.line]
            token.meta = {"column": start - state.src.rfind("\n", 0, start) - 1}
        return bool(match)

    return parse_lines


def _parse_raw_html(state: StateBlock, row: int, end_row: int, is_silent: bool) -> bool:
    """Parse only verbatim HTML as an HTML block, since other elements contain prose."""
    is_raw = _RAW_HTML_OPENER.match(state.src, _get_content_start(state, row))
    return bool(is_raw) and html_block(state, row, end_row, is_silent)


def _parse_indented_container(state: StateBlock, row: int, end_row: int, is_silent: bool) -> bool:
    """Parse an MkDocs admonition or content tab, whose content is indented."""
    if not _INDENTED_CONTAINER.match(state.src, _get_content_start(state, row)):
        return False
    if not is_silent:
        outer_indent = state.blkIndent
        state.blkIndent = state.sCount[row] + _CONTENT_INDENT_COLUMNS
        content_end = row + 1
        while content_end < end_row and (
            state.isEmpty(content_end) or state.sCount[content_end] >= state.blkIndent
        ):
            content_end += 1
        _parse_content(state, row + 1, content_end)
        state.blkIndent = outer_indent
    return True


def _parse_admonition_fence(state: StateBlock, row: int, end_row: int, is_silent: bool) -> bool:
    """Parse a MyST admonition, which is a fence that contains Markdown."""
    opener = _ADMONITION_FENCE.match(state.src, _get_content_start(state, row))
    if opener and not is_silent:
        content_start = content_end = min(row + opener[0].count("\n") + 1, end_row)
        while content_end < end_row:
            line = state.src[_get_content_start(state, content_end) : state.eMarks[content_end]]
            if line.startswith(opener["fence"]) and not line.strip("` "):
                break
            content_end += 1
        _parse_content(state, content_start, content_end)
        state.line = min(content_end + 1, end_row)
    return bool(opener)


def _parse_content(state: StateBlock, start_row: int, end_row: int) -> None:
    outer_line_max, state.lineMax = state.lineMax, end_row
    state.push("container_open", "", 1)
    state.md.block.tokenize(state, start_row, end_row)
    state.push("container_close", "", -1)
    state.lineMax, state.line = outer_line_max, end_row


def _create_parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"maxNesting": _MAX_NESTING_DEPTH})
    parser.enable("table").disable("html_block").use(footnote_plugin).use(deflist_plugin)
    rules = {
        "raw_html": _parse_raw_html,
        "indented_container": _parse_indented_container,
        "admonition_fence": _parse_admonition_fence,
        "math": _create_lines_rule("math", _MATH_LINES),
        "directive": _create_lines_rule("directive", _DIRECTIVE_LINES),
    }
    for name, rule in rules.items():
        interrupted_blocks = ["paragraph", "reference", "blockquote", "list"]
        parser.block.ruler.before("fence", name, rule, {"alt": interrupted_blocks})
    # The rule cache is built lazily, which is not thread-safe.
    parser.block.ruler.getRules("")
    return parser


_PARSER = _create_parser()
FORMAT = Format(parse_blocks, _MULTILINE_CONSTRUCTS)
