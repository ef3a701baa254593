"""Identifies builds of this package, so that a process never runs code from two of them."""

import zlib
from pathlib import Path

from penline_models import __version__
from penline_models.errors import ErrorCode, ModelError


def _compute_installed_build_id() -> str:
    """Return the version and a checksum of the source files, or "" if one is unreadable."""
    checksum = 0
    try:
        for source_path in sorted(Path(__file__).parents[1].rglob("*.py")):
            checksum = zlib.crc32(source_path.read_bytes(), checksum)
    except OSError:  # An upgrade is in progress.
        return ""
    return f"{__version__}-{checksum:08x}"


RUNNING_BUILD_ID = _compute_installed_build_id()


def create_outdated_build_error() -> ModelError:
    return ModelError(
        ErrorCode.BUILD_OUTDATED,
        "Penline was upgraded while it was running. Restart the language server: "
        "`:Penline restart` in Neovim, or Penline: Restart Server in VS Code.",
    )


def is_build_outdated() -> bool:
    return _compute_installed_build_id() != RUNNING_BUILD_ID
