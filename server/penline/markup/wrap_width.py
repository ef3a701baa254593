"""Detects the column at which a document is hard-wrapped."""

import itertools

from penline.markup.line_classifier import Line, continues_paragraph

_CANDIDATE_WIDTHS = range(36, 133)
_CONVENTIONAL_WIDTHS = (72, 79, 80, 88, 100, 120)
_RECENT_LINE_COUNT = 40
_MIN_PROSE_LINE_SPACES = 4
_AVERAGE_WORD_COLUMNS = 6
_MATCH_TOLERANCE_COLUMNS = 3
_MIN_MATCH_COUNT = 2
_MIN_MATCH_FRACTION = 0.55
_MIN_MATCHES_PER_OVERFLOW = 3
_OVERFLOW_TOLERANCE_COLUMNS = 12
_MIN_CONCLUSIVE_BREAK_COUNT = 4


def detect_wrap_width(lines: list[Line]) -> int | None:
    """Return the wrap width that is most consistent with the line breaks in `lines`.

    Return 0 if the text is not hard-wrapped, and `None` if the evidence is insufficient.
    """
    prose_lines = [
        line for line in lines if line.is_prose and line.text.count(" ") >= _MIN_PROSE_LINE_SPACES
    ]
    width_ranges = _list_width_ranges(lines, prose_lines)[-_RECENT_LINE_COUNT:]
    width, match_count = _select_width(width_ranges)
    if match_count < _MIN_MATCH_COUNT:
        has_long_line = any(line.column_count > _CANDIDATE_WIDTHS.stop for line in prose_lines)
        is_unwrapped = has_long_line or len(width_ranges) >= _MIN_CONCLUSIVE_BREAK_COUNT
        return 0 if is_unwrapped else None
    overflowing_lines = [
        line
        for line in prose_lines[-_RECENT_LINE_COUNT:]
        if line.column_count > width + _OVERFLOW_TOLERANCE_COLUMNS
    ]
    has_enough_matches = match_count >= _MIN_MATCH_FRACTION * len(width_ranges)
    has_few_overflows = match_count >= _MIN_MATCHES_PER_OVERFLOW * len(overflowing_lines)
    return width if has_enough_matches and has_few_overflows else 0


def _list_width_ranges(lines: list[Line], prose_lines: list[Line]) -> list[range]:
    """For each mid-sentence break, return the widths that fit its line but not the next word."""
    width_ranges = []
    for line, next_line in itertools.pairwise(lines):
        if (
            next_line.text.strip()
            and continues_paragraph(line, next_line)
            and not line.ends_sentence
        ):
            joined_width = line.column_count + 1 + len(next_line.text.split()[0])
            width_ranges.append(range(line.column_count, joined_width))
    ends_with_prose = bool(prose_lines) and prose_lines[-1] is lines[-1]
    if len(width_ranges) == 1 and ends_with_prose and not lines[-1].ends_sentence:
        # In a new document, also count the break before the cursor, whose next word is unknown.
        column_count = lines[-1].column_count
        width_ranges.append(range(column_count, column_count + _AVERAGE_WORD_COLUMNS))
    return width_ranges


def _select_width(width_ranges: list[range]) -> tuple[int, int]:
    """Return the most frequent width in `width_ranges`, and how many match it within tolerance.

    A tie resolves to a conventional width, or else to the median.
    """
    votes = dict.fromkeys(_CANDIDATE_WIDTHS, 0)
    for width_range in width_ranges:
        start = max(width_range.start, _CANDIDATE_WIDTHS.start)
        stop = min(width_range.stop, _CANDIDATE_WIDTHS.stop)
        for width in range(start, stop):
            votes[width] += 1
    max_votes = max(votes.values())
    if max_votes == 0:
        return 0, 0
    tied_widths = [width for width, vote_count in votes.items() if vote_count == max_votes]
    median_width = tied_widths[len(tied_widths) // 2]
    best_width = next(
        (width for width in _CONVENTIONAL_WIDTHS if width in tied_widths), median_width
    )
    matching_ranges = [
        width_range
        for width_range in width_ranges
        if width_range.start <= best_width + _MATCH_TOLERANCE_COLUMNS
        and width_range.stop > best_width - _MATCH_TOLERANCE_COLUMNS
    ]
    return best_width, len(matching_ranges)
