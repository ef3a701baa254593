"""Runs a job in the training subprocess and forwards its progress updates."""

import asyncio
import contextlib
import subprocess
import sys

from penline_models import paths
from penline_models.errors import ErrorCode, ModelError, PackError
from penline_models.logs import open_log
from penline_models.packs import store
from penline_models.packs.manifest import PACK_KIND_DESCRIPTIONS, PackKind
from penline_models.training.jobs import TrainingJob, TrainingUpdate, UpdateCallback, get_pack_kind
lazy from penline_models.privacy.fields import redact_fields

_SHUTDOWN_TIMEOUT_SECONDS = 60
"""The time that the subprocess has to save a checkpoint before it is killed."""
# By default glibc unmaps every large freed tensor, so each step would page-fault it in again.
_MALLOC_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**32)}


def check_pack_name(name: str, kind: PackKind) -> None:
    """Raise `PackError` if `name` is invalid or belongs to a pack whose kind is not `kind`.

    Training may overwrite an existing pack of the same kind.
    """
    store.validate_new_pack_name(name)
    try:
        existing_kind = store.open_pack(name).manifest.kind
    except PackError:
        return
    if existing_kind != kind:
        raise PackError(
            ErrorCode.PACK_KIND_MISMATCH,
            "`{pack_name}` is already {existing_kind}, so it cannot be overwritten with "
            "{requested_kind}. Choose another name, or run `penline packs remove {pack_name}`.",
            pack_name=name,
            existing_kind=PACK_KIND_DESCRIPTIONS[existing_kind],
            requested_kind=PACK_KIND_DESCRIPTIONS[kind],
        )


async def run_training_job(job: TrainingJob, on_update: UpdateCallback) -> list[str]:
    """Run `job` in a subprocess, pass its progress to `on_update`, and return the summary lines.

    The subprocess receives no credential. On cancellation, it saves a checkpoint and exits.
    """
    check_pack_name(job.name, get_pack_kind(job))
    job = await asyncio.to_thread(redact_fields, job, skipped_fields={"name"})
    with open_log("training.log") as log_file:
        # A new session shields the subprocess from Ctrl-C, so only EOF on stdin stops it.
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "penline_models.training"),
            cwd=paths.get_log_directory(),
            env=_MALLOC_ENVIRONMENT | paths.get_child_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log_file,
            start_new_session=True,
            creationflags=paths.BACKGROUND_PROCESS_FLAGS,
        )
    assert process.stdin and process.stdout
    try:
        process.stdin.write(job.model_dump_json().encode() + b"\n")
        async for line in process.stdout:
            update = TrainingUpdate.model_validate_json(line)
            if update.error:
                raise ModelError.from_problem(update.error)
            if update.summary is not None:
                return update.summary
            on_update(update)
        raise ModelError(
            ErrorCode.TRAINING_STOPPED,
            "The training process was terminated, possibly because memory ran out. "
            "Run the same command to resume. The log is in {log_directory}.",
            log_directory=paths.get_log_directory(),
        )
    finally:
        process.stdin.close()
        try:
            await asyncio.wait_for(process.communicate(), _SHUTDOWN_TIMEOUT_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
