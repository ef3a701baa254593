"""Thread allocation under CPU load, on a simulated machine."""

from types import SimpleNamespace

import pytest

from penline_models.api import ModelConfig
from penline_models.host import thread_allocator
from penline_models.host.thread_allocator import ThreadAllocator

CORE_COUNT = 4


class FakeMachine:
    def __init__(self):
        self.clock_seconds = 0
        self.available_cpu_seconds = 0
        self.thread_count = 0

    def advance_clock(self, seconds, busy_core_count):
        self.clock_seconds += seconds
        self.available_cpu_seconds += seconds * (CORE_COUNT - busy_core_count)


@pytest.fixture
def machine(monkeypatch):
    machine = FakeMachine()
    fake_torch = SimpleNamespace(
        get_num_threads=lambda: machine.thread_count,
        set_num_threads=lambda thread_count: setattr(machine, "thread_count", thread_count),
    )
    fake_time = SimpleNamespace(monotonic=lambda: machine.clock_seconds)
    monkeypatch.setattr(thread_allocator, "torch", fake_torch)
    monkeypatch.setattr(thread_allocator, "time", fake_time)
    monkeypatch.setattr(
        thread_allocator, "_read_available_cpu_seconds", lambda: machine.available_cpu_seconds
    )
    monkeypatch.setattr(
        thread_allocator.hardware, "get_thread_count", lambda config: config.threads or CORE_COUNT
    )
    return machine


def simulate_job(allocator, machine, seconds, busy_core_count, threads=0):
    """Run a job that lasts `seconds`, and return the thread count at its start."""
    with allocator.allocate_threads(ModelConfig(threads=threads)):
        initial_thread_count = machine.thread_count
        machine.advance_clock(seconds, busy_core_count)
    return initial_thread_count


def test_thread_count_tracks_cpu_load_during_a_job(machine):
    allocator = ThreadAllocator()
    thread_counts = []
    with allocator.allocate_threads(ModelConfig()):
        for busy_core_count in (0.2, 1, 4, 0):
            machine.advance_clock(1, busy_core_count)
            allocator.update_thread_count()
            thread_counts.append(machine.thread_count)
    assert thread_counts == [4, 3, 1, 4]


def test_load_samples_accumulate_across_jobs_and_expire(machine):
    allocator = ThreadAllocator()
    thread_counts = [simulate_job(allocator, machine, 0.2, busy_core_count=2) for _ in range(4)]
    assert thread_counts == [4, 4, 4, 2]
    assert simulate_job(allocator, machine, 0, busy_core_count=2, threads=3) == 3
    machine.advance_clock(60, busy_core_count=4)
    thread_counts = [simulate_job(allocator, machine, 1, busy_core_count=0) for _ in range(2)]
    assert thread_counts == [4, 4]
