"""The model backend of a command."""

import contextlib
from collections.abc import Iterator

import typer

from penline.cli.errors import print_warning
from penline.cli.progress import create_progress_bar
from penline_models.api import Backend, ModelStatus
from penline_models.router import BackendRouter


@contextlib.contextmanager
def open_backend() -> Iterator[Backend]:
    """Yield a backend that shows a progress bar while a model downloads or loads.

    On a normal exit, print the warnings of the models that are ready.
    """
    progress_bar = create_progress_bar()
    task_id = progress_bar.add_task("", total=None)
    printed_labels: set[str] = set()
    warnings_by_model: dict[str, str] = {}

    def on_model_status(status: ModelStatus) -> None:
        warnings_by_model[status.model] = status.message if status.state == "ready" else ""
        if status.state not in ("downloading", "loading"):
            stop_progress_bar()
            return
        label = f"{status.state.capitalize()} {status.model}"
        if progress_bar.disable and status.state == "downloading" and label not in printed_labels:
            printed_labels.add(label)
            typer.echo(f"{label}...", err=True)
        progress_bar.update(task_id, description=label, total=1, completed=status.progress or 0)
        # `update(total=None)` leaves the total unchanged, so it cannot make the bar indeterminate.
        progress_bar.tasks[0].total = None if status.progress is None else 1
        progress_bar.start()

    def stop_progress_bar() -> None:
        if progress_bar.live.is_started:
            progress_bar.stop()

    try:
        yield BackendRouter(on_model_status)
    finally:
        stop_progress_bar()
    for warning in warnings_by_model.values():
        if warning:
            print_warning(warning)
