"""Conversions between the protocol's positions and URIs, and offsets and paths."""

from collections.abc import Callable
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from lsprotocol import types
from pygls.uris import to_fs_path

from penline.text.document import Document

CODE_UNIT_COUNTERS: dict[str, Callable[[str], int]] = {
    "utf-8": lambda text: len(text.encode()),
    "utf-16": lambda text: len(text.encode("utf-16-le")) // 2,
    "utf-32": len,
}
"""For each position encoding, a function that counts the code units of a string."""


def position_to_offset(document: Document, position: types.Position) -> int:
    return document.get_offset(position.line, position.character)


def range_to_offsets(document: Document, text_range: types.Range) -> tuple[int, int]:
    """Return the offsets of both ends of `text_range`, in ascending order."""
    start = position_to_offset(document, text_range.start)
    end = position_to_offset(document, text_range.end)
    return (start, end) if start <= end else (end, start)


def offsets_to_range(document: Document, start: int, end: int) -> types.Range:
    _, start_line, start_column = document.get_position(start)
    _, end_line, end_column = document.get_position(end)
    return types.Range(
        types.Position(start_line, start_column), types.Position(end_line, end_column)
    )


def uri_to_path(uri: str) -> Path | None:
    """Return the path that `uri` refers to, or `None` if it has none.

    Schemes other than `file` also have paths, so that exclusions apply to `git:/x/.env`.
    """
    uri_parts = urlsplit(uri)
    if uri_parts.scheme == "vscode-scm":
        # VS Code percent-encodes the query, and encodes `rootUri` within it a second time.
        query = unquote(uri_parts.query).replace("+", "%2B")
        root_uris = parse_qs(query).get("rootUri")
        repository_root = uri_to_path(root_uris[0]) if root_uris else None
        return repository_root / ".git" / "COMMIT_EDITMSG" if repository_root else None
    if uri_parts.scheme != "file":
        if not uri_parts.path.startswith("/"):
            return Path(unquote(uri_parts.path)) if uri_parts.path else None
        uri = f"file://{uri_parts.path}"
    file_path = to_fs_path(uri)
    return Path(file_path) if file_path and file_path != "/" else None
