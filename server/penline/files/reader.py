"""Lists and reads the user's files, and rejects excluded ones."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from penline.errors import (
    EXCLUDED_FILE_MESSAGE,
    InputError,
    ProblemHandler,
    ServerErrorCode,
    UnreadableOptOutError,
)
from penline.files import exclusions, settings_comments
from penline.files.settings_tables import PROJECT_FILE
from penline.text import languages
from penline.text.document import normalize_newlines
from penline_models.errors import create_problem
lazy from penline.files import git_ignore

_MAX_FILE_MEGABYTES = 256
MAX_FILE_BYTES = _MAX_FILE_MEGABYTES * 2**20


def decode_text(content: bytes, source_name: str) -> str:
    """Decode `content` as UTF-8. `source_name` identifies the input in error messages."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(
            ServerErrorCode.ENCODING_INVALID,
            "{source_name} is not UTF-8 text. Save it as UTF-8.",
            source_name=source_name,
        ) from None
    if "\0" in text:
        raise InputError(
            ServerErrorCode.ENCODING_INVALID,
            "{source_name} contains NUL bytes, so it is binary or UTF-16. Save it as UTF-8.",
            source_name=source_name,
        )
    return text


def parse_json_line(line: str, location: str) -> object:
    """Parse one line of JSON Lines input. `location` identifies it in error messages."""
    try:
        return json.loads(line)
    except ValueError, RecursionError:
        raise InputError(
            ServerErrorCode.SYNTAX_INVALID,
            "{location} is not valid JSON. Expected one object per line.",
            location=location,
        ) from None


def read_document(path: Path) -> str:
    """Return the text of `path` with LF line endings.

    Raise `InputError` if the file is excluded, too large, unreadable or contains a private key,
    or if an opt-out that might cover it cannot be read.
    """
    if exclusions.matches_exclusion(path.absolute()):
        raise InputError(
            ServerErrorCode.FILE_EXCLUDED,
            "{path}: {reason}",
            path=path,
            reason=EXCLUDED_FILE_MESSAGE,
        )
    try:
        size_bytes = path.stat().st_size
        if size_bytes > MAX_FILE_BYTES:
            raise InputError(
                ServerErrorCode.INPUT_TOO_LARGE,
                "{path} has {size_bytes:,} bytes, which is over the limit of {max_megabytes} MB.",
                path=path,
                size_bytes=size_bytes,
                max_megabytes=_MAX_FILE_MEGABYTES,
            )
        text = normalize_newlines(decode_text(path.read_bytes(), str(path)))
    except OSError as error:
        raise InputError(
            ServerErrorCode.FILE_UNREADABLE, "{path}: {reason}.", path=path, reason=error.strerror
        ) from None
    if exclusions.contains_private_key(text):
        raise InputError(
            ServerErrorCode.PRIVATE_KEY_FOUND,
            "{path} contains a private key, so Penline never reads it.",
            path=path,
        )
    settings_comments.check_document_opt_outs(text, path)
    return text


def check_standard_input(text: str = "") -> None:
    """Raise `InputError` if `text` or the working directory has an unreadable opt-out."""
    exclusions.check_settings_files(Path.cwd() / PROJECT_FILE)
    settings_comments.check_document_opt_outs(normalize_newlines(text), "Standard input")


def iter_files(
    path: Path, should_skip: Callable[[Path], bool] = lambda path: False
) -> Iterator[Path]:
    """Yield `path` if it is a file, or else the non-hidden files under it, recursively.

    `should_skip` filters both files and subdirectories.
    """
    if not path.is_dir() and not should_skip(path):
        yield path
    for directory, subdirectory_names, file_names in os.walk(path):
        subdirectory_names[:] = [
            name
            for name in sorted(subdirectory_names)
            if not _is_hidden(name) and not should_skip(Path(directory, name))
        ]
        for name in sorted(file_names):
            file_path = Path(directory, name)
            if not _is_hidden(name) and file_path.is_file() and not should_skip(file_path):
                yield file_path


def is_document(path: Path) -> bool:
    """Return whether `path` has the suffix of a supported prose or code language."""
    return bool(path.suffix) and languages.is_language_enabled(languages.detect_language(path), {})


def iter_unignored_files(path: Path, on_skipped: ProblemHandler) -> Iterator[Path]:
    """Like `iter_files`, but skip what git ignores or an unreadable opt-out might cover.

    Each skipped path is reported to `on_skipped`.
    """
    ignored_paths = _find_ignored_paths(path)

    def should_skip(candidate: Path) -> bool:
        if candidate in ignored_paths:
            on_skipped(
                create_problem(
                    ServerErrorCode.FILE_EXCLUDED, "{path}: git ignores it.", path=candidate
                )
            )
            return True
        try:
            if not candidate.is_dir():
                exclusions.matches_exclusion(candidate.absolute())
        except UnreadableOptOutError as error:
            on_skipped(error.problem)
            return True
        return False

    return iter_files(path, should_skip)


def _find_ignored_paths(root: Path) -> set[Path]:
    """Return the topmost paths under `root` that git ignores. Git runs once for each depth."""
    ignored_paths: set[Path] = set()
    directories = [root] if root.is_dir() else []
    paths = [] if directories else [root]
    while directories or paths:
        for directory in directories:
            _, subdirectory_names, file_names = next(os.walk(directory), ("", [], []))
            names = [*subdirectory_names, *file_names]
            paths += [directory / name for name in names if not _is_hidden(name)]
        ignored_paths |= git_ignore.select_ignored_paths(paths, root)
        directories = [
            path
            for path in paths
            if path not in ignored_paths and path.is_dir(follow_symlinks=False)
        ]
        paths = []
    return ignored_paths


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "node_modules"
