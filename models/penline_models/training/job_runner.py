"""Sets up the device, checkpoint store and trainer for a job, and dispatches it to its recipe."""

import hashlib
import os
import shutil
import threading

import psutil
import torch
from accelerate import Accelerator
from filelock import FileLock, Timeout

from penline_models import __version__, paths
from penline_models.engine import hardware
from penline_models.errors import ErrorCode, ModelError, Problem, create_problem
from penline_models.packs.manifest import BaseModelInfo
from penline_models.training.checkpoints import CHECKPOINT_FORMAT_VERSION, CheckpointStore
from penline_models.training.jobs import DraftingJob, TrainingJob, UpdateCallback, VoiceJob
from penline_models.training.trainable_model import TrainableModel
from penline_models.training.trainer import Trainer
lazy from penline_models.training.recipes.codes import train_codes_pack
lazy from penline_models.training.recipes.drafts import train_drafting_pack
lazy from penline_models.training.recipes.voices import train_voice_pack

_LOCK_TIMEOUT_SECONDS = 5


def run_job(
    job: TrainingJob, on_update: UpdateCallback, stop_event: threading.Event, start_time: float
) -> list[str]:
    """Train and write the pack of `job`, and return the summary lines.

    The time budget counts from `start_time`, a `time.monotonic()` value. Setting `stop_event`
    interrupts the run with a `TRAINING_STOPPED` error and retains its checkpoints.
    """
    load_plan = hardware.create_load_plan(job.model)
    # `accelerate launch` sets LOCAL_RANK, and assigns the devices and cores itself.
    if "LOCAL_RANK" not in os.environ:
        os.environ["ACCELERATE_TORCH_DEVICE"] = str(load_plan.device)
        torch.set_num_threads(job.model.threads or _get_default_thread_count())
    accelerator = Accelerator(cpu=load_plan.device.type == "cpu")

    checkpoint_directory = paths.get_training_directory(job.name)
    checkpoint_directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = FileLock(checkpoint_directory.with_suffix(f".{accelerator.local_process_index}.lock"))
    try:
        lock.acquire(timeout=_LOCK_TIMEOUT_SECONDS)
    except Timeout:
        raise ModelError(
            ErrorCode.TRAINING_IN_PROGRESS,
            "Another process is already training `{pack_name}`. Wait for it to finish, or stop it.",
            pack_name=job.name,
        ) from None
    with accelerator.local_main_process_first():
        trainable_model = TrainableModel(load_plan, accelerator.device, on_update)
        checkpoint_store = CheckpointStore(
            checkpoint_directory,
            _compute_run_key(job, trainable_model.base_model_info),
            is_writer=accelerator.is_local_main_process,
        )

    torch.manual_seed(0)
    budget_seconds = 60 * job.minutes
    trainer = Trainer(
        accelerator, checkpoint_store, budget_seconds, start_time, on_update, stop_event
    )
    if trainer.is_resumed:
        trainer.report_progress("Resuming")
    if isinstance(job, VoiceJob):
        summary_lines = train_voice_pack(job, trainable_model, trainer)
    elif isinstance(job, DraftingJob):
        summary_lines = train_drafting_pack(job, trainable_model, trainer)
    else:
        summary_lines = train_codes_pack(job, trainable_model, trainer)
    accelerator.wait_for_everyone()
    if accelerator.is_local_main_process:
        shutil.rmtree(checkpoint_directory, ignore_errors=True)
    return summary_lines


def convert_error_to_problem(error: Exception) -> Problem:
    """Describe an unexpected `error` without its message, which may quote training text."""
    if hardware.is_out_of_memory(error):
        return create_problem(
            ErrorCode.OUT_OF_MEMORY,
            "Training ran out of memory. Close other programs, or use a smaller `--model`.",
        )
    if isinstance(error, OSError):
        return create_problem(
            ErrorCode.FILE_ACCESS_FAILED,
            "Training cannot write {path}: {reason}.",
            path=error.filename or "its files",
            reason=error.strerror,
        )
    return create_problem(
        ErrorCode.TRAINING_FAILED,
        "Training failed with {error_type}. Try another `--method` or `--model`. "
        "The traceback is in {log_path}.",
        error_type=type(error).__name__,
        log_path=paths.get_log_directory() / "training.log",
    )


def _compute_run_key(job: TrainingJob, base_model_info: BaseModelInfo) -> str:
    """Return a hash of everything that must be unchanged for a run to resume.

    `job.minutes` is excluded, so a different time budget continues the same run.
    """
    job_json = job.model_dump_json(exclude={"minutes", "model"})
    key_source = f"{CHECKPOINT_FORMAT_VERSION}:{__version__}{base_model_info}{job_json}"
    return hashlib.sha256(key_source.encode()).hexdigest()


def _get_default_thread_count() -> int:
    physical_core_count = psutil.cpu_count(logical=False) or 1
    return min(physical_core_count, torch.get_num_threads())
