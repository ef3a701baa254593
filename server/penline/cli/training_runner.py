"""Running the job of `penline learn` or `penline train` with a progress display."""

import contextlib
import os
from collections.abc import Awaitable, Callable, Iterator

import typer

from penline.cli.errors import EXIT_INTERRUPTED, exit_with_error, run_coroutine
from penline.cli.progress import create_progress_bar
from penline_models.training.jobs import TrainingUpdate

UpdateHandler = Callable[[TrainingUpdate], None]


def run_training(run_job: Callable[[UpdateHandler], Awaitable[list[str]]]) -> bool:
    """Run `run_job`, print the summary lines that it returns, and return whether there are any.

    Under `accelerate launch`, only the process of rank 0 has progress and a summary.
    """

    async def run_job_with_progress() -> list[str]:
        is_main_process = os.environ.get("RANK", "0") == "0"
        with _display_progress() as on_update:
            return await run_job(on_update if is_main_process else lambda update: None)

    try:
        summary_lines = run_coroutine(run_job_with_progress())
    except KeyboardInterrupt:
        exit_with_error("Training interrupted. Run the same command to resume.", EXIT_INTERRUPTED)
    if summary_lines:
        print(*summary_lines, sep="\n")
    return bool(summary_lines)


@contextlib.contextmanager
def _display_progress() -> Iterator[UpdateHandler]:
    """Show a progress bar on a terminal, and otherwise one line per stage and per 10%."""
    printed_milestones: set[tuple[str, int]] = set()
    with create_progress_bar() as progress_bar:
        task_id = progress_bar.add_task("", total=1)

        def on_update(update: TrainingUpdate) -> None:
            progress_bar.update(
                task_id, description=update.description, completed=update.fraction_done
            )
            stage_name = update.stage.partition(":")[0]
            milestone = (stage_name, int(update.fraction_done * 10))
            if progress_bar.disable and milestone not in printed_milestones:
                printed_milestones.add(milestone)
                typer.echo(f"{update.fraction_done:.0%} {update.description}", err=True)

        yield on_update
