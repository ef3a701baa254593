"""Selects the device, the precision and the default model for the available hardware."""

import functools
from dataclasses import dataclass

import psutil
import torch

from penline_models.api import ModelConfig
from penline_models.engine import int8
from penline_models.errors import ErrorCode, ModelError

TINY_MODEL = "HuggingFaceTB/SmolLM2-135M"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-360M"
LARGE_MODEL = "HuggingFaceTB/SmolLM2-1.7B"
_CHAT_MODEL_SUFFIX = "-Instruct"
_DOWNLOAD_SIZES = {SMALL_MODEL: "725 MB", LARGE_MODEL: "3.4 GB"}
_LARGE_MODEL_MIN_FREE_BYTES = 6 * 2**30
_MAX_WEIGHT_MEMORY_FRACTION = 0.8
_MAX_DEFAULT_THREAD_COUNT = 4
_MIN_BFLOAT16_COMPUTE_CAPABILITY = (8, 0)
_OUT_OF_MEMORY_MESSAGES = ("allocate memory", "out of memory", "bad_alloc", "ALLOC_FAILED")


@dataclass(frozen=True)
class LoadPlan:
    model_name: str
    device: torch.device
    precision: str

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of activations. int8 layers have float32 inputs and outputs."""
        dtype: torch.dtype = getattr(torch, self.precision.replace("int8", "float32"))
        return dtype

    @property
    def bytes_per_weight(self) -> int:
        return 1 if self.precision == "int8" else self.dtype.itemsize


def create_load_plan(config: ModelConfig) -> LoadPlan:
    """Resolve every `auto` value in `config`, and validate its device and precision."""
    device = _resolve_device(config.device)
    model_name = config.name
    if model_name == "auto":
        is_gpu = device.type != "cpu"
        fits_large_model = is_gpu and get_free_bytes(device) >= _LARGE_MODEL_MIN_FREE_BYTES
        model_name = LARGE_MODEL if fits_large_model else SMALL_MODEL
        if config.role == "rewrite":
            model_name += _CHAT_MODEL_SUFFIX
    return LoadPlan(model_name, device, _resolve_precision(config.precision, device))


def describe_download_size(model_name: str) -> str:
    """Return a default model's download size without network access, or "" for other models."""
    return _DOWNLOAD_SIZES.get(model_name.removesuffix(_CHAT_MODEL_SUFFIX), "")


def get_free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return psutil.virtual_memory().available


def is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return any(message in str(error) for message in _OUT_OF_MEMORY_MESSAGES)


def fits_in_memory(plan: LoadPlan, parameter_count: float) -> bool:
    """Return whether `parameter_count` weights can be loaded entirely on `plan.device`.

    Only CUDA can offload weights to other devices, so the result is `True` for all other types.
    """
    if plan.device.type != "cuda":
        return True
    required_bytes = parameter_count * plan.bytes_per_weight
    return required_bytes < _MAX_WEIGHT_MEMORY_FRACTION * get_free_bytes(plan.device)


@functools.cache
def get_thread_count(config: ModelConfig) -> int:
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):
        allowed_cpu_count = len(process.cpu_affinity())
    else:
        allowed_cpu_count = _MAX_DEFAULT_THREAD_COUNT
    physical_core_count = psutil.cpu_count(logical=False) or 1
    return config.threads or min(physical_core_count, allowed_cpu_count, _MAX_DEFAULT_THREAD_COUNT)


def _resolve_device(requested_device: str) -> torch.device:
    available_devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if torch.backends.mps.is_available():
        available_devices.append("mps")
    available_devices.append("cpu")
    aliases = {"auto": available_devices[0], "cuda": "cuda:0"}
    device_name = aliases.get(requested_device, requested_device)
    if device_name not in available_devices:
        raise ModelError(
            ErrorCode.DEVICE_UNAVAILABLE,
            "PyTorch {torch_version} detects no device {requested_device}. "
            "Set `device` to auto or to one of: {available_devices}.",
            torch_version=torch.__version__,
            requested_device=requested_device,
            available_devices=", ".join(available_devices),
        )
    return torch.device(device_name)


def _resolve_precision(requested_precision: str, device: torch.device) -> str:
    supports_int8 = device.type == "cpu" and int8.is_int8_available()
    if requested_precision == "int8" and not supports_int8:
        raise ModelError(
            ErrorCode.PRECISION_UNSUPPORTED,
            "Precision int8 requires an x86 CPU with AVX2, and is unsupported on device {device}. "
            "Set `precision` to auto.",
            device=device,
        )
    if requested_precision != "auto":
        return requested_precision
    if device.type == "cpu":
        return "int8" if supports_int8 else "float32"
    lacks_bfloat16 = (
        device.type == "cuda"
        and torch.cuda.get_device_capability(device) < _MIN_BFLOAT16_COMPUTE_CAPABILITY
    )
    return "float16" if lacks_bfloat16 else "bfloat16"
