"""Abstracts over the context limits and argument names that vary among transformers models."""

import inspect
from typing import Any

_MAX_POSITIONS = 8192
_CACHE_ARGUMENT_NAMES = ("cache", "cache_params", "past_key_values")
"""The name depends on the architecture and on the transformers version. The last is the default."""


def get_max_positions(config: Any) -> int:
    configured_limit = getattr(config, "max_position_embeddings", None)
    configured_limit = configured_limit or getattr(config, "max_seq_len", 0)
    return min(configured_limit, _MAX_POSITIONS) if configured_limit > 0 else _MAX_POSITIONS


def get_cache_argument_name(model: Any) -> str:
    accepted_names = (name for name in _CACHE_ARGUMENT_NAMES if accepts_argument(model, name))
    return next(accepted_names, _CACHE_ARGUMENT_NAMES[-1])


def get_output_cache(model_output: Any) -> Any:
    caches = (value for name, value in model_output.items() if name in _CACHE_ARGUMENT_NAMES)
    return next(caches, None)


def accepts_argument(model: Any, argument_name: str) -> bool:
    return argument_name in inspect.signature(model.forward).parameters
