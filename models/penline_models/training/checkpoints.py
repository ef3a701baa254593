"""Checkpoints for resuming a training run: one safetensors file per stage."""

import json
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

CHECKPOINT_FORMAT_VERSION = 2
"""Increment this when a metadata key, a stage name or a parameter name changes."""

_RUN_DIRECTORY_NAME_LENGTH = 16


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    metadata: dict[str, Any]


class CheckpointStore:
    def __init__(self, root_directory: Path, run_key: str, is_writer: bool) -> None:
        """Open the checkpoints of `run_key`. If `is_writer`, delete those of any other run."""
        self._run_directory = root_directory / run_key[:_RUN_DIRECTORY_NAME_LENGTH]
        self._is_writer = is_writer
        if is_writer and not self._run_directory.is_dir():
            shutil.rmtree(root_directory, ignore_errors=True)

    def read_elapsed_seconds(self) -> float:
        """Return the run's elapsed time at its latest checkpoint, or 0 if it has none."""
        elapsed_seconds = 0.0
        for path in self._run_directory.glob("*.safetensors"):
            if metadata := _read_metadata(path):
                elapsed_seconds = max(elapsed_seconds, float(metadata["elapsed_seconds"]))
        return elapsed_seconds

    def load_checkpoint(self, stage_name: str) -> Checkpoint | None:
        """Return the checkpoint of `stage_name`, or `None` if it is missing or corrupt."""
        path = self._get_checkpoint_path(stage_name)
        metadata = _read_metadata(path)
        if not metadata:
            return None
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        return Checkpoint(tensors, metadata)

    def save_checkpoint(
        self, stage_name: str, checkpoint: Checkpoint, elapsed_seconds: float
    ) -> None:
        """Atomically replace the checkpoint of `stage_name`, if this process is the writer."""
        if not self._is_writer:
            return
        self._run_directory.mkdir(parents=True, exist_ok=True)
        path = self._get_checkpoint_path(stage_name)
        temporary_path = path.with_suffix(".part")
        tensors = {
            name: tensor.detach().cpu().contiguous() for name, tensor in checkpoint.tensors.items()
        }
        metadata_json = json.dumps({**checkpoint.metadata, "elapsed_seconds": elapsed_seconds})
        try:
            save_file(tensors, temporary_path, {"checkpoint": metadata_json})
        except SafetensorError as error:
            raise OSError(0, "the disk may be full", temporary_path) from error
        temporary_path.replace(path)

    def _get_checkpoint_path(self, stage_name: str) -> Path:
        file_stem = stage_name.lower().replace(" ", "-")
        return self._run_directory / f"{file_stem}.safetensors"


def _read_metadata(path: Path) -> dict[str, Any]:
    """Return the metadata in `path`, or `{}` if it is missing or corrupt, so the stage reruns."""
    try:
        with safe_open(path, "pt") as file:
            return dict(json.loads(file.metadata()["checkpoint"]))
    except OSError, SafetensorError, LookupError, TypeError, ValueError:
        return {}
