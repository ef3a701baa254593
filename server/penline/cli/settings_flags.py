"""Applying command-line flags as overrides of the settings files."""

from pathlib import Path
from typing import NoReturn

from penline.cli.errors import EXIT_USAGE, exit_with_error, print_warning
from penline.config import pack_settings
from penline.config.resolver import SettingsResolver
from penline.config.validation import SourceTrust, validate_settings
from penline.errors import ServerErrorCode
from penline.files.settings_tables import PROJECT_FILE
from penline_models.errors import Problem
from penline_models.packs.manifest import PACK_KIND_DESCRIPTIONS


def create_settings_resolver(**flags: object) -> SettingsResolver:
    """Return a resolver in which `flags` override all other settings sources.

    An invalid flag exits with `EXIT_USAGE`. An invalid setting in a file only prints a warning.
    An unreadable opt-out is not printed, because reading the input raises it.
    """
    for key in ("model", "rewrite_model"):
        if isinstance(model_name := flags.get(key), str):
            flags[key] = resolve_model_name(model_name)
    printed_messages: set[str] = set()

    def print_warning_once(problem: Problem) -> None:
        message = problem.message
        if problem.code != ServerErrorCode.OPT_OUT_UNREADABLE and message not in printed_messages:
            printed_messages.add(message)
            print_warning(message)

    resolver = SettingsResolver(print_warning_once)
    overrides = validate_settings(flags, "Command line", SourceTrust.USER, _exit_with_usage_error)
    if overrides.keys() & {"codes", *PACK_KIND_DESCRIPTIONS}:
        base_settings = resolver.resolve_settings()
        defaults = {"pack": base_settings.pack, "model": base_settings.model}
        pack_settings.drop_unavailable_packs(defaults | overrides, _exit_with_usage_error)
    resolver.set_overrides(overrides)
    return resolver


def resolve_model_name(model_name: str) -> str:
    """Return the absolute path if `model_name` is a directory, and otherwise `model_name`."""
    if model_name not in ("", "auto") and Path(model_name).is_dir():
        return str(Path(model_name).absolute())
    return model_name


def get_stdin_document_path() -> Path:
    """Return a path in the working directory, whose project settings apply to standard input."""
    return Path.cwd() / PROJECT_FILE


def _exit_with_usage_error(problem: Problem) -> NoReturn:
    exit_with_error(problem.message, EXIT_USAGE)
