"""Locates a model's files on disk, or downloads them from Hugging Face."""

import contextlib
import fnmatch
import hashlib
import io
import json
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from tqdm import tqdm

from penline_models.engine.download_errors import (
    create_disk_full_error,
    create_not_found_error,
    translate_download_errors,
)
from penline_models.errors import ErrorCode, ModelError

SizeCheck = Callable[[int], None]
"""Receives the total size of the weight files in bytes, and may raise to cancel the download."""
ProgressCallback = Callable[[float, int], None]
"""Receives the completed fraction and the total size in bytes."""

_METADATA_FILE_PATTERNS = ("*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken")
_WEIGHT_FILE_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")
_TOKENIZER_FILENAMES = (
    "tokenizer.json",
    "tokenizer.model",
    "vocab.json",
    "vocab.txt",
    "spiece.model",
)
_CONNECTIVITY_TIMEOUT_SECONDS = 30
_PROGRESS_INTERVAL_SECONDS = 0.25
_BLOB_NAME_PATTERN = re.compile("[0-9a-f]{40,64}")
_SHA1_HEX_LENGTH = 40
# Packs store fingerprints, so these two values must not change.
_FINGERPRINT_SAMPLE_COUNT = 256
_FINGERPRINT_SAMPLE_BYTES = 4096


def find_model_directory(model_name: str) -> Path | None:
    """Return the model's local directory, or `None` if it is incomplete. Never use the network."""
    if Path(model_name).is_absolute():
        # Unlike `Path.is_file`, `os.path.isfile` never raises for an invalid path.
        if not os.path.isfile(Path(model_name) / "config.json"):  # noqa: PTH113
            raise ModelError(
                ErrorCode.MODEL_NOT_FOUND,
                "{model_name} is not a model directory: it has no config.json. "
                "Check the `{model_setting}` setting.",
                model_name=model_name,
            )
        return Path(model_name)
    directory = _find_snapshot_directory(model_name)
    if directory is None or not list_weight_files(directory):
        return None
    has_tokenizer = any((directory / filename).exists() for filename in _TOKENIZER_FILENAMES)
    return directory if has_tokenizer else None


def _find_snapshot_directory(model_name: str) -> Path | None:
    """Return the directory in the Hugging Face cache that contains the model's config.json."""
    try:
        config_path = hub.try_to_load_from_cache(model_name, "config.json")
    except HFValidationError:
        raise create_not_found_error(model_name) from None
    return Path(config_path).parent if isinstance(config_path, str) else None


def list_weight_files(model_directory: Path) -> list[Path]:
    """Return the weight files in `model_directory`, or an empty list if any shard is missing."""
    for pattern in _WEIGHT_FILE_PATTERNS:
        unsharded_file = model_directory / pattern.replace("*", "")
        index_file = unsharded_file.with_name(f"{unsharded_file.name}.index.json")
        weight_files = [unsharded_file]
        if index_file.exists() and (weight_map := _read_json_object(index_file).get("weight_map")):
            shard_names = sorted(set(weight_map.values()))
            weight_files = [model_directory / shard_name for shard_name in shard_names]
        if all(file.exists() for file in weight_files):
            return weight_files
    return []


def estimate_parameter_count(model_directory: Path) -> float:
    """Estimate the parameter count from the size and the dtype of the weight files."""
    config = _read_json_object(model_directory / "config.json")
    dtype_name = str(config.get("dtype") or config.get("torch_dtype"))
    bytes_per_parameter = 2 if "16" in dtype_name else 4
    total_bytes = sum(file.stat().st_size for file in list_weight_files(model_directory))
    return total_bytes / bytes_per_parameter


def read_model_type(model_directory: Path) -> str:
    return str(_read_json_object(model_directory / "config.json").get("model_type"))


def compute_fingerprint(model_directory: Path) -> str:
    """Hash evenly spaced samples of the weight files. The result is independent of their path."""
    digest = hashlib.sha256()
    for file in list_weight_files(model_directory):
        file_size = file.stat().st_size
        with file.open("rb") as stream:
            for sample_index in range(_FINGERPRINT_SAMPLE_COUNT):
                stream.seek(file_size * sample_index // _FINGERPRINT_SAMPLE_COUNT)
                digest.update(stream.read(_FINGERPRINT_SAMPLE_BYTES))
    return digest.hexdigest()


def _read_json_object(path: Path) -> dict[str, Any]:
    try:
        return {**json.loads(path.read_bytes())}
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(
            ErrorCode.MODEL_INVALID,
            "{path} is corrupt or unreadable: expected a JSON object. "
            "Replace it, or set another `{model_setting}`.",
            path=path,
        ) from error


def ensure_model_downloaded(
    model_name: str, check_size: SizeCheck, on_progress: ProgressCallback
) -> Path:
    """Return the model's local directory, after downloading the model if necessary."""
    directory = find_model_directory(model_name)
    if directory is None:
        directory = download_model(model_name, check_size, on_progress)
    if directory is None:
        raise ModelError(
            ErrorCode.MODEL_INVALID,
            "{model_name} has no tokenizer files. Set another `{model_setting}`.",
            model_name=model_name,
        )
    return directory


def download_model(
    model_name: str, check_size: SizeCheck, on_progress: ProgressCallback
) -> Path | None:
    """Download a model and return its directory, or `None` if it has no tokenizer files."""
    with translate_download_errors(model_name):
        _check_connectivity(model_name)
        filenames = [path for path in hub.list_repo_files(model_name) if "/" not in path]
        weight_filenames = _select_weight_filenames(filenames)
        if not weight_filenames or "config.json" not in filenames:
            raise ModelError(
                ErrorCode.MODEL_INVALID,
                "{model_name} has no weights in transformers' format. "
                "Set another `{model_setting}`.",
                model_name=model_name,
            )
        file_sizes = [
            hub.hf_hub_download(model_name, filename, dry_run=True).file_size or 0
            for filename in weight_filenames
        ]
        total_bytes = sum(file_sizes)
        check_size(total_bytes)
        _check_disk_space(model_name, total_bytes)
        on_progress(0, total_bytes)
        silent_tqdm_class = _create_tqdm_class(lambda *_: None, total_bytes)
        for filename in filenames:
            if any(fnmatch.fnmatch(filename, pattern) for pattern in _METADATA_FILE_PATTERNS):
                hub.hf_hub_download(model_name, filename, tqdm_class=silent_tqdm_class)
        for index, filename in enumerate(weight_filenames):
            tqdm_class = _create_tqdm_class(on_progress, total_bytes, sum(file_sizes[:index]))
            hub.hf_hub_download(model_name, filename, tqdm_class=tqdm_class)
    return find_model_directory(model_name)


def _check_connectivity(model_name: str) -> None:
    """Raise immediately without a network. The other hub calls first retry for 30 seconds."""
    with contextlib.suppress(HfHubHTTPError):
        config_url = hub.hf_hub_url(model_name, "config.json")
        hub.get_hf_file_metadata(config_url, timeout=_CONNECTIVITY_TIMEOUT_SECONDS)


def _select_weight_filenames(filenames: list[str]) -> list[str]:
    """Return the `filenames` of the most preferred weight format that is present."""
    for pattern in _WEIGHT_FILE_PATTERNS:
        if matches := fnmatch.filter(filenames, pattern):
            return matches
    return []


def _check_disk_space(model_name: str, required_bytes: int) -> None:
    cache_directory = Path(hub.constants.HF_HUB_CACHE)
    cache_directory.mkdir(parents=True, exist_ok=True)
    if shutil.disk_usage(cache_directory).free < required_bytes:
        raise create_disk_full_error(f"{model_name} ({required_bytes / 1e9:.1f} GB)")


def find_corrupt_files(model_directory: Path) -> list[str]:
    """Return the names of the files in `model_directory` that do not match their hash.

    Only the Hugging Face cache can be verified: it links each file to a blob named by its hash.
    """
    corrupt_filenames = []
    for file in sorted(model_directory.iterdir()):
        blob = file.resolve()
        is_cache_blob = (
            file.is_symlink() and blob.is_file() and _BLOB_NAME_PATTERN.fullmatch(blob.name)
        )
        if is_cache_blob and _compute_blob_hash(blob) != blob.name:
            corrupt_filenames.append(file.name)
    return corrupt_filenames


def _compute_blob_hash(blob: Path) -> str:
    """Return the Git object ID of `blob` if its name is a SHA-1 hash, and otherwise its SHA-256."""
    if len(blob.name) == _SHA1_HEX_LENGTH:
        git_header = b"blob %d\0" % blob.stat().st_size
        initial_digest = hashlib.sha1(git_header)
    else:
        initial_digest = hashlib.sha256()
    with blob.open("rb") as stream:
        return hashlib.file_digest(stream, initial_digest.copy).hexdigest()


def repair_model(model_name: str, on_progress: ProgressCallback) -> bool:
    """Download the model's corrupt files again, and return whether there were any."""
    if Path(model_name).is_absolute():
        return False
    directory = _find_snapshot_directory(model_name)
    if directory is None:
        return False
    corrupt_filenames = find_corrupt_files(directory)
    total_bytes = sum((directory / filename).stat().st_size for filename in corrupt_filenames)
    tqdm_class = _create_tqdm_class(on_progress, max(total_bytes, 1))
    with translate_download_errors(model_name):
        for filename in corrupt_filenames:
            hub.hf_hub_download(
                model_name,
                filename,
                revision=directory.name,
                force_download=True,
                tqdm_class=tqdm_class,
            )
    return bool(corrupt_filenames)


def _create_tqdm_class(
    on_progress: ProgressCallback, total_bytes: int, completed_bytes: int = 0
) -> Any:
    """Return a tqdm subclass that calls `on_progress` instead of printing.

    `completed_bytes` is the size of the files that were downloaded before the current one.
    """

    class CallbackProgressBar(tqdm):  # type: ignore[misc]
        def __init__(self, **options: Any) -> None:
            options.update(
                file=io.StringIO(), disable=False, mininterval=_PROGRESS_INTERVAL_SECONDS
            )
            super().__init__(**options)

        def display(self, *_args: Any, **_kwargs: Any) -> None:
            downloaded_bytes = completed_bytes + int(self.n)
            fraction = downloaded_bytes / max(total_bytes, 1)
            on_progress(min(fraction, 1), total_bytes)

    return CallbackProgressBar
