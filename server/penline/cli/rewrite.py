"""The `penline rewrite` command."""

import codecs
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import typer

from penline.cli import backends, jsonl, options
from penline.cli.errors import print_warning, run_coroutine
from penline.cli.progress import create_progress_bar
from penline.cli.settings_flags import create_settings_resolver, get_stdin_document_path
from penline.config.settings import Settings
from penline.errors import RequestRejectedError, ServerErrorCode
from penline.features.rewriter import Rewriter
from penline.files import exclusions
from penline.files.reader import check_standard_input, decode_text
from penline.rewriting import diff
from penline.rewriting.actions import RewriteAction, resolve_action
from penline.rewriting.selection import select_prose
from penline.text import languages
from penline.text.document import Document
from penline_models.api import Backend


def rewrite_text(
    action: Annotated[
        str,
        typer.Argument(
            help="fix, shorten, expand, simplify, paraphrase, formal, casual, style, an action "
            "defined in your settings, or an instruction of several words."
        ),
    ],
    language: Annotated[
        str, typer.Option(help="The language ID, which determines what is markup or code.")
    ] = "markdown",
    style: options.StyleOption = None,
    show_diff: Annotated[
        bool, typer.Option("--diff", help="Print a word diff in Git's format.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, help="A seed above 0 samples another rewrite.")] = 0,
    model: options.ModelOption = None,
    device: options.DeviceOption = None,
    precision: options.PrecisionOption = None,
    use_jsonl: options.JsonlOption = False,
) -> None:
    """Rewrite the text on standard input. On failure, print the input unchanged."""
    language = languages.normalize_language_id(language)
    resolver = create_settings_resolver(
        rewrite_model=model, device=device, precision=precision, style=style
    )
    settings = resolver.resolve_settings(get_stdin_document_path(), language)
    with backends.open_backend() as backend:
        command = _RewriteCommand(backend, settings, action, language, seed, show_diff)
        run_coroutine(command.process_rows() if use_jsonl else command.rewrite_stdin())


@dataclass(frozen=True)
class _RewriteCommand:
    backend: Backend
    settings: Settings
    action: str
    language: str
    seed: int
    show_diff: bool

    async def rewrite_stdin(self) -> None:
        if sys.stdin.isatty():
            self._validate_arguments()  # Fail before the user types the text.
            typer.echo("Type the text to rewrite, then Ctrl+D on a new line.", err=True)
        input_bytes = sys.stdin.buffer.read()
        output_bytes = input_bytes
        try:
            with create_progress_bar() as progress_bar:
                task_id = progress_bar.add_task("Rewriting", total=1)
                output_text, warning = await self._rewrite_text(
                    decode_text(input_bytes, "Standard input"),
                    lambda fraction_done: progress_bar.update(task_id, completed=fraction_done),
                )
            byte_order_mark = codecs.BOM_UTF8 if input_bytes.startswith(codecs.BOM_UTF8) else b""
            output_bytes = byte_order_mark + output_text.encode()
        finally:
            # An editor's filter command replaces the selection with stdout, even after an error.
            sys.stdout.buffer.write(output_bytes)
            sys.stdout.flush()
        if warning:
            print_warning(warning)

    async def process_rows(self) -> None:
        self._validate_arguments()  # An error aborts the run instead of failing each row.
        model_config = self.settings.rewrite_model_config
        await jsonl.process_rows(self.backend, model_config, self._rewrite_row)

    async def _rewrite_row(self, row: jsonl.Row) -> dict[str, object]:
        input_text = jsonl.get_row_text(row)
        output_text, _ = await self._rewrite_text(input_text, lambda fraction_done: None)
        return {"text": output_text}

    def _validate_arguments(self) -> None:
        self._resolve_action()
        languages.resolve_language_id(self.language)

    def _resolve_action(self) -> RewriteAction:
        return resolve_action(self.action, self.settings)

    async def _rewrite_text(
        self, text: str, on_progress: Callable[[float], None]
    ) -> tuple[str, str]:
        """Return the rewritten `text` or its word diff, and a warning that may be empty."""
        rewriter = Rewriter(self.backend, self.settings, self._resolve_action(), self.seed)
        check_standard_input(text)
        if exclusions.contains_private_key(text):
            raise RequestRejectedError(
                ServerErrorCode.PRIVATE_KEY_FOUND,
                "The input contains a private key, so it is not sent to the model.",
            )
        language = languages.resolve_language_id(self.language)
        selection = select_prose(Document(text), 0, len(text), language, self.settings)
        result = await rewriter.rewrite_selection(selection, on_progress)
        edits = diff.shift_edits(result.edits, selection.offset)
        if self.show_diff:
            return diff.format_word_diff(diff.iter_segments(text, edits)), result.note
        return diff.apply_edits(text, edits), result.note
