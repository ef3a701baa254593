"""A pygls connection over standard input and output that keeps document text out of logs."""

import asyncio
import contextlib
import functools
import inspect
import json
import logging
import os
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, BinaryIO, cast

import psutil
from lsprotocol import types
from pygls import io_
from pygls.capabilities import get_capability  # type: ignore[attr-defined]
from pygls.exceptions import JsonRpcException, JsonRpcMethodNotFound
from pygls.lsp.server import LanguageServer
from pygls.protocol import JsonRPCNotification, JsonRPCRequestMessage, LanguageServerProtocol

from penline_models import __version__
from penline_models.logs import format_traceback_without_message

MAX_MESSAGE_BYTES = 256 * 2**20
_OVERSIZED_MESSAGE_METHOD = "penline/tooLarge"
_URI_FIELD_PATTERN = re.compile(rb'"uri"\s*:\s*("(?:[^"\\]|\\.)*")')
_READ_BLOCK_BYTES = 2**16
_CLIENT_POLL_INTERVAL_SECONDS = 5
_STDIN_FD = 0
_STDOUT_FD = 1
_STDERR_FD = 2
_logger = logging.getLogger("penline")


class _PenlineProtocol(LanguageServerProtocol):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        # pygls's document copies are slow to edit, and miscount lines after a form feed.
        for method in (
            types.TEXT_DOCUMENT_DID_OPEN,
            types.TEXT_DOCUMENT_DID_CHANGE,
            types.TEXT_DOCUMENT_DID_CLOSE,
            types.EXIT,
        ):
            del self.fm.builtin_features[method]
        # `penline/*` params stay dictionaries, as named tuples lose keys such as "git-commit".
        for message_type in (JsonRPCNotification, JsonRPCRequestMessage):
            self._converter.register_structure_hook(
                message_type, lambda fields, cls: cls(**{"params": None, **fields})
            )

    def structure_message(self, data: dict[str, Any]) -> Any:
        try:
            return super().structure_message(data)
        except JsonRpcException:
            is_request = "id" in data and "method" in data
            if not is_request:
                raise
            return _MalformedRequest(data["id"])

    def handle_message(self, message: Any) -> None:
        method = getattr(message, "method", None)
        if isinstance(message, _MalformedRequest):
            error = types.ResponseError(types.ErrorCodes.InvalidParams, "Invalid parameters.")
            self._send_response(message.id, error=error)
        elif lifecycle_error := self._get_lifecycle_error(method):
            if hasattr(message, "id"):
                self._send_response(message.id, error=lifecycle_error)
        elif method not in self.fm.features or method in self.fm.builtin_features:
            super().handle_message(message)
        elif hasattr(message, "id"):
            self._dispatch_request(message)
        else:
            # This skips pygls's runtime protocol checks, which cost more than a keystroke's edit.
            self._handle_notification(message.method, message.params)

    def _get_lifecycle_error(self, method: str | None) -> types.ResponseError | None:
        """Return an error if `method` is not allowed in the current lifecycle state.

        pygls itself serves requests before `initialize`, and never answers those after `shutdown`.
        """
        if method in (None, types.EXIT):
            return None
        if self._shutdown:
            message = f"Received `{method}` after `shutdown`."
            return types.ResponseError(types.ErrorCodes.InvalidRequest, message)
        is_initialized = self._workspace is not None
        if is_initialized and method == types.INITIALIZE:
            message = "The server is already initialized."
            return types.ResponseError(types.ErrorCodes.InvalidRequest, message)
        if not is_initialized and method != types.INITIALIZE:
            message = f"Received `{method}` before `initialize`."
            return types.ResponseError(types.ErrorCodes.ServerNotInitialized, message)
        return None

    def _dispatch_request(self, request: Any) -> None:
        """Call the handler before a later edit can shift its position, and respond when it ends."""
        future: Any = asyncio.get_running_loop().create_future()
        try:
            result = self.fm.features[request.method](request.params)
        except Exception as error:
            future.set_exception(error)
        else:
            if inspect.isawaitable(result):
                future = asyncio.ensure_future(result)
                self._request_futures[request.id] = cast(Any, future)
            else:
                future.set_result(result)
        future.add_done_callback(functools.partial(self._send_handler_result, msg_id=request.id))

    def _send_handler_result(self, future: Future[Any], *, msg_id: int | str) -> None:
        """Omit the message of an unexpected exception, because it may contain document text."""
        error = None if future.cancelled() else future.exception()
        if error and not isinstance(error, JsonRpcException):
            _logger.error("A request failed: %s", format_traceback_without_message(error))
            self._request_futures.pop(msg_id, None)
            message = f"Penline failed with {type(error).__name__}. See its log for the traceback."
            self._send_response(
                msg_id, error=types.ResponseError(types.ErrorCodes.InternalError, message)
            )
        else:
            super()._send_handler_result(future, msg_id=msg_id)


class _MalformedRequest:
    """A request that failed to deserialize, but still requires a response."""

    def __init__(self, request_id: int | str) -> None:
        self.id = request_id


class Connection(LanguageServer):
    def __init__(self, on_oversized_message: Callable[[str], None]) -> None:
        """`on_oversized_message` gets the document URI of a message over `MAX_MESSAGE_BYTES`."""
        super().__init__("penline", __version__, protocol_cls=_PenlineProtocol)
        self.feature(_OVERSIZED_MESSAGE_METHOD)(lambda params: on_oversized_message(params["uri"]))
        self._exit_event = asyncio.Event()
        self.feature(types.EXIT)(lambda params: self._exit_event.set())

    def report_server_error(self, error: Exception, source: Any) -> None:
        if isinstance(error, json.JSONDecodeError):
            parse_error = {
                "code": types.ErrorCodes.ParseError.value,
                "message": "The message is not valid JSON.",
            }
            response = {"jsonrpc": "2.0", "id": None, "error": parse_error}
            self._loop.call_soon_threadsafe(self.protocol._send_data, response)
        elif not isinstance(error, JsonRpcMethodNotFound):
            traceback_text = format_traceback_without_message(error.__context__ or error)
            _logger.error("A message failed: %s", traceback_text)

    async def serve_stdio(self) -> int:
        """Serve until `exit`, the end of input or the client's termination.

        Return the exit code, which is 0 only if the client sent `shutdown`.
        """
        logging.getLogger("pygls").setLevel(logging.CRITICAL + 1)  # pygls logs message bodies.
        self._loop = asyncio.get_running_loop()
        self._loop.set_exception_handler(_log_event_loop_error)
        input_stream = os.fdopen(os.dup(_STDIN_FD), "rb")
        output_stream = os.fdopen(os.dup(_STDOUT_FD), "wb")
        # Redirect stdout to stderr, so that a `print` cannot corrupt the protocol stream.
        os.dup2(_STDERR_FD, _STDOUT_FD)
        self.protocol.set_writer(io_.StdoutWriter(output_stream))
        threading.Thread(target=self._read_messages, args=(input_stream,), daemon=True).start()
        while not self._exit_event.is_set() and self._is_client_running():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._exit_event.wait(), _CLIENT_POLL_INTERVAL_SECONDS)
        return 0 if self.protocol._shutdown else 1

    async def prompt_user(self, message: str, *action_titles: str) -> str | None:
        """Return the selected one of `action_titles`, or "" if the user dismisses the prompt.

        Return `None` if the client does not implement `window/showMessageRequest`, as in Helix.
        """
        actions = [types.MessageActionItem(title) for title in action_titles]
        params = types.ShowMessageRequestParams(types.MessageType.Info, message, actions)
        try:
            selected_action = await self.window_show_message_request_async(params)
        except JsonRpcMethodNotFound:
            return None
        except JsonRpcException:  # Emacs reports a dismissed prompt as an error.
            return ""
        return selected_action.title if selected_action else ""

    def has_client_capability(self, capability_path: str) -> bool:
        return bool(get_capability(self.client_capabilities, capability_path))

    def monitor_client_process(self) -> None:
        """Monitor `process_id` only if it is visible, which it is not from inside a container."""
        if not self._is_client_running():
            self.process_id = None

    def _is_client_running(self) -> bool:
        return not self.process_id or psutil.pid_exists(self.process_id)

    def _read_messages(self, input_stream: BinaryIO) -> None:
        # One thread reads complete messages. pygls's async loop switches threads per header line.
        reader = cast(Any, _MessageReader(input_stream, self.protocol, self._loop))
        with contextlib.suppress(RuntimeError):  # The event loop may already be closed.
            io_.run(threading.Event(), reader, reader, error_handler=self.report_server_error)
            self._loop.call_soon_threadsafe(self._exit_event.set)


class _MessageReader:
    """The reader and protocol of `io_.run`. It forwards messages to the event loop's thread."""

    def __init__(
        self,
        input_stream: BinaryIO,
        protocol: LanguageServerProtocol,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self._input_stream = input_stream
        self._protocol = protocol
        self._loop = loop
        self.readline = input_stream.readline
        self.structure_message = protocol.structure_message

    def read(self, byte_count: int) -> str:
        """Return a message body of `byte_count` bytes. This implements pygls's `Reader`."""
        if byte_count <= MAX_MESSAGE_BYTES:
            body = self._input_stream.read(byte_count)
        else:
            body = self._discard_oversized_message(byte_count)
        # Neovim can send invalid UTF-8, and dropping that edit would desynchronize the document.
        return body.decode(errors="replace")

    def _discard_oversized_message(self, byte_count: int) -> bytes:
        """Discard `byte_count` bytes, and return a notification with the message's document URI.

        The document's text is the only long field, so the URI is near the start or the end.
        """
        first_block = self._input_stream.read(_READ_BLOCK_BYTES)
        previous_block = last_block = first_block
        remaining_bytes = byte_count - len(first_block)
        while remaining_bytes and last_block:
            previous_block = last_block
            last_block = self._input_stream.read(min(_READ_BLOCK_BYTES, remaining_bytes))
            remaining_bytes -= len(last_block)
        final_blocks = previous_block + last_block
        match = _URI_FIELD_PATTERN.search(first_block) or _URI_FIELD_PATTERN.search(final_blocks)
        quoted_uri = match[1] if match else b'""'
        template = b'{"jsonrpc": "2.0", "method": "%b", "params": {"uri": %b}}'
        return template % (_OVERSIZED_MESSAGE_METHOD.encode(), quoted_uri)

    def handle_message(self, message: Any) -> None:
        self._loop.call_soon_threadsafe(self._protocol.handle_message, message)


def _log_event_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    if error := context.get("exception"):
        _logger.error("A task failed: %s", format_traceback_without_message(error))
