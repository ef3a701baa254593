"""Maps the tensors of transformers modules to the layout of the fused runner."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from penline_models.engine.adapters import ModuleAdapter

PROJECTION_MODULES = {
    "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "out": ("self_attn.o_proj",),
    "gate_up": ("mlp.gate_proj", "mlp.up_proj"),
    "down": ("mlp.down_proj",),
}
"""The transformers modules that each fused projection concatenates."""
NORM_MODULES = {"attention": "input_layernorm", "mlp": "post_attention_layernorm"}
_ROTARY_MODULES = ("self_attn.q_proj", "self_attn.k_proj")
_IDENTITY_ADAPTER = ModuleAdapter()


def interleave_rotary_pairs(tensor: Tensor, head_size: int) -> Tensor:
    """Interleave the two halves of each head in dimension 0, so RoPE is one complex product."""
    head_halves: Tensor = tensor.unflatten(0, (-1, 2, head_size // 2))
    return head_halves.transpose(1, 2).reshape(tensor.shape)


def reorder_output_channels(
    projection_name: str, tensors: Sequence[Tensor | None], head_size: int
) -> list[Tensor]:
    """Return `tensors` with dimension 0 in the fused order, omitting those that are `None`.

    `tensors` has one element for each module in `PROJECTION_MODULES[projection_name]`.
    """
    return [
        interleave_rotary_pairs(tensor, head_size) if module_name in _ROTARY_MODULES else tensor
        for module_name, tensor in zip(PROJECTION_MODULES[projection_name], tensors, strict=True)
        if tensor is not None
    ]


def fuse_module_adapters(
    module_adapters: Mapping[str, ModuleAdapter], layer_count: int, head_size: int
) -> dict[str, ModuleAdapter]:
    """Convert `module_adapters` from transformers module names to the fused runner's modules."""
    fused_adapters = {"final_norm": module_adapters.get("model.norm", _IDENTITY_ADAPTER)}
    for layer_index in range(layer_count):
        layer_prefix = f"model.layers.{layer_index}."
        for norm_name, module_name in NORM_MODULES.items():
            norm_adapter = module_adapters.get(layer_prefix + module_name, _IDENTITY_ADAPTER)
            fused_adapters[f"{layer_index}.{norm_name}_norm"] = norm_adapter
        for projection_name, module_names in PROJECTION_MODULES.items():
            adapters = [
                module_adapters.get(layer_prefix + module_name, _IDENTITY_ADAPTER)
                for module_name in module_names
            ]
            fused_adapter = _fuse_projection_adapters(projection_name, adapters, head_size)
            fused_adapters[f"{layer_index}.{projection_name}"] = fused_adapter
    return fused_adapters


def _fuse_projection_adapters(
    projection_name: str, adapters: list[ModuleAdapter], head_size: int
) -> ModuleAdapter:
    """Merge the `adapters` of a projection's modules into one with a block-diagonal `up` matrix."""
    down_matrices = [adapter.down for adapter in adapters if adapter.down is not None]
    transposed_up_matrices = [None if adapter.up is None else adapter.up.T for adapter in adapters]
    module_biases = [adapter.bias for adapter in adapters]
    up_blocks = reorder_output_channels(projection_name, transposed_up_matrices, head_size)
    biases = reorder_output_channels(projection_name, module_biases, head_size)
    return ModuleAdapter(
        down=torch.cat(down_matrices, 1) if down_matrices else None,
        up=torch.block_diag(*up_blocks).T.contiguous() if up_blocks else None,
        bias=torch.cat(biases) if biases else None,
    )
