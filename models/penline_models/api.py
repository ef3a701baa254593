"""The request and result types that form the server's only interface to a model.

Requests contain text and never token IDs, so the server needs no tokenizer.
"""

from collections.abc import AsyncGenerator, Sequence
from typing import Annotated, Literal, Protocol, Self

from pydantic import BaseModel, ConfigDict, Field

from penline_models.errors import Problem

DecodingMethod = Literal["greedy", "beam", "sample", "contrastive"]
Precision = Literal["auto", "float32", "bfloat16", "float16", "int8"]
Eagerness = Literal["cautious", "balanced", "eager"]
LookAheadMode = Literal["auto", "always", "never"]
CompletionExtent = Literal["sentence", "paragraph", "line", "block"]
Spelling = Literal["any", "british", "american"]
SteeringMethod = Literal["auto", "weights", "prompt", "rerank", "pplm"]
OutlineMethod = Literal["auto", "single", "mixture"]

API_KEY_VARIABLE = "PENLINE_API_KEY"
DEVICE_PATTERN = r"^(auto|cpu|mps|cuda(:\d+)?)$"
MAX_TEXT_CHARACTERS = 1_000_000
MAX_NEW_TOKENS = 4096
MAX_RANK_CANDIDATES = 32
MAX_ACTIVE_CODES = 6
MAX_CODE_WEIGHT = 3
MAX_PASSAGE_CHARACTERS = 2000
MAX_TITLE_CHARACTERS = 300
MAX_POINTS = 200

BoundedText = Annotated[str, Field(max_length=MAX_TEXT_CHARACTERS)]


class FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class ModelConfig(FrozenModel):
    name: str = "auto"
    """A Hugging Face repository ID, an absolute directory, or "auto" for the device's default."""
    role: Literal["complete", "rewrite"] = "complete"
    device: str = Field(default="auto", pattern=DEVICE_PATTERN)
    precision: Precision = "auto"
    threads: int = Field(default=0, ge=0, le=256)
    """The CPU thread count. 0 selects the number of idle physical cores, up to four."""
    may_download: bool = True
    server_url: str = ""
    """If set, requests go to this server instead of the local host, and `name` is its model ID."""
    server_timeout: float = 30


class DecodingParams(FrozenModel):
    """Token selection parameters. `None` selects the default of `method` for prose or for code."""

    method: DecodingMethod = "contrastive"
    top_k: int | None = Field(default=None, ge=1, le=1000)
    """The candidate count in contrastive search, the beam width, or the sampling cut-off."""
    alpha: float | None = Field(default=None, ge=0, le=1)
    top_p: float | None = Field(default=None, gt=0, le=1)
    temperature: float | None = Field(default=None, gt=0, le=100)
    repeat_penalty: float | None = Field(default=None, ge=1, le=100)
    seed: int | None = Field(default=None, ge=0, lt=2**63)


class ControlCode(FrozenModel):
    name: str = Field(min_length=1, max_length=200)
    """The name of one of the pack's codes, or the topic text if `is_topic` is true."""
    weight: float = Field(default=1, ge=-MAX_CODE_WEIGHT, le=MAX_CODE_WEIGHT)
    is_topic: bool = False


class SteeringParams(FrozenModel):
    """A style, codes, a voice and house rules. Terms match whole words, case-insensitively."""

    description: str = ""
    examples: tuple[str, ...] = ()
    topic: tuple[str, ...] = ()
    strength: float = Field(default=1, ge=0, le=3)
    banned: tuple[str, ...] = ()
    prefer: tuple[tuple[str, str], ...] = ()
    """Pairs of a term and its preferred replacement."""
    spelling: Spelling = "any"
    pack: str = ""
    codes: tuple[ControlCode, ...] = Field(default=(), max_length=MAX_ACTIVE_CODES)
    steer_by: SteeringMethod = "auto"
    voice: str = ""

    @property
    def has_style(self) -> bool:
        return bool(self.strength and (self.description or self.topic))


class CursorContext(FrozenModel):
    """The text around a cursor, with line endings normalized to "\\n"."""

    before: BoundedText
    """The context window is a suffix of this text. The host reuses it while it still matches."""
    after: BoundedText = ""
    preamble: BoundedText = ""
    """A prompt prefix, such as a staged diff. A changed value is prefilled when typing pauses."""
    document_key: str = ""
    """A stable document identifier. The host caches one context window per key."""
    is_code: bool = False
    steering: SteeringParams = SteeringParams()


class PrepareRequest(FrozenModel):
    """A request to load the model and prefill `context` in the background. It yields no output."""

    kind: Literal["prepare"] = "prepare"
    model: ModelConfig = ModelConfig()
    context: CursorContext | None = None
    eagerness: Eagerness = "balanced"
    look_ahead: LookAheadMode = "auto"


class SuggestRequest(FrozenModel):
    """A request for complete words on the cursor's line, truncated at a confidence threshold.

    The output is empty if no word reaches the threshold. Chunks are inserted at the cursor
    verbatim. If words follow on the cursor's line, the output is an infill that leads to them.
    """

    kind: Literal["suggest"] = "suggest"
    model: ModelConfig = ModelConfig()
    context: CursorContext
    eagerness: Eagerness = "balanced"
    decoding_params: DecodingParams | None = None
    """`None` searches for the most probable words, mostly in cached distributions."""
    low_latency: bool = True
    """Whether to use a shorter context window or a shorter output to reduce keystroke latency."""
    look_ahead: LookAheadMode = "auto"
    """Whether to precompute probable next words after replying. "auto" does unless on battery."""


class RankRequest(FrozenModel):
    """A request to rank `candidates` as insertions at the cursor. Each yields one alternative.

    The alternatives are in descending order of probability.
    """

    kind: Literal["pick"] = "pick"
    model: ModelConfig = ModelConfig()
    context: CursorContext
    candidates: list[Annotated[str, Field(min_length=1, max_length=256)]] = Field(
        max_length=MAX_RANK_CANDIDATES
    )


class ContinueRequest(FrozenModel):
    """A request for a longer continuation, or for infills if words follow on the cursor's line."""

    kind: Literal["continue"] = "continue"
    model: ModelConfig = ModelConfig()
    context: CursorContext
    decoding_params: DecodingParams = DecodingParams()
    max_tokens: int = Field(64, ge=1, le=MAX_NEW_TOKENS)
    extent: CompletionExtent | None = None
    alternative_count: int = Field(1, ge=1, le=8)
    is_raw: bool = False
    """Whether to disable token healing, stop conditions and filters.

    Decoding then ends only at `max_tokens` or at the end-of-text token. The only steering that
    applies is the adapter of a pack or a voice.
    """


class RewriteExample(FrozenModel):
    text: str
    rewritten: str
    instruction: str = ""
    """The instruction that this example follows, if it differs from the request's."""


class Passage(FrozenModel):
    text: str = Field(min_length=1, max_length=MAX_PASSAGE_CHARACTERS)
    """A single line of text."""
    protected_ranges: list[tuple[int, int]] = []
    """The `(start, end)` ranges of `text` that the output must copy verbatim."""

    @property
    def protected_texts(self) -> list[str]:
        return [self.text[start:end] for start, end in self.protected_ranges]


class RewriteRequest(FrozenModel):
    """A request to rewrite `passages`. Each result's `alternative_index` is its passage's index.

    A result contains no digit or markup character that is absent from its passage. A passage
    whose rewrite is incomplete yields no result.
    """

    kind: Literal["rewrite"] = "rewrite"
    model: ModelConfig = ModelConfig(role="rewrite")
    instruction: str
    """The instruction, without trailing punctuation."""
    examples: list[RewriteExample] = []
    passages: list[Passage]
    copy_bias: float = Field(default=0, ge=-10, le=20)
    """The bias added to the log-probability of the next source token."""
    min_error_evidence: float = Field(default=0, ge=0)
    """The log-probability margin by which a correction must exceed a copy of the source."""
    guidance_scale: float = Field(default=0, ge=0, le=10)
    """The classifier-free guidance scale of `instruction` against a generic rewrite prompt."""
    max_length_ratio: float = Field(default=1.5, gt=0, le=10)
    """The maximum ratio of a result's length to its passage's length."""
    seed: int | None = None
    """The sampling seed. `None` selects the most probable rewrite instead of sampling."""
    steering: SteeringParams = SteeringParams()
    """Only the house rules in these parameters apply to a rewrite."""
    allows_existing_banned_terms: bool = False
    """Whether the result may retain banned terms that its passage already contains."""


class DraftRequest(FrozenModel):
    """A request to draft text from an outline or from a heading.

    With `points`, it yields sentences that have `point_indices`. With only `title`, it yields
    ranked alternatives.
    """

    kind: Literal["draft"] = "draft"
    model: ModelConfig = ModelConfig(role="rewrite")
    context: CursorContext
    """The text before the heading, with the style, codes and house rules to apply."""
    title: str = Field(default="", max_length=MAX_TITLE_CHARACTERS)
    points: list[Passage] = Field(default=[], max_length=MAX_POINTS)
    elaborate: bool = False
    is_english: bool = True
    """If true, decoding is limited to the vocabulary of `points`."""
    method: OutlineMethod = "auto"
    candidate_count: int = Field(default=4, ge=1, le=8)
    pack: str = ""
    """The name of a drafting pack. The model in its manifest overrides `model`."""
    seed: int | None = None


Request = (
    PrepareRequest | SuggestRequest | RankRequest | ContinueRequest | RewriteRequest | DraftRequest
)


def get_request_context(request: Request) -> CursorContext | None:
    return None if isinstance(request, RewriteRequest) else request.context


class OutputChunk(FrozenModel):
    """Generated text. The chunks of one alternative are concatenated in order of arrival."""

    text: str
    probability: float
    """The probability of this chunk, conditioned on the alternative's previous chunks."""
    alternative_index: int = 0
    token_ids: list[int] = []
    point_indices: list[int] = []
    """The indices of the outline points that this chunk covers."""


class ModelStatus(FrozenModel):
    state: Literal["downloading", "loading", "ready", "unloaded", "error"]
    model: str
    device: str = ""
    precision: str = ""
    message: str = ""
    problems: list[Problem] = []
    """The error or the warnings that `message` describes."""
    progress: float | None = None
    """The completed fraction of a download, from 0 to 1."""

    def with_problems(self, problems: Sequence[Problem]) -> Self:
        message = " ".join(problem.message for problem in problems)
        return self.model_copy(update={"problems": list(problems), "message": message})


class HostReport(FrozenModel):
    pid: int
    version: str
    clients: int
    memory_bytes: int
    models: list[ModelStatus]


class MachineReport(FrozenModel):
    """The host's load plan for a `ModelConfig`, computed without downloading or loading it."""

    torch_version: str
    device: str
    precision: str
    model: str
    is_downloaded: bool
    corrupt_files: list[str]
    free_bytes: int


class Backend(Protocol):
    """An executor of requests: the local host or a remote server."""

    def stream_output(self, request: Request) -> AsyncGenerator[OutputChunk]:
        """Yield the output of `request` once its model is loaded. Closing the stream cancels it."""
