"""A chunked text buffer. An edit or a read near the last edit costs the same at any size."""

import bisect
import re
from collections.abc import Callable
from typing import NamedTuple

MAX_DOCUMENT_CHARACTERS = 64 * 2**20
NEWLINE = re.compile(r"\r\n?|\n")
_SURROGATE = re.compile("[\ud800-\udfff]")


class TextPosition(NamedTuple):
    """A position whose `column` is in the units of the document's `measure_width`."""

    offset: int
    line: int
    column: int


def normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def replace_surrogates(text: str) -> str:
    """Replace each lone surrogate with U+FFFD, which has the same width in every encoding."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


class Document:
    """A text buffer that preserves its line endings. Offsets count code points."""

    def __init__(
        self, text: str, measure_width: Callable[[str], int] = len, chunk_size: int = 1024
    ) -> None:
        self._measure_width = measure_width
        self._chunk_size = chunk_size
        self._chunks = self._split_into_chunks(replace_surrogates(text)) or [""]
        # Start positions are computed lazily, and an edit invalidates those that follow it.
        self._chunk_starts = [TextPosition(0, 0, 0)]
        self._length = len(text)

    def __len__(self) -> int:
        return self._length

    def read_text(self, start: int, end: int) -> str:
        """Return `read_raw_text(start, end)` with its line endings normalized to LF."""
        return normalize_newlines(self.read_raw_text(start, end))

    def read_raw_text(self, start: int, end: int) -> str:
        """Return the text from `start` to `end`, which are clamped to the document's bounds."""
        start, end = max(start, 0), min(end, self._length)
        if start >= end:
            return ""
        first_index = self._find_chunk_index(start)
        last_index = self._find_chunk_index(end)
        base_offset = self._chunk_starts[first_index].offset
        text = "".join(self._chunks[first_index : last_index + 1])
        return text[start - base_offset : end - base_offset]

    def replace_range(self, start: int, end: int, text: str) -> None:
        # The adjacent chunks are split again too, so that no CRLF crosses a chunk boundary.
        start_index = max(self._find_chunk_index(start) - 1, 0)
        end_index = self._find_chunk_index(end) + 2
        base_offset = self._chunk_starts[start_index].offset
        old_text = "".join(self._chunks[start_index:end_index])
        prefix, suffix = old_text[: start - base_offset], old_text[end - base_offset :]
        new_text = prefix + replace_surrogates(text) + suffix
        self._chunks[start_index:end_index] = self._split_into_chunks(new_text) or [""]
        del self._chunk_starts[start_index + 1 :]
        self._length += len(new_text) - len(old_text)

    def get_offset(self, line: int, column: int) -> int:
        """Convert `line` and `column` to an offset.

        `column` is clamped to the line's length, and rounded down to a character boundary.
        """
        while self._chunk_starts[-1][1:] < (line, column) and self._index_next_chunk():
            pass
        index = bisect.bisect_right(self._chunk_starts, (line, column), key=lambda start: start[1:])
        chunk_start, chunk = self._chunk_starts[index - 1], self._chunks[index - 1]
        newline_count = line - chunk_start.line
        if newline_count > 0:
            lines = NEWLINE.split(chunk, maxsplit=newline_count)
            if len(lines) <= newline_count:
                return self._length
            remaining_text = lines[-1]
        else:
            remaining_text = chunk
            column -= chunk_start.column
        line_text = NEWLINE.split(remaining_text, maxsplit=1)[0]
        prefix_length = bisect.bisect_right(
            range(1, len(line_text) + 1),
            column,
            key=lambda length: self._measure_width(line_text[:length]),
        )
        return chunk_start.offset + len(chunk) - len(remaining_text) + prefix_length

    def get_position(self, offset: int) -> TextPosition:
        index = self._find_chunk_index(offset)
        chunk_start = self._chunk_starts[index]
        prefix = self._chunks[index][: offset - chunk_start.offset]
        return self._advance_position(chunk_start, prefix)

    def _find_chunk_index(self, offset: int) -> int:
        while self._chunk_starts[-1].offset < offset and self._index_next_chunk():
            pass
        return bisect.bisect_right(self._chunk_starts, offset, key=lambda start: start.offset) - 1

    def _index_next_chunk(self) -> bool:
        """Cache the start position of one more chunk. Return `False` if all are cached."""
        cached_count = len(self._chunk_starts)
        if cached_count == len(self._chunks):
            return False
        next_start = self._advance_position(self._chunk_starts[-1], self._chunks[cached_count - 1])
        self._chunk_starts.append(next_start)
        return True

    def _advance_position(self, start: TextPosition, text: str) -> TextPosition:
        """Return the end position of `text`, given that it begins at `start`."""
        normalized_text = normalize_newlines(text)
        newline_count = normalized_text.count("\n")
        column = self._measure_width(normalized_text[normalized_text.rfind("\n") + 1 :])
        if newline_count == 0:
            column += start.column
        return TextPosition(start.offset + len(text), start.line + newline_count, column)

    def _split_into_chunks(self, text: str) -> list[str]:
        """Split `text` into chunks of nearly equal length, without splitting a CRLF."""
        chunk_count = max(len(text) // self._chunk_size, 1)
        chunk_length = len(text) // chunk_count + 1
        chunks = []
        start = 0
        while start < len(text):
            end = start + chunk_length
            if text[end - 1 : end + 1] == "\r\n":
                end += 1
            chunks.append(text[start:end])
            start = end
        return chunks
