"""The host's endpoint, in a directory that only the current user can access."""

import os
import secrets
import sys
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from penline_models import paths
from penline_models.errors import ErrorCode, ModelError
from penline_models.host import build_id

_MAX_SOCKET_PATH_BYTES = 100
_AUTH_KEY_BYTES = 32
_PRIVATE_DIRECTORY_MODE = 0o700
_ROOT_UID = 0


@dataclass(frozen=True)
class HostAddress:
    directory: Path
    name: str

    @classmethod
    def from_running_build(cls) -> HostAddress:
        host_name = build_id.RUNNING_BUILD_ID
        try:
            return cls(_create_private_directory(host_name), host_name)
        except OSError as error:
            raise ModelError(
                ErrorCode.FILE_ACCESS_FAILED,
                "The model host has no private directory: {reason}. "
                "Set PENLINE_HOME to a directory that you own.",
                reason=error,
            ) from error

    @property
    def endpoint(self) -> str:
        if sys.platform == "win32":
            return rf"\\.\pipe\penline-{self.name}-{_hash_path(self.directory)}"
        return str(self.directory / f"{self.name}.sock")

    def create_process_lock(self) -> FileLock:
        """Return the lock that the host holds until it exits."""
        return FileLock(self.directory / f"{self.name}.lock", thread_local=False)

    def load_auth_key(self) -> bytes | None:
        """Return the key for mutual authentication on Windows, and create it on first use.

        A named pipe is visible to every user. A Unix socket needs no key, so the result is `None`.
        """
        if sys.platform != "win32":
            return None
        key_path = self.directory / "key"
        with FileLock(self.directory / "key.lock"):
            if not key_path.exists():
                key_path.write_bytes(secrets.token_bytes(_AUTH_KEY_BYTES))
            return key_path.read_bytes()


def _hash_path(path: Path) -> str:
    return f"{zlib.crc32(os.fsencode(path)):08x}"


def _create_private_directory(host_name: str) -> Path:
    directory = paths.get_runtime_directory()
    if len(os.fsencode(directory / f"{host_name}.sock")) > _MAX_SOCKET_PATH_BYTES:
        directory = Path(tempfile.gettempdir()) / f"penline-{_hash_path(directory)}"
    directory.mkdir(mode=_PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
    if sys.platform != "win32":
        # Any user can create a parent in the temporary directory, and then replace `directory`.
        is_parent_in_temp = directory.parent.parent == Path(tempfile.gettempdir())
        parent_uid = directory.parent.lstat().st_uid if is_parent_in_temp else _ROOT_UID
        is_parent_trusted = parent_uid in (_ROOT_UID, os.getuid())
        if directory.lstat().st_uid != os.getuid() or not is_parent_trusted:
            raise PermissionError(f"{directory} belongs to another user")
        directory.chmod(_PRIVATE_DIRECTORY_MODE)
    return directory
