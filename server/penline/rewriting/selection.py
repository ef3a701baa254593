"""Resolves a cursor or a selection to the prose paragraphs that it covers."""

import bisect
import re
from dataclasses import dataclass

from penline.config.settings import Settings
from penline.errors import RequestRejectedError, ServerErrorCode
from penline.markup.paragraphs import Paragraph, iter_paragraphs
from penline.markup.parsing import find_parse_range
from penline.markup.structure import extract_structure
from penline.markup.syntax import find_line_end, find_line_start
from penline.rewriting.diff import Edit, apply_edits, shift_edits
from penline.text.document import NEWLINE, Document

MAX_SELECTION_CHARACTERS = 500_000
MAX_PARAGRAPH_CHARACTERS = 20_000
NO_PROSE_MESSAGE = (
    "The selection contains no prose to rewrite. Code, tables and markup are never changed."
)
_CONTEXT_CHARACTERS = 8000
"""The text on each side of a selection that determines its wrap width and its quote style."""
_LETTER = re.compile(r"[^\W\d_]")


@dataclass(frozen=True)
class Selection:
    offset: int
    text: str
    """The source text from the start of the first paragraph to the end of the last."""
    paragraph_ranges: list[tuple[Paragraph, int, int]]
    """Each paragraph, with the start and end of the selected range in its `text`."""
    language: str
    context: str
    """The parsed part of the document, in which the paragraphs' offsets are given."""
    context_paragraphs: list[Paragraph]
    line_starts: list[int]
    """The offset of each line of `context`."""
    first_line_number: int
    skipped_line_numbers: list[int]
    """The selected lines that contain letters but no prose."""

    def get_line_numbers(self, paragraph: Paragraph, indices: list[int]) -> list[int]:
        """Return the document's 1-based line number at each of the `indices` in `paragraph`."""
        offsets = map(paragraph.get_offset, indices)
        rows = (bisect.bisect_right(self.line_starts, offset) - 1 for offset in offsets)
        return [self.first_line_number + row for row in rows]

    def find_unsafe_edits(self, edit_groups: list[list[Edit]]) -> list[int]:
        """Return the indices of the `edit_groups` that change more than prose when reparsed."""
        expected_structure = extract_structure(self.context, self.language)
        text_start = self.paragraph_ranges[0][0].start
        safe_edits: list[Edit] = []
        unsafe_indices = []
        pending_ranges = [range(len(edit_groups))]
        while pending_ranges:
            indices = pending_ranges.pop()
            edits = safe_edits + [edit for index in indices for edit in edit_groups[index]]
            edited_text = apply_edits(self.context, shift_edits(edits, text_start))
            if extract_structure(edited_text, self.language) == expected_structure:
                safe_edits = edits
            elif len(indices) == 1:
                unsafe_indices.append(indices[0])
            else:
                middle = len(indices) // 2
                pending_ranges += [indices[middle:], indices[:middle]]
        return unsafe_indices


def select_prose(
    document: Document, start: int, end: int, language: str, settings: Settings
) -> Selection:
    """Select the prose from `start` to `end`, or the cursor's paragraph if they are equal."""
    if end - start > MAX_SELECTION_CHARACTERS:
        raise RequestRejectedError(
            ServerErrorCode.INPUT_TOO_LARGE,
            "A rewrite accepts up to {max_characters:,} characters, but the selection has "
            "{character_count:,}. Select less text.",
            max_characters=MAX_SELECTION_CHARACTERS,
            character_count=end - start,
        )
    full_text = document.read_raw_text(0, len(document))
    window_start, window_end = find_parse_range(
        full_text, start - _CONTEXT_CHARACTERS, end + _CONTEXT_CHARACTERS, language
    )
    text = full_text[window_start:window_end]
    start, end = start - window_start, end - window_start
    is_cursor = start == end
    if is_cursor:
        # Use the whole line, because the cursor may be in a leader or in trailing whitespace.
        start, end = find_line_start(text, start), find_line_end(text, end)
    all_paragraphs = list(iter_paragraphs(text, language, settings.wrap_width))
    paragraphs = [
        paragraph for paragraph in all_paragraphs if paragraph.start < end and start < paragraph.end
    ]
    _validate_paragraphs(paragraphs)
    if is_cursor:
        paragraph_ranges = [(paragraph, 0, len(paragraph.text)) for paragraph in paragraphs]
    else:
        paragraph_ranges = [
            (paragraph, paragraph.get_text_index(start), paragraph.get_text_index(end))
            for paragraph in paragraphs
        ]
    line_starts = [0, *(match.end() for match in NEWLINE.finditer(text))]
    first_line_number = document.get_position(window_start).line + 1
    skipped_rows = _list_skipped_rows(text, line_starts, start, end, paragraphs)
    return Selection(
        offset=window_start + paragraphs[0].start,
        text=text[paragraphs[0].start : paragraphs[-1].end],
        paragraph_ranges=paragraph_ranges,
        language=language,
        context=text,
        context_paragraphs=all_paragraphs,
        line_starts=line_starts,
        first_line_number=first_line_number,
        skipped_line_numbers=[first_line_number + row for row in skipped_rows],
    )


def _list_skipped_rows(
    text: str, line_starts: list[int], start: int, end: int, paragraphs: list[Paragraph]
) -> list[int]:
    """Return the indices of the lines in `start:end` that have letters outside all `paragraphs`."""

    def get_rows(range_start: int, range_end: int) -> range:
        first_row = bisect.bisect_right(line_starts, range_start) - 1
        return range(first_row, bisect.bisect_left(line_starts, range_end))

    prose_rows = {
        row for paragraph in paragraphs for row in get_rows(paragraph.start, paragraph.end)
    }
    line_ends = [*line_starts[1:], len(text)]
    return [
        row
        for row in get_rows(start, end)
        if row not in prose_rows
        and _LETTER.search(text, max(line_starts[row], start), min(line_ends[row], end))
    ]


def _validate_paragraphs(paragraphs: list[Paragraph]) -> None:
    if not paragraphs:
        raise RequestRejectedError(ServerErrorCode.NO_PROSE, NO_PROSE_MESSAGE)
    max_length = max(len(paragraph.raw) for paragraph in paragraphs)
    if max_length >= MAX_PARAGRAPH_CHARACTERS:
        raise RequestRejectedError(
            ServerErrorCode.INPUT_TOO_LARGE,
            "A paragraph must have fewer than {max_characters:,} characters, but one has at least "
            "{character_count:,}. Split it.",
            max_characters=MAX_PARAGRAPH_CHARACTERS,
            character_count=max_length,
        )
