"""Reversible redaction, for a rewrite or a draft, whose output must contain the credential."""

import itertools
import re
from collections import Counter

from penline_models.api import Passage
from penline_models.privacy.redaction import PLACEHOLDER, find_credentials

_ALIAS_STEM = "REDACTED"
_ALIAS = re.compile(rf"{_ALIAS_STEM}\d+")


class CredentialAliases:
    """Replaces each credential in `passages` with a protected word, such as REDACTED1."""

    def __init__(self, passages: list[Passage]) -> None:
        # The passages are searched together, because a label can end the previous passage.
        self._source_text = "\n".join(passage.text for passage in passages)
        self._credentials = find_credentials(self._source_text)
        used_aliases = set(_ALIAS.findall(self._source_text))
        aliases = (f"{_ALIAS_STEM}{number}" for number in itertools.count(1))
        self._unused_aliases = (alias for alias in aliases if alias not in used_aliases)
        self._values_by_alias: dict[str, str] = {}
        self.passages: list[Passage] = []
        offset = 0
        for passage in passages:
            self.passages.append(self._redact_passage(passage, offset))
            offset += len(passage.text) + 1

    def restore_credentials(self, output: str, required_passages: list[Passage]) -> str | None:
        """Return `output` with its credentials, or `None` if the model altered a placeholder.

        Each alias in `required_passages` must occur exactly once.
        """
        alias_counts = Counter(_ALIAS.findall(output))
        for passage in required_passages:
            for alias in _ALIAS.findall(passage.text):
                if alias in self._values_by_alias and alias_counts[alias] != 1:
                    return None
        restored_text = _ALIAS.sub(
            lambda match: self._values_by_alias.get(match[0], match[0]), output
        )
        markers = [PLACEHOLDER, _ALIAS_STEM.lower()] if self._values_by_alias else [PLACEHOLDER]
        for marker in markers:
            if restored_text.lower().count(marker) > self._source_text.lower().count(marker):
                return None
        return restored_text

    def _redact_passage(self, passage: Passage, offset: int) -> Passage:
        """Redact `passage`, which starts at `offset` in the source text."""
        text = passage.text
        protected_ranges = passage.protected_ranges
        for credential in reversed(self._credentials):
            start = max(credential.start - offset, 0)
            end = min(credential.end - offset, len(passage.text))
            if start >= end:
                continue
            alias = next(self._unused_aliases)
            self._values_by_alias[alias] = text[start:end]
            text = text[:start] + alias + text[end:]
            protected_ranges = _protect_replacement(protected_ranges, start, end, len(alias))
        if text == passage.text:
            return passage
        # An alias can be longer than its value, so the copy is not validated for length.
        return passage.model_copy(update={"text": text, "protected_ranges": protected_ranges})


def _protect_replacement(
    ranges: list[tuple[int, int]], start: int, end: int, new_length: int
) -> list[tuple[int, int]]:
    """Return `ranges` after `start:end` is replaced, merging those it overlaps into one range."""
    shift = new_length - (end - start)
    merged_start, merged_end = start, end
    new_ranges = []
    for range_start, range_end in ranges:
        if range_end <= start:
            new_ranges.append((range_start, range_end))
        elif range_start >= end:
            new_ranges.append((range_start + shift, range_end + shift))
        else:
            merged_start, merged_end = min(merged_start, range_start), max(merged_end, range_end)
    return sorted([*new_ranges, (merged_start, merged_end + shift)])
