"""Parses `config.toml` and `.penline.toml`, and rejects a file with an invalid opt-out."""

import difflib
import functools
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from penline.errors import UnreadableOptOutError
from penline.files import ignore_patterns
from penline.files.project_files import iter_ancestor_files, read_opt_out_file
from penline_models import paths

PROJECT_FILE = ".penline.toml"
OPT_OUT_FLAGS = ("enabled", "comments", "other_files")
"""The boolean settings that, when false, send less text to the model."""
OPT_OUT_KEYS = (*OPT_OUT_FLAGS, "languages")

Table = dict[str, Any]

_OPT_OUT_SYNONYMS = ("disabled", "exclude", "ignore", "private")
_MIN_KEY_SIMILARITY = 0.75
_KEYS_WITH_FREE_CONTENT = ("menu", "styles", "prefer", "actions")
"""The other settings whose value can be false, or a table with keys that the user chooses."""


def read_user_table() -> Table:
    """Return the shared table of `config.toml`, or raise `UnreadableOptOutError`."""
    path = paths.get_config_file()
    if not os.path.lexists(path):
        return {}
    return _parse_table(path, read_opt_out_file(path, is_trusted=True))


def find_project_file(document_path: Path) -> Path | None:
    return next(iter_ancestor_files(document_path, PROJECT_FILE), None)


def read_project_table(path: Path) -> Table:
    """Return the shared table of the project file `path`, or raise `UnreadableOptOutError`."""
    return _parse_table(path, read_opt_out_file(path))


def parse_selectors(override: Table) -> tuple[list[ignore_patterns.IgnorePattern], list[str]]:
    """Return the path patterns and language ids of `override`, or raise `ValueError`."""
    lines = _to_string_list(override.get("path", []))
    patterns = [ignore_patterns.parse_pattern(line, ignore_case=False) for line in lines]
    language_ids = _to_string_list(override.get("language", []))
    if not any(patterns) and not language_ids:
        raise ValueError("an override requires `path` or `language`")
    return list(filter(None, patterns)), language_ids


def is_table_array(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _to_string_list(selector: object) -> list[str]:
    items: list[Any] = selector if isinstance(selector, list) else [selector]
    if not all(isinstance(item, str) for item in items):
        raise ValueError("`path` and `language` must each be a string or a list of strings")
    return items


@functools.lru_cache(maxsize=16)
def _parse_table(path: Path, text: str) -> Table:
    try:
        table = tomllib.loads(text)
        fault = next(_iter_faults(table, allows_overrides=path.name == PROJECT_FILE), None)
    except tomllib.TOMLDecodeError as error:
        reason = f"the text is not valid TOML at column {error.colno} ({error.msg})"
        raise UnreadableOptOutError.create(path, reason, error.lineno) from None
    except RecursionError, ValueError:
        reason = "the file is nested too deeply, or has an integer with too many digits"
        raise UnreadableOptOutError.create(path, reason) from None
    if fault:
        key, reason, override_number = fault
        raise UnreadableOptOutError.create(path, reason, _find_key_line(text, key, override_number))
    return table


def _iter_faults(table: Table, allows_overrides: bool) -> Iterator[tuple[str, str, int]]:
    """Yield the key, the reason and the override number (0 if none) of each invalid opt-out."""
    for key, value in table.items():
        if key == "overrides" and allows_overrides and is_table_array(value):
            for override_number, override in enumerate(value, 1):
                for override_key, reason in _iter_override_faults(override):
                    yield override_key, reason, override_number
        elif key_reason := _describe_fault(key, value):
            yield key, key_reason, 0


def _iter_override_faults(override: Table) -> Iterator[tuple[str, str]]:
    for key, value in override.items():
        if key not in ("path", "language") and (reason := _describe_fault(key, value)):
            yield key, reason
    if not override.keys().isdisjoint(OPT_OUT_KEYS):
        try:
            parse_selectors(override)
        except ValueError as error:
            yield "path" if "path" in override else "overrides", str(error)


def _describe_fault(key: str, value: object) -> str | None:
    """Return why `key = value` is an opt-out that cannot apply, or `None` if it is not one."""
    if key in OPT_OUT_FLAGS:
        return None if isinstance(value, bool) else f"`{key}` must be true or false, unquoted"
    if key == "languages":
        if isinstance(value, dict) and all(isinstance(item, bool) for item in value.values()):
            return None
        return "`languages` must be a table that maps language ids to true or false"
    if key in _KEYS_WITH_FREE_CONTENT and not (isinstance(value, dict) and _has_false(value)):
        return None
    if _resembles_opt_out(key, value):
        return f"`{key}` looks like a misspelled or misplaced opt-out, such as `enabled = false`"
    return None


def _has_false(value: object) -> bool:
    return any(map(_has_false, value.values())) if isinstance(value, dict) else value is False


def _resembles_opt_out(key: str, value: object) -> bool:
    known_names = (*OPT_OUT_KEYS, *_OPT_OUT_SYNONYMS)
    if value is False or difflib.get_close_matches(
        key.lower(), known_names, 1, _MIN_KEY_SIMILARITY
    ):
        return True
    tables = value if isinstance(value, list) else [value]
    return any(
        _resembles_opt_out(*entry)
        for table in tables
        if isinstance(table, dict)
        for entry in table.items()
    )


def _find_key_line(text: str, key: str, override_number: int) -> int | None:
    """Return the line of `key` in the table `override_number`. `tomllib` keeps no positions."""
    headers = re.finditer(r"^[ \t]*\[\[[ \t]*overrides", text, re.MULTILINE)
    table_offsets = [0, *(header.start() for header in headers)]
    start = table_offsets[override_number] if override_number < len(table_offsets) else 0
    key_pattern = re.compile(
        rf"""^[^#\n]*?(?<![\w-]){re.escape(key)}["' \t]*[=.\]]""", re.MULTILINE
    )
    match = key_pattern.search(text, start)
    return text.count("\n", 0, match.start()) + 1 if match else None
