"""The `penline measure` command."""

import json
import random
from pathlib import Path
from typing import Annotated, get_args

import typer

from penline.cli import backends, options
from penline.cli.errors import exit_with_error, run_coroutine
from penline.cli.progress import create_progress_bar
from penline.cli.settings_flags import create_settings_resolver
from penline.config.resolver import SettingsResolver
from penline.errors import InputError
from penline.features import typing_simulation
from penline.features.completer import Completer
from penline.features.completion_requests import collect_alternatives
from penline.features.typing_simulation import Passage, TypingStats
from penline.features.workspace import Workspace
from penline.files.reader import is_document, iter_files, read_document
from penline_models.api import Eagerness, PrepareRequest

_EAGERNESS_LEVELS: tuple[Eagerness, ...] = get_args(Eagerness)


def measure_keystroke_savings(
    paths: Annotated[
        list[Path], typer.Argument(exists=True, metavar="PATH...", help="Files or directories.")
    ],
    character_count: Annotated[
        int,
        typer.Option(
            "--characters", min=1, help="The characters to retype per level, across all files."
        ),
    ] = 1200,
    voice: options.VoiceOption = None,
    model: options.ModelOption = None,
    device: options.DeviceOption = None,
    precision: options.PrecisionOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Simulate typing your files, and print the keystrokes saved at each eagerness level."""
    resolver = create_settings_resolver(
        model=model,
        device=device,
        precision=precision,
        voice=voice,
        enabled=True,
        languages={"*": True},
    )
    texts_by_path = _sample_texts(paths, typing_simulation.get_passage_count(character_count))
    passages = typing_simulation.select_passages(texts_by_path, character_count)
    if not passages:
        exit_with_error("PATH has no text to measure. Pass files or directories of prose or code.")
    stats_by_level = run_coroutine(_simulate_typing(passages, resolver))
    if as_json:
        _print_json_report(stats_by_level, passages)
    else:
        _print_table_report(stats_by_level, passages)


def _sample_texts(paths: list[Path], max_file_count: int) -> dict[Path, str]:
    """Return a deterministic sample of the readable, non-blank files under `paths`."""
    all_files = (file for path in paths for file in iter_files(path))
    files = sorted({file.absolute() for file in all_files if file in paths or is_document(file)})
    random.Random(0).shuffle(files)
    texts_by_path: dict[Path, str] = {}
    for file in files:
        try:
            text = read_document(file)
        except InputError as error:
            typer.echo(f"Skipped: {error}", err=True)
            continue
        if text.strip():
            texts_by_path[file] = text
        if len(texts_by_path) == max_file_count:
            break
    return texts_by_path


async def _simulate_typing(
    passages: list[Passage], resolver: SettingsResolver
) -> dict[Eagerness, TypingStats]:
    stats_by_level = {level: TypingStats() for level in _EAGERNESS_LEVELS}
    workspace = Workspace(resolver)
    with backends.open_backend() as backend:
        model_config = resolver.resolve_settings().completion_model_config
        await collect_alternatives(backend, PrepareRequest(model=model_config))
        completer = Completer(workspace, backend, lambda problem: None, is_interactive=False)
        with create_progress_bar() as progress_bar:
            total_characters = len(_EAGERNESS_LEVELS) * _count_characters(passages)
            task_id = progress_bar.add_task("Retyping", total=total_characters)

            def advance_progress(character_count: int) -> None:
                progress_bar.advance(task_id, character_count)

            for passage in passages:
                for level, stats in stats_by_level.items():
                    resolver.set_overrides({"eagerness": level})
                    await typing_simulation.retype_passage(
                        passage, workspace, completer, stats, advance_progress
                    )
    return stats_by_level


def _count_characters(passages: list[Passage]) -> int:
    return sum(passage.end - passage.start for passage in passages)


def _print_json_report(
    stats_by_level: dict[Eagerness, TypingStats], passages: list[Passage]
) -> None:
    metrics_by_level = {
        level: {
            "keystrokes_saved": round(stats.saved_fraction, 3),
            "wholly_right": round(stats.exact_match_rate, 3),
            "characters": stats.character_count,
            "keys": stats.keystroke_count,
            "shown": stats.suggestion_count,
        }
        for level, stats in stats_by_level.items()
    }
    print(json.dumps({"files": len(passages), "levels": metrics_by_level}))


def _print_table_report(
    stats_by_level: dict[Eagerness, TypingStats], passages: list[Passage]
) -> None:
    print("eagerness  keystrokes saved  exact-match rate  suggestions")
    for level, stats in stats_by_level.items():
        print(
            f"{level:<9}  {stats.saved_fraction:>16.0%}  {stats.exact_match_rate:>16.0%}  "
            f"{stats.suggestion_count:>11}"
        )
    print(
        f"\n{_count_characters(passages)} characters from {len(passages)} file(s). "
        "The simulation accepts every correct suggestion."
    )
