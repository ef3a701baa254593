"""Loads models on demand, and unloads the least recently used ones when memory is low."""

import logging
import math
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

import torch

from penline_models import paths
from penline_models.api import MachineReport, ModelConfig, ModelStatus, Request
from penline_models.engine import download, hardware, model_loader
from penline_models.engine.hardware import LoadPlan
from penline_models.engine.token_tree import PreemptionHook
from penline_models.errors import ErrorCode, ModelError, Problem, create_problem
from penline_models.host import build_id, memory, pack_models
from penline_models.inference.engine import InferenceEngine
from penline_models.logs import format_traceback_without_message

_MAX_LOADED_MODELS = 3
_LOAD_RETRY_SECONDS = 20
_STORED_BYTES_PER_PARAMETER = 2

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class ModelEntry:
    plan: LoadPlan
    status: ModelStatus
    engine_future: Future[InferenceEngine] = field(default_factory=Future)
    last_used_at: float = field(default_factory=time.monotonic)
    retry_at: float = math.inf
    """The monotonic time after which a failed load is retried."""
    required_bytes: float = 0


class ModelManager:
    def __init__(
        self, preemption_hook: PreemptionHook, on_status_changed: Callable[[ModelEntry], None]
    ) -> None:
        self._preemption_hook = preemption_hook
        self._on_status_changed = on_status_changed
        self._plans_by_config: dict[ModelConfig, LoadPlan] = {}
        self._entries_by_plan: dict[LoadPlan, ModelEntry] = {}
        self._low_memory_plans: set[LoadPlan] = set()
        """The plans that have run out of memory, which load with a minimal KV cache."""
        self._repaired_models: set[str] = set()
        self._lock = threading.RLock()

    def list_statuses(self) -> list[ModelStatus]:
        return [entry.status for entry in list(self._entries_by_plan.values())]

    def resolve_model_config(self, request: Request) -> ModelConfig:
        """Return the config of the model that runs `request`, which its pack may override."""
        return pack_models.resolve_pack_model(request, self._get_load_plan)

    def get_or_load_model(self, model_config: ModelConfig) -> ModelEntry:
        """Return the entry for `model_config`, whose `engine_future` may still be pending."""
        with self._lock:
            plan = self._get_load_plan(model_config)
            entry = self._entries_by_plan.get(plan)
            if entry is None or time.monotonic() > entry.retry_at:
                entry = self._start_loader_thread(plan, model_config)
            entry.last_used_at = time.monotonic()
            return entry

    def handle_failure(self, entry: ModelEntry, error: Exception) -> ModelError:
        """Return the user-facing error for `error`, and free memory if it is an OOM error."""
        if isinstance(error, ModelError):
            return error
        plan = entry.plan
        logger.error("%s failed: %s", plan.model_name, format_traceback_without_message(error))
        if hardware.is_out_of_memory(error):
            traceback.clear_frames(error.__traceback__)  # The frames reference tensors.
            return self._handle_out_of_memory(plan)
        if build_id.is_build_outdated():
            return build_id.create_outdated_build_error()
        return ModelError(
            ErrorCode.MODEL_FAILED,
            "{model} failed with {error_type}. Set `precision` to float32, or change "
            "`{model_setting}`. The traceback is in {log_path}.",
            model=plan.model_name,
            error_type=type(error).__name__,
            log_path=paths.get_log_directory() / "host.log",
        )

    def set_warnings(self, entry: ModelEntry, warnings: list[Problem]) -> None:
        if entry.status.state == "ready" and entry.status.problems != warnings:
            self._update_status(entry, warnings)

    def inspect_model(self, model_config: ModelConfig) -> MachineReport:
        plan = self._get_load_plan(model_config)
        model_directory = download.find_model_directory(plan.model_name)
        return MachineReport(
            torch_version=str(torch.__version__),
            device=str(plan.device),
            precision=plan.precision,
            model=plan.model_name,
            is_downloaded=model_directory is not None,
            corrupt_files=download.find_corrupt_files(model_directory) if model_directory else [],
            free_bytes=hardware.get_free_bytes(plan.device),
        )

    def unload_idle_models(self, idle_timeout: float) -> None:
        """Unload the models that have been unused for more than `idle_timeout` seconds."""
        for entry in self._list_completed_entries():
            if time.monotonic() - entry.last_used_at > idle_timeout:
                reason = create_problem(
                    ErrorCode.MODEL_UNLOADED,
                    "Unloaded after the idle timeout. The next request reloads the model.",
                )
                self._unload_model(entry, reason)

    def _get_load_plan(self, model_config: ModelConfig) -> LoadPlan:
        # Plans are cached because the default model depends on free memory, which a load reduces.
        cache_key = model_config.model_copy(update={"may_download": True})
        if cache_key not in self._plans_by_config:
            self._plans_by_config[cache_key] = hardware.create_load_plan(cache_key)
        return self._plans_by_config[cache_key]

    def _list_completed_entries(self) -> list[ModelEntry]:
        """Return the entries whose load has succeeded or failed, least recently used first."""
        entries = list(self._entries_by_plan.values())
        completed_entries = [entry for entry in entries if entry.engine_future.done()]
        return sorted(completed_entries, key=lambda entry: entry.last_used_at)

    def _list_ready_entries(self) -> list[ModelEntry]:
        return [entry for entry in self._list_completed_entries() if entry.status.state == "ready"]

    def _start_loader_thread(self, plan: LoadPlan, model_config: ModelConfig) -> ModelEntry:
        """Load `plan` in the background, so that other models continue to serve requests."""
        if build_id.is_build_outdated():  # Loading would import modules of the new build.
            raise build_id.create_outdated_build_error()
        if not model_config.may_download and not download.find_model_directory(plan.model_name):
            raise ModelError(
                ErrorCode.MODEL_NOT_DOWNLOADED,
                "{model} is not on this machine. Download it with `penline demo --model {model}`.",
                model=plan.model_name,
                download_size=hardware.describe_download_size(plan.model_name),
            )
        status = ModelStatus(
            state="loading",
            model=plan.model_name,
            device=str(plan.device),
            precision=plan.precision,
        )
        entry = self._entries_by_plan[plan] = ModelEntry(plan, status)
        thread_count = hardware.get_thread_count(model_config)
        threading.Thread(target=self._load_model, args=(entry, thread_count), daemon=True).start()
        return entry

    def _load_model(self, entry: ModelEntry, thread_count: int) -> None:
        torch.set_num_threads(thread_count)
        try:
            engine, precision = self._download_and_create_engine(entry)
        except Exception as error:
            problem = self.handle_failure(entry, error).problem
            entry.retry_at = time.monotonic() + _LOAD_RETRY_SECONDS
            self._update_status(entry, [problem], state="error", progress=None)
            entry.engine_future.set_exception(ModelError.from_problem(problem))
        else:
            self._update_status(entry, state="ready", precision=precision)
            entry.last_used_at = time.monotonic()
            entry.engine_future.set_result(engine)
        memory.release_memory()

    def _download_and_create_engine(self, entry: ModelEntry) -> tuple[InferenceEngine, str]:
        """Return the engine and its precision. Corrupt files are downloaded again if it fails."""
        plan = entry.plan

        def report_progress(fraction: float, total_bytes: int) -> None:
            download_size = f"{total_bytes / 1e6:.0f} MB"
            self._update_status(
                entry, state="downloading", progress=fraction, message=download_size
            )

        def check_download_size(weight_bytes: int) -> None:
            parameter_count = weight_bytes / _STORED_BYTES_PER_PARAMETER
            self._check_capacity(plan, memory.estimate_required_bytes(plan, parameter_count))

        try:
            directory = download.ensure_model_downloaded(
                plan.model_name, check_download_size, report_progress
            )
            return self._create_engine(entry, directory)
        except ModelError:
            # A model is repaired only once. A mirror with another file naming scheme would
            # otherwise cause a download on every load.
            was_repaired = plan.model_name in self._repaired_models
            if was_repaired or not download.repair_model(plan.model_name, report_progress):
                raise
            self._repaired_models.add(plan.model_name)
            directory = download.ensure_model_downloaded(
                plan.model_name, check_download_size, report_progress
            )
            return self._create_engine(entry, directory)

    def _create_engine(
        self, entry: ModelEntry, model_directory: Path
    ) -> tuple[InferenceEngine, str]:
        plan = entry.plan
        parameter_count = download.estimate_parameter_count(model_directory)
        entry.required_bytes = memory.estimate_required_bytes(plan, parameter_count)
        self._check_capacity(plan, entry.required_bytes)
        self._evict_models(plan, entry.required_bytes)
        self._update_status(entry, state="loading", progress=None)
        model = model_loader.load_model(model_directory, plan)
        is_low_memory = plan in self._low_memory_plans
        kv_cache_bytes = 0 if is_low_memory else memory.compute_kv_cache_bytes(plan)
        return InferenceEngine(model, kv_cache_bytes, self._preemption_hook), model.precision

    def _check_capacity(self, plan: LoadPlan, required_bytes: float) -> None:
        """Raise `ModelError` if `required_bytes` would not fit with all other models unloaded."""
        reclaimable_bytes = sum(entry.required_bytes for entry in self._list_ready_entries())
        memory.check_available_memory(plan, required_bytes, reclaimable_bytes)

    def _evict_models(self, plan: LoadPlan, required_bytes: float) -> None:
        """Unload models in LRU order until one more that needs `required_bytes` fits."""
        ready_entries = self._list_ready_entries()
        while ready_entries:
            is_below_limit = len(ready_entries) < _MAX_LOADED_MODELS
            if is_below_limit and required_bytes <= hardware.get_free_bytes(plan.device):
                return
            reason = create_problem(
                ErrorCode.MODEL_UNLOADED,
                "Unloaded to free memory for {model}.",
                model=plan.model_name,
            )
            self._unload_model(ready_entries.pop(0), reason)

    def _handle_out_of_memory(self, plan: LoadPlan) -> ModelError:
        """Unload all models, and return an error that states the fallback for `plan`.

        The first fallback is a minimal KV cache, and the second is a move from the GPU to the CPU.
        """
        ready_entries = self._list_ready_entries()
        reason = create_problem(
            ErrorCode.MODEL_UNLOADED,
            "Unloaded because {model} ran out of memory.",
            model=plan.model_name,
        )
        for entry in ready_entries:
            self._unload_model(entry, reason)
        if ready_entries and plan not in self._low_memory_plans:
            self._low_memory_plans.add(plan)
            return ModelError(
                ErrorCode.OUT_OF_MEMORY,
                "{model} ran out of memory on {device}. "
                "Penline has unloaded the other models, and uses smaller caches from now on.",
                model=plan.model_name,
                device=plan.device,
            )
        if plan.device.type == "cpu":
            return ModelError(
                ErrorCode.OUT_OF_MEMORY,
                "{model} ran out of memory on {device}. Close other programs, or set "
                "`{model_setting}` to a smaller one, such as {smaller_model}.",
                model=plan.model_name,
                device=plan.device,
                smaller_model=memory.suggest_smaller_model(plan),
            )
        self._move_plan_to_cpu(plan)
        return ModelError(
            ErrorCode.OUT_OF_MEMORY,
            "{model} ran out of memory on {device}. "
            "The model moves to the CPU until you run `penline stop`.",
            model=plan.model_name,
            device=plan.device,
        )

    def _move_plan_to_cpu(self, gpu_plan: LoadPlan) -> None:
        for model_config, plan in list(self._plans_by_config.items()):
            if plan == gpu_plan:
                cpu_config = model_config.model_copy(update={"device": "cpu", "precision": "auto"})
                self._plans_by_config[model_config] = hardware.create_load_plan(cpu_config)

    def _unload_model(self, entry: ModelEntry, reason: Problem) -> None:
        """Release the engine of `entry`. Jobs that are still queued for it fail with `reason`."""
        with self._lock:
            self._entries_by_plan.pop(entry.plan, None)
        failed_future: Future[InferenceEngine] = Future()
        failed_future.set_exception(ModelError.from_problem(reason))
        entry.engine_future = failed_future
        self._update_status(entry, [reason], state="unloaded")
        memory.release_memory()

    def _update_status(
        self, entry: ModelEntry, problems: Sequence[Problem] = (), **updated_fields: object
    ) -> None:
        entry.status = entry.status.with_problems(problems).model_copy(update=updated_fields)
        self._on_status_changed(entry)
