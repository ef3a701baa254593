"""Errors and warnings. Each has a code and fields, so no caller has to parse a message."""

from enum import StrEnum, auto
from typing import Self

from pydantic import BaseModel, ConfigDict, computed_field

_DEFAULT_FIELDS = {"model_setting": "model"}
"""The host does not know which setting named a model. A caller that does overrides this field."""


class ErrorCode(StrEnum):
    """The codes of the model package. `penline.errors` has those of the server."""

    # Models and hardware
    MODEL_NOT_FOUND = auto()
    MODEL_NOT_DOWNLOADED = auto()
    MODEL_INVALID = auto()
    MODEL_UNLOADED = auto()
    MODEL_FAILED = auto()
    DOWNLOAD_FAILED = auto()
    DEVICE_UNAVAILABLE = auto()
    PRECISION_UNSUPPORTED = auto()
    OUT_OF_MEMORY = auto()
    CONTEXT_LENGTH_EXCEEDED = auto()
    KV_CACHE_FULL = auto()
    TEXT_NOT_ENCODABLE = auto()
    # The host process and its files
    HOST_START_FAILED = auto()
    HOST_UNREACHABLE = auto()
    HOST_STOPPED = auto()
    BUILD_OUTDATED = auto()
    DISK_FULL = auto()
    FILE_ACCESS_FAILED = auto()
    # Packs
    PACK_NOT_FOUND = auto()
    PACK_NAME_INVALID = auto()
    PACK_EXISTS = auto()
    PACK_CORRUPT = auto()
    PACK_TOO_LARGE = auto()
    PACK_FORMAT_UNSUPPORTED = auto()
    PACK_KIND_MISMATCH = auto()
    PACK_MODEL_MISMATCH = auto()
    CONTROL_CODE_INVALID = auto()
    # Remote servers
    LOCAL_MODEL_REQUIRED = auto()
    API_KEY_INVALID = auto()
    SERVER_UNREACHABLE = auto()
    SERVER_TIMEOUT = auto()
    SERVER_FAILED = auto()
    SERVER_REJECTED_REQUEST = auto()
    SERVER_INCOMPATIBLE = auto()
    # Training
    TRAINING_IN_PROGRESS = auto()
    TRAINING_STOPPED = auto()
    TRAINING_FAILED = auto()
    TRAINING_DATA_INSUFFICIENT = auto()
    TRAINING_METHOD_UNSUPPORTED = auto()
    # Credentials
    CREDENTIAL_NOT_PRESERVED = auto()
    PACK_CONTAINS_CREDENTIAL = auto()


class Problem(BaseModel):
    """An error or a warning as a value, which can cross a process boundary."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    code: str
    template: str
    """A `str.format` template. It is a literal, so user text is only ever a field's value."""
    fields: dict[str, str | int | float] = {}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def message(self) -> str:
        return self.template.format_map(_DEFAULT_FIELDS | self.fields)


def create_problem(code: StrEnum, template: str, /, **fields: object) -> Problem:
    """Return a problem whose `fields` are JSON scalars. Other values are converted by `str`."""
    scalars = {
        name: value if isinstance(value, int | float) else str(value)
        for name, value in fields.items()
    }
    return Problem.model_construct(code=code.value, template=template, fields=scalars)


class PenlineError(Exception):
    """An expected failure. Its message names the cause, and never quotes a document."""

    def __init__(self, code: StrEnum, template: str, /, **fields: object) -> None:
        self.problem = create_problem(code, template, **fields)

    @classmethod
    def from_problem(cls, problem: Problem) -> Self:
        error = cls.__new__(cls)
        error.problem = problem
        return error

    @property
    def code(self) -> str:
        return self.problem.code

    def with_fields(self, **fields: str) -> Self:
        """Return a copy of this error with `fields` added or replaced."""
        update = {"fields": self.problem.fields | fields}
        return self.from_problem(self.problem.model_copy(update=update))

    def __str__(self) -> str:
        return self.problem.message


class ModelError(PenlineError):
    """A failure of a model, its host, a remote server or a training job."""


class PackError(ModelError):
    """A pack that is missing or unusable."""
