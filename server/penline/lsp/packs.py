"""The `penline/packs` and `penline/learn` requests."""

from pathlib import Path
from typing import Any

from pygls.exceptions import JsonRpcInvalidParams

from penline.config import pack_settings
from penline.config.settings import Settings
from penline.features import voice_training
from penline.lsp.params import format_rejection, get_param
from penline.lsp.progress import get_progress_token, track_progress
from penline.lsp.transport import Connection
from penline_models.errors import ErrorCode, PackError, PenlineError
from penline_models.packs import store
from penline_models.training import client
from penline_models.training.jobs import MAX_MINUTES, TrainingUpdate

_REPLACE_ACTION = "Replace"


def list_packs_and_voices(settings: Settings) -> dict[str, Any]:
    """Return the result of `penline/packs`. It includes the CTRL pack only when that is active."""
    manifests = pack_settings.load_manifests()
    active_pack = pack_settings.resolve_pack_name(settings.pack, settings.model)
    packs = [
        {"name": name, "codes": [[code.name, code.description] for code in manifest.codes]}
        for name, manifest in manifests.items()
        if manifest.kind == "pack" and (name != store.CTRL_PACK or name == active_pack)
    ]
    voices = [[name, manifest.summary] for name, manifest in manifests.items() if manifest.voice]
    return {"pack": active_pack, "packs": packs, "voices": voices}


async def learn_voice(connection: Connection, settings: Settings, params: object) -> dict[str, Any]:
    voice_name = get_param(params, "name", str)
    paths = [Path(str(path)) for path in get_param(params, "paths", list)]
    minutes = get_param(params, "minutes", int | float | None) or 0
    if not 0 <= minutes <= MAX_MINUTES:
        raise JsonRpcInvalidParams(f"`minutes` must be from 0 to {MAX_MINUTES}, got {minutes}.")
    if not all(path.is_absolute() for path in paths):
        raise JsonRpcInvalidParams("`paths` must contain only absolute paths.")
    from_git = bool(get_param(params, "git", bool | None))
    token = get_progress_token(params)
    is_replacement = store.is_user_pack(voice_name)
    try:
        if is_replacement:
            await _confirm_replacement(connection, voice_name)
        with track_progress(connection, token, f"Learning {voice_name}") as report_progress:

            def on_update(update: TrainingUpdate) -> None:
                percentage = round(100 * update.fraction_done)
                report_progress(f"{percentage}% {update.description}", percentage)

            summary_lines = await voice_training.learn_voice(
                voice_name,
                paths,
                settings,
                minutes,
                from_git,
                on_update,
            )
    except PenlineError as error:
        return format_rejection(error)
    if is_replacement:
        summary_lines.append(store.describe_restore_command(voice_name))
    return {"summary": " ".join(summary_lines)}


async def _confirm_replacement(connection: Connection, voice_name: str) -> None:
    """Raise `PackError` if the user keeps the voice. A client with no prompts replaces it."""
    client.check_pack_name(voice_name, "voice")
    message = f"Penline: the voice `{voice_name}` already exists. Replace it?"
    if await connection.prompt_user(message, _REPLACE_ACTION, "Keep") not in (
        _REPLACE_ACTION,
        None,
    ):
        raise PackError(
            ErrorCode.PACK_EXISTS,
            "The voice `{pack_name}` is unchanged. Choose another name.",
            pack_name=voice_name,
        )
