"""Reading training rows for control codes from a table, or from one subdirectory per label."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from penline.context.window import unwrap_text
from penline.datasets import tables
from penline.datasets.training_files import iter_training_files
from penline.errors import InputError, ProblemHandler, ServerErrorCode
from penline.files.reader import read_document
from penline.text import languages
from penline.text.document import replace_surrogates
from penline_models.packs.manifest import MAX_CODES
from penline_models.training.jobs import LabelledRow

NO_LABEL_COLUMN = "none"
_TEXT_COLUMNS = ("text", "content", "sentence", "body")
_LABEL_COLUMNS = (
    "label",
    "intent",
    "code",
    "class",
    "category",
    "style",
    "genre",
    "sentiment",
    "emotion",
)
_METADATA_COLUMNS = ("", "id", "topic", "model_labelled")
_MISSING_VALUES = ("", "-", "n/a", "na", "#n/a", "null", "nan")
_TABLE_HEADER_PATTERN = re.compile(r'(?im)^\{"|(^|[\t;,])"?text"?[\t;,]|[\t;,]"?text"?$')
_MAX_HEADER_SEARCH_CHARACTERS = 2000
_MAX_CODE_NAME_CHARACTERS = 64
_MAX_TOPIC_CHARACTERS = 100
_MAX_COLUMNS_IN_MESSAGE = 12


def read_labelled_rows(
    path: Path, label_column: str | None, on_skipped: ProblemHandler
) -> list[LabelledRow]:
    """Read the file or directory at `path`, and report each excluded file to `on_skipped`.

    Labels that differ only in case are replaced by their most frequent spelling.
    """
    if label_column:
        label_column = tables.normalize_column_name(label_column)
    if path.is_dir():
        rows = list(_iter_directory_rows(path, label_column, on_skipped))
    else:
        rows = list(_iter_file_rows(path, "", label_column))
    if not rows:
        raise InputError(ServerErrorCode.INPUT_EMPTY, "{path} has no rows of text.", path=path)
    spelling_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        spelling_counts[row.label.casefold()][row.label] += 1
    label_count = len(spelling_counts.keys() - {""})
    if label_count > MAX_CODES:
        raise InputError(
            ServerErrorCode.INPUT_TOO_LARGE,
            "{path} has {label_count} labels, but a pack supports at most {max_codes}.",
            path=path,
            label_count=label_count,
            max_codes=MAX_CODES,
        )
    canonical_labels = {key: counts.most_common(1)[0][0] for key, counts in spelling_counts.items()}
    return [
        row.model_copy(update={"label": canonical_labels[row.label.casefold()]}) for row in rows
    ]


def normalize_code_name(label: str) -> str:
    """Convert `label` to a name that is valid in the `codes` setting."""
    stripped_label = unicodedata.normalize("NFKC", label).strip().rstrip(".")
    return re.sub(r"[\s,:=]+", "-", stripped_label)[:_MAX_CODE_NAME_CHARACTERS]


def _iter_directory_rows(
    directory: Path, label_column: str | None, on_skipped: ProblemHandler
) -> Iterator[LabelledRow]:
    for file in iter_training_files(directory, on_skipped):
        *subdirectory_names, _ = file.relative_to(directory).parts
        directory_label = ""
        if subdirectory_names and label_column != NO_LABEL_COLUMN:
            directory_label = normalize_code_name(replace_surrogates(subdirectory_names[0]))
        is_table = file.suffix.lower() in tables.TABLE_SUFFIXES
        if is_table or languages.detect_language(file) in languages.PROSE_LANGUAGES:
            yield from _iter_file_rows(file, directory_label, label_column)


def _iter_file_rows(
    path: Path, directory_label: str, label_column: str | None
) -> Iterator[LabelledRow]:
    """Yield one row per paragraph of a prose file, or one per record of a table."""
    language = languages.detect_language(path)
    if path.suffix and language in languages.PROSE_LANGUAGES:
        paragraphs = re.split(r"\n\s*\n", unwrap_text(read_document(path), language))
        if directory_label or not _has_table_header(paragraphs[0]):
            for paragraph in paragraphs:
                if text := paragraph.strip():
                    yield LabelledRow(text=text, label=directory_label)
            return
    yield from _iter_table_rows(path, directory_label, label_column)


def _iter_table_rows(
    path: Path, directory_label: str, requested_column: str | None
) -> Iterator[LabelledRow]:
    """Yield one row per record. `requested_column` takes precedence over `directory_label`."""
    known_columns = {*_TEXT_COLUMNS, *_LABEL_COLUMNS, "topic"}
    if requested_column:
        known_columns.add(requested_column)
    records = list(tables.read_records(path, known_columns))
    if not records:
        return
    columns = list(dict.fromkeys(column for record in records for column in record.cells))
    text_column = next((column for column in _TEXT_COLUMNS if column in columns), "text")
    if directory_label and not requested_column:
        requested_column = NO_LABEL_COLUMN
    label_column = _resolve_label_column(path, columns, requested_column)
    for record in records:
        text = tables.get_cell_text(record, text_column)
        if not text:
            if not any(record.cells.values()):
                continue
            raise InputError(
                ServerErrorCode.ROW_INVALID, "{location} has no `text`.", location=record.location
            )
        raw_label = tables.get_cell_text(record, label_column) if label_column else directory_label
        label = "" if raw_label.lower() in _MISSING_VALUES else normalize_code_name(raw_label)
        topic = " ".join(tables.get_cell_text(record, "topic").split())
        yield LabelledRow(text=text, label=label, topic=topic[:_MAX_TOPIC_CHARACTERS])


def _has_table_header(text: str) -> bool:
    """Detect a table in a prose file, as spreadsheets export tab-separated values as .txt."""
    return bool(_TABLE_HEADER_PATTERN.search(text[:_MAX_HEADER_SEARCH_CHARACTERS]))


def _resolve_label_column(
    path: Path, columns: list[str], requested_column: str | None
) -> str | None:
    """Return `requested_column` or the detected label column, or `None` for unlabelled rows."""
    if requested_column == NO_LABEL_COLUMN:
        return None
    if requested_column:
        if requested_column not in columns:
            raise InputError(
                ServerErrorCode.COLUMN_INVALID,
                "{path} has no column `{requested_column}`. --label must be one of: {columns}.",
                path=path,
                requested_column=requested_column,
                columns=", ".join(columns[:_MAX_COLUMNS_IN_MESSAGE]),
            )
        return requested_column
    detected_columns = [column for column in _LABEL_COLUMNS if column in columns]
    if "label" in detected_columns or len(detected_columns) == 1:
        return detected_columns[0]
    candidate_columns = [
        column for column in columns if column not in (*_TEXT_COLUMNS, *_METADATA_COLUMNS)
    ]
    if not candidate_columns:
        return None
    raise InputError(
        ServerErrorCode.COLUMN_INVALID,
        "{path}: the label column is ambiguous. Pass --label with one of: {candidate_columns}. "
        "For unlabelled rows, pass --label {no_label_column}.",
        path=path,
        candidate_columns=", ".join(candidate_columns[:_MAX_COLUMNS_IN_MESSAGE]),
        no_label_column=NO_LABEL_COLUMN,
    )
