"""reStructuredText and Sphinx. Docutils parses the blocks, and runs no built-in directive."""

import itertools
import re
import threading
from collections.abc import Iterator
from typing import Any

from docutils import frontend, nodes, utils
from docutils.parsers import rst
from docutils.parsers.rst import directives, states

from penline.markup.blocks import Block, BlockKind, Format, iter_pattern_spans

_SILENT_REPORT_LEVEL = 5
_ADMONITION = re.compile(
    r"attention|caution|danger|error|hint|important|note|tip|warning|seealso|todo|epigraph"
    r"|highlights|pull-quote|compound|glossary|impl-detail"
)
_VERSION_NOTE = re.compile(r"version-?(?:added|changed|removed)|deprecated(?:-removed)?")
_PROSE_CONTAINER = re.compile(
    r"admonition|topic|sidebar|figure|container|only|list-table|hlist|tabs?|group-tab|tab-(?:set"
    r"|item)|dropdown|card|grid(?:-item(?:-card)?)?|describe|option|envvar|confval|object"
    r"|(?:py|c|cpp|js|rst|std|http):.+|(?:auto)?(?:module|class|function|method|attribute|data"
    r"|exception|property|decorator|classmethod|staticmethod)"
)
_DIRECTIVE_NAME = re.compile(r"(?<![\w.+:-])(\w[\w.+:-]{0,200}?) ?::(?!\S)")
_OPTION_LINE = re.compile(r":[\w -]+:(?: |$)")
_HEADER = re.compile(r"(?:[A-Z][\w-]*:(?: .*)?\n(?:[ \t]+\S.*\n)*){2}")
_OTHER_LINE_SEPARATOR = re.compile("[\v\f\x1c-\x1e\x85\u2028\u2029]")
_INLINE_MARKUP = re.compile(
    r"""
    (?P<break>(?<![\s:])::\Z|\s::\Z)
    | \\. | (?<![\w`])(?P<code>``(?=\S)(?:[^`]|`(?!`)){1,2000}+`{2,}+)
    | (?<![\w`])(?::[\w:.+-]{1,60}:|_)?`(?=\S)[^`]{1,2000}+`(?:__?|:[\w:.+-]{1,60}:)?
    | (?P<citation>\[[\w\#*.-]{1,60}\]_) | (?<!\w)\|(?=\S)[^|]{1,200}+\|_{0,2}
    | (?<![\w*])(?P<marker>\*\*?)(?P<emphasis_text>[^\s*][^*]{0,2000}+)(?<=\S)(?P=marker)
    | (?<![\w.+-])[^\W_]++(?:[-.+_][^\W_]++)*+__?(?!\w)
    """,
    re.VERBOSE | re.DOTALL,
)
_SKIPPED_NODES = (nodes.table, nodes.system_message, nodes.substitution_definition)
_PARSER_LOCK = threading.Lock()
"""Docutils shares its directive registry and its nested state machines between parsers."""


class _TextInliner(states.Inliner):
    """Skips the inline parser of Docutils, which reports no offsets and runs role functions."""

    def init_customizations(self, settings: Any) -> None:
        pass

    def adjust_uri(self, uri: str) -> str:
        return uri

    def parse(self, text: str, lineno: int, memo: Any, parent: Any) -> Any:
        return [nodes.Text(text)], []


class _Directive(rst.Directive):
    """Replaces every directive. It parses the content only if that is known to be prose."""

    has_content = True

    def run(self) -> list[nodes.Node]:
        name = self.name.lower()
        container = nodes.container()
        if name == "math":
            math_block = nodes.math_block(self.block_text.rstrip())
            math_block.line = self.lineno
            return [math_block]
        # `content` includes the arguments and the options, which precede the first blank line.
        lines = list(self.content)
        starts_on_marker_line = self.content_offset < self.lineno
        if _ADMONITION.fullmatch(name):
            start = 0
        elif _VERSION_NOTE.fullmatch(name):
            start = 1
        elif _PROSE_CONTAINER.fullmatch(name):
            start = [*lines, ""].index("") if starts_on_marker_line else 0
        else:
            return []
        while start < len(lines) and _OPTION_LINE.match(lines[start]):
            start += 1
        self.state.nested_parse(self.content[start:], self.content_offset + start, container)
        return [container]


def parse_blocks(text: str) -> Iterator[Block]:
    lines = text.split("\n")
    offsets = list(itertools.accumulate((len(line) + 1 for line in lines), initial=0))
    for kind, row, source in _iter_sources(_parse_document(text)):
        source_lines = source.split("\n")
        last_row = row + len(source_lines) - 1
        if not 0 <= row <= last_row < len(lines):
            continue
        # Docutils expands tabs, so the first line is located by its words.
        words = source_lines[0].split()
        line_words = list(re.finditer(r"\S+", lines[row]))[-len(words) :]
        if not words or [word[0] for word in line_words] != words:
            continue
        start, end = offsets[row] + line_words[0].start(), offsets[last_row + 1] - 1
        yield Block(kind, start, end, tuple(iter_pattern_spans(_INLINE_MARKUP, text, start, end)))


def _parse_document(text: str) -> nodes.document:
    settings = frontend.get_default_settings(rst.Parser)
    settings.report_level = settings.halt_level = _SILENT_REPORT_LEVEL
    settings.file_insertion_enabled = settings.raw_enabled = False
    settings.line_length_limit = len(text) * settings.tab_width
    document = utils.new_document("", settings)
    parser = rst.Parser(rfc2822=bool(_HEADER.match(text)), inliner=_TextInliner())
    with _PARSER_LOCK:
        for name in set(_DIRECTIVE_NAME.findall(text)):
            directives.register_directive(name.lower(), _Directive)
        parser.parse(_OTHER_LINE_SEPARATOR.sub(" ", text), document)
    return document


def _iter_sources(parent: nodes.Element) -> Iterator[tuple[BlockKind, int, str]]:
    """Yield the kind, the first row and the source text of each block below `parent`."""
    for index, node in enumerate(parent.children):
        if not isinstance(node, nodes.Element) or isinstance(node, _SKIPPED_NODES):
            continue
        row = (node.line or 0) - 1
        if isinstance(node, nodes.paragraph):
            is_item = isinstance(parent, nodes.list_item | nodes.field_body | nodes.description)
            yield "fragment" if is_item else "paragraph", row, node.rawsource
        elif isinstance(node, nodes.title):
            # The line number of a title is that of its underline.
            yield "underlined_title", row - 1, node.rawsource
        elif isinstance(node, nodes.math_block):
            yield "math", row, node.rawsource
        elif not _is_metadata(parent, index):
            yield from _iter_sources(node)


def _is_metadata(parent: nodes.Element, index: int) -> bool:
    """Return whether the child at `index` is a field list that opens a document or a section."""
    if not isinstance(parent, nodes.document | nodes.section):
        return False
    return isinstance(parent[index], nodes.field_list) and all(
        isinstance(parent[sibling_index], nodes.PreBibliographic)
        for sibling_index in reversed(range(index))
    )


# Every block that spans a blank line is indented, except a simple table or a quoted literal block.
_UNINDENTED_BLOCKS = re.compile(
    r"^=++(?: ++=++)++ *\r?\n(?s:.*?)(?:^=[= ]*+\r?\n(?=\r?\n|\Z)|\Z)|::\r?\n\r?\n\S", re.MULTILINE
)
FORMAT = Format(parse_blocks, _UNINDENTED_BLOCKS)
