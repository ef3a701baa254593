"""Rules that exclude secret and ignored files from prompts. Every rule fails closed."""

import functools
import os
import re
from pathlib import Path

from penline.errors import UnreadableOptOutError
from penline.files import ignore_patterns, settings_tables
from penline.files.project_files import iter_ancestor_files, read_opt_out_file
from penline.files.secret_names import is_secret_path

IGNORE_FILE_NAME = ".penlineignore"

# A header matches only if key material follows it, which may be quoted, indented or escaped.
_PRIVATE_KEY = re.compile(
    r"PRIVATE KEY(?: BLOCK)?-----[\s\S]{0,200}?[A-Za-z0-9+/]{20}"
    r"|PuTTY-User-Key-File-\d: |AGE-SECRET-KEY-1[A-Z0-9]{20}"
)
PRIVATE_KEY_MARKERS = ("PRIVATE KEY", "PuTTY-User-Key-File-", "AGE-SECRET-KEY-1")
MAX_KEY_MATCH_LENGTH = 300
"""The maximum number of characters that `contains_private_key` needs to detect a key."""


def contains_private_key(text: str) -> bool:
    has_marker = any(marker in text for marker in PRIVATE_KEY_MARKERS)
    return has_marker and bool(_PRIVATE_KEY.search(text))


def is_excluded(path: Path) -> bool:
    """Return whether `path` matches an exclusion, or an unreadable opt-out might cover it."""
    try:
        return matches_exclusion(path)
    except UnreadableOptOutError:
        return True


def matches_exclusion(path: Path) -> bool:
    """Return whether `path` or its symlink target is secret or matches a `.penlineignore`.

    Raise `UnreadableOptOutError` if a settings file or an ignore file that applies is invalid.
    """
    candidates = dict.fromkeys([Path(os.path.normpath(path)), Path(os.path.realpath(path))])
    if any(map(is_secret_path, candidates)):
        return True
    for candidate in filter(Path.is_absolute, candidates):
        check_settings_files(candidate)
        for ignore_file in iter_ancestor_files(candidate, IGNORE_FILE_NAME):
            patterns = _parse_ignore_file(ignore_file, read_opt_out_file(ignore_file))
            if ignore_patterns.matches_file(patterns, candidate.relative_to(ignore_file.parent)):
                return True
    return False


def check_settings_files(path: Path | None = None) -> None:
    """Raise `UnreadableOptOutError` if `config.toml` or the project file of `path` is invalid."""
    settings_tables.read_user_table()
    if path and (project_file := settings_tables.find_project_file(path)):
        settings_tables.read_project_table(project_file)


@functools.lru_cache(maxsize=64)
def _parse_ignore_file(path: Path, text: str) -> list[ignore_patterns.IgnorePattern]:
    patterns = []
    for line_number, line in enumerate(text.split("\n"), 1):
        try:
            # Matching is case-insensitive, like the file systems of macOS and Windows.
            if pattern := ignore_patterns.parse_pattern(line, ignore_case=True):
                patterns.append(pattern)
        except ignore_patterns.InvalidPatternError as error:
            raise UnreadableOptOutError.create(path, str(error), line_number) from None
    return patterns
