"""Lists, verifies, writes, restores and removes installed packs."""

import contextlib
import difflib
import functools
import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from pydantic import ValidationError

from penline_models import paths
from penline_models.errors import ErrorCode, PackError
from penline_models.packs.manifest import (
    FORMAT_VERSION,
    MANIFEST_FILE,
    MAX_MANIFEST_BYTES,
    MODEL_DIRECTORY_PREFIX,
    NAME_PATTERN,
    FileEntry,
    Manifest,
)

STARTER_PACK = "starter"
CTRL_PACK = "ctrl"
BUILT_IN_PACKS = (STARTER_PACK, CTRL_PACK)
_RESERVED_NAMES = (*BUILT_IN_PACKS, "none", "auto")
_BACKUP_SUFFIX = ".old"
_PREVIOUS_SUFFIX = ".previous"
_LARGE_FILE_BYTES = 64 * 2**20
_MAX_QUOTED_CHARACTERS = 100
"""The maximum length of an untrusted value in an error message."""


@dataclass(frozen=True, eq=False)
class Pack:
    """An installed pack. `open_pack` returns the same instance while the manifest is unchanged."""

    name: str
    directory: Path
    manifest: Manifest

    @property
    def model_directory(self) -> Path | None:
        """The directory of the fine-tuned model, or `None` unless the pack is a full fine-tune."""
        for file_name in self.manifest.files:
            if file_name.startswith(MODEL_DIRECTORY_PREFIX) and "/" in file_name:
                return (self.directory / file_name).parent
        return None

    def create_corruption_error(self, reason: str) -> PackError:
        return _create_corruption_error(self.name, reason)


class _FileSignature(NamedTuple):
    """A cache key that changes when a file is modified or replaced."""

    size_bytes: int
    mtime_ns: int
    inode: int


def list_pack_names() -> list[str]:
    packs_directory = paths.get_packs_directory()
    if not packs_directory.is_dir():
        return list(BUILT_IN_PACKS)
    pack_names = {path.name.removesuffix(_BACKUP_SUFFIX) for path in packs_directory.iterdir()}
    return [*BUILT_IN_PACKS, *sorted(filter(is_user_pack, pack_names))]


def is_user_pack(pack_name: str) -> bool:
    if pack_name in BUILT_IN_PACKS or not _is_valid_name(pack_name):
        return False
    return _get_pack_directory(pack_name).is_dir()


def validate_new_pack_name(pack_name: str) -> None:
    """Raise `PackError` if `pack_name` is malformed or reserved."""
    if not _is_valid_name(pack_name):
        raise PackError(
            ErrorCode.PACK_NAME_INVALID,
            "The pack name {pack_name!r} is invalid. "
            "A name has up to 64 letters, digits, - and _, as in `my-notes`.",
            pack_name=pack_name[:_MAX_QUOTED_CHARACTERS],
        )
    if pack_name.lower() in _RESERVED_NAMES:
        raise PackError(
            ErrorCode.PACK_NAME_INVALID,
            "The pack name `{pack_name}` is reserved. Choose another name.",
            pack_name=pack_name,
        )


def open_pack(pack_name: str, verify_large_files: bool = False) -> Pack:
    """Return the installed pack `pack_name`, after verifying its files as `read_pack` does."""
    if pack_name not in BUILT_IN_PACKS and not is_user_pack(pack_name):
        raise _create_not_found_error(pack_name)
    return read_pack(pack_name, _get_pack_directory(pack_name), verify_large_files)


def read_pack(pack_name: str, directory: Path, verify_large_files: bool = True) -> Pack:
    """Return the pack in `directory`, after verifying the size and checksum of each file.

    Hashing a file over `_LARGE_FILE_BYTES` would block an editor, so its checksum is verified
    only if `verify_large_files` is true.
    """
    try:
        pack = _load_pack(pack_name, directory, _read_file_signature(directory / MANIFEST_FILE))
        for file_name, file_entry in pack.manifest.files.items():
            path = directory / file_name
            signature = _read_file_signature(path)
            if signature.size_bytes != file_entry.bytes:
                raise pack.create_corruption_error(
                    f"{file_name} has {signature.size_bytes} bytes, expected {file_entry.bytes}"
                )
            needs_checksum = verify_large_files or file_entry.bytes <= _LARGE_FILE_BYTES
            if needs_checksum and _compute_sha256(path, signature) != file_entry.sha256:
                raise pack.create_corruption_error(f"{file_name} does not match its checksum")
    except OSError as error:
        file_name = Path(error.filename or directory).name
        reason = f"{file_name} cannot be read ({error.strerror})"
        raise _create_corruption_error(pack_name, reason) from None
    return pack


def parse_manifest(pack_name: str, manifest_bytes: bytes) -> Manifest:
    try:
        format_version = json.loads(manifest_bytes)["format"]
    except ValueError, LookupError, TypeError, RecursionError:
        reason = f"{MANIFEST_FILE} is not JSON with a `format` key"
        raise _create_corruption_error(pack_name, reason) from None
    if format_version != FORMAT_VERSION:
        raise PackError(
            ErrorCode.PACK_FORMAT_UNSUPPORTED,
            "The pack `{pack_name}` has format {format_version}, but this version of Penline "
            "supports format {supported_version}. Upgrade Penline.",
            pack_name=pack_name,
            format_version=str(format_version)[:_MAX_QUOTED_CHARACTERS],
            supported_version=FORMAT_VERSION,
        )
    try:
        return Manifest.model_validate_json(manifest_bytes.decode("utf-8-sig"))
    except UnicodeError:
        raise _create_corruption_error(pack_name, f"{MANIFEST_FILE} is not UTF-8") from None
    except ValidationError as error:
        first_error = error.errors()[0]
        field_path = ".".join(map(str, first_error["loc"]))[:_MAX_QUOTED_CHARACTERS]
        reason = f"`{field_path}` in {MANIFEST_FILE} is invalid: {first_error['msg']}"
        raise _create_corruption_error(pack_name, reason) from None


@contextlib.contextmanager
def write_pack_atomically(pack_name: str) -> Iterator[Path]:
    """Yield an empty staging directory, and then verify it and install it as `pack_name`.

    If the body or the verification raises, an existing pack of that name is unchanged.
    Otherwise it becomes the previous version, which `restore_pack` installs again.
    """
    validate_new_pack_name(pack_name)
    with _lock_pack(pack_name) as packs_directory:
        for stale_directory in packs_directory.glob(f".{pack_name}.*.part"):
            shutil.rmtree(stale_directory)
        with tempfile.TemporaryDirectory(
            suffix=".part", prefix=f".{pack_name}.", dir=packs_directory
        ) as temporary_directory:
            staging_directory = Path(temporary_directory, pack_name)
            staging_directory.mkdir()
            yield staging_directory
            read_pack(pack_name, staging_directory)
            _replace_directory(staging_directory, packs_directory / pack_name)


def restore_pack(pack_name: str) -> None:
    """Verify the previous version of `pack_name`, and swap it with the installed version."""
    validate_new_pack_name(pack_name)
    with _lock_pack(pack_name) as packs_directory:
        _archive_backup(packs_directory / pack_name)
        previous_directory = packs_directory / f"{pack_name}{_PREVIOUS_SUFFIX}"
        if not previous_directory.is_dir():
            raise _create_no_previous_version_error(pack_name)
        read_pack(pack_name, previous_directory)
        _replace_directory(previous_directory, packs_directory / pack_name)


def describe_restore_command(pack_name: str) -> str:
    return f"`penline packs restore {pack_name}` restores the replaced version."


def write_manifest(directory: Path, manifest: Manifest) -> None:
    """Write `manifest` to `directory`, with the size and checksum of every other file there."""
    file_entries: dict[str, FileEntry] = {}
    for path in sorted(directory.rglob("*")):
        if path.is_file() and path.name != MANIFEST_FILE:
            signature = _read_file_signature(path)
            file_entries[path.relative_to(directory).as_posix()] = FileEntry(
                bytes=signature.size_bytes, sha256=_compute_sha256(path, signature)
            )
    complete_manifest = manifest.model_copy(update={"files": file_entries})
    manifest_json = complete_manifest.model_dump_json(indent=2, exclude_none=True)
    (directory / MANIFEST_FILE).write_bytes(f"{manifest_json}\n".encode())


def remove_pack(pack_name: str, only_previous: bool = False) -> None:
    """Delete `pack_name`, its previous version and its checkpoints, which all contain user text."""
    if pack_name in BUILT_IN_PACKS:
        raise PackError(
            ErrorCode.PACK_NAME_INVALID,
            "The pack `{pack_name}` is built in, and cannot be removed.",
            pack_name=pack_name,
        )
    if not _is_valid_name(pack_name):
        raise _create_not_found_error(pack_name)
    packs_directory = paths.get_packs_directory()
    directories = [packs_directory / f"{pack_name}{_PREVIOUS_SUFFIX}"]
    if not only_previous:
        directories += [
            packs_directory / pack_name,
            packs_directory / f"{pack_name}{_BACKUP_SUFFIX}",
            paths.get_training_directory(pack_name),
        ]
    if not any(path.is_dir() for path in directories):
        if only_previous:
            raise _create_no_previous_version_error(pack_name)
        raise _create_not_found_error(pack_name)
    try:
        for directory in directories:
            _remove_directory(directory)
        if not only_previous:
            for directory in packs_directory.glob(f".{pack_name}.*.part"):
                _remove_directory(directory)
    except OSError as error:
        raise PackError(
            ErrorCode.FILE_ACCESS_FAILED,
            "Cannot remove {path}: {reason}.",
            path=error.filename,
            reason=error.strerror,
        ) from error


def _is_valid_name(pack_name: str) -> bool:
    return re.fullmatch(NAME_PATTERN, pack_name) is not None


def _get_pack_directory(pack_name: str) -> Path:
    """Return the directory of `pack_name`, or its backup if that directory does not exist."""
    if pack_name in BUILT_IN_PACKS:
        return Path(__file__).with_name(pack_name)
    directory = paths.get_packs_directory() / pack_name
    return directory if directory.is_dir() else directory.with_suffix(_BACKUP_SUFFIX)


@contextlib.contextmanager
def _lock_pack(pack_name: str) -> Iterator[Path]:
    """Yield the directory of all packs while no other process writes `pack_name`."""
    packs_directory = paths.get_packs_directory()
    try:
        packs_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(packs_directory / f".{pack_name}.lock"):
            yield packs_directory
    except OSError as error:
        raise PackError(
            ErrorCode.FILE_ACCESS_FAILED,
            "Cannot write the pack `{pack_name}` in {directory}: {reason}.",
            pack_name=pack_name,
            directory=packs_directory,
            reason=error.strerror,
        ) from error


def _replace_directory(staging_directory: Path, pack_directory: Path) -> None:
    """Rename `staging_directory` to `pack_directory`.

    A rename cannot overwrite a directory, so the existing one is first renamed to a backup.
    Readers use the backup between the two renames.
    """
    _archive_backup(pack_directory)
    if pack_directory.exists():
        _remove_quantized_cache_files(pack_directory)
        pack_directory.rename(pack_directory.with_suffix(_BACKUP_SUFFIX))
    staging_directory.rename(pack_directory)
    _archive_backup(pack_directory)


def _archive_backup(pack_directory: Path) -> None:
    """Make the backup of `pack_directory` its previous version, unless readers still use it."""
    backup_directory = pack_directory.with_suffix(_BACKUP_SUFFIX)
    if pack_directory.exists() and backup_directory.exists():
        previous_directory = pack_directory.with_suffix(_PREVIOUS_SUFFIX)
        _remove_directory(previous_directory)
        backup_directory.rename(previous_directory)


def _remove_directory(directory: Path) -> None:
    _remove_quantized_cache_files(directory)
    if directory.is_symlink():
        directory.unlink()
    elif directory.is_dir():
        shutil.rmtree(directory)


def _remove_quantized_cache_files(pack_directory: Path) -> None:
    for model_directory in pack_directory.glob(f"{MODEL_DIRECTORY_PREFIX}*"):
        paths.get_quantized_cache_file(model_directory).unlink(missing_ok=True)


def _read_file_signature(path: Path) -> _FileSignature:
    file_stat = path.stat()
    return _FileSignature(file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ino)


@functools.lru_cache(64)
def _load_pack(pack_name: str, directory: Path, manifest_signature: _FileSignature) -> Pack:
    size_bytes = manifest_signature.size_bytes
    if size_bytes > MAX_MANIFEST_BYTES:
        reason = f"{MANIFEST_FILE} has {size_bytes} bytes, over the limit of {MAX_MANIFEST_BYTES}"
        raise _create_corruption_error(pack_name, reason)
    manifest = parse_manifest(pack_name, (directory / MANIFEST_FILE).read_bytes())
    return Pack(pack_name, directory, manifest)


@functools.lru_cache(256)
def _compute_sha256(path: Path, signature: _FileSignature) -> str:
    """Return the hex digest of the file at `path`. `signature` is only a cache key."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _create_not_found_error(pack_name: str) -> PackError:
    if similar_names := difflib.get_close_matches(pack_name, list_pack_names(), n=1):
        hint = f"Did you mean `{similar_names[0]}`?"
    else:
        hint = "Run `penline packs` to list the installed packs."
    return PackError(
        ErrorCode.PACK_NOT_FOUND,
        "There is no pack or voice named `{pack_name}`. {hint}",
        pack_name=pack_name[:_MAX_QUOTED_CHARACTERS],
        hint=hint,
    )


def _create_no_previous_version_error(pack_name: str) -> PackError:
    return PackError(
        ErrorCode.PACK_NOT_FOUND,
        "`{pack_name}` has no previous version. One is kept when a pack or a voice is replaced.",
        pack_name=pack_name,
    )


def _create_corruption_error(pack_name: str, reason: str) -> PackError:
    return PackError(
        ErrorCode.PACK_CORRUPT,
        "The pack `{pack_name}` is corrupt: {reason}. Import or train it again.",
        pack_name=pack_name,
        reason=reason,
    )
