"""Job priorities, preemption, and the effect of battery power on look-ahead."""

import functools
import threading
from types import SimpleNamespace

import psutil
import pytest

from penline_models.host import battery
from penline_models.host.scheduler import Job, Priority, Scheduler
from tests.polling import wait_until


@pytest.fixture
def scheduler():
    return Scheduler()


def run_until_idle(scheduler):
    threading.Thread(target=scheduler.run_forever, daemon=True).start()
    wait_until(lambda: not scheduler.is_busy)


def test_higher_priority_jobs_preempt_at_a_step_boundary(scheduler):
    events = []

    def run_batch_job():
        for priority in (Priority.BATCH, Priority.INVOKED, Priority.TYPING):
            scheduler.submit_job(Job(functools.partial(events.append, priority.name), priority))
        scheduler.on_step_boundary()
        events.append("resumed")

    scheduler.submit_job(Job(run_batch_job, Priority.BATCH))
    run_until_idle(scheduler)
    assert events == ["TYPING", "INVOKED", "resumed", "BATCH"]


def test_only_jobs_on_another_model_preempt_at_a_layer_boundary(scheduler):
    events = []

    def run_rewrite_job():
        for model in ("rewrite model", "completion model"):
            callback = functools.partial(events.append, model)
            scheduler.submit_job(Job(callback, Priority.TYPING, model))
        scheduler.on_layer_boundary()
        events.append("forward pass ended")
        scheduler.on_step_boundary()

    scheduler.submit_job(Job(run_rewrite_job, Priority.BATCH, "rewrite model"))
    run_until_idle(scheduler)
    assert events == ["completion model", "forward pass ended", "rewrite model"]


def test_keystroke_cancels_look_ahead_at_a_layer_boundary(scheduler):
    events = []

    def run_look_ahead_job():
        events.append("look-ahead started")
        scheduler.submit_job(Job(lambda: events.append("keystroke"), Priority.TYPING))
        scheduler.on_layer_boundary()
        events.append("look-ahead resumed")

    scheduler.submit_job(Job(lambda: events.append("superseded"), Priority.LOOK_AHEAD))
    scheduler.submit_job(Job(run_look_ahead_job, Priority.LOOK_AHEAD))
    run_until_idle(scheduler)
    assert events == ["look-ahead started", "keystroke"]


@pytest.mark.parametrize(
    ("battery_status", "expected"),
    [
        (None, True),
        (SimpleNamespace(power_plugged=True), True),
        (SimpleNamespace(power_plugged=None), True),
        (SimpleNamespace(power_plugged=False), False),
    ],
)
def test_auto_look_ahead_is_disabled_on_battery(battery_status, expected, monkeypatch):
    monkeypatch.setattr(psutil, "sensors_battery", lambda: battery_status)
    battery._is_on_battery.cache_clear()
    assert battery.is_look_ahead_enabled("auto") == expected
    assert battery.is_look_ahead_enabled("always")
    assert not battery.is_look_ahead_enabled("never")
    battery._is_on_battery.cache_clear()
