"""Converts the weights of a Llama-family transformers model to the fused runner's layout."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from penline_models.engine import weight_layout
from penline_models.engine.forward_batch import ForwardBatch
from penline_models.engine.int8 import CalibratingInt8Linear, Int8Linear
from penline_models.engine.runners.fused import FusedRunner, ModelShape, TensorFunction

_SUPPORTED_MODEL_TYPES = {"llama", "mistral", "qwen2", "qwen3"}
_STATIC_ROPE_TYPES = {"default", "linear", "llama3", "yarn"}
_MAX_POSITIONS = 8192
_MIN_SLIDING_WINDOW_TOKENS = 4096


def can_fuse_model(config: Any) -> bool:
    return (
        config.model_type in _SUPPORTED_MODEL_TYPES
        and config.hidden_act == "silu"
        and config.rope_parameters["rope_type"] in _STATIC_ROPE_TYPES
        and _get_attention_window(config) >= _MIN_SLIDING_WINDOW_TOKENS
        and not hasattr(config, "quantization_config")
    )


def create_float_runner(model: Any, device: torch.device, dtype: torch.dtype) -> FusedRunner:
    tensors = {
        key: tensor.to(device, dtype, copy=True)
        for key, tensor in _iter_embedding_and_norm_weights(model)
    }
    tensors["frequencies"] = _get_rope_frequencies(model)
    linear_layers: dict[str, TensorFunction] = {}
    for layer_name, weight, bias in _iter_linear_weights(model):
        is_tied = weight is model.model.embed_tokens.weight
        linear_layers[layer_name] = functools.partial(
            F.linear,
            weight=tensors["embedding"] if is_tied else weight.to(device, dtype, copy=True),
            bias=None if bias is None else bias.to(device, dtype, copy=True),
        )
    return FusedRunner(_get_model_shape(model), tensors, linear_layers)


def quantize_model(model: Any, calibration_ids: list[int]) -> tuple[ModelShape, dict[str, Tensor]]:
    """Quantize `model`, and return the arguments of `create_int8_runner`.

    The tensors of a linear layer have the keys `<layer_name>/<tensor_name>`.
    """
    shape = _get_model_shape(model)
    # The embedding is only indexed, so it keeps its stored dtype, which may be smaller.
    tensors = {
        key: tensor if key == "embedding" else tensor.float()
        for key, tensor in _iter_embedding_and_norm_weights(model)
    }
    tensors["frequencies"] = _get_rope_frequencies(model)
    tensors_by_layer: dict[str, dict[str, Tensor]] = {}
    linear_layers: dict[str, TensorFunction] = {}
    for layer_name, weight, bias in _iter_linear_weights(model):
        output_tensors = tensors_by_layer.setdefault(layer_name, {})
        linear_layers[layer_name] = CalibratingInt8Linear(weight, bias, output_tensors)
    cache = FusedRunner(shape, tensors, linear_layers).create_cache(len(calibration_ids))
    cache.run_batch(ForwardBatch.from_sequence(calibration_ids))
    for layer_name, layer_tensors in tensors_by_layer.items():
        for tensor_name, tensor in layer_tensors.items():
            tensors[f"{layer_name}/{tensor_name}"] = tensor
    return shape, tensors


def create_int8_runner(shape: ModelShape, tensors: dict[str, Tensor]) -> FusedRunner:
    float_tensors: dict[str, Tensor] = {}
    tensors_by_layer: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        layer_name, _, tensor_name = key.partition("/")
        if tensor_name:
            tensors_by_layer.setdefault(layer_name, {})[tensor_name] = tensor
        else:
            float_tensors[key] = tensor.clone()  # A copy does not keep the file memory-mapped.
    linear_layers: dict[str, TensorFunction] = {
        layer_name: Int8Linear(layer_tensors)
        for layer_name, layer_tensors in tensors_by_layer.items()
    }
    return FusedRunner(shape, float_tensors, linear_layers)


def _get_attention_window(config: Any) -> int:
    return getattr(config, "sliding_window", None) or _MAX_POSITIONS


def _get_model_shape(model: Any) -> ModelShape:
    config = model.config
    attention_window = _get_attention_window(config)
    return ModelShape(
        layers=config.num_hidden_layers,
        heads=config.num_attention_heads,
        kv_heads=config.num_key_value_heads,
        head_size=model.model.layers[0].self_attn.head_dim,
        epsilon=config.rms_norm_eps,
        max_positions=min(config.max_position_embeddings, attention_window, _MAX_POSITIONS),
        rope_gain=model.model.rotary_emb.attention_scaling,
    )


def _get_rope_frequencies(model: Any) -> Tensor:
    inverse_frequencies: Tensor = model.model.rotary_emb.inv_freq
    return inverse_frequencies.float()


def _iter_embedding_and_norm_weights(model: Any) -> Iterator[tuple[str, Tensor]]:
    """Yield pairs of a key and a tensor. The key of a norm weight ends in `_gain`."""
    shape = _get_model_shape(model)
    yield "embedding", model.model.embed_tokens.weight
    yield "final_gain", model.model.norm.weight
    for layer_index, layer in enumerate(model.model.layers):
        for norm_name, module_name in weight_layout.NORM_MODULES.items():
            yield f"{layer_index}.{norm_name}_gain", layer.get_submodule(module_name).weight
        attention = layer.self_attn
        if hasattr(attention, "q_norm"):
            query_weight = weight_layout.interleave_rotary_pairs(
                attention.q_norm.weight, shape.head_size
            )
            key_weight = weight_layout.interleave_rotary_pairs(
                attention.k_norm.weight, shape.head_size
            )
            head_weights = [query_weight] * shape.heads + [key_weight] * shape.kv_heads
            yield f"{layer_index}.qk_gain", torch.stack(head_weights)


def _iter_linear_weights(model: Any) -> Iterator[tuple[str, Tensor, Tensor | None]]:
    """Yield the name, the weight and the bias of each fused linear layer."""
    yield "head", model.lm_head.weight, None
    for layer_index, layer in enumerate(model.model.layers):
        head_size = layer.self_attn.head_dim
        for projection_name, module_names in weight_layout.PROJECTION_MODULES.items():
            modules = [layer.get_submodule(module_name) for module_name in module_names]
            weights = weight_layout.reorder_output_channels(
                projection_name, [module.weight for module in modules], head_size
            )
            biases = weight_layout.reorder_output_channels(
                projection_name, [module.bias for module in modules], head_size
            )
            fused_bias = torch.cat(biases) if biases else None
            yield f"{layer_index}.{projection_name}", torch.cat(weights), fused_bias
