"""The host's side of a connection to one client."""

import contextlib
import math
import queue
import threading
import time
from collections.abc import Iterator

from pydantic import ValidationError

from penline_models.api import ModelStatus
from penline_models.engine.hardware import LoadPlan
from penline_models.host.messages import MAX_MESSAGE_BYTES, Call, Channel, Reply
from penline_models.host.scheduler import Job

_TYPING_TIMEOUT_SECONDS = 30


class ClientConnection:
    def __init__(self, connection: Channel) -> None:
        self._connection = connection
        # Replies are queued, so that a client that stops reading cannot block the scheduler.
        self._send_queue: queue.SimpleQueue[Reply | None] = queue.SimpleQueue()
        self.jobs_by_call_id: dict[int, Job] = {}
        self.sent_statuses: dict[LoadPlan, ModelStatus] = {}
        """The last status sent to the client for each model that it has requested."""
        self.last_keystroke_at = -math.inf
        threading.Thread(target=self._write_replies, daemon=True).start()

    def is_typing_with_model(self, plan: LoadPlan) -> bool:
        idle_seconds = time.monotonic() - self.last_keystroke_at
        return plan in self.sent_statuses and idle_seconds < _TYPING_TIMEOUT_SECONDS

    def iter_calls(self) -> Iterator[Call]:
        """Yield calls until the client disconnects or sends an invalid message."""
        with contextlib.suppress(EOFError, OSError, ValidationError):
            while True:
                yield Call.model_validate_json(self._connection.recv_bytes(MAX_MESSAGE_BYTES))

    def send_reply(self, reply: Reply) -> None:
        self._send_queue.put(reply)

    def send_status(self, plan: LoadPlan, status: ModelStatus) -> None:
        """Send `status` unless it is the last one that was sent for `plan`."""
        if self.sent_statuses.get(plan) is not status:
            self.sent_statuses[plan] = status
            self.send_reply(Reply(status=status))

    def cancel_job(self, call_id: int) -> None:
        if job := self.jobs_by_call_id.pop(call_id, None):
            job.is_cancelled = True

    def close(self) -> None:
        """Cancel the client's jobs, and close the connection after the queued replies are sent."""
        for call_id in list(self.jobs_by_call_id):
            self.cancel_job(call_id)
        self._send_queue.put(None)

    def _write_replies(self) -> None:
        with self._connection, contextlib.suppress(OSError):
            while reply := self._send_queue.get():
                self._connection.send_bytes(reply.model_dump_json(exclude_defaults=True).encode())
