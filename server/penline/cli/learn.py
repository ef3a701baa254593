"""The `penline learn` command."""

import functools
from pathlib import Path
from typing import Annotated

import typer

from penline.cli import options, replacement
from penline.cli.settings_flags import create_settings_resolver
from penline.cli.training_runner import run_training
from penline.features import voice_training
from penline_models.training.jobs import MAX_MINUTES


def learn_voice(
    name: options.NewPackNameArgument,
    source_paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Files or directories.")
    ],
    minutes: Annotated[
        float,
        typer.Option(
            min=0, max=MAX_MINUTES, help="Also fine-tune the model for this many minutes."
        ),
    ] = 0,
    from_git: Annotated[
        bool, typer.Option("--git", help="Train on your commit messages in the PATH repositories.")
    ] = False,
    replace_existing: options.ReplaceOption = False,
    model: options.ModelOption = None,
    device: options.DeviceOption = None,
) -> None:
    """Train a voice on your own writing."""
    settings = create_settings_resolver(model=model, device=device).resolve_settings()
    replacement.confirm_training_target(name, "voice", replace_existing)
    run_job = functools.partial(
        voice_training.learn_voice, name, source_paths, settings, minutes, from_git
    )
    if run_training(run_job):
        print(f'Use it with voice = "{name}" in your settings, or select it in your editor.')
