"""Loading of `config.toml` and of a project's `.penline.toml`."""

from pathlib import Path

from penline.config.validation import SettingsLayer, SourceTrust, validate_settings
from penline.errors import ProblemHandler, ServerErrorCode, UnreadableOptOutError
from penline.files import ignore_patterns, settings_tables
from penline.text.languages import normalize_language_id
from penline_models import paths
from penline_models.errors import create_problem


def load_user_layer(on_problem: ProblemHandler) -> SettingsLayer:
    """Return the valid settings in the user's `config.toml`."""
    try:
        values = settings_tables.read_user_table()
    except UnreadableOptOutError as error:
        on_problem(error.problem)
        return {}
    source = str(paths.get_config_file())
    return validate_settings(values, source, SourceTrust.CONFIG_FILE, on_problem)


def load_project_layers(
    document_path: Path, language: str, on_problem: ProblemHandler
) -> list[SettingsLayer]:
    """Return the settings of the nearest project file, then those of its matching overrides."""
    project_file = settings_tables.find_project_file(document_path)
    if not project_file:
        return []
    try:
        values = settings_tables.read_project_table(project_file).copy()
    except UnreadableOptOutError as error:
        on_problem(error.problem)
        return []
    overrides = values.pop("overrides", [])
    layers = [validate_settings(values, str(project_file), SourceTrust.PROJECT, on_problem)]
    if not settings_tables.is_table_array(overrides):
        on_problem(
            create_problem(
                ServerErrorCode.SETTING_INVALID,
                "{path}: `overrides` must be an array of tables. Start each with [[overrides]].",
                path=project_file,
            )
        )
        return layers

    relative_path = document_path.relative_to(project_file.parent)
    for override_number, override in enumerate(overrides, 1):
        source = f"{project_file}, override {override_number}"
        override_values = {
            key: value for key, value in override.items() if key not in ("path", "language")
        }
        try:
            is_match = _matches_selectors(override, relative_path, language)
        except ValueError:
            on_problem(
                create_problem(
                    ServerErrorCode.SETTING_INVALID,
                    "{source}: `path` (gitignore patterns) or `language` (language ids) is "
                    "required, each as a string or a list of strings.",
                    source=source,
                )
            )
            continue
        # An override that does not match is validated too, so that its errors are reported.
        layer = validate_settings(override_values, source, SourceTrust.PROJECT, on_problem)
        if is_match:
            layers.append(layer)
    return layers


def _matches_selectors(override: settings_tables.Table, relative_path: Path, language: str) -> bool:
    """Return whether the selectors of `override` match. Raise `ValueError` if they are invalid."""
    patterns, language_ids = settings_tables.parse_selectors(override)
    matches_path = not patterns or ignore_patterns.matches_file(patterns, relative_path)
    matches_language = not language_ids or language in map(normalize_language_id, language_ids)
    return matches_path and matches_language
