"""Aligns a rewrite with its source, from which most of its tokens are copied."""

from collections.abc import Sequence
from typing import NamedTuple

_MAX_MATCH_LENGTH = 6
_MAX_SKIPPED_TOKENS = 6


class SourcePosition(NamedTuple):
    position: int
    """The index of the source token that would be copied next."""
    copied_run_length: int
    """The number of consecutive tokens that were just copied. It is 0 inside an edit."""


class SourceAligner:
    def __init__(self, source_ids: Sequence[int]) -> None:
        self._source_ids = tuple(source_ids)
        self._positions: dict[tuple[int, ...], SourcePosition] = {(): SourcePosition(0, 1)}

    def get_position(self, output_ids: tuple[int, ...]) -> SourcePosition:
        if output_ids not in self._positions:
            previous = self.get_position(output_ids[:-1])
            self._positions[output_ids] = self._align_last_token(previous, output_ids)
        return self._positions[output_ids]

    def _align_last_token(
        self, previous: SourcePosition, output_ids: tuple[int, ...]
    ) -> SourcePosition:
        source_ids, (position, run_length) = self._source_ids, previous
        if run_length and source_ids[position : position + 1] == output_ids[-1:]:
            return SourcePosition(position + 1, run_length + 1)
        for length in range(min(_MAX_MATCH_LENGTH, len(output_ids)), 0, -1):
            ends = range(length, len(source_ids) + 1)
            if length == 1:  # one token is weak evidence, so it must match just ahead
                ends = range(position + 1, position + _MAX_SKIPPED_TOKENS + 1)
            matches = [
                end for end in ends if source_ids[end - length : end] == output_ids[-length:]
            ]
            if matches:
                return SourcePosition(min(matches, key=lambda end: abs(end - position)), length)
        return SourcePosition(position, 0)
