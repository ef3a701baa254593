"""Estimates a model's memory requirement, and returns freed memory to the operating system."""

import ctypes
import gc
import platform

import torch

from penline_models.engine import cuda_graphs, hardware
from penline_models.engine.hardware import LoadPlan
from penline_models.errors import ErrorCode, ModelError

_CPU_KV_CACHE_BYTES = 256 * 2**20
_GPU_KV_CACHE_FRACTION = 0.25
_RUNTIME_OVERHEAD_BYTES = 400 * 2**20


def estimate_required_bytes(plan: LoadPlan, parameter_count: float) -> float:
    return parameter_count * plan.bytes_per_weight + _RUNTIME_OVERHEAD_BYTES


def compute_kv_cache_bytes(plan: LoadPlan) -> int:
    """Return the KV cache budget of a model that is already loaded on `plan.device`."""
    if plan.device.type == "cpu":
        return _CPU_KV_CACHE_BYTES
    return int(hardware.get_free_bytes(plan.device) * _GPU_KV_CACHE_FRACTION)


def check_available_memory(plan: LoadPlan, required_bytes: float, reclaimable_bytes: float) -> None:
    """Raise `ModelError` if `required_bytes` exceeds the free memory plus `reclaimable_bytes`."""
    available_bytes = hardware.get_free_bytes(plan.device) + reclaimable_bytes
    if plan.device.type == "cuda":  # Weights that do not fit on the GPU are offloaded to the CPU.
        available_bytes += hardware.get_free_bytes(torch.device("cpu"))
    if required_bytes > available_bytes:
        raise ModelError(
            ErrorCode.OUT_OF_MEMORY,
            "{model} needs about {required_gb:.1f} GB of memory, and {free_gb:.1f} GB is free. "
            "Close other programs, or set `{model_setting}` to a smaller one, such as "
            "{smaller_model}.",
            model=plan.model_name,
            required_gb=required_bytes / 1e9,
            free_gb=available_bytes / 1e9,
            smaller_model=suggest_smaller_model(plan),
        )


def suggest_smaller_model(plan: LoadPlan) -> str:
    return hardware.TINY_MODEL if plan.model_name == hardware.SMALL_MODEL else hardware.SMALL_MODEL


def release_memory() -> None:
    gc.unfreeze()
    gc.collect()
    gc.freeze()  # A later full collection of PyTorch's objects would delay a keystroke.
    with cuda_graphs.capture_lock:
        torch.cuda.empty_cache()
    if platform.libc_ver()[0] == "glibc":  # glibc retains freed memory until it is trimmed.
        ctypes.CDLL(None).malloc_trim(0)
