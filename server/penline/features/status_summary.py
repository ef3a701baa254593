"""The wording of the status that editors display."""

from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Literal

from penline.config import pack_settings
from penline.config.settings import Settings
from penline.config.styles import NO_STYLE
from penline.features.workspace import BufferConfig
from penline.text.languages import COMMIT_LANGUAGE
from penline_models.api import ModelStatus
from penline_models.errors import ErrorCode

StatusKind = Literal["ready", "warning", "busy", "unloaded", "error", "off", "snoozed", "excluded"]

_MAX_SETTING_LABEL_LENGTH = 24
_WARNING_LABELS: dict[str, str] = {
    ErrorCode.PACK_MODEL_MISMATCH: "made for another model",
    ErrorCode.LOCAL_MODEL_REQUIRED: "needs the local model",
}


@dataclass(frozen=True)
class StatusSummary:
    kind: StatusKind
    """Selects the icon."""
    label: str
    """The text of a status bar item."""
    short_label: str
    """`label` without the name of a model that is ready. It can be empty."""
    tooltip: str
    description: str
    """One line with the state of suggestions, the active settings and the model."""


@dataclass(frozen=True)
class _State:
    kind: StatusKind
    label: str
    tooltip: str


def summarize_status(
    settings: Settings,
    buffer_config: BufferConfig | None,
    language: str,
    is_snoozed: bool,
    model_status: ModelStatus | None,
) -> StatusSummary:
    """Describe the status for one document. `buffer_config` is `None` if it is not open."""
    inactive_state = _get_inactive_state(settings, buffer_config, language, is_snoozed)
    steering = _get_steering_settings(settings)
    description = ", ".join(
        [
            inactive_state.label if inactive_state else "on",
            settings.eagerness,
            *(f"{name} {_shorten_label(value)}" for name, value in steering.items()),
            _describe_model(model_status),
        ]
    )
    if buffer_config and buffer_config.opt_out_problem:
        description += f". {buffer_config.opt_out_problem.message}"
    if inactive_state:
        label = inactive_state.label
        return StatusSummary(inactive_state.kind, label, label, inactive_state.tooltip, description)

    state = _get_model_state(model_status)
    labels = [_shorten_label(value) for value in steering.values()]
    if model_status and state.kind == "warning":
        codes = (problem.code for problem in model_status.problems)
        labels += dict.fromkeys(_WARNING_LABELS.get(code, "warning") for code in codes)
    is_ready = state.kind in ("ready", "warning")
    tooltip_lines = [f"{name.capitalize()}: {value}" for name, value in steering.items()]
    return StatusSummary(
        kind=state.kind,
        label=" · ".join([state.label, *labels]),
        short_label=" · ".join(labels) if is_ready else state.label,
        tooltip="\n".join([state.tooltip, *tooltip_lines]),
        description=description,
    )


def _get_inactive_state(
    settings: Settings, buffer_config: BufferConfig | None, language: str, is_snoozed: bool
) -> _State | None:
    """Return why typing gives no suggestions, in the order that `penline/why` checks."""
    if buffer_config and buffer_config.opt_out_problem:
        return _State("excluded", "invalid opt-out", buffer_config.opt_out_problem.message)
    if buffer_config and buffer_config.is_excluded:
        return _State("excluded", "excluded", "The model never reads this file.")
    if not settings.enabled:
        return _State("off", "off", "Suggestions are off.")
    if buffer_config and not buffer_config.language_enabled:
        name = "commit messages" if language == COMMIT_LANGUAGE else _shorten_label(language)
        return _State("off", f"off for {name}", "Suggestions are off for this language.")
    if is_snoozed:
        return _State("snoozed", "snoozed", "Suggestions are snoozed.")
    return None


def _get_model_state(status: ModelStatus | None) -> _State:
    if not status or status.state == "unloaded":
        return _State("unloaded", "unloaded", "The model loads when you type.")
    if status.state == "error":
        return _State("error", "error", status.message)
    if status.state == "ready":
        name = PureWindowsPath(status.model).name  # this path type accepts both separators
        location = ", ".join(filter(None, [status.device, status.precision]))
        tooltip = f"Ready: {status.model} on {location}. {status.message}".strip()
        kind: StatusKind = "warning" if status.problems else "ready"
        return _State(kind, f"{name} ({status.device})", tooltip)
    tooltip = f"{status.state.capitalize()} {status.model}. {status.message}".strip()
    return _State("busy", _describe_model_state(status), tooltip)


def _describe_model_state(status: ModelStatus) -> str:
    if status.progress is None:
        return status.state
    return f"{status.state} {int(100 * status.progress)}%"


def _describe_model(status: ModelStatus | None) -> str:
    if not status:
        return "no model loaded"
    state = _describe_model_state(status)
    parts = (status.model, state, status.device, status.precision, status.message)
    return " ".join(filter(None, parts))


def _get_steering_settings(settings: Settings) -> dict[str, str]:
    """Return the values of `style`, `codes` and `voice` that are set."""
    codes = ", ".join(pack_settings.split_code_entries(settings.codes))
    values = {"style": settings.style, "codes": codes, "voice": settings.voice}
    unset_values = ("", NO_STYLE, pack_settings.NONE)
    return {name: value for name, value in values.items() if value not in unset_values}


def _shorten_label(text: str) -> str:
    """Truncate a value that a project can choose, and blank what a status line would interpret."""
    text = "".join(" " if char == "%" or not char.isprintable() else char for char in text)
    if len(text) <= _MAX_SETTING_LABEL_LENGTH:
        return text
    return f"{text[: _MAX_SETTING_LABEL_LENGTH - 1]}…"
