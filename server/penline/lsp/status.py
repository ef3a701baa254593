"""Notifying the editor of the model's status, its download progress and errors."""

import itertools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from penline_models.api import Backend, ModelStatus
from penline_models.errors import Problem

BackendFactory = Callable[[Callable[[ModelStatus], None]], Backend]
"""Creates a backend that reports status changes to the given callback."""


class StatusNotifier:
    def __init__(self, connection: LanguageServer) -> None:
        self._connection = connection
        self._shown_messages: set[str] = set()
        self._download_ids = itertools.count(1)
        self._download_token: str | None = None
        self._is_progress_visible = False
        self.model_status: ModelStatus | None = None

    def show_problem(self, problem: Problem) -> None:
        """Show `problem` as an error, unless the same message was already shown."""
        if (message := problem.message) not in self._shown_messages:
            self._shown_messages.add(message)
            self._connection.window_show_message(
                types.ShowMessageParams(types.MessageType.Error, f"Penline: {message}")
            )

    def on_model_status(self, status: ModelStatus) -> None:
        self.model_status = status
        self._connection.protocol.notify("penline/status", status.model_dump())
        if status.state == "error":
            for problem in status.problems:
                self.show_problem(problem)
        window_capabilities = self._connection.client_capabilities.window
        if window_capabilities and window_capabilities.work_done_progress:
            self._update_download_progress(status)

    def _update_download_progress(self, status: ModelStatus) -> None:
        progress = self._connection.work_done_progress
        if status.state != "downloading":
            if self._download_token and self._is_progress_visible:
                progress.end(self._download_token, types.WorkDoneProgressEnd())
            self._download_token = None
            self._is_progress_visible = False
        elif not self._download_token:
            token = f"penline-download-{next(self._download_ids)}"
            self._download_token = token
            pending_response = self._connection.window_work_done_progress_create(
                types.WorkDoneProgressCreateParams(token)
            )
            pending_response.add_done_callback(
                lambda response: self._on_progress_created(token, status.model, response)
            )
        elif self._is_progress_visible:
            percentage = round(100 * (status.progress or 0))
            report = types.WorkDoneProgressReport(percentage=percentage)
            progress.report(self._download_token, report)

    def _on_progress_created(self, token: str, model_name: str, response: Future[Any]) -> None:
        """Begin the progress, unless the client rejected `token` or the download has ended."""
        if token != self._download_token or response.cancelled() or response.exception():
            return
        self._is_progress_visible = True
        payload = types.WorkDoneProgressBegin(title=f"Downloading {model_name}", percentage=0)
        self._connection.work_done_progress.begin(token, payload)
