"""Batch mode (`--jsonl`), which writes one JSON object for each line of standard input."""

import json
import sys
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from penline.errors import InputError, ServerErrorCode
from penline.features.completion_requests import collect_alternatives
from penline.files.reader import check_standard_input, decode_text, parse_json_line
from penline_models.api import Backend, ModelConfig, PrepareRequest
from penline_models.errors import PenlineError

Row = dict[str, Any]


def get_row_text(row: Row) -> str:
    text = row.get("text")
    if not isinstance(text, str):
        raise InputError(ServerErrorCode.ROW_INVALID, 'In each row, "text" must be a string.')
    return text


async def process_rows(
    backend: Backend,
    model_config: ModelConfig | None,
    process_row: Callable[[Row], Awaitable[Mapping[str, object]]],
    get_input_text: Callable[[Row], str] = get_row_text,
    **error_fields: object,
) -> None:
    """Print the result of `process_row` for each row of standard input.

    `model_config` is loaded first, so a load failure aborts the run. A later error affects only
    its row, whose output has `get_input_text(row)`, `error_fields` and the error's message.
    """
    check_standard_input()
    if model_config:
        await collect_alternatives(backend, PrepareRequest(model=model_config))
    for line_number, line in enumerate(sys.stdin.buffer, 1):
        if not line.strip():
            continue
        input_text = ""
        try:
            row = _parse_row(line, f"Line {line_number}")
            input_text = get_input_text(row)
            check_standard_input(input_text)
            result = await process_row(row)
        except PenlineError as error:
            result = {"text": input_text, **error_fields, "refused": str(error)}
        print(json.dumps(result), flush=True)


def _parse_row(line: bytes, location: str) -> Row:
    row = parse_json_line(decode_text(line, location), location)
    if not isinstance(row, dict):
        raise InputError(
            ServerErrorCode.ROW_INVALID, "{location} must be a JSON object.", location=location
        )
    return row
