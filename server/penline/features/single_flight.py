"""Deduplication and cancellation of completion requests."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from penline.completion.result import CompletionResult, Reason


class SingleFlight:
    """Runs at most one task. Equal requests share it, and a different request cancels it."""

    def __init__(self) -> None:
        self._task: asyncio.Task[CompletionResult] | None = None
        self._request_key: object = None
        self._owner: object = None
        self._waiters: set[asyncio.Future[CompletionResult]] = set()

    def submit_request(
        self,
        owner: object,
        request_key: object,
        create_coroutine: Callable[[], Coroutine[Any, Any, CompletionResult]],
    ) -> asyncio.Future[CompletionResult]:
        """Return a future for the result of the task with this `owner` and `request_key`.

        The task is started unless it is running, and is cancelled once all its futures are.
        """
        if not self._task or (owner, request_key) != (self._owner, self._request_key):
            self.cancel_task()
            self._owner = owner
            self._request_key = request_key
            self._task = asyncio.create_task(create_coroutine())
            self._task.add_done_callback(self._on_task_done)
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.add(waiter)
        waiter.add_done_callback(self._on_waiter_done)
        return waiter

    def cancel_task(self, owner: object = None) -> None:
        """Cancel the task if `owner` is its owner or `None`. Its futures get `SUPERSEDED`."""
        if self._task and owner in (None, self._owner):
            self._task.cancel()
            for waiter in self._detach_waiters():
                waiter.set_result(CompletionResult(Reason.SUPERSEDED))

    def _on_task_done(self, task: asyncio.Task[CompletionResult]) -> None:
        if task is not self._task or task.cancelled():
            return
        for waiter in self._detach_waiters():
            if error := task.exception():
                waiter.set_exception(error)
            else:
                waiter.set_result(task.result())

    def _on_waiter_done(self, waiter: asyncio.Future[CompletionResult]) -> None:
        if waiter in self._waiters:
            self._waiters.remove(waiter)
            if not self._waiters:
                self.cancel_task()

    def _detach_waiters(self) -> list[asyncio.Future[CompletionResult]]:
        """Clear the task and its waiters, and return the waiters that are still pending."""
        pending_waiters = [waiter for waiter in self._waiters if not waiter.done()]
        self._waiters = set()
        self._task = None
        return pending_waiters
