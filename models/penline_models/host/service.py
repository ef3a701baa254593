"""Accepts client connections, and submits their requests to the scheduler."""

import contextlib
import functools
import math
import os
import threading
import time
from multiprocessing import AuthenticationError
from multiprocessing.connection import Listener

import psutil

from penline_models import __version__
from penline_models.api import (
    ContinueRequest,
    DraftRequest,
    HostReport,
    OutputChunk,
    PrepareRequest,
    Request,
    RewriteRequest,
    SuggestRequest,
    get_request_context,
)
from penline_models.errors import ModelError
from penline_models.host import battery, build_id
from penline_models.host.client_connection import ClientConnection
from penline_models.host.messages import Call, ControlRequest, InspectRequest, Reply
from penline_models.host.model_manager import ModelEntry, ModelManager
from penline_models.host.scheduler import Job, JobCancelledError, Priority, Scheduler
from penline_models.host.thread_allocator import ThreadAllocator
from penline_models.inference.engine import InferenceEngine


class HostService:
    def __init__(self, listener: Listener) -> None:
        self.stop_event = threading.Event()
        self._thread_allocator = ThreadAllocator()
        self._scheduler = Scheduler(self._thread_allocator.update_thread_count)
        self._model_manager = ModelManager(self._scheduler, self._broadcast_status)
        self._clients: set[ClientConnection] = set()
        self._last_disconnect_at = time.monotonic()
        threading.Thread(target=self._scheduler.run_forever, daemon=True).start()
        threading.Thread(target=self._accept_clients, args=(listener,), daemon=True).start()

    def release_idle_resources(self, idle_timeout: float) -> None:
        """Unload the models that have been unused for `idle_timeout` seconds.

        A host without clients also stops after `idle_timeout`, or at once if its build is outdated.
        """
        if not self._scheduler.is_busy:
            self._model_manager.unload_idle_models(idle_timeout)
        has_timed_out = time.monotonic() - self._last_disconnect_at > idle_timeout
        if not self._clients and (has_timed_out or build_id.is_build_outdated()):
            self.stop_event.set()

    def _accept_clients(self, listener: Listener) -> None:
        while not self.stop_event.is_set():
            with contextlib.suppress(AuthenticationError, EOFError, ConnectionError):
                client = ClientConnection(listener.accept())
                self._clients.add(client)
                threading.Thread(target=self._serve_client, args=(client,), daemon=True).start()

    def _serve_client(self, client: ClientConnection) -> None:
        try:
            for call in client.iter_calls():
                try:
                    self._dispatch_call(client, call)
                except ModelError as error:
                    client.send_reply(Reply(id=call.id, done=True, error=error.problem))
        finally:
            self._last_disconnect_at = time.monotonic()
            self._clients.discard(client)
            client.close()
            self.release_idle_resources(idle_timeout=math.inf)

    def _dispatch_call(self, client: ClientConnection, call: Call) -> None:
        match call.body:
            case ControlRequest(kind="cancel"):
                client.cancel_job(call.id)
            case ControlRequest(kind="stop"):
                self.stop_event.set()
            case ControlRequest():
                client.send_reply(Reply(id=call.id, done=True, report=self._create_report()))
            case InspectRequest(model=model_config):
                machine_report = self._model_manager.inspect_model(model_config)
                client.send_reply(Reply(id=call.id, done=True, machine=machine_report))
            case request:
                self._schedule_request(client, call.id, request)

    def _schedule_request(self, client: ClientConnection, call_id: int, request: Request) -> None:
        """Submit a job for `request` as soon as its model has loaded or has failed to load."""
        model_config = self._model_manager.resolve_model_config(request)
        entry = self._model_manager.get_or_load_model(model_config)
        client.send_status(entry.plan, entry.status)
        if isinstance(request, SuggestRequest) and request.low_latency:
            client.last_keystroke_at = time.monotonic()
        callback = functools.partial(self._execute_request, client, call_id, request, entry)
        job = Job(callback, _get_priority(request), entry)
        client.jobs_by_call_id[call_id] = job
        entry.engine_future.add_done_callback(lambda _: self._scheduler.submit_job(job))

    def _execute_request(
        self, client: ClientConnection, call_id: int, request: Request, entry: ModelEntry
    ) -> None:
        try:
            engine = entry.engine_future.result()
            engine.tree_pool.typing_client_count = max(self._count_typing_clients(entry), 1)
            final_chunks: list[OutputChunk] = []
            with self._thread_allocator.allocate_threads(request.model):
                if context := get_request_context(request):
                    resolved_steering = engine.steering_resolver.resolve_steering(context)
                    self._model_manager.set_warnings(entry, resolved_steering.warnings)
                if isinstance(request, ContinueRequest | RewriteRequest | DraftRequest):
                    for chunk in engine.stream_output(request):
                        client.send_reply(Reply(id=call_id, chunks=[chunk]))
                elif isinstance(request, SuggestRequest):
                    final_chunks = engine.suggest_text(request)
                elif not isinstance(request, PrepareRequest):
                    final_chunks = engine.rank_candidates(request)
                client.send_reply(Reply(id=call_id, chunks=final_chunks, done=True))
            if isinstance(request, PrepareRequest | SuggestRequest) and request.context:
                callback = functools.partial(self._prepare_context, engine, request)
                self._scheduler.submit_job(Job(callback, Priority.LOOK_AHEAD, entry))
        except JobCancelledError:
            raise
        except Exception as error:
            model_error = self._model_manager.handle_failure(entry, error)
            client.send_reply(Reply(id=call_id, done=True, error=model_error.problem))
        finally:
            client.jobs_by_call_id.pop(call_id, None)

    def _count_typing_clients(self, entry: ModelEntry) -> int:
        return sum(1 for client in list(self._clients) if client.is_typing_with_model(entry.plan))

    def _prepare_context(
        self, engine: InferenceEngine, request: PrepareRequest | SuggestRequest
    ) -> None:
        with self._thread_allocator.allocate_threads(request.model):
            engine.prepare_context(request, battery.is_look_ahead_enabled(request.look_ahead))

    def _broadcast_status(self, entry: ModelEntry) -> None:
        """Send `entry.status` to every client that has requested that model."""
        for client in list(self._clients):
            if entry.plan in client.sent_statuses:
                client.send_status(entry.plan, entry.status)

    def _create_report(self) -> HostReport:
        return HostReport(
            pid=os.getpid(),
            version=__version__,
            clients=len(self._clients) - 1,  # The count excludes the requesting client.
            memory_bytes=psutil.Process().memory_info().rss,
            models=self._model_manager.list_statuses(),
        )


def _get_priority(request: Request) -> Priority:
    if isinstance(request, RewriteRequest | DraftRequest):
        return Priority.BATCH
    if isinstance(request, ContinueRequest):
        return Priority.INVOKED if request.extent else Priority.BATCH
    return Priority.TYPING
