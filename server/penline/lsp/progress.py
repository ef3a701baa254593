"""Work-done progress on the token that the client sent with a request."""

import contextlib
from collections.abc import Iterator
from typing import Protocol

from lsprotocol import types

from penline.lsp.params import get_param
from penline.lsp.transport import Connection

ProgressToken = int | str | None


class ProgressReporter(Protocol):
    def __call__(self, message: str, percentage: int | None = None) -> None: ...


def get_progress_token(params: object) -> ProgressToken:
    token: ProgressToken = get_param(params, "workDoneToken", int | str | None)
    return token


@contextlib.contextmanager
def track_progress(
    connection: Connection, token: ProgressToken, title: str
) -> Iterator[ProgressReporter]:
    """Yield a function that reports a message on `token`. Nothing is sent if `token` is `None`."""

    def send_progress(payload: object) -> None:
        if token is not None:
            connection.progress(types.ProgressParams(token, payload))

    def report_progress(message: str, percentage: int | None = None) -> None:
        send_progress(types.WorkDoneProgressReport(message=message, percentage=percentage))

    send_progress(types.WorkDoneProgressBegin(title))
    try:
        yield report_progress
    finally:
        send_progress(types.WorkDoneProgressEnd())
