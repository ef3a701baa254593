"""The `penline generate` command."""

import contextlib
import sys
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Annotated

import typer

from penline.cli import backends, jsonl, options
from penline.cli.errors import EXIT_USAGE, exit_with_error, run_coroutine
from penline.cli.settings_flags import create_settings_resolver
from penline.config import pack_settings
from penline.config.settings import Settings
from penline.errors import InputError, ServerErrorCode
from penline.files import exclusions
from penline.files.reader import check_standard_input, decode_text
from penline.text.document import normalize_newlines, replace_surrogates
from penline_models.api import (
    MAX_NEW_TOKENS,
    MAX_TEXT_CHARACTERS,
    Backend,
    ContinueRequest,
    CursorContext,
    DecodingMethod,
    OutputChunk,
    SteeringMethod,
)


def generate_text(
    model: options.ModelOption = None,
    device: options.DeviceOption = None,
    precision: options.PrecisionOption = None,
    max_tokens: Annotated[
        int, typer.Option(min=1, max=MAX_NEW_TOKENS, help="The maximum number of new tokens.")
    ] = 64,
    decoding_method: Annotated[
        DecodingMethod | None,
        typer.Option("--decoding", help="The decoding method. Defaults to contrastive."),
    ] = None,
    top_k: Annotated[
        int | None, typer.Option(help="The candidate count, beam width or sampling cutoff.")
    ] = None,
    alpha: Annotated[
        float | None, typer.Option(help="The degeneration penalty of contrastive search.")
    ] = None,
    top_p: Annotated[
        float | None, typer.Option(help="The probability mass for nucleus sampling.")
    ] = None,
    temperature: Annotated[float | None, typer.Option(help="The sampling temperature.")] = None,
    repeat_penalty: Annotated[
        float | None, typer.Option(help="The penalty on repeated tokens.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="The random seed for sampling.")] = None,
    style: options.StyleOption = None,
    style_strength: Annotated[
        float | None, typer.Option(help="The guidance scale of the style, from 0 to 3.")
    ] = None,
    voice: options.VoiceOption = None,
    pack: options.PackOption = None,
    codes: options.CodesOption = None,
    steer_by: Annotated[
        SteeringMethod | None, typer.Option(help="The steering method for codes.")
    ] = None,
    is_raw: Annotated[
        bool, typer.Option("--raw", help="Disable token healing, stop conditions and filters.")
    ] = False,
    use_jsonl: options.JsonlOption = False,
) -> None:
    """Continue the text on standard input, and print only the continuation."""
    if is_raw:
        if style or codes:
            exit_with_error("--raw cannot be combined with --style or --code.", EXIT_USAGE)
        voice = voice or pack_settings.NONE
        pack = pack or pack_settings.AUTO
        codes = []
    resolver = create_settings_resolver(
        model=model,
        device=device,
        precision=precision,
        decoding=decoding_method,
        top_k=top_k,
        alpha=alpha,
        top_p=top_p,
        temperature=temperature,
        repeat_penalty=repeat_penalty,
        seed=seed,
        style=style,
        style_strength=style_strength,
        voice=voice,
        pack=pack,
        codes=codes,
        steer_by=steer_by,
    )
    settings = resolver.resolve_settings()
    with backends.open_backend() as backend:
        command = _GenerateCommand(backend, settings, max_tokens, is_raw)
        run_coroutine(command.process_rows() if use_jsonl else command.continue_stdin())


@dataclass(frozen=True)
class _GenerateCommand:
    backend: Backend
    settings: Settings
    max_tokens: int
    is_raw: bool

    async def continue_stdin(self) -> None:
        if sys.stdin.isatty():
            typer.echo("Type the text to continue, then Ctrl+D on a new line.", err=True)
        prompt = decode_text(sys.stdin.buffer.read(), "Standard input")
        if not self.is_raw:
            # The trailing newline that `echo` or an editor adds is not part of the prompt.
            prompt = normalize_newlines(prompt).removesuffix("\n")
        async with contextlib.aclosing(self._stream_continuation(prompt)) as chunks:
            async for chunk in chunks:
                print(chunk.text, end="", flush=True)
        print()

    async def process_rows(self) -> None:
        model_config = self.settings.completion_model_config
        await jsonl.process_rows(self.backend, model_config, self._continue_row, token_ids=[])

    async def _continue_row(self, row: jsonl.Row) -> dict[str, object]:
        prompt = jsonl.get_row_text(row)
        if not self.is_raw:
            prompt = normalize_newlines(prompt)
        chunks = [chunk async for chunk in self._stream_continuation(prompt)]
        token_ids = [token_id for chunk in chunks for token_id in chunk.token_ids]
        return {"text": "".join(chunk.text for chunk in chunks), "token_ids": token_ids}

    def _stream_continuation(self, prompt: str) -> AsyncGenerator[OutputChunk]:
        is_empty = not prompt if self.is_raw else not prompt.strip()
        if is_empty:
            raise InputError(ServerErrorCode.INPUT_EMPTY, "The input has no text to continue.")
        check_standard_input(prompt)
        if exclusions.contains_private_key(prompt):
            raise InputError(
                ServerErrorCode.PRIVATE_KEY_FOUND,
                "The input contains a private key, so it is not sent to the model.",
            )
        request = ContinueRequest(
            model=self.settings.completion_model_config,
            context=CursorContext(
                before=replace_surrogates(prompt[-MAX_TEXT_CHARACTERS:]),
                steering=self.settings.steering,
            ),
            decoding_params=self.settings.invoked_decoding_params,
            max_tokens=self.max_tokens,
            alternative_count=1,
            is_raw=self.is_raw,
        )
        return self.backend.stream_output(request)
