"""Measures the keystrokes that each voice saves on held-out files, with the server's `Completer`.

    python -m tests.benchmarks.voices [--characters N] DIRECTORY VOICE...

Train the voices first, with `penline learn`. The voice `none` is the baseline. The passages are
evenly spaced within each file.
"""

import argparse
import asyncio
from pathlib import Path

from penline.config.resolver import SettingsResolver
from penline.features import typing_simulation
from penline.features.completer import Completer
from penline.features.workspace import Workspace
from penline_models.host.client import HostClient

PASSAGES_PER_FILE = 5
FIRST_PASSAGE_OFFSET = 200


def select_passages(directory, character_budget):
    """Return equal-length passages of the files in `directory`, within `character_budget`."""
    file_paths = sorted(directory.iterdir())
    length = character_budget // (PASSAGES_PER_FILE * len(file_paths))
    passages = []
    for path in file_paths:
        text = path.read_text("utf-8")
        stride = len(text) // PASSAGES_PER_FILE
        for start in range(FIRST_PASSAGE_OFFSET, len(text) - length, stride):
            passages.append(typing_simulation.Passage(path.absolute(), text, start, start + length))
    return passages


async def evaluate_voices(voice_names, passages):
    workspace = Workspace(SettingsResolver(print))
    completer = Completer(workspace, HostClient(), print, is_interactive=False)
    for voice_name in voice_names:
        workspace.settings_resolver.set_overrides({"voice": voice_name})
        typing_stats = typing_simulation.TypingStats()
        for passage in passages:
            await typing_simulation.retype_passage(
                passage, workspace, completer, typing_stats, lambda _: None
            )
        print(
            f"{voice_name}: keystrokes saved {typing_stats.saved_fraction:.1%} "
            f"on {typing_stats.character_count} characters, "
            f"exact-match rate {typing_stats.exact_match_rate:.1%}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("voices", nargs="+")
    parser.add_argument("--characters", type=int, default=4000)
    options = parser.parse_args()
    passages = select_passages(options.directory, options.characters)
    asyncio.run(evaluate_voices(options.voices, passages))


if __name__ == "__main__":
    main()
