"""Conversion of a code suggestion to the indentation style of its document."""

import re

_INDENTED_LINE = re.compile(r"^(\t|  )[ \t]*[^\s*]", re.MULTILINE)
_INDENT = re.compile(r"^[ \t]+", re.MULTILINE)
_BLOCK_OPENER = re.compile(r"(?:[:{(\[]|=>|\b(?:do|then|else|begin))\s*\Z")
_BLOCK_OPENER_SEARCH_CHARACTERS = 40


def opens_block(line: str) -> bool:
    """Return whether `line` is blank or ends with a token that opens a block."""
    line_end = line[-_BLOCK_OPENER_SEARCH_CHARACTERS:]
    return not line.strip() or bool(_BLOCK_OPENER.search(line_end))


def reindent_suggestion(suggestion: str, line_prefix: str, text_before: str) -> str:
    """Indent `suggestion` with tabs or spaces, whichever most lines of `text_before` use."""
    is_mid_line = bool(line_prefix.strip())
    if is_mid_line and "\n" not in suggestion:
        return suggestion
    indents = _INDENTED_LINE.findall(text_before)
    if not indents:
        return suggestion
    uses_tabs = 2 * indents.count("\t") > len(indents)
    if uses_tabs:
        old_unit, new_unit = " " * _detect_indent_width(suggestion), "\t"
    else:
        old_unit, new_unit = "\t", " " * _detect_indent_width(text_before)
    # Leading whitespace is not indentation if the suggestion starts in the middle of a line.
    start = suggestion.index("\n") if is_mid_line else 0
    reindented = _INDENT.sub(lambda match: match[0].replace(old_unit, new_unit), suggestion[start:])
    return suggestion[:start] + reindented


def _detect_indent_width(text: str) -> int:
    widths = {len(indent) for indent in _INDENT.findall(text) if "\t" not in indent}
    return 2 if any(width % 4 == 2 for width in widths) else 4
