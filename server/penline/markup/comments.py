"""Detects whether a cursor in source code is inside a comment or a docstring."""

import functools
import re

from penline.text import languages

_STRING_LITERAL = r""""(?:[^"\\]|\\.)*(?:"|$)|'(?:[^'\\]|\\.)*'|`[^`]*`"""
_C_BLOCK_DELIMITERS = ("/*", "*/")
_BLOCK_DELIMITERS = {"html": ("<!--", "-->"), "css": _C_BLOCK_DELIMITERS, "lua": ("--[[", "]]")}
_DOCSTRING_OPENER = re.compile(r'(?:\A\s*|:[ \t]*\n\s*)[rR]?"""\Z')
_DOCSTRING_LOOKBEHIND_CHARACTERS = 200


def is_in_comment(prefix: str, language: str) -> bool:
    """Return whether `prefix`, the text before the cursor, ends in a comment or a docstring."""
    marker = languages.get_comment_marker(language)
    if marker:
        line = prefix[prefix.rfind("\n") + 1 :]
        if any(match["marker"] for match in _compile_comment_scanner(marker).finditer(line)):
            return True
    if language == "python":
        return _is_in_docstring(prefix)
    if language in _BLOCK_DELIMITERS:
        return _is_in_block_comment(prefix, *_BLOCK_DELIMITERS[language])
    return marker in ("//", "--") and _is_in_block_comment(prefix, *_C_BLOCK_DELIMITERS)


def _is_in_docstring(prefix: str) -> bool:
    quotes_start = prefix.rfind('"""')
    if quotes_start < 0:
        return False
    quotes_end = quotes_start + len('"""')
    return bool(_DOCSTRING_OPENER.search(prefix[:quotes_end][-_DOCSTRING_LOOKBEHIND_CHARACTERS:]))


def _is_in_block_comment(prefix: str, opener: str, closer: str) -> bool:
    opener_start = prefix.rfind(opener)
    if opener_start <= prefix.rfind(closer):
        return False
    # An opener that directly follows a word is part of a path, as in "src/*".
    previous_character = prefix[opener_start - 1 : opener_start]
    return not previous_character.strip(" \t\n({;>")


@functools.cache
def _compile_comment_scanner(marker: str) -> re.Pattern[str]:
    """Return a pattern that skips string literals and captures `marker` outside them."""
    return re.compile(rf"{_STRING_LITERAL}|(?<![$:{{])(?P<marker>{re.escape(marker)})")
