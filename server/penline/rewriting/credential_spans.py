"""Makes each credential one protected span, because the privacy gate cannot detect a fragment."""

from collections.abc import Iterable

from penline.markup.protected_spans import ProtectedSpan

CREDENTIAL_KIND = "credential"


def clip_ranges(ranges: Iterable[tuple[int, int]], start: int, end: int) -> list[tuple[int, int]]:
    """Return the parts of `ranges` that lie within `start:end`."""
    return [
        (max(range_start, start), min(range_end, end))
        for range_start, range_end in ranges
        if range_start < end and range_end > start
    ]


def merge_credential_spans(
    spans: Iterable[ProtectedSpan], credential_ranges: list[tuple[int, int]]
) -> list[ProtectedSpan]:
    """Return `spans` with each credential merged into the spans that it overlaps.

    A credential inside a span's `inner_range` is left for the call on that range.
    """
    spans = list(spans)
    inner_ranges = [span.inner_range for span in spans if span.inner_range]
    spans += [
        ProtectedSpan(CREDENTIAL_KIND, start, end)
        for start, end in credential_ranges
        if not any(inner[0] <= start and end <= inner[1] for inner in inner_ranges)
    ]
    merged_spans: list[ProtectedSpan] = []
    for span in sorted(spans, key=lambda span: span.start):
        if merged_spans and span.start < merged_spans[-1].end:
            previous = merged_spans.pop()
            span = ProtectedSpan(CREDENTIAL_KIND, previous.start, max(previous.end, span.end))
        merged_spans.append(span)
    return merged_spans
