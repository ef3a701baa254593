"""Reading records from JSON, JSON Lines and CSV files, including spreadsheet exports."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from penline.errors import InputError, ServerErrorCode
from penline.files.reader import MAX_FILE_BYTES, parse_json_line, read_document
from penline.text.document import replace_surrogates

TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
_DELIMITERS = ",;\t|"
_MAX_HEADER_SEARCH_LINES = 20
_CODE_FENCE_PATTERN = re.compile(r"\A(\s*)```\w*\n(.*)```\s*\Z", re.DOTALL)
_JSON_SYNTAX_PATTERN = re.compile(r'[{}\[\]"]')


class Record(NamedTuple):
    location: str
    """The file and the line or item number, for error messages."""
    cells: dict[str, object]
    """The values, keyed by normalized column name."""


class _CsvHeader(NamedTuple):
    line_number: int
    delimiter: str
    column_names: list[str]


def read_records(path: Path, known_columns: Collection[str]) -> Iterator[Record]:
    """Return the records of the file at `path`, which may be wrapped in a Markdown code fence.

    The header of a CSV file is the line with the most `known_columns`. Earlier lines are skipped.
    """
    text = _CODE_FENCE_PATTERN.sub(r"\1\n\2", read_document(path))
    has_json_suffix = "json" in path.suffix.lower()
    if has_json_suffix and text.lstrip().startswith("["):
        return _parse_json_array(path, text)
    if has_json_suffix or text.lstrip().startswith("{"):
        return _parse_json_lines(path, text)
    return _parse_csv(path, text, known_columns)


def get_cell_text(record: Record, column: str) -> str:
    value = record.cells.get(column)
    if isinstance(value, list | dict):
        raise InputError(
            ServerErrorCode.ROW_INVALID,
            "{location}: `{column}` must be a scalar, not a list or an object.",
            location=record.location,
            column=column,
        )
    if value is None:
        return ""
    return replace_surrogates(str(value)).replace("\xa0", " ").strip()


def normalize_column_name(column_name: str) -> str:
    return " ".join(column_name.replace("\ufeff", "").split()).lower()


def _create_json_record(location: str, row: object) -> Record:
    if not isinstance(row, dict):
        raise InputError(
            ServerErrorCode.ROW_INVALID,
            '{location}: each row must be an object, such as {{"text": "..."}}.',
            location=location,
        )
    return Record(location, {normalize_column_name(key): value for key, value in row.items()})


def _parse_json_array(path: Path, text: str) -> Iterator[Record]:
    try:
        rows = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            ServerErrorCode.SYNTAX_INVALID,
            "{path}, line {line_number} is not valid JSON.",
            path=path,
            line_number=getattr(error, "lineno", 1),
        ) from None
    return (
        _create_json_record(f"{path}, item {item_number}", row)
        for item_number, row in enumerate(rows, 1)
    )


def _parse_json_lines(path: Path, text: str) -> Iterator[Record]:
    is_before_first_row = True
    for line_number, raw_line in enumerate(text.split("\n"), 1):
        line = raw_line.removeprefix("\ufeff").strip()
        is_title = is_before_first_row and not _JSON_SYNTAX_PATTERN.search(line)
        if not line or is_title:
            continue
        is_before_first_row = False
        location = f"{path}, line {line_number}"
        yield _create_json_record(location, parse_json_line(line, location))


def _parse_csv(path: Path, text: str, known_columns: Collection[str]) -> Iterator[Record]:
    csv.field_size_limit(MAX_FILE_BYTES)
    header = _find_csv_header(path, text, known_columns)
    body = "".join(text.split("\n", header.line_number)[header.line_number :])
    # Tab-separated files rarely use quoting, so a cell may start with a literal quotation mark.
    is_strict = header.delimiter != "\t"
    reader = csv.reader(
        io.StringIO(body), delimiter=header.delimiter, skipinitialspace=True, strict=is_strict
    )
    while True:
        location = f"{path}, line {header.line_number + reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error:
            raise _create_quoting_error(location) from None
        if cells is None:
            return
        if any(cell.strip() for cell in cells[len(header.column_names) :]):
            raise InputError(
                ServerErrorCode.ROW_INVALID,
                "{location} has more cells than the header's {column_count}. "
                "Quote any cell that contains {delimiter!r}.",
                location=location,
                column_count=len(header.column_names),
                delimiter=header.delimiter,
            )
        # In non-strict mode, an unclosed quotation mark merges the following rows into one cell.
        if not is_strict and any("\t" in cell and "\n" in cell for cell in cells):
            raise _create_quoting_error(location)
        is_blank = not any(cell.strip() for cell in cells)
        is_repeated_header = list(map(normalize_column_name, cells)) == header.column_names
        if not (is_blank or is_repeated_header):
            yield Record(location, dict(zip(header.column_names, cells, strict=False)))


def _find_csv_header(path: Path, text: str, known_columns: Collection[str]) -> _CsvHeader:
    """Return the first line and delimiter that yield the most `known_columns`."""
    lines = text.split("\n", _MAX_HEADER_SEARCH_LINES)[:_MAX_HEADER_SEARCH_LINES]
    candidates = (
        _CsvHeader(line_number, delimiter, _parse_column_names(line, delimiter))
        for line_number, line in enumerate(lines, 1)
        for delimiter in _DELIMITERS
    )
    known_names = set(known_columns)
    header = max(candidates, key=lambda header: len(known_names.intersection(header.column_names)))
    if known_names.isdisjoint(header.column_names):
        raise InputError(
            ServerErrorCode.COLUMN_INVALID,
            "{path} has no header line with a column named `text`.",
            path=path,
        )
    for column in header.column_names:
        if column in known_names and header.column_names.count(column) > 1:
            raise InputError(
                ServerErrorCode.COLUMN_INVALID,
                "{path}, line {line_number}: the column name `{column}` is duplicated.",
                path=path,
                line_number=header.line_number,
                column=column,
            )
    return header


def _parse_column_names(line: str, delimiter: str) -> list[str]:
    reader = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return [normalize_column_name(cell) for cell in next(reader, [])]


def _create_quoting_error(location: str) -> InputError:
    return InputError(
        ServerErrorCode.SYNTAX_INVALID,
        "{location}: a quotation mark is unclosed, or is not escaped by doubling it.",
        location=location,
    )
