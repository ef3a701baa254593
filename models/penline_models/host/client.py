"""The asyncio client of the model host. It starts the host if none is running."""

import asyncio
import contextlib
import itertools
import subprocess
import sys
import threading
import time
from collections.abc import AsyncGenerator, Callable
from multiprocessing.connection import Client

from pydantic import ValidationError

from penline_models import paths
from penline_models.api import (
    HostReport,
    MachineReport,
    ModelConfig,
    ModelStatus,
    OutputChunk,
    Request,
)
from penline_models.errors import ErrorCode, ModelError, Problem, create_problem
from penline_models.host import build_id
from penline_models.host.address import HostAddress
from penline_models.host.messages import Call, Channel, ControlRequest, InspectRequest, Reply
from penline_models.logs import open_log

_STARTUP_TIMEOUT_SECONDS = 60
_CONNECT_RETRY_SECONDS = 0.02


class _RetryableDisconnectError(ModelError):
    """The connection closed before any reply. A terminating host briefly accepts connections."""


class HostClient:
    """A connection to the host, opened on first use and reopened after the host exits.

    An instance must be used from a single event loop.
    """

    def __init__(self, on_status: Callable[[ModelStatus], None] = lambda status: None) -> None:
        self._on_status = on_status
        self._connection: Channel | None = None
        self._startup_task: asyncio.Task[None] | None = None
        self._has_received_reply = False
        self._call_ids = itertools.count(1)
        self._reply_queues: dict[int, asyncio.Queue[Reply | ModelError]] = {}

    async def stream_output(self, request: Request) -> AsyncGenerator[OutputChunk]:
        for is_last_attempt in (False, True):
            await self._ensure_connection(start_host=True)
            try:
                async with contextlib.aclosing(self._stream_replies(request)) as replies:
                    async for reply in replies:
                        for chunk in reply.chunks:
                            yield chunk
                return
            except _RetryableDisconnectError:
                if is_last_attempt:
                    raise

    async def get_report(self) -> HostReport | None:
        """Return the state of the running host, or `None` if no host is running."""
        await self._ensure_connection(start_host=False)
        if not self._connection:
            return None
        reply = await self._fetch_final_reply(ControlRequest(kind="report"))
        return reply.report

    async def inspect_model(self, model_config: ModelConfig) -> MachineReport:
        await self._ensure_connection(start_host=True)
        reply = await self._fetch_final_reply(InspectRequest(model=model_config))
        assert reply.machine
        return reply.machine

    async def stop_host(self) -> bool:
        """Stop the host and wait until it disconnects. Return `False` if none was running."""
        await self._ensure_connection(start_host=False)
        if not self._connection:
            return False
        with contextlib.suppress(ModelError):
            await self._fetch_final_reply(ControlRequest(kind="stop"))
        return True

    async def _fetch_final_reply(self, request: ControlRequest | InspectRequest) -> Reply:
        replies = [reply async for reply in self._stream_replies(request)]
        return replies[-1]

    async def _stream_replies(
        self, request: Request | ControlRequest | InspectRequest
    ) -> AsyncGenerator[Reply]:
        """Send `request` and yield its replies. Closing the generator early cancels the call."""
        call_id = next(self._call_ids)
        reply_queue = self._reply_queues[call_id] = asyncio.Queue()
        is_done = False
        try:
            self._send_call(Call(id=call_id, body=request))
            while not is_done:
                reply = await reply_queue.get()
                if isinstance(reply, ModelError):
                    raise reply
                is_done = reply.done
                if reply.error:
                    raise ModelError.from_problem(reply.error)
                yield reply
        finally:
            del self._reply_queues[call_id]
            if not is_done:
                with contextlib.suppress(ModelError):
                    self._send_call(Call(id=call_id, body=ControlRequest(kind="cancel")))

    def _send_call(self, call: Call) -> None:
        if not self._connection:
            raise _RetryableDisconnectError.from_problem(_create_host_stopped_problem())
        with contextlib.suppress(ConnectionError):  # The reader thread reports the disconnection.
            self._connection.send_bytes(call.model_dump_json().encode())

    async def _ensure_connection(self, start_host: bool) -> None:
        """Connect to the running host. If there is none and `start_host` is true, start one."""
        if not self._connection and not self._startup_task:
            is_connected = self._open_connection(HostAddress.from_running_build())
            if not is_connected and start_host:
                self._startup_task = asyncio.create_task(self._start_host_and_connect())
        if self._startup_task:
            # Cancelling a superseded request must not cancel the host's startup.
            await asyncio.shield(self._startup_task)

    async def _start_host_and_connect(self) -> None:
        try:
            address = HostAddress.from_running_build()
            process = _spawn_host_process(address)
            deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
            while not self._open_connection(address):
                has_failed = process.poll() not in (None, 0)
                if has_failed or time.monotonic() > deadline:
                    raise ModelError(
                        ErrorCode.HOST_START_FAILED,
                        "The model host did not start. "
                        "Check that the disk is not full, and see the logs in {log_directory}.",
                        log_directory=paths.get_log_directory(),
                    )
                # Exit code 0 means that another host holds the lock, and that one may be exiting.
                if process.returncode == 0:
                    process = _spawn_host_process(address)
                await asyncio.sleep(_CONNECT_RETRY_SECONDS)
        finally:
            self._startup_task = None

    def _open_connection(self, address: HostAddress) -> bool:
        """Connect to `address` and start the reader thread. Return `False` if no host listens."""
        try:
            self._connection = Client(address.endpoint, authkey=address.load_auth_key())
        except FileNotFoundError, ConnectionError, EOFError:
            return False
        except OSError as error:
            raise ModelError(
                ErrorCode.HOST_UNREACHABLE,
                "Cannot connect to the model host at {endpoint}: {reason}.",
                endpoint=address.endpoint,
                reason=error.strerror,
            ) from error
        reader_arguments = (self._connection, asyncio.get_running_loop())
        threading.Thread(target=self._read_replies, args=reader_arguments, daemon=True).start()
        return True

    def _read_replies(self, connection: Channel, event_loop: asyncio.AbstractEventLoop) -> None:
        # `call_soon_threadsafe` raises `RuntimeError` once `event_loop` is closed.
        with contextlib.suppress(RuntimeError):
            try:
                while True:
                    reply = Reply.model_validate_json(connection.recv_bytes())
                    event_loop.call_soon_threadsafe(self._dispatch_reply, reply)
            except EOFError, OSError, ValidationError:
                event_loop.call_soon_threadsafe(self._on_connection_lost, connection)

    def _dispatch_reply(self, reply: Reply) -> None:
        self._has_received_reply = True
        if reply.status:
            self._on_status(reply.status)
        elif reply.id in self._reply_queues:
            self._reply_queues[reply.id].put_nowait(reply)

    def _on_connection_lost(self, connection: Channel) -> None:
        connection.close()
        error_class = ModelError if self._has_received_reply else _RetryableDisconnectError
        self._connection = None
        self._has_received_reply = False
        for reply_queue in self._reply_queues.values():
            reply_queue.put_nowait(error_class.from_problem(_create_host_stopped_problem()))
        self._on_status(ModelStatus(state="unloaded", model="", message="The model host stopped."))


def _create_host_stopped_problem() -> Problem:
    return create_problem(
        ErrorCode.HOST_STOPPED,
        "The model host stopped; the next request starts another. "
        "If this recurs, run `penline doctor` and see the logs in {log_directory}.",
        log_directory=paths.get_log_directory(),
    )


def _spawn_host_process(address: HostAddress) -> subprocess.Popen[bytes]:
    if build_id.is_build_outdated():  # A host of the new build would listen at another address.
        raise build_id.create_outdated_build_error()
    with open_log("host.log") as log_file:
        # `-P` and the private `cwd` prevent the host from loading files of the user's project.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "penline_models.host"],
            cwd=address.directory,
            env=paths.get_child_environment(),
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            start_new_session=True,
            creationflags=paths.BACKGROUND_PROCESS_FLAGS,
        )
    # This thread reaps the child process, which would otherwise become a zombie.
    threading.Thread(target=process.wait, daemon=True).start()
    return process
