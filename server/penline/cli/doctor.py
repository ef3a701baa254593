"""The `penline doctor` command."""

import asyncio
import contextlib
import platform
import shutil
from pathlib import Path

import typer

from penline.cli import options
from penline.cli.editor_checks import CheckResult, check_programs
from penline.cli.errors import EXIT_FAILURE, replace_unprintable_characters
from penline.cli.settings_flags import create_settings_resolver
from penline.config.resolver import SettingsResolver
from penline.config.settings import Settings
from penline.errors import UnreadableOptOutError
from penline.files import exclusions
from penline_models import __version__, paths
from penline_models.api import (
    CursorContext,
    MachineReport,
    ModelConfig,
    ModelStatus,
    SuggestRequest,
)
from penline_models.errors import ModelError, PackError, Problem
from penline_models.host.client import HostClient
from penline_models.packs import store
lazy from penline_models.remote.backend import RemoteBackend
lazy from penline_models.remote.completions import is_encrypted_or_local

_MIN_FREE_MEMORY_BYTES = 1.5e9
_MIN_FREE_DISK_BYTES = 2e9


def run_diagnostics(
    model: options.ModelOption = None,
    device: options.DeviceOption = None,
    precision: options.PrecisionOption = None,
) -> None:
    """Check the settings, device, models, host, packs and editors, and print fixes."""
    resolver = create_settings_resolver(model=model, device=device, precision=precision)
    settings = resolver.resolve_settings()
    check_backend = _check_remote_server if settings.server_url else _check_local_host
    results = [
        CheckResult("ok", "penline", f"{__version__} on Python {platform.python_version()}"),
        *_check_settings(),
        *asyncio.run(check_backend(settings)),
        _check_disk_space(),
        *_check_packs(),
        *check_programs(),
    ]
    for result in results:
        print(f"{result.level:<5}{result.component:<10}{result.message}")
    if any(result.level == "FAIL" for result in results):
        raise typer.Exit(EXIT_FAILURE)


def _check_settings() -> list[CheckResult]:
    problems: list[Problem] = []
    SettingsResolver(problems.append).resolve_settings(Path.cwd() / "file")
    try:
        exclusions.matches_exclusion(Path.cwd() / "file")
    except UnreadableOptOutError as error:
        problems.append(error.problem)
    if problems:
        messages = dict.fromkeys(problem.message for problem in problems)
        return [CheckResult("FAIL", "settings", message) for message in messages]
    config_file = paths.get_config_file()
    if config_file.exists():
        return [CheckResult("ok", "settings", str(config_file))]
    return [CheckResult("ok", "settings", f"defaults; override them in {config_file}")]


async def _check_local_host(settings: Settings) -> list[CheckResult]:
    host_client = HostClient()
    try:
        machine_report = await host_client.inspect_model(settings.completion_model_config)
        host_report = await host_client.get_report()
    except ModelError as error:
        return [CheckResult("FAIL", "model", str(error))]
    results = [
        _check_device(machine_report, settings),
        _check_memory(machine_report),
        _check_model_files("model", machine_report),
        await _check_rewrite_model(host_client, settings.rewrite_model_config),
    ]
    if not host_report:
        return results
    description = f"process {host_report.pid}, logs in {paths.get_log_directory()}"
    results.append(CheckResult("ok", "host", description))
    for status in host_report.models:
        if status.state == "error":
            is_configured = status.model == machine_report.model
            results.append(
                CheckResult("FAIL" if is_configured else "note", "model", status.message)
            )
    return results


def _check_device(report: MachineReport, settings: Settings) -> CheckResult:
    description = f"{report.device}, {report.precision}, torch {report.torch_version}"
    is_cpu_fallback = settings.device == "auto" and report.device == "cpu"
    if is_cpu_fallback and shutil.which("nvidia-smi"):
        hint = (
            "PyTorch does not detect the NVIDIA GPU. Install a CUDA build that matches the driver."
        )
        return CheckResult("note", "device", f"{description}. {hint}")
    return CheckResult("ok", "device", description)


def _check_memory(report: MachineReport) -> CheckResult:
    description = f"{report.free_bytes / 1e9:.1f} GB free"
    if report.free_bytes > _MIN_FREE_MEMORY_BYTES:
        return CheckResult("ok", "memory", description)
    hint = "Close other programs, or set a smaller `model`."
    return CheckResult("note", "memory", f"{description}. {hint}")


def _check_model_files(component: str, report: MachineReport) -> CheckResult:
    model_name = report.model
    if report.corrupt_files:
        file_names = " ".join(report.corrupt_files)
        download_command = f"hf download {model_name} {file_names} --force-download"
        hint = f"Run `{download_command}`, and then `penline stop`."
        return CheckResult("FAIL", component, f"{model_name} has corrupt files. {hint}")
    if not report.is_downloaded:
        hint = f"Run `penline demo --model {model_name}` to download it."
        return CheckResult("note", component, f"{model_name} is not downloaded yet. {hint}")
    return CheckResult("ok", component, model_name)


async def _check_rewrite_model(host_client: HostClient, model_config: ModelConfig) -> CheckResult:
    try:
        report = await host_client.inspect_model(model_config)
    except ModelError as error:
        message = str(error.with_fields(model_setting="rewrite_model"))
        return CheckResult("FAIL", "rewrites", message)
    return _check_model_files("rewrites", report)


async def _check_remote_server(settings: Settings) -> list[CheckResult]:
    statuses: list[ModelStatus] = []
    backend = RemoteBackend(settings.server_url, statuses.append)
    test_request = SuggestRequest(
        model=settings.completion_model_config, context=CursorContext(before="Thank you very mu")
    )
    with contextlib.suppress(ModelError):  # The last status reports the same error.
        async for _ in backend.stream_output(test_request):
            pass
    status = statuses[-1]
    if status.state == "error":
        return [CheckResult("FAIL", "server", status.message)]
    results = [CheckResult("ok", "server", f"{status.model} at {status.device}")]
    if not is_encrypted_or_local(settings.server_url):
        warning = "Text is sent to `server_url` unencrypted. Use HTTPS or an SSH tunnel."
        results.append(CheckResult("note", "server", warning))
    return results


def _check_disk_space() -> CheckResult:
    cache_directory = paths.get_cache_directory()
    candidates = (cache_directory, *cache_directory.parents)
    existing_directory = next(directory for directory in candidates if directory.exists())
    free_bytes = shutil.disk_usage(existing_directory).free
    description = f"{free_bytes / 1e9:.1f} GB free for {cache_directory}"
    if free_bytes < _MIN_FREE_DISK_BYTES:
        hint = "Free disk space, or start-up will be slow."
        return CheckResult("note", "disk", f"{description}. {hint}")
    return CheckResult("ok", "disk", description)


def _check_packs() -> list[CheckResult]:
    pack_names = store.list_pack_names()
    failures = []
    for pack_name in pack_names:
        try:
            store.open_pack(pack_name, verify_large_files=True)
        except PackError as error:
            message = replace_unprintable_characters(str(error))
            failures.append(CheckResult("FAIL", "packs", message))
    return failures or [CheckResult("ok", "packs", ", ".join(pack_names))]
