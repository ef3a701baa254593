"""Loads a model with transformers, and probes which runner and precision it supports."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, DynamicCache
from transformers.pytorch_utils import Conv1D
from transformers.utils import logging as transformers_logging

from penline_models.engine import weight_fusion
from penline_models.engine.forward_batch import ForwardBatch, ModelRunner
from penline_models.engine.hardware import LoadPlan, is_out_of_memory
from penline_models.engine.int8 import CalibratingInt8Linear
from penline_models.engine.runners.general import GeneralRunner
from penline_models.engine.runners.sequential import SequentialRunner
from penline_models.engine.transformers_compat import get_max_positions, get_output_cache
from penline_models.errors import ErrorCode, ModelError

_MAX_INT8_KL_DIVERGENCE = 0.02
_MAX_CAUSE_CHARACTERS = 300
_PROBE_TOKEN_COUNT = 24
_PROBE_SLOT_STRIDE = 37
_MIN_PROBE_TOLERANCE = 1e-4
_PROBE_TOLERANCE_EPSILONS = 8

logger = logging.getLogger(__name__)


def load_model_and_tokenizer(
    model_directory: Path, plan: LoadPlan, fits_on_device: bool
) -> tuple[Any, Any]:
    """Load both with transformers. Unless `fits_on_device`, the weights span several devices."""
    transformers_logging.disable_progress_bar()
    load_options = {"local_files_only": True, "trust_remote_code": False}
    try:
        config = AutoConfig.from_pretrained(model_directory, **load_options)
        placement_options: dict[str, Any]
        if fits_on_device and weight_fusion.can_fuse_model(config):
            # The weights stay memory-mapped, and `weight_fusion` converts them layer by layer.
            placement_options = {"dtype": "auto"}
        else:
            # With "auto", accelerate offloads the excess weights to other GPUs and the CPU.
            device_map = plan.device if fits_on_device else "auto"
            placement_options = {"dtype": plan.dtype, "device_map": device_map}
        model, loading_info = AutoModelForCausalLM.from_pretrained(
            model_directory,
            config=config,
            output_loading_info=True,
            **placement_options,
            **load_options,
        )
        # transformers only warns when it substitutes random weights or an empty tokenizer.
        if missing_keys := loading_info["missing_keys"]:
            raise ValueError(f"its weights lack {min(missing_keys)}.")
        tokenizer = AutoTokenizer.from_pretrained(model_directory, **load_options)
        if not tokenizer.encode("a", add_special_tokens=False):
            raise ValueError("it has no tokenizer files.")
        return model.requires_grad_(False), tokenizer
    except Exception as error:  # A corrupt or unsupported model raises many exception types.
        if is_out_of_memory(error):
            raise
        raise ModelError(
            ErrorCode.MODEL_INVALID,
            "transformers cannot load {model_name} as a causal language model: {cause} "
            "Set another `{model_setting}`, or replace any corrupt files in {model_directory}.",
            model_name=plan.model_name,
            cause=str(error).partition("\n")[0][:_MAX_CAUSE_CHARACTERS],
            model_directory=model_directory,
        ) from error


def create_unfused_runner(
    model: Any, plan: LoadPlan, calibration_ids: list[int]
) -> tuple[ModelRunner, str]:
    """Return a runner for `model` and its effective precision: float32 if int8 is inaccurate."""
    if weight_fusion.can_fuse_model(model.config) and not hasattr(model, "hf_device_map"):
        # The model was loaded in its stored dtype for fusion, which its tokenizer then ruled out.
        model.to(plan.device, plan.dtype)
    calibration_ids = calibration_ids[: get_max_positions(model.config.get_text_config())]
    probe_ids = calibration_ids[:_PROBE_TOKEN_COUNT]
    runner = try_create_general_runner(model, probe_ids) or SequentialRunner(model)
    if plan.precision == "int8" and not _try_quantize_model(model, calibration_ids):
        logger.info("int8 is too inaccurate for %s; falling back to float32.", plan.model_name)
        return runner, "float32"
    return runner, plan.precision


def stack_cache_tensors(model_output: Any) -> Tensor:
    """Stack the KV cache of `model_output` as [batch, layers, 2, heads, positions, head_size].

    Each batch element has the layout of `BranchConfig.prefix`.
    """
    cache_layers = get_output_cache(model_output).layers
    layer_tensors = [torch.stack([layer.keys, layer.values], 1) for layer in cache_layers]
    return torch.stack(layer_tensors, 1)


def build_dynamic_cache(stacked_cache: Tensor) -> Any:
    """Convert the result of `stack_cache_tensors` back to a transformers cache."""
    cache = DynamicCache()
    for layer_index, layer_tensor in enumerate(stacked_cache.unbind(1)):
        keys, values = layer_tensor.unbind(1)
        cache.update(keys, values, layer_index)
    return cache


def _compute_log_probabilities(model: Any, token_ids: list[int]) -> Tensor:
    """Run `model` without a cache, and return [len(token_ids), vocabulary_size]."""
    input_ids = torch.tensor([token_ids], device=model.device)
    logits: Tensor = model(input_ids, use_cache=False).logits
    return logits[0].float().log_softmax(1)


def try_create_general_runner(model: Any, token_ids: list[int]) -> GeneralRunner | None:
    """Return a `GeneralRunner`, or `None` if `model` does not support tree attention.

    The probe runs `token_ids` in two batches, with non-contiguous slots in descending order and
    an unrelated token in slot 0, and compares the result with a cache-free forward pass.
    """
    token_count = len(token_ids)
    split_index = token_count // 2
    slots = [_PROBE_SLOT_STRIDE * (token_count - row) for row in range(token_count)]
    slot_count = slots[0] + 1
    attention_mask = np.zeros((token_count, slot_count), dtype=np.bool_)
    attention_mask[:, slots] = np.tri(token_count, dtype=np.bool_)
    unrelated_token_mask = np.eye(1, slot_count, dtype=np.bool_)
    first_batch = ForwardBatch(
        token_ids=token_ids[:split_index],
        positions=[*range(split_index)],
        slots=slots[:split_index],
        attention_mask=attention_mask[:split_index],
        logits_indices=[0],
    )
    second_batch = ForwardBatch(
        token_ids=[token_ids[0], *token_ids[split_index:]],
        positions=[0, *range(split_index, token_count)],
        slots=[0, *slots[split_index:]],
        attention_mask=np.vstack([unrelated_token_mask, attention_mask[split_index:]]),
        logits_indices=[*range(1, token_count - split_index + 1)],
    )
    try:
        runner = GeneralRunner(model)
        cache = runner.create_cache(slot_count)
        cache.run_batch(first_batch)
        _, logits = cache.run_batch(second_batch)
    except Exception:  # Architectures without attention mask support raise many exception types.
        return None
    expected = _compute_log_probabilities(model, token_ids)[split_index:]
    actual = logits.float().log_softmax(1)
    relative_error = (actual - expected).std() / expected.std()
    tolerance = max(_MIN_PROBE_TOLERANCE, _PROBE_TOLERANCE_EPSILONS * torch.finfo(model.dtype).eps)
    return runner if relative_error < tolerance else None


class _Int8Module(nn.Module):
    def __init__(self, float_module: Any) -> None:
        super().__init__()
        weight = float_module.weight.T if isinstance(float_module, Conv1D) else float_module.weight
        self.linear = CalibratingInt8Linear(weight.contiguous(), float_module.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.linear(inputs.flatten(0, -2).contiguous())
        return outputs.reshape(*inputs.shape[:-1], -1)


def find_linear_layers(model: Any) -> dict[str, Any]:
    """Return the linear layers of `model` by module name, excluding the output layer."""
    return {
        module_name: module
        for module_name, module in model.named_modules()
        if type(module) in (nn.Linear, Conv1D) and module is not model.get_output_embeddings()
    }


def _try_quantize_model(model: Any, calibration_ids: list[int]) -> bool:
    """Quantize `model` in place. If it becomes inaccurate, restore it and return `False`."""
    expected = _compute_log_probabilities(model, calibration_ids)
    # The output layer is not quantized: some models add a large constant to all logits, which
    # exceeds the resolution of int8.
    float_modules = find_linear_layers(model)
    for module_name, module in float_modules.items():
        model.set_submodule(module_name, _Int8Module(module))
    try:
        actual = _compute_log_probabilities(model, calibration_ids)
        mean_kl_divergence = (expected.exp() * (expected - actual)).sum(1).mean()
        is_accurate = bool(mean_kl_divergence <= _MAX_INT8_KL_DIVERGENCE)
    except AttributeError, RuntimeError:  # The model accesses its layers' weights directly.
        is_accurate = False
    if not is_accurate:
        for module_name, module in float_modules.items():
            model.set_submodule(module_name, module)
    return is_accurate
