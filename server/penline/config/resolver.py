"""Resolution of a document's settings from all sources, in order of precedence."""

import json
import re
from pathlib import Path

from penline.config import pack_settings, settings_files
from penline.config.settings import ProjectEnabledSettings, Settings
from penline.config.validation import SettingsLayer, SourceTrust, merge_layers, validate_settings
from penline.errors import ProblemHandler, ServerErrorCode, UnreadableOptOutError
from penline.files.settings_comments import find_settings_comments, join_settings
from penline.files.settings_tables import OPT_OUT_FLAGS, OPT_OUT_KEYS
from penline.text.languages import detect_language, is_language_enabled
from penline_models.errors import Problem, create_problem
from penline_models.packs.manifest import PACK_KIND_DESCRIPTIONS

_KEY_VALUE_PAIR = re.compile(
    r"""([\w-]+)["']?[ \t]*[=:][ \t]*(?:"([^"\n]*)"|'([^'\n]*)'|([^\s,"'{}]+?)(?=-->|[\s,"'}]|$))"""
)
# `codes` can contain commas, colons and spaces, so its value extends to the next setting name.
_SETTING_NAME_PATTERN = "|".join(name for name in Settings.model_fields if name != "topic")
_CODES_PAIR = re.compile(
    r"""\bcodes["']?[ \t]*[=:](.*?)"""
    rf"""(?=[\s,]["']?(?:{_SETTING_NAME_PATTERN})["']?\s*[=:]|-->|\*/|\Z)""",
    re.DOTALL,
)


class SettingsResolver:
    """Merges the sources of settings.

    From lowest to highest precedence, they are the defaults, `config.toml`, the editor, the
    workspace, the project file, the document's `penline:` line, and overrides from commands.
    """

    def __init__(self, on_problem: ProblemHandler) -> None:
        self._on_problem = on_problem
        self._invalid_opt_out_keys: list[str] = []
        self._editor_layer: SettingsLayer = {}
        self._workspace_layer: SettingsLayer = {}
        self._override_layer: SettingsLayer = {}
        self.revision = 0
        """Increases whenever the editor settings or the overrides are set."""

    def set_editor_settings(self, values: object) -> None:
        """Replace the editor settings. Those in `values["workspace"]` have a project's trust."""
        workspace_values = None
        if isinstance(values, dict):
            values = dict(values)
            workspace_values = values.pop("workspace", None)
        self._editor_layer = validate_settings(
            values, "Editor settings", SourceTrust.USER, self._on_problem
        )
        self._workspace_layer = validate_settings(
            workspace_values, "Workspace settings", SourceTrust.PROJECT, self._on_problem
        )
        self._invalid_opt_out_keys = [
            *_list_invalid_opt_outs(values, self._editor_layer),
            *_list_invalid_opt_outs(workspace_values, self._workspace_layer),
        ]
        self.revision += 1

    def check_editor_opt_outs(self) -> None:
        """Raise `UnreadableOptOutError` if an opt-out in the editor settings is invalid."""
        if self._invalid_opt_out_keys:
            reason = f"the value of `{self._invalid_opt_out_keys[0]}` is invalid"
            raise UnreadableOptOutError.create("Editor settings", reason)

    def report_problem(self, problem: Problem) -> None:
        self._on_problem(problem)

    def set_overrides(self, values: object, source: str = "Command override") -> None:
        """Merge `values` into the overrides, which take precedence over all other sources."""
        layer = validate_settings(values, source, SourceTrust.USER, self._on_problem)
        self._override_layer = merge_layers([self._override_layer, layer])
        self.revision += 1

    def resolve_settings(
        self, path: Path | None = None, language: str = "", settings_line: str = ""
    ) -> Settings:
        """Return the settings for `path`. This reads the settings files, so cache the result."""
        user_layers = [settings_files.load_user_layer(self._on_problem), self._editor_layer]
        project_layers = [self._workspace_layer]
        if path:
            project_layers += settings_files.load_project_layers(path, language, self._on_problem)
        document_layer = validate_settings(
            _parse_settings_line(settings_line),
            "The document's `penline:` line",
            SourceTrust.PROJECT,
            self._on_problem,
        )
        user_values = merge_layers([*user_layers, self._override_layer])
        values = merge_layers([*user_layers, *project_layers, document_layer, self._override_layer])
        values = pack_settings.drop_unavailable_packs(values, self._on_problem)

        if values.get("server_url"):
            values = self._restrict_data_sharing(values, user_values, language)
        elif _is_enabled(values, language) and not _is_enabled(user_values, language):
            return ProjectEnabledSettings.model_construct(**values)
        return Settings.model_construct(**values)

    def _restrict_data_sharing(
        self, values: SettingsLayer, user_values: SettingsLayer, language: str
    ) -> SettingsLayer:
        """Revert the `values` that would send a remote server more text than `user_values` do."""
        reverted_values: SettingsLayer = {
            key: False
            for key in OPT_OUT_FLAGS
            if values.get(key) and not user_values.get(key, True)
        }
        if (
            language
            and is_language_enabled(language, values["languages"])
            and not is_language_enabled(language, user_values["languages"])
        ):
            reverted_values["languages"] = user_values["languages"]
        for key in reverted_values:
            self._on_problem(
                create_problem(
                    ServerErrorCode.SETTING_NOT_ALLOWED,
                    "A project or a document cannot enable `{key}` while `server_url` is set.",
                    key=key,
                )
            )
        return values | reverted_values


def _is_enabled(values: SettingsLayer, language: str) -> bool:
    return bool(values.get("enabled", True) and is_language_enabled(language, values["languages"]))


def _list_invalid_opt_outs(values: object, layer: SettingsLayer) -> list[str]:
    """Return the opt-out keys of `values` that validation dropped from `layer`."""
    if not isinstance(values, dict):
        return []
    # Lua encodes an empty table as a list.
    return [key for key in OPT_OUT_KEYS if values.get(key) not in (None, []) and key not in layer]


def is_disabled_by_author(path: Path, text: str) -> bool:
    """Return whether the project file of `path` or a comment in `text` sets `enabled` to false."""
    language = detect_language(path)
    settings_line = join_settings(find_settings_comments(text))
    layers = settings_files.load_project_layers(path, language, lambda problem: None)
    enabled = _parse_settings_line(settings_line).get(
        "enabled", merge_layers(layers).get("enabled")
    )
    return enabled is False


def _parse_settings_line(line: str) -> dict[str, object]:
    """Return the unvalidated `key=value` and `key: value` pairs in `line`."""
    values: dict[str, object] = {}
    while match := _KEY_VALUE_PAIR.search(line) or _CODES_PAIR.search(line):
        codes_match = _CODES_PAIR.search(line)
        if codes_match and codes_match.start() <= match.start():
            entries = re.split(r",|\n\s*- ", codes_match[1])
            values["codes"] = [entry.strip(" \t\n\"'[]{}") for entry in entries]
            match = codes_match
        else:
            key, *value_groups = match.groups("")
            value_text = "".join(value_groups)
            is_pack_name = key in PACK_KIND_DESCRIPTIONS
            values[key] = value_text if is_pack_name else _parse_scalar(value_text)
        line = line[match.end() :]
    return values


def _parse_scalar(text: str) -> object:
    """Return the JSON value of `text` in lower case, or `text` itself if that is not JSON."""
    try:
        return json.loads(text.lower())
    except ValueError:
        return text
