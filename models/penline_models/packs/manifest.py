"""The schema of `pack.json`. A change requires a new `FORMAT_VERSION` and a migration."""

from typing import Annotated, Literal

from pydantic import Field

from penline_models.api import FrozenModel

FORMAT_VERSION = 1
MANIFEST_FILE = "pack.json"
WEIGHTS_FILE = "weights.safetensors"
CLASSIFIER_FILE = "classifier.safetensors"
PHRASES_FILE = "phrases.json"
LABELS_FILE = "labels.jsonl"
DRAFTING_FILE = "drafting.safetensors"
ENCODER_DIRECTORY = "encoder"
REPORT_FILE = "report.html"
MODEL_DIRECTORY_PREFIX = "tuned-"
"""Each full fine-tune has a unique directory name, because the host identifies models by path."""

NAME_PATTERN = r"^\w[\w-]{0,63}$"
MAX_CODES = 64
MAX_NAMES = 20_000
MAX_URLS = 5000
MAX_MANIFEST_BYTES = 16 * 2**20

TrainingMethod = Literal["prefix", "prompt", "autoprompt", "lora", "bitfit", "full", "none"]
DraftingMethod = Literal["plan", "context"]
TuningMethod = Literal["lora", "bitfit", "full", "prompt", "prefix"]
_DIRECTORY_PATTERN = rf"({MODEL_DIRECTORY_PREFIX}\w+|{ENCODER_DIRECTORY})/"
_FILE_PATTERN = rf"^({_DIRECTORY_PATTERN})?\w[\w.-]*\.(jsonl?|safetensors|html|txt|model|jinja)$"
FileName = Annotated[str, Field(pattern=_FILE_PATTERN, max_length=100)]
ShortText = Annotated[str, Field(max_length=500)]

PackKind = Literal["pack", "voice", "outline_pack", "heading_pack"]
PACK_KIND_DESCRIPTIONS: dict[PackKind, str] = {
    "pack": "a pack of codes",
    "voice": "a voice",
    "outline_pack": "a pack for drafts from outlines",
    "heading_pack": "a pack for drafts from headings",
}
"""Each key is the name of the setting that accepts that kind of pack."""


def get_drafting_kind(method: str) -> PackKind:
    return "outline_pack" if method == "plan" else "heading_pack"


class CodeEntry(FrozenModel):
    name: str = Field(min_length=1, max_length=64)
    description: ShortText
    examples: list[ShortText] = Field(default=[], max_length=4)
    """Example passages which, with `description`, steer any model by prompting."""
    rows: int = 0
    model_labelled: int = 0


class VoiceEntry(FrozenModel):
    gate: list[Annotated[float, Field(allow_inf_nan=False)]]
    """The coefficients of the n-gram model's mixture gate. See `steering/ngram_model.py`."""
    prose: bool
    code: bool
    addresses: list[Annotated[str, Field(max_length=200)]] = Field([], max_length=MAX_URLS)
    """The URLs in the training text, whose prefixes may be suggested."""


class BaseModelInfo(FrozenModel):
    """The base model on which the pack's weights were trained."""

    name: str
    fingerprint: str


class DraftingEntry(FrozenModel):
    tune: TuningMethod
    encoder: str = ""
    """The name of the masked language model that generates the contextualised prompts."""
    words: list[Annotated[str, Field(pattern=r"^[a-z']{1,30}$")]] = Field([], max_length=500)
    """Words that the training texts use regardless of their points, allowed in attribute drafts."""


class FileEntry(FrozenModel):
    bytes: int = Field(ge=0)
    sha256: str


class Manifest(FrozenModel):
    format: int = FORMAT_VERSION
    method: TrainingMethod | DraftingMethod | Literal["native"]
    model: BaseModelInfo | None = None
    codes: list[CodeEntry] = Field(default=[], max_length=MAX_CODES)
    voice: VoiceEntry | None = None
    drafting: DraftingEntry | None = None
    names: list[Annotated[str, Field(max_length=100)]] = Field(default=[], max_length=MAX_NAMES)
    """The `@name` mentions in the training text."""
    avoided: list[Annotated[str, Field(max_length=100)]] = Field(default=[], max_length=1000)
    """Lowercase words that the pack's codes must not introduce into a document."""
    credit: str = ""
    files: dict[FileName, FileEntry] = {}

    @property
    def kind(self) -> PackKind:
        if self.drafting:
            return get_drafting_kind(self.method)
        return "voice" if self.voice else "pack"

    @property
    def tuning_method(self) -> str:
        return self.drafting.tune if self.drafting else self.method

    @property
    def summary(self) -> str:
        if self.drafting:
            return PACK_KIND_DESCRIPTIONS[self.kind]
        if self.voice:
            return "a tuned voice" if WEIGHTS_FILE in self.files else "a voice"
        return f"codes: {', '.join(code.name for code in self.codes)}"

    def find_code(self, name: str) -> CodeEntry | None:
        return next((code for code in self.codes if code.name.casefold() == name.casefold()), None)
