"""Classifies each line as prose, which can be reflowed, or as markup, whose line breaks matter."""

import functools
import re
from typing import NamedTuple

from penline.text import languages
from penline_models.text.sentences import ends_with_sentence

TAB_WIDTH = 4
NEVER_MATCHES = "(?!)"
LIST_MARKER = re.compile(r"(?:[-*+•]|\d{1,3}[.)]|#\.|\[\^[^\]]+\]:)[ \t]+(?:\[[ xX]\] )?")

_ITEM_OR_FIELD = re.compile(r"\\item\b|[@:]\w[^:]*:\s|@(?:param|returns?|throws)\b")
_FENCE = re.compile(r"`{3,}(?=[^`]*$)|~{3,}|\$\$(?=\s*$)")
_MARKUP_LINE = re.compile(
    r"""
    \#{1,6}\s | =+\s | ([-=~^*_+#`"'.])\1{2,}\s*$     # headings, their underlines, rules
    | \| | \+[-=] | \.\.(?:\s|$) | >>> | \[[^\]^]+\]:\s | </?[a-zA-Z][\w-]*[\s>] | <!--
    | [A-Z]\w*(?:-\w+)+:\s                            # trailers and mail headers
    | \\(?:\[|\]|(?:begin|end|(?:sub)*section|chapter|label|usepackage|newcommand)\b)
    """,
    re.VERBOSE,
)
_LATEX_ENVIRONMENT_DELIMITER = re.compile(r"\\(?P<command>begin|end)\{(?P<name>[^}]*)\}")
_LATEX_PROSE_ENVIRONMENT = re.compile(
    r"(?:document|abstract|itemize|enumerate|description|quot(?:e|ation)|theorem|lemma|proof"
    r"|definition|remark|corollary|proposition|example|frame|letter)\*?"
)
_DISPLAY_MATH_ENVIRONMENT = "["
_RST_PROSE_DIRECTIVE = re.compile(
    r"\.\. (?:note|warning|tip|hint|important|caution|attention|seealso|admonition)::"
)
_TRAILING_COLON = re.compile(r":[*_`]*\s*$")
_TRAILING_COLON_LOOKBEHIND_CHARACTERS = 8
_HARD_BREAK_SUFFIXES = ("  ", "\\", "<br>", "{", ");")
"""Suffixes that force a line break in markup, or that indicate a line of code."""
_PROSE_LEADER_MARKERS = {"latex": "%+", "restructuredtext": NEVER_MATCHES, "typst": "//"}
_BLOCK_QUOTE_MARKER = ">(?!>>)"
_COMMENT_LEADER_MARKERS = {"//": r"//[/!]?|\*(?= |$)", "": NEVER_MATCHES}


class Line(NamedTuple):
    raw: str
    leader: str
    """The indentation, including any block quote or comment markers."""
    text: str
    is_prose: bool
    starts_item: bool = False
    """Whether the line starts a list item or a field, and so cannot continue a paragraph."""
    continuation_leader: str = ""
    """The leader that the next line of the same paragraph would have."""
    is_literal: bool = False
    """Whether the line is in a literal block, such as fenced code."""

    @property
    def column_count(self) -> int:
        return len(self.raw.rstrip().expandtabs(TAB_WIDTH))

    @property
    def ends_sentence(self) -> bool:
        suffix = self.text[-_TRAILING_COLON_LOOKBEHIND_CHARACTERS:]
        return ends_with_sentence(self.text) or bool(_TRAILING_COLON.search(suffix))


class BlockState(NamedTuple):
    """The parser state between two lines, which identifies the enclosing literal block."""

    fence: str | None = ""
    """The open code fence. It is `None` before the first fence of a mid-document window."""
    environment: str = ""
    """The name of the open LaTeX environment, unless that environment contains prose."""
    literal_indent: int | None = None
    """In reStructuredText, a line whose indentation exceeds this value is literal."""


def classify_lines(
    raw_lines: list[str], language: str, starts_mid_document: bool
) -> tuple[list[Line], BlockState]:
    """Return the classified `raw_lines` and the parser state after the last one."""
    state = BlockState(fence=None if starts_mid_document else "")
    lines = []
    for raw_line, next_raw_line in zip(raw_lines, [*raw_lines[1:], ""], strict=False):
        line, state = classify_line(raw_line, language, state, next_raw_line)
        lines.append(line)
    return lines, state


def classify_line(
    raw_line: str, language: str, state: BlockState, next_raw_line: str = ""
) -> tuple[Line, BlockState]:
    """Return the classified `raw_line` and the parser state after it."""
    leader_match = _compile_leader_pattern(language).match(raw_line)
    if not leader_match:
        return Line(raw_line, "", raw_line, is_prose=False), state
    leader = leader_match[0]
    text = raw_line[len(leader) :]
    if language == "restructuredtext":
        is_literal, state = _update_rst_state(len(leader), text, state)
    elif language == "latex":
        is_literal, state = _update_latex_state(text, state)
    else:
        is_literal, state = _update_fence_state(text, state, next_raw_line)
    has_table_columns = " | " in text or "    " in text.rstrip()
    if is_literal or has_table_columns or _MARKUP_LINE.match(text):
        return Line(raw_line, leader, text, is_prose=False, is_literal=is_literal), state
    list_marker = LIST_MARKER.match(text)
    line = Line(
        raw_line,
        leader,
        text,
        is_prose=True,
        starts_item=bool(list_marker or _ITEM_OR_FIELD.match(text)),
        continuation_leader=leader + " " * len(list_marker[0]) if list_marker else leader,
    )
    return line, state


def may_start_line(line_prefix: str, language: str) -> bool:
    """Return whether a line that starts with `line_prefix` would continue a prose paragraph.

    A word such as "-", "1." or "#" becomes markup when it moves to the start of a line.
    """
    placeholder = "x"
    line, _ = classify_line(f"{line_prefix} {placeholder}", language, BlockState())
    is_only_leader = line.text == placeholder
    return line.is_prose and not (line.starts_item or is_only_leader or line.text.startswith("#"))


def continues_paragraph(previous_line: Line, line: Line) -> bool:
    """Return whether `line` can continue the paragraph of `previous_line`, ignoring lengths."""
    follows_prose = previous_line.is_prose and previous_line.text.strip()
    if not follows_prose or not line.is_prose or line.starts_item:
        return False
    if previous_line.raw.endswith(_HARD_BREAK_SUFFIXES):
        return False
    if line.leader == previous_line.continuation_leader:
        return True
    has_same_markers = line.leader.split() == previous_line.leader.split()
    # A list item allows any hanging indent, and a paragraph allows a first-line indent.
    return has_same_markers and (previous_line.starts_item or not line.leader or not line.text)


@functools.cache
def _compile_leader_pattern(language: str) -> re.Pattern[str]:
    """Return the pattern of a line's leader. In source code, only a comment line matches it."""
    if language in languages.PROSE_LANGUAGES:
        markers = _PROSE_LEADER_MARKERS.get(language, _BLOCK_QUOTE_MARKER)
        return re.compile(rf"[ \t]*(?:(?:{markers})[ \t]*)*")
    comment_marker = languages.get_comment_marker(language)
    markers = _COMMENT_LEADER_MARKERS.get(comment_marker, f"{re.escape(comment_marker)}+")
    return re.compile(rf"[ \t]*(?:{markers})[ \t]*")


def _update_fence_state(
    text: str, state: BlockState, next_raw_line: str
) -> tuple[bool, BlockState]:
    """Return whether `text` is part of a fenced block, and the parser state after it."""
    fence_match = _FENCE.match(text)
    if not fence_match:
        return bool(state.fence), state
    fence = fence_match[0]
    has_info_string = text.strip() != fence
    if state.fence:
        is_closing = not has_info_string and fence.startswith(state.fence)
    else:
        # In an unknown state, a fence that precedes a blank line is assumed to close a block.
        is_closing = state.fence is None and not has_info_string and not next_raw_line.strip()
    open_fence = "" if is_closing else (state.fence or fence)
    return True, state._replace(fence=open_fence)


def _update_latex_state(text: str, state: BlockState) -> tuple[bool, BlockState]:
    """Return whether the LaTeX line `text` is literal, and the parser state after it."""
    environment = state.environment
    for command, name in _LATEX_ENVIRONMENT_DELIMITER.findall(text):
        if command == "begin" and not environment and not _LATEX_PROSE_ENVIRONMENT.fullmatch(name):
            environment = name
        elif command == "end" and name == environment:
            environment = ""
    if text.startswith(("\\[", "\\]")) and environment in ("", _DISPLAY_MATH_ENVIRONMENT):
        environment = "" if "\\]" in text else _DISPLAY_MATH_ENVIRONMENT
    # Text that is reflowed after a trailing comment would become part of that comment.
    has_comment = "%" in text.replace("\\%", "")
    is_literal = bool(state.environment or environment) or has_comment
    return is_literal, state._replace(environment=environment)


def _update_rst_state(indent: int, text: str, state: BlockState) -> tuple[bool, BlockState]:
    """Return whether the reStructuredText line `text` is literal, and the parser state after it."""
    if state.literal_indent is not None and (indent > state.literal_indent or not text):
        return True, state
    opens_block = text.rstrip().endswith("::") or text.startswith(".. ")
    opens_literal_block = opens_block and not _RST_PROSE_DIRECTIVE.match(text)
    return False, state._replace(literal_indent=indent if opens_literal_block else None)
