"""Stores int8 weights in the cache directory, so that later starts do not import transformers.

An entry can always be rebuilt, so a corrupt entry is ignored and a failed write is only logged.
"""

import contextlib
import dataclasses
import json
import logging
import os
import zlib
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from penline_models import __version__, paths
from penline_models.engine.runners.fused import ModelShape
from penline_models.engine.vocabulary import SpecialTokens

FORMAT_VERSION = 1
"""Stored in each entry. An entry with a different version, or with none, is converted again.

Increment it whenever the same model would convert to a different entry, or an existing entry would
be interpreted differently. That includes changes to tensor names, shapes, dtypes or channel order,
to metadata keys, to the fields of `ModelShape` or `SpecialTokens` or their computation, to the
quantization algorithm, and to the calibration text in `sample.txt`. The layout test in
`test_int8.py` detects changed names, shapes, dtypes and keys, but not changed values.
"""
_UINT64_BYTES = 8

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class QuantizedModel:
    shape: ModelShape
    tensors: dict[str, Tensor]
    tokenizer_json: str
    special_tokens: SpecialTokens


def read_quantized_model(model_directory: Path) -> QuantizedModel | None:
    """Return the entry for `model_directory`, or `None` if it is missing, stale or corrupt."""
    try:
        with safe_open(paths.get_quantized_cache_file(model_directory), "pt") as entry:
            metadata = entry.metadata() or {}
            if metadata.get("format_version") != str(FORMAT_VERSION):
                return None
            if metadata["source"] != _compute_source_fingerprint(model_directory):
                return None
            tensors = {key: entry.get_tensor(key) for key in entry.keys()}  # noqa: SIM118
            if metadata["checksum"] != _compute_checksum(tensors, metadata["tokenizer"]):
                return None
            return QuantizedModel(
                shape=ModelShape(**json.loads(metadata["shape"])),
                tensors=tensors,
                tokenizer_json=metadata["tokenizer"],
                special_tokens=SpecialTokens(**json.loads(metadata["specials"])),
            )
    except OSError, SafetensorError, KeyError, TypeError, ValueError:
        return None


def write_quantized_model(model_directory: Path, model: QuantizedModel) -> None:
    """Atomically replace the cache entry for `model_directory` with `model`."""
    entry_file = paths.get_quantized_cache_file(model_directory)
    temporary_file = entry_file.with_suffix(f".{os.getpid()}.part")
    metadata = {
        "format_version": str(FORMAT_VERSION),  # safetensors metadata values must be strings.
        "source": _compute_source_fingerprint(model_directory),
        "shape": json.dumps(dataclasses.asdict(model.shape)),
        "specials": json.dumps(dataclasses.asdict(model.special_tokens)),
        "tokenizer": model.tokenizer_json,
        "checksum": _compute_checksum(model.tensors, model.tokenizer_json),
    }
    try:
        entry_file.parent.mkdir(parents=True, exist_ok=True)
        for stale_file in entry_file.parent.glob(f"{entry_file.stem}.*.part"):
            stale_file.unlink(missing_ok=True)
        save_file(model.tensors, temporary_file, metadata)
        temporary_file.replace(entry_file)
    except OSError, SafetensorError:
        logger.warning("Could not write %s; the next start converts the weights again.", entry_file)
        with contextlib.suppress(OSError):
            temporary_file.unlink()


def _compute_source_fingerprint(model_directory: Path) -> str:
    """Serialize the package version, and each model file's size and modification time."""
    file_stats = {}
    for file in sorted(model_directory.iterdir()):
        if file.is_file():
            stat = file.stat()
            file_stats[file.name] = (stat.st_size, stat.st_mtime_ns)
    return json.dumps([__version__, file_stats])


def _compute_checksum(tensors: dict[str, Tensor], tokenizer_json: str) -> str:
    """Checksum `tensors` with 64-bit sums at memory speed. A full hash would delay every start."""
    tensor_sums = {}
    for key in sorted(tensors):
        tensor_bytes = tensors[key].reshape(-1).view(torch.uint8).numpy()
        aligned_length = len(tensor_bytes) // _UINT64_BYTES * _UINT64_BYTES
        tensor_sums[key] = int(tensor_bytes[:aligned_length].view(np.uint64).sum())
    return str(zlib.crc32(f"{tensor_sums}{tokenizer_json}".encode()))
