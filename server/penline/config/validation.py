"""Validation of the settings from one source, and merging of several sources."""

from collections.abc import Iterable
from enum import Enum
from typing import Any

from pydantic import ValidationError

from penline.config.json_schema import get_setting_schemas
from penline.config.schema_text import (
    describe_allowed_values,
    get_schema_variants,
    suggest_close_match,
)
from penline.config.settings import MERGED_TABLE_KEYS, Settings
from penline.errors import ProblemHandler, ServerErrorCode
from penline_models.errors import Problem, create_problem

SettingsLayer = dict[str, Any]
"""The valid settings of one source."""

USER_ONLY = frozenset(
    {
        "model",
        "rewrite_model",
        "device",
        "precision",
        "threads",
        "look_ahead",
        "idle_minutes",
        "server_url",
        "server_timeout",
    }
)
CONFIG_FILE_ONLY = frozenset({"idle_minutes"})


class SourceTrust(Enum):
    """The trust level of a source. A member's value is the keys that the source may not set."""

    CONFIG_FILE = frozenset[str]()
    USER = CONFIG_FILE_ONLY
    PROJECT = USER_ONLY


def validate_settings(
    values: object, source: str, trust: SourceTrust, on_problem: ProblemHandler
) -> SettingsLayer:
    """Return the valid settings in `values`, and pass `on_problem` one problem for each other."""
    if not isinstance(values, dict):
        if values:
            on_problem(
                create_problem(
                    ServerErrorCode.SETTING_INVALID,
                    "{source}: settings must be a table of keys and values, but got {type_name}.",
                    source=source,
                    type_name=type(values).__name__,
                )
            )
        return {}
    layer = {}
    for key, value in values.items():
        if key not in Settings.model_fields:
            on_problem(_create_unknown_key_problem(source, key))
        elif key in trust.value:
            on_problem(_create_forbidden_key_problem(source, key))
        elif value is not None:
            try:
                layer[key] = getattr(Settings.model_validate({key: value}), key)
            except ValidationError:
                on_problem(_create_invalid_value_problem(source, key, value))
    return layer


def _create_unknown_key_problem(source: str, key: str) -> Problem:
    return create_problem(
        ServerErrorCode.SETTING_UNKNOWN,
        "{source}: `{key}` is not a setting.{hint}",
        source=source,
        key=key,
        hint=suggest_close_match(key, Settings.model_fields),
    )


def _create_forbidden_key_problem(source: str, key: str) -> Problem:
    allowed_sources = "config.toml" if key in CONFIG_FILE_ONLY else "config.toml or editor settings"
    return create_problem(
        ServerErrorCode.SETTING_NOT_ALLOWED,
        "{source}: `{key}` is not allowed in this source. Set it in your {allowed_sources}.",
        source=source,
        key=key,
        allowed_sources=allowed_sources,
    )


def _create_invalid_value_problem(source: str, key: str, value: object) -> Problem:
    """The message omits `value`, which can be document text or a URL with a password."""
    schema = get_setting_schemas()[key]
    variants = get_schema_variants(schema)
    choices = [choice for variant in variants for choice in variant.get("enum", ())]
    return create_problem(
        ServerErrorCode.SETTING_INVALID,
        "{source}: `{key}` must be {allowed_values}.{hint}",
        source=source,
        key=key,
        allowed_values=describe_allowed_values(schema),
        hint=suggest_close_match(value, choices),
    )


def merge_layers(layers: Iterable[SettingsLayer]) -> SettingsLayer:
    """Merge `layers`, of which later ones take precedence.

    Tables merge by key, except that a `languages` table with the key `*` replaces earlier ones.
    """
    merged: SettingsLayer = {}
    for layer in layers:
        languages = layer.get("languages", {})
        if "*" not in languages:
            languages = merged.get("languages", {}) | languages
        tables = {key: merged.get(key, {}) | layer.get(key, {}) for key in MERGED_TABLE_KEYS}
        merged |= layer | tables | {"languages": languages}
    return merged
