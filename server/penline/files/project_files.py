"""Reads the files that can hold an opt-out. Those of a project are untrusted input."""

import errno
import os
from collections.abc import Iterator
from pathlib import Path

from penline.errors import UnreadableOptOutError
from penline.text.document import normalize_newlines

_MAX_FILE_MEGABYTES = 1
_MAX_FILE_BYTES = _MAX_FILE_MEGABYTES * 2**20


def find_repository_root(path: Path) -> Path | None:
    """Return the nearest ancestor of `path` that contains `.git`."""
    return next((parent for parent in path.parents if os.path.lexists(parent / ".git")), None)


def iter_ancestor_files(path: Path, file_name: str) -> Iterator[Path]:
    """Yield each entry `file_name` above `path`, nearest first, even if it is a broken symlink."""
    return filter(os.path.lexists, (directory / file_name for directory in path.parents))


def read_opt_out_file(path: Path, is_trusted: bool = False) -> str:
    """Return the text of `path` with LF line endings, or raise `UnreadableOptOutError`."""
    try:
        if not is_trusted:
            _check_project_file(path)
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        reason = f"the file cannot be read ({error.strerror})"
        raise UnreadableOptOutError.create(path, reason) from None
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        reason = "the text is not UTF-8. Save the file as UTF-8"
        raise UnreadableOptOutError.create(path, reason, line_number) from None
    if "\0" in text:
        line_number = text.count("\n", 0, text.index("\0")) + 1
        reason = "the text has NUL bytes, so it is binary or UTF-16. Save the file as UTF-8"
        raise UnreadableOptOutError.create(path, reason, line_number)
    return normalize_newlines(text)


def _check_project_file(path: Path) -> None:
    """Raise `OSError` if `path` is too large, not a regular file, or an unsafe symlink.

    A symlink must resolve inside its repository or, if there is none, inside its directory.
    """
    if path.is_symlink():
        root = find_repository_root(path) or path.parent
        if not path.resolve().is_relative_to(root.resolve()):
            raise PermissionError(errno.EPERM, "it is a symlink to a file outside its project")
    size_bytes = path.stat().st_size
    if not path.is_file():  # Reading a device or a pipe could block forever.
        raise OSError(errno.EINVAL, "it is not a regular file")
    if size_bytes > _MAX_FILE_BYTES:
        reason = f"its size of {size_bytes:,} bytes is over the limit of {_MAX_FILE_MEGABYTES} MB"
        raise OSError(errno.EFBIG, reason)
