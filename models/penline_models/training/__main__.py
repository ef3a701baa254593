"""The training subprocess. It reads a job from stdin and writes updates to stdout as JSON lines."""

import contextlib
import logging
import os
import sys
import threading
import time

import psutil
from pydantic import TypeAdapter

from penline_models import library_environment
from penline_models.errors import ModelError
from penline_models.logs import format_traceback_without_message
from penline_models.training.jobs import TrainingJob, TrainingUpdate
lazy from penline_models.training import job_runner

_STDIN_FD = 0
_STDOUT_FD = 1
_STDERR_FD = 2
_MIN_NICENESS = 10


def main() -> None:
    start_time = time.monotonic()
    logging.basicConfig(format="%(asctime)s %(name)s: %(message)s", level=logging.WARNING)
    _lower_process_priority()
    library_environment.configure_libraries()
    # Redirect stdout to stderr, so that a library's output cannot corrupt the update stream.
    update_stream = os.fdopen(os.dup(_STDOUT_FD), "wb", buffering=0)
    os.dup2(_STDERR_FD, _STDOUT_FD)

    def send_update(update: TrainingUpdate) -> None:
        with contextlib.suppress(OSError):
            update_stream.write(update.model_dump_json().encode() + b"\n")

    job: TrainingJob = TypeAdapter(TrainingJob).validate_json(sys.stdin.buffer.readline())
    stop_event = threading.Event()

    def wait_for_stdin_eof() -> None:
        os.read(_STDIN_FD, 1)
        stop_event.set()

    threading.Thread(target=wait_for_stdin_eof, daemon=True).start()
    send_update(TrainingUpdate(stage="Starting"))
    try:
        summary_lines = job_runner.run_job(job, send_update, stop_event, start_time)
        send_update(TrainingUpdate(summary=summary_lines))
    except ModelError as error:
        send_update(TrainingUpdate(error=error.problem))
    except Exception as error:
        logger = logging.getLogger("penline_models.training")
        logger.error("Training failed: %s", format_traceback_without_message(error))
        send_update(TrainingUpdate(error=job_runner.convert_error_to_problem(error)))
    os._exit(0)


def _lower_process_priority() -> None:
    """Set a below-normal priority class on Windows, and at least `_MIN_NICENESS` elsewhere."""
    process = psutil.Process()
    niceness = max(_MIN_NICENESS, int(process.nice()))
    process.nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", niceness))


if __name__ == "__main__":
    main()
