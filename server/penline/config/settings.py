"""The declaration of every setting. The editors' schemas and the docs are generated from it."""

import functools
import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, ValidationInfo, field_validator

from penline.config import pack_settings
from penline.config.styles import BUILT_IN_STYLES, NO_STYLE, Style
from penline.config.value_types import (
    CodeText,
    CustomAction,
    CustomStyle,
    DecodingMethods,
    PromptText,
    StrictModel,
    Term,
)
from penline.text.languages import normalize_language_id
from penline_models.api import (
    API_KEY_VARIABLE,
    DEVICE_PATTERN,
    DecodingMethod,
    DecodingParams,
    Eagerness,
    LookAheadMode,
    ModelConfig,
    OutlineMethod,
    Precision,
    Spelling,
    SteeringMethod,
    SteeringParams,
)

MERGED_TABLE_KEYS = ("styles", "prefer", "actions")
"""The settings whose tables merge by key across sources."""

_DEFAULT_SERVER_TEMPERATURE = 0.6
_MODEL_TITLE = "a Hugging Face model name, or a directory path that is absolute or starts with ~"


def _create_decoding_field(name: str, description: str) -> Any:
    """Return an optional field with the constraints of the field `name` of `DecodingParams`."""
    field = Field(None, description=f"{description} If unset, the method's default applies.")
    field.metadata = DecodingParams.model_fields[name].metadata  # type: ignore[attr-defined]
    return field


class Settings(StrictModel):
    """A field's `title`, if given, describes its allowed values in errors and in the docs."""

    may_download: ClassVar[bool] = True

    enabled: bool = Field(
        True, description="Show suggestions while typing. Invoked completion works either way."
    )
    languages: dict[str, bool] = Field(
        {},
        description="Enable or disable suggestions by language id; `*` matches all others. "
        "Prose and common programming languages are enabled by default.",
    )
    comments: bool = Field(True, description="Show suggestions while typing in code comments.")
    eagerness: Eagerness = Field(
        "balanced", description="The trade-off between the frequency and accuracy of suggestions."
    )
    continuation: Literal["sentence", "paragraph"] = Field(
        "sentence", description="The length of an invoked completion in prose."
    )
    alternatives: int = Field(
        3, ge=1, le=8, description="The number of alternatives that an invoked completion returns."
    )
    wrap_width: Literal["auto"] | Annotated[int, Field(ge=0, le=1000)] = Field(
        "auto",
        description="The column at which prose is hard-wrapped. "
        "`auto` detects it from the document, and 0 disables wrapping.",
    )
    other_files: bool = Field(
        True, description="Add relevant passages from other open files to the model's context."
    )
    menu: bool = Field(
        False,
        description="Show suggestions in the completion menu even if the editor supports ghost "
        "text. Read at server startup.",
    )
    style: str = Field(
        NO_STYLE,
        max_length=500,
        title="a name or a description, of up to 500 characters",
        description=f"The style of prose suggestions: {', '.join(BUILT_IN_STYLES)}, "
        "a name from `styles`, or any description, such as `dry and witty`.",
    )
    style_strength: float = Field(
        1,
        ge=0,
        le=3,
        description="Multiplies the guidance scale of `style` and `topic` in invoked completions. "
        "0 disables guidance.",
    )
    styles: dict[Term, CustomStyle] = Field(
        {},
        title="a table of names, each with a `description` and up to 4 `examples`, "
        "of up to 500 characters each",
        description="User-defined styles.",
    )
    topic: list[Term] = Field(
        [],
        max_length=500,
        title="a list of up to 500 words",
        description="Words that steer prose toward a subject. List the most relevant first.",
    )
    pack: str = Field(
        pack_settings.AUTO,
        max_length=64,
        title="the name of a pack",
        description="The pack that defines `codes`. `auto` is the starter pack.",
    )
    codes: list[CodeText] | CodeText = Field(
        [],
        title="a list of codes, or a comma-separated string of codes",
        description="Control codes that steer prose, each as `name`, `name:0.5` with a weight, or "
        "`topic:some words`.",
    )
    steer_by: SteeringMethod = Field(
        "auto",
        description="The steering method for `codes`. `auto` uses the prompt, and also the pack's "
        "weights if they match the model. `rerank` and `pplm` use the pack's classifier, in "
        "invoked completions only.",
    )
    voice: str = Field(
        pack_settings.NONE,
        max_length=64,
        title="the name of a voice",
        description="A voice that `penline learn` trained on your writing.",
    )
    banned: list[Term] = Field(
        [],
        max_length=5000,
        title="a list of up to 5,000 terms, of up to 100 characters each",
        description="Words, phrases and characters that are never suggested.",
    )
    prefer: dict[Term, Term] = Field(
        {},
        max_length=5000,
        title="a table that maps up to 5,000 terms to their replacements",
        description="Preferred terms.",
    )
    spelling: Spelling = Field("any", description="The spelling variant of English suggestions.")
    actions: dict[Term, PromptText | CustomAction] = Field(
        {},
        title="a table of names, each with an instruction, or with a table of an `instruction` and "
        "up to 4 `examples` of `before` and `after`",
        description="User-defined rewrite actions.",
    )
    outline_method: OutlineMethod = Field(
        "auto",
        description="How an outline is drafted without a pack: `single` and `auto` put all points "
        "in one prompt, and `mixture` uses one sequence per point.",
    )
    outline_pack: str = Field(
        pack_settings.NONE,
        max_length=64,
        title="the name of a pack",
        description="A pack from `penline train --method plan`, for drafts from outlines.",
    )
    heading_pack: str = Field(
        pack_settings.NONE,
        max_length=64,
        title="the name of a pack",
        description="A pack from `penline train --method context`, for drafts from headings.",
    )
    decoding: Literal["auto", DecodingMethod] | DecodingMethods = Field(
        "auto",
        description="The decoding method, or a table with one for `typing` and one for `request` "
        "(invoked completions). `auto` finds the most probable words while you type, and uses "
        "contrastive search for invoked completions.",
    )
    top_k: int | None = _create_decoding_field(
        "top_k", "Candidates in contrastive search, beams in beam search, the cutoff in sampling."
    )
    alpha: float | None = _create_decoding_field(
        "alpha", "The weight of the degeneration penalty in contrastive search."
    )
    top_p: float | None = _create_decoding_field(
        "top_p", "The probability mass that nucleus sampling retains."
    )
    temperature: float | None = _create_decoding_field(
        "temperature", "The sampling temperature. Higher values give more varied text."
    )
    repeat_penalty: float | None = _create_decoding_field(
        "repeat_penalty", "The penalty on tokens that already occur in the text."
    )
    seed: int | None = _create_decoding_field("seed", "The random seed, for reproducible sampling.")
    model: str = Field(
        "auto",
        title=_MODEL_TITLE,
        description="The completion model. `auto` selects one for the device.",
    )
    rewrite_model: str = Field(
        "auto",
        title=_MODEL_TITLE,
        description="The model for rewrites and drafts, loaded on first use.",
    )
    device: str = Field(
        "auto",
        pattern=DEVICE_PATTERN,
        title="auto, cpu, mps, cuda or cuda:N",
        description="The device that runs the model.",
    )
    precision: Precision = Field("auto", description="The data type of the model's weights.")
    threads: int = Field(
        0, ge=0, le=256, description="CPU threads. 0 uses the free physical cores, up to four."
    )
    look_ahead: LookAheadMode = Field(
        "auto",
        description="Precompute probable next words between keystrokes. "
        "`auto` disables this on battery power.",
    )
    server_url: str = Field(
        "",
        pattern=r"^(https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/[\w./~-]*)?)?$",
        title="an http or https URL without a password or query, or an empty string",
        description="A vLLM or llama.cpp server to use instead of the local model. Your text is "
        f"sent to it. Set its API key in the environment variable {API_KEY_VARIABLE}.",
    )
    server_timeout: float = Field(
        30, gt=0, le=3600, description="The time to wait for data from the server, in seconds."
    )
    idle_minutes: float = Field(
        30, gt=0, description="Unload the model after this many minutes without a request."
    )

    @field_validator("model", "rewrite_model")
    @classmethod
    def _validate_model_name(cls, model_name: str) -> str:
        # A relative path is rejected, as it would resolve against whichever project is open.
        directory = Path(model_name)
        if model_name.startswith("~") or directory.is_absolute():
            try:
                return str(directory.expanduser().resolve())
            except (OSError, RuntimeError) as error:
                raise ValueError(f"cannot resolve the model directory {model_name!r}") from error
        if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model_name):
            raise ValueError(f"expected {_MODEL_TITLE}, but got {model_name!r}")
        return model_name

    @field_validator("languages", mode="before")
    @classmethod
    def _normalize_language_ids(cls, value: object) -> object:
        if isinstance(value, dict):
            return {normalize_language_id(str(name)): flag for name, flag in value.items()}
        return {} if value == [] else value  # Lua encodes an empty table as a list

    @field_validator(*MERGED_TABLE_KEYS, "topic", "banned", "codes", mode="before")
    @classmethod
    def _normalize_empty_collection(cls, value: object, info: ValidationInfo) -> object:
        """Accept both `[]` and `{}` as the empty default, since Lua does not distinguish them."""
        return cls.model_fields[info.field_name or ""].default if value in ([], {}) else value

    @functools.cached_property
    def completion_model_config(self) -> ModelConfig:
        return ModelConfig(
            name=self.model,
            device=self.device,
            precision=self.precision,
            threads=self.threads,
            may_download=self.may_download,
            server_url=self.server_url,
            server_timeout=self.server_timeout,
        )

    @functools.cached_property
    def rewrite_model_config(self) -> ModelConfig:
        overrides = {"name": self.rewrite_model, "role": "rewrite", "may_download": True}
        return self.completion_model_config.model_copy(update=overrides)

    @property
    def has_default_rewrite_model(self) -> bool:
        return self.rewrite_model == "auto" and not self.server_url

    @functools.cached_property
    def named_styles(self) -> dict[str, Style]:
        user_defined_styles = {
            name: Style(style.description, tuple(style.examples))
            for name, style in self.styles.items()
        }
        return {NO_STYLE: Style(""), **BUILT_IN_STYLES, **user_defined_styles}

    @functools.cached_property
    def term_rules(self) -> SteeringParams:
        """The steering parameters for only `banned`, `prefer` and `spelling`."""
        replacements = tuple(self.prefer.items())
        return SteeringParams(
            banned=tuple(self.banned), prefer=replacements, spelling=self.spelling
        )

    @functools.cached_property
    def steering(self) -> SteeringParams:
        styles_by_name = {name.lower(): style for name, style in self.named_styles.items()}
        style_text = self.style.strip()
        style = styles_by_name.get(style_text.lower(), Style(style_text))
        code_entries = pack_settings.split_code_entries(self.codes)
        uses_pack = bool(code_entries) or self.pack != pack_settings.AUTO
        overrides = {
            **style._asdict(),
            "topic": tuple(self.topic),
            "strength": self.style_strength,
            "pack": pack_settings.resolve_pack_name(self.pack, self.model) if uses_pack else "",
            "codes": tuple(map(pack_settings.parse_control_code, code_entries)),
            "steer_by": self.steer_by,
            "voice": "" if self.voice == pack_settings.NONE else self.voice,
        }
        return self.term_rules.model_copy(update=overrides)

    @functools.cached_property
    def typing_decoding_params(self) -> DecodingParams | None:
        decoding = self.decoding
        method = decoding.typing if isinstance(decoding, DecodingMethods) else decoding
        return None if method == "auto" else self._create_decoding_params(method)

    @functools.cached_property
    def invoked_decoding_params(self) -> DecodingParams:
        decoding = self.decoding
        method = decoding.request if isinstance(decoding, DecodingMethods) else decoding
        if method != "auto":
            return self._create_decoding_params(method)
        if not self.server_url:
            return self._create_decoding_params("contrastive")
        # A remote server samples, because greedy decoding falls into repetition loops.
        overrides = {
            "temperature": self.temperature or _DEFAULT_SERVER_TEMPERATURE,
            "seed": 0 if self.seed is None else self.seed,
        }
        return self._create_decoding_params("sample").model_copy(update=overrides)

    def _create_decoding_params(self, method: DecodingMethod) -> DecodingParams:
        options = {
            name: getattr(self, name) for name in DecodingParams.model_fields if name != "method"
        }
        return DecodingParams(method=method, **options)


class ProjectEnabledSettings(Settings):
    """Settings in which only a project enables suggestions. Opening it must start no download."""

    may_download: ClassVar[bool] = False
