"""The `penline` command, with one module for each subcommand."""

import sys


def main() -> None:
    # Editors wait for `serve` to start, so it skips importing Typer and the other commands.
    if sys.argv[1:] in (["serve"], ["serve", "--stdio"]):
        from penline.cli.serve import run_language_server

        run_language_server()
    else:
        from penline.cli.app import app

        app(prog_name="penline")
