"""The locations of Penline's files. If `PENLINE_HOME` is set, all of them are inside it."""

import hashlib
import os
import subprocess
import warnings
from collections.abc import Callable
from pathlib import Path

import platformdirs

BACKGROUND_PROCESS_FLAGS = sum(
    getattr(subprocess, flag, 0) for flag in ("CREATE_NO_WINDOW", "CREATE_NEW_PROCESS_GROUP")
)
"""Windows creation flags for a child process that opens no console and receives no Ctrl-C.

`DETACHED_PROCESS` is unsuitable, because a detached venv launcher opens a console.
"""

_CACHE_KEY_HEX_DIGITS = 16


def _resolve_directory(home_subdirectory: str, get_platform_directory: Callable[..., Path]) -> Path:
    if penline_home := os.environ.get("PENLINE_HOME"):
        return Path(penline_home).expanduser().absolute() / home_subdirectory
    return get_platform_directory("penline", appauthor=False)


def get_config_file() -> Path:
    return _resolve_directory("", platformdirs.user_config_path) / "config.toml"


def get_cache_directory() -> Path:
    return _resolve_directory("cache", platformdirs.user_cache_path)


def get_quantized_cache_file(model_directory: Path) -> Path:
    cache_key = hashlib.sha256(os.fsencode(model_directory)).hexdigest()[:_CACHE_KEY_HEX_DIGITS]
    return get_cache_directory() / "int8" / f"{cache_key}.safetensors"


def get_packs_directory() -> Path:
    return _resolve_directory("", platformdirs.user_data_path) / "packs"


def get_training_directory(pack_name: str) -> Path:
    """Return the directory that stores the checkpoints of `pack_name` during training."""
    return get_cache_directory() / "training" / pack_name


def get_log_directory() -> Path:
    return _resolve_directory("logs", platformdirs.user_log_path)


def get_runtime_directory() -> Path:
    # platformdirs warns if XDG_RUNTIME_DIR is unset, which is common over SSH.
    with warnings.catch_warnings(action="ignore"):
        return _resolve_directory("run", platformdirs.user_runtime_path)


def get_child_environment() -> dict[str, str]:
    """Return a copy of `os.environ` in which `PENLINE_HOME`, if set, is an absolute path."""
    if os.environ.get("PENLINE_HOME"):
        return {**os.environ, "PENLINE_HOME": str(get_config_file().parent)}
    return dict(os.environ)
