"""A priority scheduler with cooperative preemption, which runs all inference on one thread."""

import enum
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass

from penline_models.logs import format_traceback_without_message

# Look-ahead starts after this delay, because the editor needs the cores to render the last reply.
_LOOK_AHEAD_DELAY_SECONDS = 0.008

logger = logging.getLogger(__name__)


class Priority(enum.IntEnum):
    """A job's priority. Lower values run first."""

    TYPING = 0
    INVOKED = 1
    BATCH = 2
    LOOK_AHEAD = 3


class JobCancelledError(Exception):
    """Raised inside a cancelled job at its next preemption point."""


@dataclass(eq=False)
class Job:
    callback: Callable[[], None]
    priority: Priority
    model: object = None
    """The model that the job uses. Only jobs on other models can preempt it between layers."""
    is_cancelled: bool = False


class Scheduler:
    """Runs jobs in priority order.

    A running job is preempted by calling higher-priority jobs from its own stack, in
    `on_step_boundary` (between forward passes) or `on_layer_boundary` (within one).
    """

    def __init__(self, layer_callback: Callable[[], None] = lambda: None) -> None:
        self._layer_callback = layer_callback
        self._queue_condition = threading.Condition()
        self._waiting_jobs: list[Job] = []
        self._running_jobs: list[Job] = []
        self._suspended_models: list[object] = []
        """The models whose forward pass is suspended at a layer boundary."""

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting_jobs or self._running_jobs)

    def submit_job(self, job: Job) -> None:
        """Queue `job` and cancel earlier look-ahead jobs, which apply to an older keystroke."""
        with self._queue_condition:
            for earlier_job in (*self._waiting_jobs, *self._running_jobs):
                if earlier_job.priority is Priority.LOOK_AHEAD:
                    earlier_job.is_cancelled = True
            active_jobs = [queued for queued in self._waiting_jobs if not queued.is_cancelled]
            self._waiting_jobs = [*active_jobs, job]
            self._queue_condition.notify()

    def run_forever(self) -> None:
        while True:
            with self._queue_condition:
                self._queue_condition.wait_for(lambda: self._waiting_jobs)
                if all(job.priority is Priority.LOOK_AHEAD for job in self._waiting_jobs):
                    self._queue_condition.wait(_LOOK_AHEAD_DELAY_SECONDS)
            self._run_next_job(priority_limit=len(Priority))

    def on_step_boundary(self) -> None:
        current_job = self._running_jobs[-1]
        while self._waiting_jobs and not current_job.is_cancelled:
            if not self._run_next_job(priority_limit=current_job.priority):
                break
        if current_job.is_cancelled:
            raise JobCancelledError

    def on_layer_boundary(self) -> None:
        self._layer_callback()
        current_job = self._running_jobs[-1]
        # Other cancelled jobs finish their forward pass, because the next keystroke reuses it.
        if current_job.is_cancelled and current_job.priority is Priority.LOOK_AHEAD:
            raise JobCancelledError
        if self._waiting_jobs and current_job.priority is Priority.BATCH:
            self._suspended_models.append(current_job.model)
            while self._run_next_job(priority_limit=current_job.priority):
                pass
            self._suspended_models.pop()

    def _run_next_job(self, priority_limit: int) -> bool:
        """Run the first runnable job with `priority < priority_limit`. Return whether one ran."""
        with self._queue_condition:
            runnable_jobs = (
                job for job in self._waiting_jobs if job.model not in self._suspended_models
            )
            next_job = min(runnable_jobs, key=lambda job: job.priority, default=None)
            if next_job is None or next_job.priority >= priority_limit:
                return False
            self._waiting_jobs.remove(next_job)
            self._running_jobs.append(next_job)
        try:
            if not next_job.is_cancelled:
                next_job.callback()
        except JobCancelledError:
            pass
        except Exception as error:
            logger.error("A job failed: %s", format_traceback_without_message(error))
        finally:
            self._running_jobs.pop()
        return True
