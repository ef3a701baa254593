"""Extracts the text around a cursor, and unwraps its hard-wrapped paragraphs."""

import functools
import itertools
from dataclasses import dataclass
from typing import Literal

from penline.markup import commit_message
from penline.markup.line_classifier import (
    TAB_WIDTH,
    BlockState,
    Line,
    classify_line,
    classify_lines,
    continues_paragraph,
)
from penline.markup.wrap_width import detect_wrap_width
from penline.text import languages
from penline.text.document import NEWLINE, Document
lazy from penline.context import excerpts

_MIN_PREFIX_CHARACTERS = 6000
_WINDOW_STRIDE_CHARACTERS = 2000
_MAX_SUFFIX_CHARACTERS = 1000
_MIN_FULL_LINE_FRACTION = 0.7
"""A line break is attributed to wrapping if its line fills this fraction of the wrap width."""
_WIDTH_HYSTERESIS_COLUMNS = 6
_COMMIT_BODY_COLUMNS = 72


@dataclass(frozen=True)
class WrapState:
    width: int
    column: int
    leader: str


@dataclass(frozen=True)
class CursorView:
    before: str
    after: str
    line_prefix: str
    """The source text from the start of the cursor's line to the cursor."""
    wrap_state: WrapState | None = None
    missing_leader: str = ""
    """The part of the paragraph's leader that a new line still needs before its first word."""


class DocumentWindow:
    """One document's context window. Typing changes only the end of the text before the cursor."""

    def __init__(self, language: str) -> None:
        self._language = language
        self._is_commit = language == languages.COMMIT_LANGUAGE
        self._detected_width = 0
        self._unwrap_width = 0

    def get_view(
        self, document: Document, offset: int, wrap_width: int | Literal["auto"]
    ) -> CursorView:
        prefix, suffix, starts_mid_document = self._read_window(document, offset)
        preceding_text = prefix[: prefix.rfind("\n") + 1]
        line_prefix = prefix[len(preceding_text) :]
        preceding_lines, state, detected_width = _parse_lines(
            preceding_text, self._language, starts_mid_document
        )
        if wrap_width == "auto":
            wrap_width = self._update_detected_width(detected_width)
        is_commit_subject = self._is_commit and not preceding_text
        if not wrap_width or is_commit_subject:
            return CursorView(prefix, suffix, line_prefix)
        if abs(wrap_width - self._unwrap_width) > _WIDTH_HYSTERESIS_COLUMNS:
            self._unwrap_width = wrap_width

        line_suffix, newline, following_text = suffix.partition("\n")
        line, state = classify_line(line_prefix + line_suffix, self._language, state)
        unwrapped_text = _unwrap_lines(
            preceding_text, self._language, starts_mid_document, self._unwrap_width
        )
        leader = line.continuation_leader
        missing_leader = ""
        if preceding_lines and self._should_join_lines(preceding_lines[-1], line, line_prefix):
            if not line.text.strip():
                leader = preceding_lines[-1].continuation_leader
                if leader.startswith(line_prefix):
                    missing_leader = leader[len(line_prefix) :]
            prefix = f"{unwrapped_text.rstrip()} {line_prefix[len(line.leader) :]}"
        else:
            prefix = unwrapped_text + line_prefix
        if newline:
            suffix = line_suffix + self._unwrap_following_text(line, following_text, state)

        wrap_state = None
        if line.is_prose and not line_suffix.strip():
            column = len((line_prefix + missing_leader).expandtabs(TAB_WIDTH))
            wrap_state = WrapState(wrap_width, column, leader)
        return CursorView(prefix, suffix, line_prefix, wrap_state, missing_leader)

    def _read_window(self, document: Document, offset: int) -> tuple[str, str, bool]:
        """Return the text before and after `offset`, and whether the window starts mid-document."""
        stride_count = max(offset - _MIN_PREFIX_CHARACTERS, 0) // _WINDOW_STRIDE_CHARACTERS
        start = stride_count * _WINDOW_STRIDE_CHARACTERS
        if start == 0:
            prefix = document.read_text(0, offset).removeprefix("\ufeff")
        else:
            first_stride = document.read_raw_text(start, start + _WINDOW_STRIDE_CHARACTERS)
            if newline := NEWLINE.search(first_stride):
                start += newline.end()
            prefix = document.read_text(excerpts.find_excerpt_start(document, start), offset)
        end = excerpts.find_excerpt_end(document, offset + _MAX_SUFFIX_CHARACTERS)
        suffix = document.read_text(offset, end)
        if self._is_commit:
            prefix, suffix = commit_message.strip_comments(prefix, suffix)
        return prefix, suffix, start > 0

    def _update_detected_width(self, detected_width: int | None) -> int:
        """Store `detected_width` unless it is `None`, and return the effective wrap width."""
        if detected_width is not None:
            self._detected_width = detected_width
        return self._detected_width or _get_default_width(self._language)

    def _should_join_lines(self, previous_line: Line, line: Line, line_prefix: str) -> bool:
        is_cursor_in_leader = len(line_prefix) < len(line.leader)
        if is_cursor_in_leader or not _is_wrap_break(previous_line, line, self._unwrap_width):
            return False
        # An empty line after a complete sentence may be the end of the paragraph.
        return bool(line.text.strip()) or not previous_line.ends_sentence

    def _unwrap_following_text(
        self, cursor_line: Line, following_text: str, state: BlockState
    ) -> str:
        """Return the text after `cursor_line`, with the rest of its paragraph unwrapped."""
        raw_lines = following_text.split("\n")
        previous_line = cursor_line
        joined_text = ""
        for index, raw_line in enumerate(raw_lines):
            line, state = classify_line(raw_line, self._language, state)
            # The cursor's line can be short during an edit, although its sentence continues.
            continues_sentence = (
                index == 0 and line.text[:1].islower() and continues_paragraph(previous_line, line)
            )
            should_join = continues_sentence or _is_wrap_break(
                previous_line, line, self._unwrap_width
            )
            if not should_join or not line.text.strip():
                return "\n".join([joined_text, *raw_lines[index:]])
            joined_text = f"{joined_text} {line.text.rstrip()}"
            previous_line = line
        return joined_text


def unwrap_text(text: str, language: str) -> str:
    """Return the complete document `text`, unwrapped in the same way as a context window."""
    if not text.endswith("\n"):
        text += "\n"
    _, _, detected_width = _parse_lines(text, language, False)
    wrap_width = detected_width or _get_default_width(language)
    return _unwrap_lines(text, language, False, wrap_width) if wrap_width else text


def _get_default_width(language: str) -> int:
    return _COMMIT_BODY_COLUMNS if language == languages.COMMIT_LANGUAGE else 0


def _is_wrap_break(previous_line: Line, line: Line, wrap_width: int) -> bool:
    """Return whether the break before `line` results from wrapping at `wrap_width`."""
    is_full = previous_line.column_count >= _MIN_FULL_LINE_FRACTION * wrap_width
    return is_full and continues_paragraph(previous_line, line)


# The next two functions run once per new line. Keystrokes within a line hit their caches.
@functools.lru_cache(maxsize=8)
def _parse_lines(
    text: str, language: str, starts_mid_document: bool
) -> tuple[list[Line], BlockState, int | None]:
    """Return the complete lines of `text`, the parser state after them and their wrap width."""
    lines, state = classify_lines(text.split("\n")[:-1], language, starts_mid_document)
    return lines, state, detect_wrap_width(lines)


@functools.lru_cache(maxsize=8)
def _unwrap_lines(text: str, language: str, starts_mid_document: bool, wrap_width: int) -> str:
    lines, _, _ = _parse_lines(text, language, starts_mid_document)
    unwrapped_lines = [lines[0].raw] if lines else []
    for previous_line, line in itertools.pairwise(lines):
        if line.text.strip() and _is_wrap_break(previous_line, line, wrap_width):
            unwrapped_lines[-1] = f"{unwrapped_lines[-1].rstrip()} {line.text}"
        else:
            unwrapped_lines.append(line.raw)
    return "".join(f"{line}\n" for line in unwrapped_lines)
