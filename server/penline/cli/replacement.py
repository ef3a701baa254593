"""Confirmation before a command replaces a pack or a voice."""

import os
import sys

import typer

from penline.cli.errors import exit_with_error, print_warning
from penline_models.errors import PackError
from penline_models.packs import store
from penline_models.packs.manifest import PackKind
from penline_models.training import client


def can_prompt_user() -> bool:
    """Return whether a terminal is attached, and is not shared by `accelerate launch` processes."""
    return sys.stdin.isatty() and sys.stderr.isatty() and os.environ.get("WORLD_SIZE", "1") == "1"


def confirm_replacement(pack_name: str) -> None:
    """Exit unless the user agrees to replace `pack_name`."""
    if not typer.confirm(f"`{pack_name}` already exists. Replace it?", err=True):
        exit_with_error(f"`{pack_name}` is unchanged. Choose another name.")


def confirm_training_target(pack_name: str, kind: PackKind, replace_existing: bool) -> None:
    """Exit if `pack_name` cannot hold a `kind`, or if it exists and the user keeps it."""
    try:
        client.check_pack_name(pack_name, kind)
    except PackError as error:
        exit_with_error(str(error))
    if not store.is_user_pack(pack_name):
        return
    if not replace_existing and can_prompt_user():
        confirm_replacement(pack_name)
    print_warning(f"Training replaces `{pack_name}`. {store.describe_restore_command(pack_name)}")
