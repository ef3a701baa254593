"""The `penline status` and `penline stop` commands."""

from penline.cli import options
from penline.cli.errors import run_coroutine
from penline_models.api import ModelStatus
from penline_models.host.client import HostClient


def print_host_status(as_json: options.JsonOption = False) -> None:
    """Print the status of the model host and its models, without starting it."""
    report = run_coroutine(HostClient().get_report())
    if as_json:
        print(report.model_dump_json() if report else "null")
    elif not report:
        print("The model host is not running. The next request starts it.")
    else:
        print(
            f"Model host {report.version}: process {report.pid}, "
            f"{report.memory_bytes / 1e6:.0f} MB, {report.clients} client(s)"
        )
        print("\n".join(map(_format_model_status, report.models)) or "No model is loaded.")


def stop_host() -> None:
    """Stop the model host and free its memory. The next request restarts it."""
    was_running = run_coroutine(HostClient().stop_host())
    print("Stopped the model host." if was_running else "The model host was not running.")


def _format_model_status(status: ModelStatus) -> str:
    percentage = "" if status.progress is None else f"{status.progress:.0%}"
    fields = (status.state, percentage, status.device, status.precision, status.message)
    return f"{status.model}: {', '.join(filter(None, fields))}"
