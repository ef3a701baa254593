"""Reading training rows for drafting packs: an outline or a title, paired with its text."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from penline.datasets import tables
from penline.datasets.tables import Record
from penline.datasets.training_files import iter_training_files
from penline.errors import InputError, ProblemHandler, ServerErrorCode
from penline.files.reader import read_document
from penline.markup import outlines
from penline.text import languages
from penline_models.api import MAX_TITLE_CHARACTERS
from penline_models.packs.manifest import DraftingMethod
from penline_models.training.jobs import DraftRow

_TEXT_COLUMNS = ("text", "ref", "content", "body", "story", "paragraph")
_TITLE_COLUMNS = ("title", "heading")
_POINTS_COLUMNS = ("points", "outline", "facts", "mr")
_ATTRIBUTE_PATTERN = re.compile(r"\s*([\w -]+)\[([^\[\]]*)\]\s*(?:,|\Z)")
_IDENTIFIER_WORD_BOUNDARY_PATTERN = re.compile(r"(?<=[a-z])(?=[A-Z])|_")


def read_drafting_rows(
    path: Path, method: DraftingMethod, on_skipped: ProblemHandler
) -> list[DraftRow]:
    """Read the file or directory at `path`, and report each excluded file to `on_skipped`.

    Both methods read tables. The `context` method also reads the sections of markup documents.
    """
    rows: list[DraftRow] = []
    files = iter_training_files(path, on_skipped) if path.is_dir() else [path]
    for file in files:
        language = languages.detect_language(file)
        is_markup = language in languages.PROSE_LANGUAGES - {"plaintext"}
        is_explicit_file = file == path
        if is_markup and method == "context":
            sections = outlines.iter_sections(read_document(file), language)
            rows += [DraftRow(title=title, text=text) for title, text in sections]
        elif is_explicit_file or file.suffix.lower() in tables.TABLE_SUFFIXES:
            rows += _iter_table_rows(file, method)
    if not rows:
        raise InputError(
            ServerErrorCode.INPUT_EMPTY,
            "{path} has no {expected_input} that are paired with a text.",
            path=path,
            expected_input="outlines" if method == "plan" else "titles or headings",
        )
    return rows


def _iter_table_rows(path: Path, method: DraftingMethod) -> Iterator[DraftRow]:
    for record in tables.read_records(path, {*_TEXT_COLUMNS, *_TITLE_COLUMNS, *_POINTS_COLUMNS}):
        if not any(record.cells.values()):
            continue
        text = tables.get_cell_text(record, _find_column(record, _TEXT_COLUMNS))
        title = tables.get_cell_text(record, _find_column(record, _TITLE_COLUMNS))
        points = _parse_points(record) if method == "plan" else []
        input_column, input_value = ("points", points) if method == "plan" else ("title", title)
        if not (text and input_value):
            raise InputError(
                ServerErrorCode.ROW_INVALID,
                "{location} has no `{missing_column}`.",
                location=record.location,
                missing_column=input_column if text else "text",
            )
        title = " ".join(title.split())[:MAX_TITLE_CHARACTERS]
        yield DraftRow(title=title, points=points, text=text)


def _find_column(record: Record, aliases: tuple[str, ...]) -> str:
    """Return the first of `aliases` that is a column of `record`, or else `aliases[0]`."""
    return next((alias for alias in aliases if alias in record.cells), aliases[0])


def _parse_points(record: Record) -> list[str]:
    """Parse the points cell: a JSON list, one point per line, or `name[value], ...` attributes."""
    column = _find_column(record, _POINTS_COLUMNS)
    raw_points = record.cells.get(column)
    if isinstance(raw_points, str) and raw_points.lstrip().startswith('["'):
        try:
            raw_points = json.loads(raw_points)
        except ValueError:
            raise InputError(
                ServerErrorCode.SYNTAX_INVALID,
                "{location}: `{column}` is not a valid JSON list.",
                location=record.location,
                column=column,
            ) from None
    if not isinstance(raw_points, list):
        raw_points = tables.get_cell_text(record, column).split("\n")
    points: list[str] = []
    for raw_point in raw_points:
        line = tables.get_cell_text(record._replace(cells={column: raw_point}), column)
        points += _parse_attributes(line) or [outlines.strip_list_marker(line)]
    return [point for point in points if point]


def _parse_attributes(line: str) -> list[str]:
    """Convert each `someName[value]` to `some name: value`, unless `line` has any other text."""
    if _ATTRIBUTE_PATTERN.sub("", line):
        return []
    points = []
    for identifier, value in _ATTRIBUTE_PATTERN.findall(line):
        label = _IDENTIFIER_WORD_BOUNDARY_PATTERN.sub(" ", identifier).strip().lower()
        points.append(f"{label}: {value.strip()}")
    return points
