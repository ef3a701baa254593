"""The errors and warning codes of the language server and the command line."""

from collections.abc import Callable
from enum import StrEnum, auto
from typing import Self

from penline_models.errors import PenlineError, Problem

ProblemHandler = Callable[[Problem], None]
"""Receives a problem that does not stop the operation."""

EXCLUDED_FILE_MESSAGE = (
    "This file is secret or listed in .penlineignore, so Penline never reads it."
)
DOCUMENT_NOT_OPEN_MESSAGE = "The editor has not opened this document with Penline."


class ServerErrorCode(StrEnum):
    # Files and other input
    FILE_UNREADABLE = auto()
    FILE_EXCLUDED = auto()
    ENCODING_INVALID = auto()
    PRIVATE_KEY_FOUND = auto()
    INPUT_EMPTY = auto()
    INPUT_TOO_LARGE = auto()
    POSITION_OUT_OF_RANGE = auto()
    SYNTAX_INVALID = auto()
    ROW_INVALID = auto()
    COLUMN_INVALID = auto()
    LABEL_UNKNOWN = auto()
    GIT_FAILED = auto()
    # Settings
    OPT_OUT_UNREADABLE = auto()
    SETTING_UNKNOWN = auto()
    SETTING_INVALID = auto()
    SETTING_NOT_ALLOWED = auto()
    # Completions, rewrites and drafts
    MODEL_DOWNLOADING = auto()
    DOCUMENT_NOT_OPEN = auto()
    ACTION_UNKNOWN = auto()
    STYLE_NOT_SET = auto()
    NO_PROSE = auto()
    NO_DRAFT_TARGET = auto()
    LANGUAGE_UNKNOWN = auto()
    LANGUAGE_UNSUPPORTED = auto()
    NO_ACCEPTABLE_RESULT = auto()
    NO_CHANGE_NEEDED = auto()
    PROPOSAL_EXPIRED = auto()
    PROPOSAL_STALE = auto()
    EDIT_NOT_APPLIED = auto()


class InputError(PenlineError):
    """A file, a row or standard input that cannot be used."""


class UnreadableOptOutError(InputError):
    """An opt-out that cannot be read or applied, which excludes all text that it might cover."""

    @classmethod
    def create(cls, source: object, reason: str, line_number: int | None = None) -> Self:
        return cls(
            ServerErrorCode.OPT_OUT_UNREADABLE,
            "{location}: {reason}. Until this is fixed, Penline reads no text that it might cover.",
            location=f"{source}, line {line_number}" if line_number else source,
            reason=reason,
        )


class RequestRejectedError(PenlineError):
    """A rewrite or a draft that leaves the document unchanged."""
