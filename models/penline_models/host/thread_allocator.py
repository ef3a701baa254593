"""Limits PyTorch's threads to the available cores: a forward pass waits for its slowest thread."""

import contextlib
import math
import time
from collections.abc import Iterator

import psutil
import torch

from penline_models.api import ModelConfig
from penline_models.engine import hardware

_MIN_SAMPLE_SECONDS = 0.5
"""The kernel counts idle time in clock ticks, so a shorter sample is too imprecise."""
_ESTIMATE_TTL_SECONDS = 10
_LOAD_TOLERANCE_CORES = 0.4
"""A core counts as available if other processes use at most this fraction of it."""


class ThreadAllocator:
    """Estimates the number of available cores, and sets PyTorch's thread count from it.

    CPU load is sampled only during jobs, because a client's startup load has ended by then.
    """

    def __init__(self) -> None:
        self._model_config = ModelConfig()
        self._sampled_seconds = 0.0
        self._sampled_cpu_seconds = 0.0
        self._available_core_count = 1
        self._estimated_at = -math.inf
        self._start_interval()

    @contextlib.contextmanager
    def allocate_threads(self, model_config: ModelConfig) -> Iterator[None]:
        """Set the thread count for a job on `model_config`, and sample CPU load while it runs."""
        self._model_config = model_config
        self._start_interval()
        self._apply_thread_count()
        try:
            yield
        finally:
            self._record_interval()

    def update_thread_count(self) -> None:
        """Adjust the thread count during a job. Most calls only read the clock."""
        if time.monotonic() - self._interval_started_at >= _MIN_SAMPLE_SECONDS:
            self._record_interval()
            self._apply_thread_count()

    def _start_interval(self) -> None:
        self._interval_started_at = time.monotonic()
        self._interval_start_cpu_seconds = _read_available_cpu_seconds()

    def _record_interval(self) -> None:
        """Add the current interval to the sample, and update the estimate from a full sample."""
        previous_start = self._interval_started_at
        previous_cpu_seconds = self._interval_start_cpu_seconds
        self._start_interval()
        self._sampled_seconds += self._interval_started_at - previous_start
        self._sampled_cpu_seconds += self._interval_start_cpu_seconds - previous_cpu_seconds
        if self._sampled_seconds >= _MIN_SAMPLE_SECONDS:
            mean_available_cores = self._sampled_cpu_seconds / self._sampled_seconds
            self._available_core_count = max(int(mean_available_cores + _LOAD_TOLERANCE_CORES), 1)
            self._estimated_at = self._interval_started_at
            self._sampled_seconds = 0.0
            self._sampled_cpu_seconds = 0.0

    def _apply_thread_count(self) -> None:
        thread_count = hardware.get_thread_count(self._model_config)
        is_estimate_valid = self._interval_started_at - self._estimated_at < _ESTIMATE_TTL_SECONDS
        if is_estimate_valid and not self._model_config.threads:
            thread_count = min(thread_count, self._available_core_count)
        if torch.get_num_threads() != thread_count:
            torch.set_num_threads(thread_count)


def _read_available_cpu_seconds() -> float:
    """Return the cumulative CPU time that was idle, low-priority or used by this process."""
    cpu_times = psutil.cpu_times()
    idle_seconds: float = sum(getattr(cpu_times, state, 0) for state in ("idle", "iowait", "nice"))
    return time.process_time() + idle_seconds
