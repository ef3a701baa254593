"""Finds the parts of a commit message file that git discards."""

import re

from penline.text.document import Document

_MAX_MESSAGE_CHARACTERS = 20_000
_LOOKAHEAD_CHARACTERS = 1000
_SCISSORS_LINE = re.compile(r"^\S+ -+ >8 -+$|^diff --git ", re.MULTILINE)
_GIT_HINT = re.compile(r"^(?P<marker>\S{1,3}) (?:Please enter |On branch |-+ >8 )", re.MULTILINE)
_DISCARDED_LINE_START = re.compile(r"^#|^diff --git ", re.MULTILINE)


def is_discarded(document: Document, offset: int) -> bool:
    """Return whether `offset` is in a comment, or in the diff that `git commit -v` appends."""
    if offset > _MAX_MESSAGE_CHARACTERS:
        return True
    prefix = document.read_text(0, offset)
    suffix = document.read_text(offset, offset + _LOOKAHEAD_CHARACTERS)
    text_to_line_end = prefix + suffix.partition("\n")[0]
    line = text_to_line_end[prefix.rfind("\n") + 1 :]
    is_comment = line.startswith(_detect_comment_marker(prefix + suffix))
    return is_comment or bool(_SCISSORS_LINE.search(text_to_line_end))


def find_message_end(text: str) -> int:
    """Return the offset of git's first hint or its diff, or `len(text)` if there is neither."""
    matches = (pattern.search(text) for pattern in (_GIT_HINT, _SCISSORS_LINE))
    return min((match.start() for match in matches if match), default=len(text))


def strip_comments(prefix: str, suffix: str) -> tuple[str, str]:
    """Remove comment lines and the diff from the cursor's `prefix` and `suffix`."""
    marker = _detect_comment_marker(prefix + suffix)
    if scissors_line := _SCISSORS_LINE.search(suffix):
        suffix = suffix[: scissors_line.start()]
    comment_line = re.compile(rf"^{re.escape(marker)}.*\n?", re.MULTILINE)
    line_suffix, newline, following_text = suffix.partition("\n")
    stripped_suffix = line_suffix + newline + comment_line.sub("", following_text)
    return comment_line.sub("", prefix), stripped_suffix


def truncate_at_comment(suggestion: str, line_prefix: str) -> str:
    """Truncate `suggestion`, which follows `line_prefix`, at the first line that git discards."""
    full_text = line_prefix + suggestion
    match = _DISCARDED_LINE_START.search(full_text)
    return full_text[len(line_prefix) : match.start()] if match else suggestion


def _detect_comment_marker(text: str) -> str:
    """Infer `core.commentChar` from git's hints in `text`. The default is "#"."""
    hint = _GIT_HINT.search(text)
    if not hint:
        return "#"
    marker = hint["marker"]
    is_word_or_bullet = marker[0].isalnum() or marker in "-*"
    return "#" if is_word_or_bullet else marker
