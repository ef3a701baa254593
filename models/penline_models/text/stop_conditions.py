"""Finds the end of a sentence, paragraph, line or code block in generated text."""

import re

from penline_models.api import CompletionExtent
from penline_models.text.sentences import CONTEXT_CHARACTERS, iter_sentence_ends

_CLOSING_PUNCTUATION = re.compile(r"[^\w\s]+(?= *\n)")
_NEXT_LINE = re.compile(r"(?P<line_breaks>\n\s*\n|\n)(?P<indent>[ \t]*)(?P<code>\S.*)")


def find_extent_end(extent: CompletionExtent, before: str, text: str) -> int | None:
    """Return the offset in `text` at which `extent` ends, or `None` if that is not yet known."""
    first_character = re.search(r"\S" if extent in ("line", "block") else r"\w", text)
    if extent in ("sentence", "paragraph") and (punctuation := _CLOSING_PUNCTUATION.match(text)):
        return punctuation.end()
    if not first_character:
        return None
    if extent == "block":
        return _find_block_end(before, text, first_character.end())
    if extent == "sentence":
        return _find_sentence_end(before, text, first_character.end())
    separator_pattern = re.compile(r"\n" if extent == "line" else r"\n[ \t]*\n")
    separator = separator_pattern.search(text, first_character.end())
    return separator.start() if separator else None


def _find_sentence_end(before: str, text: str, start: int) -> int | None:
    """Return the first sentence end or line end after `start` that more text cannot remove."""
    context = before[-CONTEXT_CHARACTERS:]
    full_text = context + text
    ends = iter_sentence_ends(full_text, len(context) + start, len(full_text) - 1)
    sentence_end = next((end - len(context) for end in ends), None)
    line_end = text.find("\n", start, sentence_end)
    return sentence_end if line_end < 0 else line_end


def _find_block_end(before: str, text: str, start: int) -> int | None:
    """Return the offset after `start` at which the code leaves the block at the cursor.

    If the cursor's line already has code, the block ends at the next line with the same indent,
    which it includes only if that line closes a bracket. Otherwise it ends at a blank line before
    the same indent. A smaller indent always ends it.
    """
    line_prefix = before[before.rfind("\n") + 1 :]
    first_line = (line_prefix + text).lstrip("\n").partition("\n")[0]
    block_indent = len(first_line) - len(first_line.lstrip())
    starts_mid_line = bool(line_prefix.strip())
    for line in _NEXT_LINE.finditer(text, start):
        indent = len(line["indent"])
        if indent == block_indent and starts_mid_line and line["code"][0] in ")]}":
            return line.end() if line.end() < len(text) else None
        is_after_blank_line = len(line["line_breaks"]) > 1
        is_next_block = indent == block_indent and (starts_mid_line or is_after_blank_line)
        if indent < block_indent or is_next_block:
            return line.start()
    return None
