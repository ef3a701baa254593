"""Debounced background work for a buffer."""

import asyncio
from collections.abc import Awaitable, Callable

from penline.errors import ProblemHandler
from penline.features.workspace import Buffer
from penline_models.errors import ModelError

Operation = Callable[[], Awaitable[object]]


class BackgroundTask:
    """Runs at most one operation, which no caller awaits. Model errors go to `on_problem`."""

    def __init__(self, on_problem: ProblemHandler) -> None:
        self._on_problem = on_problem
        self._buffer: Buffer | None = None
        self._handle: asyncio.TimerHandle | asyncio.Task[None] | None = None

    def schedule_operation(
        self, buffer: Buffer, delay_seconds: float, operation: Operation
    ) -> None:
        """Cancel the previous operation, and start `operation` after `delay_seconds`."""

        def start_task() -> None:
            self._handle = asyncio.create_task(self._run_operation(operation))

        self.cancel_operation(self._buffer)
        self._buffer = buffer
        self._handle = asyncio.get_running_loop().call_later(delay_seconds, start_task)

    def cancel_operation(self, buffer: Buffer | None) -> None:
        """Cancel the scheduled or running operation if it belongs to `buffer`."""
        if self._handle and buffer is self._buffer:
            self._handle.cancel()

    async def _run_operation(self, operation: Operation) -> None:
        try:
            await operation()
        except ModelError as error:
            self._on_problem(error.problem)
