"""The base model of a run: a transformers model for gradients, and an engine model to evaluate."""

import contextlib
import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from penline_models.engine import download, hardware, model_loader, vocabulary, weight_fusion
from penline_models.engine.hardware import LoadPlan
from penline_models.engine.model_loader import LoadedModel
from penline_models.engine.transformers_compat import get_cache_argument_name, get_max_positions
from penline_models.engine.vocabulary import Vocabulary
from penline_models.errors import ErrorCode, ModelError
from penline_models.packs.manifest import BaseModelInfo
from penline_models.training.jobs import TrainingUpdate, UpdateCallback
lazy from penline_models.engine import transformers_loader

_LARGE_MODEL_PARAMETER_COUNT = 1e9
_BYTES_PER_TRAINABLE_PARAMETER = 18
_BYTES_PER_FROZEN_PARAMETER = 6
_CALIBRATION_TOKEN_COUNT = 24
_CPU_BATCH_TOKENS = 384
"""Small batches fit more optimizer steps into a short time budget."""
_GPU_BATCH_TOKENS = 2048
"""A GPU needs large batches to be fully utilized."""
_MIN_BFLOAT16_CUDA_CAPABILITY = (8, 0)


class TrainableModel:
    def __init__(
        self, load_plan: LoadPlan, device: torch.device, on_update: UpdateCallback
    ) -> None:
        """Download the model of `load_plan` if necessary. `load_weights` loads it."""
        self._load_plan = replace(load_plan, device=device)
        self._on_update = on_update
        self._use_bfloat16 = False
        self.device = device
        self.directory = self.ensure_model_downloaded(load_plan.model_name)
        is_local_path = Path(load_plan.model_name).is_absolute()
        self.base_model_info = BaseModelInfo(
            name=self.directory.name if is_local_path else load_plan.model_name,
            fingerprint=download.compute_fingerprint(self.directory),
        )

    @property
    def max_positions(self) -> int:
        return get_max_positions(self.model.config.get_text_config())

    @property
    def max_batch_tokens(self) -> int:
        return _CPU_BATCH_TOKENS if self.device.type == "cpu" else _GPU_BATCH_TOKENS

    @functools.cached_property
    def inference_model(self) -> LoadedModel:
        """The base model, loaded for the inference engine."""
        return model_loader.load_model(self.directory, self._load_plan)

    def ensure_model_downloaded(self, model_name: str) -> Path:
        """Return the directory of `model_name`, and report the progress of any download."""

        def report_download_progress(fraction_done: float, total_bytes: int) -> None:
            progress = f"{fraction_done:.0%} of {total_bytes / 1e6:.0f} MB"
            self._on_update(TrainingUpdate(stage=f"Downloading {model_name}: {progress}"))

        return download.ensure_model_downloaded(
            model_name, lambda _: None, report_download_progress
        )

    def load_weights(self, is_full_finetune: bool = False, requires_adapters: bool = True) -> None:
        """Load the transformers model, its tokenizer and its vocabulary.

        `is_full_finetune` keeps the weights in float32 for training. Otherwise, `requires_adapters`
        rejects an architecture on which the engine cannot run adapters or prefixes.
        """
        parameter_count = download.estimate_parameter_count(self.directory)
        self._check_free_memory(parameter_count, is_full_finetune)
        float32_plan = replace(self._load_plan, precision="float32")
        self.model, self.tokenizer = transformers_loader.load_model_and_tokenizer(
            self.directory, float32_plan, fits_on_device=True
        )
        special_tokens = vocabulary.extract_special_tokens(self.tokenizer, self.model)
        self.vocabulary: Vocabulary = vocabulary.load_vocabulary_from_tokenizer(
            self.tokenizer, special_tokens
        )
        is_fusable = weight_fusion.can_fuse_model(self.model.config)
        if requires_adapters and not is_full_finetune and not is_fusable:
            self._check_adapter_support()
        if self.device.type == "cpu":
            # The backward pass of fused attention is several times slower on a CPU.
            self.model.set_attn_implementation("eager")

        # Some small, older models add a large constant to all logits, so bfloat16 loses precision.
        tolerates_bfloat16 = is_fusable or parameter_count > _LARGE_MODEL_PARAMETER_COUNT
        self._use_bfloat16 = tolerates_bfloat16 and _has_native_bfloat16(self.device)
        dtype = torch.bfloat16 if self._use_bfloat16 and not is_full_finetune else torch.float32
        self.model.to(self.device)
        # Cast only the parameters, because the rotary embedding buffers must stay exact.
        for parameter in self.model.parameters():
            parameter.data = parameter.data.to(dtype)

    def unload_weights(self, tuning_module: torch.nn.Module) -> None:
        """Free the weights of `tuning_module` and its base model, for `inference_model` to load."""
        tuning_module.to("meta")
        torch.cuda.empty_cache()

    def run_forward(self, kv_cache: Any = None, **model_inputs: Any) -> Any:
        """Return the transformers output for `model_inputs`, with its hidden states."""
        arguments = {"use_cache": False, "output_hidden_states": True} | model_inputs
        if kv_cache is not None:
            arguments |= {get_cache_argument_name(self.model): kv_cache, "use_cache": True}
        autocast = torch.autocast(self.device.type, torch.bfloat16) if self._use_bfloat16 else None
        with autocast or contextlib.nullcontext():
            return self.model(**arguments)

    def load_finetuned_model(self, model_directory: Path) -> LoadedModel:
        """Load `model_directory` for the inference engine, without int8 quantization.

        The directory is temporary, so quantized weights must not be cached for it.
        """
        precision = self._load_plan.precision.replace("int8", "float32")
        load_plan = replace(self._load_plan, precision=precision)
        return model_loader.load_model(model_directory, load_plan)

    def _check_free_memory(self, parameter_count: float, is_full_finetune: bool) -> None:
        if is_full_finetune:
            required_bytes = parameter_count * _BYTES_PER_TRAINABLE_PARAMETER
        else:
            required_bytes = parameter_count * _BYTES_PER_FROZEN_PARAMETER
        free_bytes = hardware.get_free_bytes(self.device)
        if required_bytes > free_bytes:
            raise ModelError(
                ErrorCode.OUT_OF_MEMORY,
                "Training {model_name} with this method requires about {required_gb:.1f} GB of "
                "memory, but {free_gb:.1f} GB is free. Use a smaller `--model` or another "
                "`--method`.",
                model_name=self.base_model_info.name,
                required_gb=required_bytes / 1e9,
                free_gb=free_bytes / 1e9,
            )

    def _check_adapter_support(self) -> None:
        token_ids = model_loader.encode_calibration_text(self.vocabulary)[:_CALIBRATION_TOKEN_COUNT]
        if not transformers_loader.try_create_general_runner(self.model, token_ids):
            raise ModelError(
                ErrorCode.TRAINING_METHOD_UNSUPPORTED,
                "{model_name} has a recurrent or hybrid architecture, which supports neither "
                "adapters nor prefixes. Use `--method full`.",
                model_name=self.base_model_info.name,
            )


def _has_native_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has bfloat16 instructions. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= _MIN_BFLOAT16_CUDA_CAPABILITY
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())
