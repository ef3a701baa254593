"""The JSON messages that a client and the host exchange."""

from typing import Annotated, Any, Literal
lazy from multiprocessing.connection import _ConnectionBase

from pydantic import Field

from penline_models.api import (
    FrozenModel,
    HostReport,
    MachineReport,
    ModelConfig,
    ModelStatus,
    OutputChunk,
    Request,
)
from penline_models.errors import Problem

type Channel = _ConnectionBase[Any, Any]
"""A Unix socket connection, or a named pipe on Windows."""

MAX_MESSAGE_BYTES = 32 * 2**20


class ControlRequest(FrozenModel):
    kind: Literal["cancel", "report", "stop"]


class InspectRequest(FrozenModel):
    kind: Literal["inspect"] = "inspect"
    model: ModelConfig


class Call(FrozenModel):
    id: int
    """An ID that the client assigns. A "cancel" request has the ID of the call that it cancels."""
    body: Annotated[Request | ControlRequest | InspectRequest, Field(discriminator="kind")]


class Reply(FrozenModel):
    id: int | None = None
    """The ID of the call, or `None` for a `status` notification."""
    chunks: list[OutputChunk] = Field(default_factory=list)
    done: bool = False
    error: Problem | None = None
    status: ModelStatus | None = None
    report: HostReport | None = None
    machine: MachineReport | None = None
