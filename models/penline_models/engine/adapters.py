"""Adapters, prefixes and soft tokens. None changes the base weights, so packs need no reload."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

FIRST_SOFT_TOKEN_ID = 1_000_000
"""Exceeds every vocabulary size. Token IDs from this value on index a table of soft embeddings."""


@dataclass(frozen=True)
class ModuleAdapter:
    """The floating-point adapter weights of one module. Field names are tensor keys in packs.

    The adapted output is `outputs + outputs * gain + inputs @ down @ up + bias`.
    """

    down: Tensor | None = None
    up: Tensor | None = None
    bias: Tensor | None = None
    gain: Tensor | None = None

    def adapt_outputs(self, inputs: Tensor, outputs: Tensor, row_mask: Tensor | None) -> Tensor:
        """Adapt the rows of `outputs` that `row_mask` [rows, 1] selects, or all if it is `None`."""
        deltas = [] if self.bias is None else [self.bias]
        if self.gain is not None:
            deltas.append(outputs * self.gain)
        if self.down is not None and self.up is not None:
            deltas.append(inputs @ self.down @ self.up)
        for delta in deltas:
            masked_delta = delta if row_mask is None else delta * row_mask
            outputs = outputs + masked_delta.to(outputs.dtype)
        return outputs


@dataclass(frozen=True, eq=False)
class Adapter:
    module_adapters: Mapping[str, ModuleAdapter]
    """Keyed by module name."""


BatchAdapters = Sequence[tuple[Adapter, Tensor | None]]
"""Pairs of an adapter and its row mask, so that one forward pass can mix adapters."""


@dataclass(frozen=True, eq=False)
class BranchConfig:
    """The differences between one branch of a token tree and the base model."""

    adapter: Adapter | None = None
    prefix: Tensor | None = None
    """[layers, 2 (keys, values), heads, positions, head_size], as in transformers' cache."""
    adjust_probabilities: Callable[[list[int], NDArray[np.float32]], None] | None = None
    """Modifies a next-token distribution in place, given the latest token IDs in reverse order."""
    soft_embeddings: Tensor | None = None
    """The input embeddings of the token IDs from `FIRST_SOFT_TOKEN_ID` on."""


BASE_MODEL_CONFIG = BranchConfig()


def apply_adapters(
    adapters: BatchAdapters, module_name: str, inputs: Tensor, outputs: Tensor
) -> Tensor:
    """Return `outputs` after applying the weights that `adapters` hold for `module_name`."""
    for adapter, row_mask in adapters:
        if module_adapter := adapter.module_adapters.get(module_name):
            device_row_mask = None if row_mask is None else row_mask.to(outputs.device)
            outputs = module_adapter.adapt_outputs(inputs, outputs, device_row_mask)
    return outputs


@contextlib.contextmanager
def attach_adapters(model: Any, adapters: BatchAdapters) -> Iterator[None]:
    """Apply `adapters` to a transformers `model` through temporary forward hooks."""

    def on_forward(module_name: str, _module: Any, args: Any, outputs: Tensor) -> Tensor:
        return apply_adapters(adapters, module_name, args[0], outputs)

    module_names = {name for adapter, _ in adapters for name in adapter.module_adapters}
    with contextlib.ExitStack() as exit_stack:
        for module_name in module_names:
            hook = functools.partial(on_forward, module_name)
            exit_stack.enter_context(model.get_submodule(module_name).register_forward_hook(hook))
        yield


def embed_with_soft_tokens(
    embed_tokens: Callable[[Tensor], Tensor], token_ids: Tensor, soft_embeddings: Tensor
) -> Tensor:
    """Look up soft tokens in `soft_embeddings`, and all other tokens with `embed_tokens`."""
    is_soft_token = token_ids >= FIRST_SOFT_TOKEN_ID
    embeddings = embed_tokens(token_ids.masked_fill(is_soft_token, 0))
    soft_indices = token_ids[is_soft_token] - FIRST_SOFT_TOKEN_ID
    return embeddings.index_put((is_soft_token,), soft_embeddings.to(embeddings)[soft_indices])


@contextlib.contextmanager
def enable_soft_tokens(model: Any, soft_embeddings: Tensor | None) -> Iterator[None]:
    """Temporarily patch the embedding layer of a transformers `model` to accept soft token IDs."""
    embedding_layer = model.get_input_embeddings()
    original_forward = embedding_layer.forward
    if soft_embeddings is not None:
        embedding_layer.forward = functools.partial(
            embed_with_soft_tokens, original_forward, soft_embeddings=soft_embeddings
        )
    try:
        yield
    finally:
        embedding_layer.forward = original_forward


def parse_module_adapters(tensors: Mapping[str, Tensor]) -> dict[str, ModuleAdapter]:
    """Group the `tensors` whose keys are `adapter/<module_name>/<field_name>` by module name."""
    fields_by_module: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        if key.startswith("adapter/"):
            _, module_name, field_name = key.split("/")
            fields_by_module.setdefault(module_name, {})[field_name] = tensor
    return {
        module_name: ModuleAdapter(**fields) for module_name, fields in fields_by_module.items()
    }


def build_adapter(
    module_adapters: Mapping[str, ModuleAdapter], device: torch.device, dtype: torch.dtype
) -> Adapter:
    """Return an adapter with the tensors of `module_adapters` converted to `device` and `dtype`."""
    converted_adapters = {}
    for module_name, module_adapter in module_adapters.items():
        fields = {
            field_name: tensor.to(device, dtype)
            for field_name, tensor in vars(module_adapter).items()
            if tensor is not None
        }
        converted_adapters[module_name] = ModuleAdapter(**fields)
    return Adapter(converted_adapters)
