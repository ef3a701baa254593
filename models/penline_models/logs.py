"""Log files and traceback formatting. A log must never contain document text."""

import traceback
from typing import BinaryIO

from penline_models import paths
from penline_models.errors import ErrorCode, ModelError

_MAX_LOG_BYTES = 2**20


def format_traceback_without_message(error: BaseException) -> str:
    """Return the type and stack trace of `error`. Its message may quote a document."""
    stack_trace = "".join(traceback.format_tb(error.__traceback__))
    return f"{type(error).__name__}\n{stack_trace}"


def open_log(file_name: str) -> BinaryIO:
    """Open the log `file_name` for appending, and truncate it if it exceeds `_MAX_LOG_BYTES`."""
    log_path = paths.get_log_directory() / file_name
    try:
        log_path.parent.mkdir(parents=True, exist_ok=True)
        exceeds_limit = log_path.exists() and log_path.stat().st_size > _MAX_LOG_BYTES
        return log_path.open("wb") if exceeds_limit else log_path.open("ab")
    except OSError as error:
        raise ModelError(
            ErrorCode.FILE_ACCESS_FAILED,
            "Cannot write {path}: {reason}. Set PENLINE_HOME to a writable directory.",
            path=log_path,
            reason=error.strerror,
        ) from error
