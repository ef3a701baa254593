"""Printing errors and warnings, and exiting with a status code."""

import asyncio
from collections.abc import Coroutine
from typing import Any, NoReturn

import typer

from penline_models.errors import PenlineError

EXIT_FAILURE = 1
EXIT_USAGE = 2
EXIT_INTERRUPTED = 130


def print_warning(message: str) -> None:
    typer.echo(f"penline: {message}", err=True)


def exit_with_error(message: str, exit_code: int = EXIT_FAILURE) -> NoReturn:
    print_warning(replace_unprintable_characters(message))
    raise typer.Exit(exit_code)


def run_coroutine[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Return the result of `coroutine`, or exit with the message of its `PenlineError`."""
    try:
        return asyncio.run(coroutine)
    except PenlineError as error:
        exit_with_error(str(error))


def replace_unprintable_characters(text: str) -> str:
    """Substitute spaces, so that text from an untrusted pack cannot send escape sequences."""
    return "".join(character if character.isprintable() else " " for character in text)
