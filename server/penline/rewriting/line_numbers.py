"""Formats line numbers for a note."""

_MAX_RANGE_COUNT = 30


def format_line_numbers(line_numbers: list[int]) -> str:
    """Return a phrase such as "lines 1-3, 7" for the non-empty `line_numbers`."""
    ranges: list[tuple[int, int]] = []
    for number in sorted(set(line_numbers)):
        is_consecutive = bool(ranges) and ranges[-1][1] == number - 1
        ranges.append((ranges.pop()[0] if is_consecutive else number, number))
    labels = [str(first) if first == last else f"{first}-{last}" for first, last in ranges]
    noun = "line" if len(set(line_numbers)) == 1 else "lines"
    phrase = f"{noun} {', '.join(labels[:_MAX_RANGE_COUNT])}"
    omitted_count = len(labels) - _MAX_RANGE_COUNT
    return f"{phrase} and {omitted_count:,} more ranges" if omitted_count > 0 else phrase
