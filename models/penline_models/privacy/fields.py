"""Redacts every text field of a request or a training job, so that a new field is covered too."""

import functools
from collections.abc import Collection
from typing import Any

from pydantic import BaseModel

from penline_models.api import ModelConfig
from penline_models.privacy.redaction import redact_text

IDENTIFIER_FIELDS = frozenset({"kind", "document_key", "pack", "voice", "encoder"})
"""These fields select a type, a cache entry, a pack or a model. They never enter a prompt."""

_MAX_CACHED_CHARACTERS = 10_000
_redact_text_cached = functools.lru_cache(maxsize=256)(redact_text)


def redact_fields[Model: BaseModel](model: Model, skipped_fields: Collection[str] = ()) -> Model:
    """Return `model` with its text redacted at any depth, except in its `skipped_fields`."""
    changed_values = {}
    for name, value in vars(model).items():
        if name not in IDENTIFIER_FIELDS and name not in skipped_fields:
            redacted_value = _redact_value(value)
            if redacted_value != value:
                changed_values[name] = redacted_value
    return model.model_copy(update=changed_values) if changed_values else model


def _redact_value(value: Any) -> Any:
    match value:
        case None | int() | float() | ModelConfig():
            return value
        case str():
            is_cached = len(value) <= _MAX_CACHED_CHARACTERS
            return _redact_text_cached(value) if is_cached else redact_text(value)
        case list() | tuple():
            return type(value)(map(_redact_value, value))
        case BaseModel():
            return redact_fields(value)
    raise TypeError(f"the privacy gate cannot redact a field of type {type(value).__name__}")
