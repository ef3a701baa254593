"""The Typer application, which maps command names to functions."""

import io
import sys
from typing import Annotated

import typer

from penline.cli import (
    complete,
    demo,
    doctor,
    draft,
    generate,
    learn,
    measure,
    packs,
    rewrite,
    serve,
    status,
    train,
)
from penline_models import __version__

# Typer's formatted tracebacks could print a document's text.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"penline {__version__}")
        raise typer.Exit


@app.callback(help="Local ghost text for your editor.")
def _configure_stdout(
    show_version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")


@app.command("serve")
def _start_server(
    use_stdio: Annotated[
        bool, typer.Option("--stdio", help="Use standard input and output, the only transport.")
    ] = True,
) -> None:
    """Run the language server on standard input and output."""
    serve.run_language_server()


app.command("demo")(demo.run_demo)
app.command("complete")(complete.print_completion)
app.command("generate")(generate.generate_text)
app.command("rewrite")(rewrite.rewrite_text)
app.command("draft")(draft.draft_paragraph)
app.command("learn")(learn.learn_voice)
app.command("train")(train.train_pack)
app.command("measure")(measure.measure_keystroke_savings)
app.command("status")(status.print_host_status)
app.command("doctor")(doctor.run_diagnostics)
app.command("stop")(status.stop_host)
app.add_typer(packs.app, name="packs")
