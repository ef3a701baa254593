"""The `penline complete` command."""

import json
import re
from pathlib import Path
from typing import Annotated

import typer

from penline.cli import backends, options
from penline.cli.errors import exit_with_error, run_coroutine
from penline.cli.settings_flags import create_settings_resolver
from penline.completion.result import CompletionResult, Reason
from penline.config.resolver import SettingsResolver
from penline.errors import InputError, ServerErrorCode
from penline.features.completer import Completer
from penline.features.workspace import Workspace
from penline.files.reader import read_document
from penline.text import languages
from penline.text.document import Document

_LOCATION_PATTERN = re.compile(r"(?P<path>.+?):(?P<line>\d+)(?::(?P<column>\d+))?", re.DOTALL)


def print_completion(
    location: Annotated[
        str,
        typer.Argument(
            metavar="FILE[:LINE:COL]",
            help="LINE and COL are 1-based. Defaults to the end of the last non-blank line.",
        ),
    ],
    is_invoked: Annotated[
        bool,
        typer.Option(
            "--ask", help="Request an invoked completion, which is longer than an automatic one."
        ),
    ] = False,
    language: Annotated[
        str | None, typer.Option(help="The language ID. Detected from the file name by default.")
    ] = None,
    eagerness: options.EagernessOption = None,
    style: options.StyleOption = None,
    voice: options.VoiceOption = None,
    pack: options.PackOption = None,
    codes: options.CodesOption = None,
    model: options.ModelOption = None,
    device: options.DeviceOption = None,
    precision: options.PrecisionOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Print the completion at a position in a file, or the reason that there is none."""
    resolver = create_settings_resolver(
        model=model,
        device=device,
        precision=precision,
        eagerness=eagerness,
        style=style,
        voice=voice,
        pack=pack,
        codes=codes,
    )
    result = run_coroutine(_request_completion(location, is_invoked, language, resolver))
    if result.reason is Reason.ERROR:
        exit_with_error(result.message)
    if as_json:
        reason = result.reason.name.lower()
        output = {"suggestions": result.texts, "reason": reason, "message": result.message}
        print(json.dumps(output))
    elif result.texts:
        print(result.texts[0])
    else:
        typer.echo(f"No suggestion. {result.message}", err=True)


async def _request_completion(
    location: str, is_invoked: bool, language: str | None, resolver: SettingsResolver
) -> CompletionResult:
    match = None if Path(location).exists() else _LOCATION_PATTERN.fullmatch(location)
    path = Path(match["path"] if match else location)
    text = read_document(path)
    if match:
        column_number = int(match["column"]) if match["column"] else None
        offset = _compute_offset(text, match["path"], int(match["line"]), column_number)
    else:
        offset = _find_last_line_end(text)
    workspace = Workspace(resolver)
    path = path.absolute()
    language = language or languages.detect_language(path)
    buffer = workspace.open_buffer(path.as_uri(), language, Document(text), path)
    with backends.open_backend() as backend:
        completer = Completer(workspace, backend, lambda problem: None, is_interactive=False)
        return await completer.request_completion(buffer, offset, is_invoked)


def _find_last_line_end(text: str) -> int:
    """Return the offset of the end of the last non-blank line of `text`."""
    newline_offset = text.find("\n", len(text.rstrip()))
    return newline_offset if newline_offset >= 0 else len(text)


def _compute_offset(text: str, file_name: str, line_number: int, column_number: int | None) -> int:
    """Convert a 1-based position to an offset. A `column_number` of `None` is the line's end."""
    lines = text.split("\n")
    if not 1 <= line_number <= len(lines):
        raise InputError(
            ServerErrorCode.POSITION_OUT_OF_RANGE,
            "{file_name} has no line {line_number}. LINE must be from 1 to {line_count}.",
            file_name=file_name,
            line_number=line_number,
            line_count=len(lines),
        )
    *preceding_lines, cursor_line = lines[:line_number]
    max_column_number = len(cursor_line) + 1
    if column_number is None:
        column_number = max_column_number
    if not 1 <= column_number <= max_column_number:
        raise InputError(
            ServerErrorCode.POSITION_OUT_OF_RANGE,
            "Line {line_number} of {file_name} has no column {column_number}. "
            "COL must be from 1 to {max_column_number}.",
            line_number=line_number,
            file_name=file_name,
            column_number=column_number,
            max_column_number=max_column_number,
        )
    line_offset = sum(len(line) + 1 for line in preceding_lines)
    return line_offset + column_number - 1
