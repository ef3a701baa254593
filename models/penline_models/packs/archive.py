"""Exports a pack as a zip archive, and imports one from an archive or a directory."""

import contextlib
import lzma
import shutil
import zipfile
import zlib
from pathlib import Path

from penline_models.errors import ErrorCode, PackError
from penline_models.packs import store
from penline_models.packs.manifest import (
    LABELS_FILE,
    MANIFEST_FILE,
    MAX_MANIFEST_BYTES,
    PHRASES_FILE,
)
from penline_models.packs.store import Pack
lazy from penline_models.packs.redaction import build_redacted_files

MAX_PACK_BYTES = 64 * 2**30
_COPY_BUFFER_BYTES = 2**20
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)

type _SourcePath = Path | zipfile.Path


def export_pack(pack: Pack, output_path: Path) -> None:
    """Write `pack` as a zip archive, without credentials.

    Raise `PackError` if `output_path` already exists.
    """
    try:
        redacted_files = build_redacted_files(pack)
        with output_path.open("xb") as output_file, contextlib.ExitStack() as rollback:
            rollback.callback(output_path.unlink)
            with zipfile.ZipFile(output_file, "w", strict_timestamps=False) as archive:
                for file_name in (MANIFEST_FILE, *pack.manifest.files):
                    if file_name in redacted_files:
                        archive.writestr(file_name, redacted_files[file_name])
                    else:
                        archive.write(pack.directory / file_name, file_name)
            rollback.pop_all()
    except OSError as error:
        raise PackError(
            ErrorCode.FILE_ACCESS_FAILED,
            "Cannot write {path}: {reason}.",
            path=output_path,
            reason=error.strerror,
        ) from None


def list_private_contents(pack: Pack) -> list[str]:
    """Return a description of each part of `pack` that discloses its training text."""
    if pack.name in store.BUILT_IN_PACKS:
        return []
    manifest = pack.manifest
    presence_by_description = {
        "the voice's full training text": PHRASES_FILE in manifest.files,
        "the rows that the classifier labelled": LABELS_FILE in manifest.files,
        "example passages": any(code.examples for code in manifest.codes),
        "@names": bool(manifest.names),
        "weights that can reproduce phrases": manifest.method != "none",
    }
    return [
        description for description, is_present in presence_by_description.items() if is_present
    ]


def import_pack(source_path: Path, pack_name: str) -> None:
    """Install the zip archive or directory at `source_path` as `pack_name`.

    Only the files that the manifest lists are copied.
    """
    try:
        with contextlib.ExitStack() as exit_stack:
            source_root: _SourcePath = source_path
            if not source_path.is_dir():
                source_root = zipfile.Path(exit_stack.enter_context(zipfile.ZipFile(source_path)))
            pack_root = _find_pack_root(source_root)
            if pack_root is None:
                raise PackError(
                    ErrorCode.PACK_CORRUPT,
                    "{path} is not a pack: it has no {manifest_file}.",
                    path=source_path,
                    manifest_file=MANIFEST_FILE,
                )
            _copy_pack(pack_root, pack_name)
    except _ZIP_ERRORS as error:
        raise PackError(
            ErrorCode.PACK_CORRUPT,
            "{path} is not a pack, or is corrupt: {reason}.",
            path=source_path,
            reason=error,
        ) from None
    except OSError as error:
        raise PackError(
            ErrorCode.FILE_ACCESS_FAILED,
            "Cannot read {path}: {reason}.",
            path=source_path,
            reason=error.strerror,
        ) from None


def _find_pack_root(source_root: _SourcePath) -> _SourcePath | None:
    """Return `source_root` or its child that contains a manifest, or `None` if neither does."""
    # An archive that a user creates from a pack's directory has the files in a subdirectory.
    for directory in (source_root, *source_root.iterdir()):
        if (directory / MANIFEST_FILE).is_file():
            return directory
    return None


def _copy_pack(pack_root: _SourcePath, pack_name: str) -> None:
    with (pack_root / MANIFEST_FILE).open("rb") as manifest_file:
        manifest_bytes = manifest_file.read(MAX_MANIFEST_BYTES)
    file_entries = store.parse_manifest(pack_name, manifest_bytes).files
    total_bytes = sum(file_entry.bytes for file_entry in file_entries.values())
    with store.write_pack_atomically(pack_name) as staging_directory:
        _check_pack_size(total_bytes, staging_directory)
        for file_name, file_entry in file_entries.items():
            if not (pack_root / file_name).is_file():
                raise PackError(
                    ErrorCode.PACK_CORRUPT,
                    "The pack is corrupt: {file_name} is in its manifest but is missing.",
                    file_name=file_name,
                )
            # One extra byte is enough for the store's size check to reject an oversized file.
            max_bytes = file_entry.bytes + 1
            _copy_file(pack_root / file_name, staging_directory / file_name, max_bytes)
        (staging_directory / MANIFEST_FILE).write_bytes(manifest_bytes)


def _check_pack_size(total_bytes: int, output_directory: Path) -> None:
    if total_bytes > MAX_PACK_BYTES:
        raise PackError(
            ErrorCode.PACK_TOO_LARGE,
            "The total size of the files in the pack's manifest is over the limit of {max_gb} GB.",
            max_gb=MAX_PACK_BYTES // 2**30,
        )
    free_bytes = shutil.disk_usage(output_directory).free
    if total_bytes > free_bytes:
        raise PackError(
            ErrorCode.DISK_FULL,
            "The pack needs {required_mb:.0f} MB, and {free_mb:.0f} MB is free. "
            "Free some disk space.",
            required_mb=total_bytes / 1e6,
            free_mb=free_bytes / 1e6,
        )


def _copy_file(source_path: _SourcePath, output_path: Path, max_bytes: int) -> None:
    """Copy at most `max_bytes` from `source_path` to `output_path`."""
    output_path.parent.mkdir(exist_ok=True)
    with source_path.open("rb") as source_file, output_path.open("wb") as output_file:
        while block := source_file.read(min(max_bytes - output_file.tell(), _COPY_BUFFER_BYTES)):
            output_file.write(block)
