"""Selects the files of a directory that a pack may be trained on."""

from collections.abc import Iterator
from pathlib import Path

from penline.config.resolver import is_disabled_by_author
from penline.errors import InputError, ProblemHandler, ServerErrorCode
from penline.files import exclusions
from penline.files.reader import iter_unignored_files, read_document
from penline.text import languages
from penline_models.errors import create_problem


def iter_training_files(directory: Path, on_skipped: ProblemHandler) -> Iterator[Path]:
    """Yield the files under `directory`, and report each excluded or disabled one instead."""
    for file in iter_unignored_files(directory, on_skipped):
        if exclusions.is_excluded(file.absolute()):
            on_skipped(
                create_problem(
                    ServerErrorCode.FILE_EXCLUDED, "{path} is secret or ignored.", path=file
                )
            )
        elif is_disabled_by_author(file.absolute(), _read_prose(file)):
            on_skipped(
                create_problem(
                    ServerErrorCode.FILE_EXCLUDED, "{path}: `enabled` is false.", path=file
                )
            )
        else:
            yield file


def _read_prose(file: Path) -> str:
    """Return "" for other files. A read error recurs, and is reported, if the file is used."""
    if languages.detect_language(file) not in languages.PROSE_LANGUAGES:
        return ""
    try:
        return read_document(file)
    except InputError:
        return ""
