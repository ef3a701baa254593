"""Messages between the server and the training subprocess. This module must not import torch."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Field

from penline_models.api import FrozenModel, ModelConfig
from penline_models.errors import Problem
from penline_models.packs.manifest import (
    CodeEntry,
    DraftingMethod,
    PackKind,
    TrainingMethod,
    TuningMethod,
    get_drafting_kind,
)

DEFAULT_ENCODER = "distilbert/distilbert-base-uncased"
MAX_MINUTES = 7 * 24 * 60
Minutes = Annotated[float, Field(ge=0, le=MAX_MINUTES)]

_ETA_GRANULARITY_SECONDS = 5


class LabelledRow(FrozenModel):
    text: str
    label: str = ""
    topic: str = ""


class CodesJob(FrozenModel):
    kind: Literal["codes"] = "codes"
    name: str
    model: ModelConfig = ModelConfig()
    minutes: Minutes
    rows: list[LabelledRow]
    test_rows: list[LabelledRow] = []
    """Rows that are used only to evaluate the classifier."""
    method: TrainingMethod
    simctg: bool = False
    framings: list[CodeEntry] = []
    credit: str = ""


class VoiceJob(FrozenModel):
    kind: Literal["voice"] = "voice"
    name: str
    model: ModelConfig = ModelConfig()
    minutes: Minutes = 0
    texts: list[str]
    covers_prose: bool = True
    covers_code: bool = False


class DraftRow(FrozenModel):
    title: str = ""
    points: list[str] = []
    text: str


class DraftingJob(FrozenModel):
    kind: Literal["drafting"] = "drafting"
    name: str
    model: ModelConfig = ModelConfig(role="rewrite")
    minutes: Minutes
    rows: list[DraftRow]
    method: DraftingMethod
    tune: TuningMethod
    encoder: str = DEFAULT_ENCODER
    credit: str = ""


TrainingJob = CodesJob | VoiceJob | DraftingJob


def get_pack_kind(job: TrainingJob) -> PackKind:
    if isinstance(job, DraftingJob):
        return get_drafting_kind(job.method)
    return "voice" if isinstance(job, VoiceJob) else "pack"


class TrainingUpdate(FrozenModel):
    stage: str = ""
    fraction_done: float = 0
    """The progress of the entire job, from 0 to 1."""
    seconds_left: float | None = None
    summary: list[str] | None = None
    """The summary lines for the user. Only the final update of a successful job has them."""
    error: Problem | None = None

    @property
    def description(self) -> str:
        if self.seconds_left is None:
            return self.stage
        remaining_minutes = round(self.seconds_left / 60)
        if remaining_minutes > 1:
            return f"{self.stage}, about {remaining_minutes} min left"
        interval_count = self.seconds_left // _ETA_GRANULARITY_SECONDS + 1
        return f"{self.stage}, about {interval_count * _ETA_GRANULARITY_SECONDS:.0f} s left"


UpdateCallback = Callable[[TrainingUpdate], None]
