"""Computes, applies and formats word-level diffs."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from rapidfuzz.distance import LCSseq

# A token includes its leading space. A separate space would match anywhere and fragment the diff.
_TOKEN = re.compile(r" ?[\w'’]+| ?\S|\r\n|\s")

SegmentKind = Literal["same", "removed", "added"]
_SEGMENT_TEMPLATES = {"same": "{}", "removed": "[-{}-]", "added": "{{+{}+}}"}


class Edit(NamedTuple):
    start: int
    end: int
    text: str


class DiffBlock(NamedTuple):
    is_equal: bool
    old_start: int
    old_end: int
    new_start: int
    new_end: int


def iter_diff_blocks(old_tokens: list[str], new_tokens: list[str]) -> Iterator[DiffBlock]:
    """Yield alternating blocks of equal and changed tokens."""
    # difflib is unsuitable here, because it takes cubic time on repetitive input.
    matching_blocks = LCSseq.opcodes(old_tokens, new_tokens).as_matching_blocks()
    old_index = new_index = 0
    for old_start, new_start, length in matching_blocks:
        if (old_start, new_start) != (old_index, new_index):
            yield DiffBlock(False, old_index, old_start, new_index, new_start)
        old_index, new_index = old_start + length, new_start + length
        if length > 0:
            yield DiffBlock(True, old_start, old_index, new_start, new_index)


def compute_edits(old_text: str, new_text: str, offset: int = 0) -> list[Edit]:
    """Return the edits that turn `old_text`, which starts at `offset`, into `new_text`."""
    old_tokens, new_tokens = _TOKEN.findall(old_text), _TOKEN.findall(new_text)
    edits = []
    for block in iter_diff_blocks(old_tokens, new_tokens):
        old_segment = "".join(old_tokens[block.old_start : block.old_end])
        new_segment = "".join(new_tokens[block.new_start : block.new_end])
        end = offset + len(old_segment)
        if not block.is_equal:
            common_space_count = min(
                len(segment) - len(segment.lstrip(" ")) for segment in (old_segment, new_segment)
            )
            edits.append(Edit(offset + common_space_count, end, new_segment[common_space_count:]))
        offset = end
    return edits


def iter_segments(text: str, edits: Iterable[Edit]) -> Iterator[tuple[SegmentKind, str]]:
    """Yield the non-empty segments of the diff that the sorted `edits` make to `text`."""
    offset = 0
    for start, end, replacement in [*edits, Edit(len(text), len(text), "")]:
        if unchanged_text := text[offset:start]:
            yield "same", unchanged_text
        if removed_text := text[start:end]:
            yield "removed", removed_text
        if replacement:
            yield "added", replacement
        offset = end


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    return "".join(segment for kind, segment in iter_segments(text, edits) if kind != "removed")


def shift_edits(edits: Iterable[Edit], offset: int) -> list[Edit]:
    return [Edit(offset + start, offset + end, text) for start, end, text in edits]


def format_word_diff(segments: Iterable[tuple[SegmentKind, str]]) -> str:
    """Format `segments` in the notation of `git diff --word-diff`."""
    return "".join(_SEGMENT_TEMPLATES[kind].format(text) for kind, text in segments)
