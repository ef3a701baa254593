"""Loads a standard Llama checkpoint, such as SmolLM2, without importing transformers.

That import takes seconds, and its memory is never released. Non-standard and corrupt checkpoints
still fall back to transformers.
"""

import json
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from penline_models.engine import download, weight_fusion
from penline_models.engine.vocabulary import SpecialTokens, parse_special_tokens

_EMBEDDING_KEY = "model.embed_tokens.weight"
_LM_HEAD_KEY = "lm_head.weight"


def load_llama_checkpoint(model_directory: Path) -> tuple[Any, str, SpecialTokens] | None:
    """Return a model stub, the tokenizer JSON and the special tokens, or `None` if unsupported."""
    try:
        config = _parse_config(_read_json(model_directory / "config.json"))
        if config is None:
            return None
        tokenizer_json = (model_directory / "tokenizer.json").read_text(encoding="utf-8")
        generation_file = model_directory / "generation_config.json"
        generation_config = (
            _read_json(generation_file) if generation_file.exists() else vars(config)
        )
        special_tokens = parse_special_tokens(
            tokenizer_json,
            tokenizer_config=_read_json(model_directory / "tokenizer_config.json"),
            generation_eos_ids=generation_config.get("eos_token_id"),
            vocabulary_size=config.vocab_size,
        )
        if special_tokens is None:
            return None
        weights: dict[str, Tensor] = {}
        for weight_file in download.list_weight_files(model_directory):
            weights |= load_file(weight_file)
        if config.tie_word_embeddings:
            weights.setdefault(_LM_HEAD_KEY, weights[_EMBEDDING_KEY])
        actual_shapes = {key: tensor.shape for key, tensor in weights.items()}
        if actual_shapes != _compute_expected_shapes(config):
            return None
        return _build_model_stub(config, weights), tokenizer_json, special_tokens
    except OSError, SafetensorError, ValueError, LookupError, AttributeError, TypeError:
        return None


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _parse_config(raw_config: dict[str, Any]) -> SimpleNamespace | None:
    """Return `raw_config` in the form of transformers 5, or `None` unless it is standard Llama."""
    if raw_config["model_type"] != "llama" or raw_config.get("rope_scaling"):
        return None
    config = SimpleNamespace(**raw_config)
    if not raw_config.get("head_dim"):
        config.head_dim = config.hidden_size // config.num_attention_heads
    if "rope_parameters" not in raw_config:  # transformers 4 and earlier do not write this key.
        config.rope_parameters = {"rope_type": "default", "rope_theta": config.rope_theta}
    is_standard = config.rope_parameters["rope_type"] == "default" and config.rms_norm_eps > 0
    return config if is_standard and weight_fusion.can_fuse_model(config) else None


def _compute_expected_shapes(config: SimpleNamespace) -> dict[str, tuple[int, ...]]:
    hidden_size = config.hidden_size
    intermediate_size = config.intermediate_size
    query_size = config.num_attention_heads * config.head_dim
    kv_size = config.num_key_value_heads * config.head_dim
    layer_shapes = {
        "input_layernorm": (hidden_size,),
        "self_attn.q_proj": (query_size, hidden_size),
        "self_attn.k_proj": (kv_size, hidden_size),
        "self_attn.v_proj": (kv_size, hidden_size),
        "self_attn.o_proj": (hidden_size, query_size),
        "post_attention_layernorm": (hidden_size,),
        "mlp.gate_proj": (intermediate_size, hidden_size),
        "mlp.up_proj": (intermediate_size, hidden_size),
        "mlp.down_proj": (hidden_size, intermediate_size),
    }
    expected_shapes: dict[str, tuple[int, ...]] = {
        _EMBEDDING_KEY: (config.vocab_size, hidden_size),
        _LM_HEAD_KEY: (config.vocab_size, hidden_size),
        "model.norm.weight": (hidden_size,),
    }
    for layer_index in range(config.num_hidden_layers):
        for module_name, shape in layer_shapes.items():
            expected_shapes[f"model.layers.{layer_index}.{module_name}.weight"] = shape
    return expected_shapes


def _build_model_stub(config: SimpleNamespace, weights: dict[str, Tensor]) -> Any:
    """Return a module tree with the attributes that `weight_fusion` reads from a real model."""
    model: Any = nn.Module()
    model.config = config
    for key, tensor in weights.items():
        module = model
        for child_name in key.split(".")[:-1]:
            if not hasattr(module, child_name):
                module.add_module(child_name, nn.Module())
            module = getattr(module, child_name)
        module.weight = tensor
        module.bias = None
    decoder = model.model
    head_size = config.head_dim
    layers = [getattr(decoder.layers, str(index)) for index in range(config.num_hidden_layers)]
    decoder.layers = nn.ModuleList(layers)
    for layer in decoder.layers:
        layer.self_attn.head_dim = head_size
    exponents = torch.arange(0, head_size, 2) / head_size
    inverse_frequencies = 1 / config.rope_parameters["rope_theta"] ** exponents
    decoder.rotary_emb = SimpleNamespace(inv_freq=inverse_frequencies, attention_scaling=1.0)
    return model
