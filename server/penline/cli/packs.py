"""The `penline packs` commands."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from penline.cli import options, replacement
from penline.cli.errors import exit_with_error, print_warning, replace_unprintable_characters
from penline_models.errors import ErrorCode, PackError
from penline_models.packs import archive, store
from penline_models.packs.manifest import REPORT_FILE, CodeEntry

_MAX_SUMMARY_CHARACTERS = 160
_ELLIPSIS = " ..."

app = typer.Typer(help="List, show, export, import, restore and remove packs and voices.")
PackNameArgument = Annotated[str, typer.Argument(help="The name of a pack or a voice.")]


@app.callback(invoke_without_command=True)
def _run_default_command(context: typer.Context) -> None:
    if not context.invoked_subcommand:
        list_packs()


@app.command("list")
def list_packs() -> None:
    """Print a one-line summary of each pack and voice."""
    pack_names = store.list_pack_names()
    column_width = max(map(len, pack_names), default=0)
    for pack_name in pack_names:
        try:
            summary = store.open_pack(pack_name).manifest.summary
        except PackError as error:
            summary = str(error)
        summary = _truncate_summary(replace_unprintable_characters(summary))
        print(f"{pack_name:<{column_width}}  {summary}")


@app.command("show")
def show_pack(name: PackNameArgument, as_json: options.JsonOption = False) -> None:
    """Verify a pack, and print its manifest."""
    with _exit_on_pack_error():
        pack = store.open_pack(name, verify_large_files=True)
    manifest = pack.manifest
    if as_json:
        print(manifest.model_dump_json())
        return
    size_bytes = sum(file.bytes for file in manifest.files.values())
    kind = (
        f"codes, by the method {manifest.method}" if manifest.kind == "pack" else manifest.summary
    )
    properties = {
        "directory": pack.directory,
        "size": f"{size_bytes / 1e6:.1f} MB",
        "kind": kind,
        "weights for": manifest.model.name if manifest.model else None,
        "@names": len(manifest.names) if manifest.names else None,
        "credit": manifest.credit,
        "report": pack.directory / REPORT_FILE if REPORT_FILE in manifest.files else None,
    }
    for label, value in properties.items():
        if value:
            print(replace_unprintable_characters(f"{label:<13}{value}"))
    for code in manifest.codes:
        print(replace_unprintable_characters(f"  {_format_code(code)}"))


@app.command("export")
def export_pack(
    name: PackNameArgument,
    file: Annotated[
        Path | None, typer.Argument(help="The output file or directory. Defaults to NAME.zip.")
    ] = None,
) -> None:
    """Export a pack as a zip archive."""
    archive_path = file or Path(f"{name}.zip")
    if file and file.is_dir():
        archive_path = file / f"{name}.zip"
    with _exit_on_pack_error():
        pack = store.open_pack(name, verify_large_files=True)
        archive.export_pack(pack, archive_path)
    print(f"Wrote {archive_path}.")
    if private_contents := archive.list_private_contents(pack):
        print(
            f"It contains your own phrases: {'; '.join(private_contents)}. "
            "Treat it as being as confidential as the training text."
        )


@app.command("import")
def import_pack(
    source: Annotated[Path, typer.Argument(help="A zip archive or a pack directory.")],
    name: Annotated[
        str | None, typer.Option(help="The name of the pack. Defaults to the file name.")
    ] = None,
    replace_existing: options.ReplaceOption = False,
) -> None:
    """Verify a pack, and install it."""
    name = name or source.resolve().name.partition(".")[0]
    is_replacement = store.is_user_pack(name)
    with _exit_on_pack_error():
        if is_replacement and not replace_existing:
            if not replacement.can_prompt_user():
                raise PackError(
                    ErrorCode.PACK_EXISTS,
                    "You already have a pack named `{pack_name}`. "
                    "Pass another --name, or --replace.",
                    pack_name=name,
                )
            replacement.confirm_replacement(name)
        archive.import_pack(source, name)
        summary = store.open_pack(name).manifest.summary
    print(replace_unprintable_characters(f"Imported `{name}`, {summary}"))
    if is_replacement:
        print_warning(store.describe_restore_command(name))


@app.command("restore")
def restore_pack(name: PackNameArgument) -> None:
    """Swap a pack with the version that it replaced."""
    with _exit_on_pack_error():
        store.restore_pack(name)
    print(f"Restored the previous version of `{name}`. Run this command again to undo that.")


@app.command("remove")
def remove_pack(
    name: PackNameArgument,
    only_previous: Annotated[
        bool, typer.Option("--previous", help="Delete only the version that the pack replaced.")
    ] = False,
) -> None:
    """Delete a pack, its previous version and any training checkpoint of it."""
    with _exit_on_pack_error():
        store.remove_pack(name, only_previous)
    print(f"Removed the previous version of `{name}`." if only_previous else f"Removed `{name}`.")


def _truncate_summary(summary: str) -> str:
    """Truncate `summary` at a word boundary, to fewer than `_MAX_SUMMARY_CHARACTERS`."""
    if len(summary) < _MAX_SUMMARY_CHARACTERS:
        return summary
    prefix = summary[: _MAX_SUMMARY_CHARACTERS - len(_ELLIPSIS)]
    return prefix.rpartition(" ")[0] + _ELLIPSIS


def _format_code(code: CodeEntry) -> str:
    description = f"{code.name}: {code.description}"
    if not code.rows:
        return description
    row_counts = f"{code.rows} labelled rows"
    if code.model_labelled:
        row_counts += f", {code.model_labelled} model-labelled"
    return f"{description} ({row_counts})"


@contextlib.contextmanager
def _exit_on_pack_error() -> Iterator[None]:
    try:
        yield
    except PackError as error:
        exit_with_error(str(error))
