"""Adjusts the bounds of an excerpt, because the privacy gate cannot detect half a credential."""

import functools

from penline.text.document import Document
from penline_models.privacy import redaction
from penline_models.privacy.redaction import CUT_MARGIN_CHARACTERS

# The text around a window's bounds is constant while the user types.
_align_start_cached = functools.lru_cache(maxsize=8)(redaction.align_excerpt_start)
_align_end_cached = functools.lru_cache(maxsize=8)(redaction.align_excerpt_end)


def find_excerpt_start(document: Document, start: int) -> int:
    """Return the first offset from `start` that splits no credential from itself or its label."""
    offset = max(start - CUT_MARGIN_CHARACTERS, 0)
    text = document.read_raw_text(offset, start + CUT_MARGIN_CHARACTERS)
    return offset + _align_start_cached(text, start - offset)


def find_excerpt_end(document: Document, end: int) -> int:
    """Return the last offset up to `end` that splits no credential."""
    if end >= len(document):
        return len(document)
    offset = max(end - CUT_MARGIN_CHARACTERS, 0)
    text = document.read_raw_text(offset, end + CUT_MARGIN_CHARACTERS)
    return offset + _align_end_cached(text, end - offset)
