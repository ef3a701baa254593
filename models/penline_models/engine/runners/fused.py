"""A runner for the Llama family that minimizes the number of tensor operations per layer."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from penline_models.engine import weight_layout
from penline_models.engine.adapters import (
    Adapter,
    BatchAdapters,
    ModuleAdapter,
    apply_adapters,
    build_adapter,
    embed_with_soft_tokens,
)
from penline_models.engine.cuda_graphs import StaticBuffers
from penline_models.engine.forward_batch import (
    ForwardBatch,
    build_attention_bias,
    build_index_tensor,
    get_max_batch_rows,
    skip_preemption,
)

TensorFunction = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class ModelShape:
    """The model's hyperparameters. Field names are JSON keys in the int8 cache."""

    layers: int
    heads: int
    kv_heads: int
    head_size: int
    epsilon: float
    """The RMSNorm epsilon."""
    max_positions: int
    rope_gain: float
    """The RoPE attention scaling factor."""


@dataclass(frozen=True, slots=True)
class _DecoderLayer:
    qkv_projection: TensorFunction
    output_projection: TensorFunction
    gate_up_projection: TensorFunction
    down_projection: TensorFunction
    attention_norm: TensorFunction
    mlp_norm: TensorFunction
    qk_norm_weight: Tensor | None
    """[heads + kv_heads, head_size], for models that normalize each query and key."""


class FusedRunner:
    def __init__(
        self,
        shape: ModelShape,
        tensors: dict[str, Tensor],
        linear_layers: dict[str, TensorFunction],
    ) -> None:
        self.shape = shape
        self.lm_head = linear_layers["head"]
        self.device = tensors["final_gain"].device
        self.dtype = tensors["final_gain"].dtype
        self.max_positions = shape.max_positions
        self.max_batch_rows = get_max_batch_rows(self.device)
        self.slot_bytes = shape.layers * 2 * shape.kv_heads * shape.head_size * self.dtype.itemsize
        self.uses_static_buffers = self.device.type == "cuda"
        self._embedding_weight = tensors["embedding"]
        angles = torch.outer(torch.arange(shape.max_positions).float(), tensors["frequencies"])
        rotations = torch.polar(torch.full_like(angles, shape.rope_gain), angles)
        # [max_positions, 1, head_size / 2], complex
        self._rope_cache = rotations[:, None].to(self.device)
        self._qk_norm_weights = [tensors.get(f"{index}.qk_gain") for index in range(shape.layers)]
        norm_layers = {
            key.replace("_gain", "_norm"): functools.partial(self._apply_rms_norm, weight=tensor)
            for key, tensor in tensors.items()
            if key.endswith("_gain")
        }
        self._modules = linear_layers | norm_layers
        self._decoder_layers = self._build_decoder_layers(self._modules)

    def create_cache(self, slot_count: int) -> FusedCache:
        return FusedCache(self, slot_count)

    def create_adapter(self, module_adapters: Mapping[str, ModuleAdapter]) -> Adapter:
        fused_adapters = weight_layout.fuse_module_adapters(
            module_adapters, self.shape.layers, self.shape.head_size
        )
        return build_adapter(fused_adapters, self.device, self.dtype)

    def forward(
        self,
        kv_cache: Tensor,
        packed_inputs: Tensor,
        attention_mask: Tensor,
        adapters: BatchAdapters,
        on_layer_boundary: Callable[[], None] = skip_preemption,
        soft_embeddings: Tensor | None = None,
    ) -> Tensor:
        """Update `kv_cache` and return the final hidden states [rows, hidden_size].

        `packed_inputs` [3, rows] holds token IDs, positions and slots. No operation here may
        synchronize with the device, because this method is captured in CUDA graphs.
        """
        token_ids, positions, slots = packed_inputs
        row_count, attention_length = attention_mask.shape
        head_count = self.shape.heads
        kv_head_count = self.shape.kv_heads
        head_size = self.shape.head_size
        group_size = head_count // kv_head_count
        qk_head_count = head_count + kv_head_count
        # Query heads that share a KV head become extra rows, so that no key is copied.
        row_bias = build_attention_bias(attention_mask, self.dtype)
        attention_bias = row_bias[:, None].expand(-1, group_size, -1).reshape(-1, attention_length)
        rotations = self._rope_cache[positions]
        keys_by_layer = kv_cache[:, None, :kv_head_count, :attention_length].unbind()
        values_by_layer = kv_cache[:, None, kv_head_count:, :attention_length].unbind()
        if soft_embeddings is None:
            hidden_states = self._embed_tokens(token_ids)
        else:
            hidden_states = embed_with_soft_tokens(self._embed_tokens, token_ids, soft_embeddings)
        modules = self._modules
        decoder_layers = self._decoder_layers
        if adapters:
            modules = {
                module_name: functools.partial(_run_adapted_module, adapters, module_name, module)
                for module_name, module in modules.items()
            }
            decoder_layers = self._build_decoder_layers(modules)
        for layer, layer_cache, keys, values in zip(
            decoder_layers, kv_cache.unbind(), keys_by_layer, values_by_layer, strict=True
        ):
            on_layer_boundary()
            qkv = layer.qkv_projection(layer.attention_norm(hidden_states))
            qkv = qkv.view(row_count, -1, head_size)
            if layer.qk_norm_weight is not None:
                normalized_qk = self._apply_rms_norm(qkv[:, :qk_head_count], None)
                qkv[:, :qk_head_count] = normalized_qk * layer.qk_norm_weight
            qkv = qkv.float()
            qkv.view(torch.complex64)[:, :qk_head_count].mul_(rotations)
            qkv = qkv.to(self.dtype)
            queries, keys_and_values = qkv.split_with_sizes((head_count, 2 * kv_head_count), 1)
            layer_cache.index_copy_(1, slots, keys_and_values.transpose(0, 1))
            queries = queries.view(row_count, kv_head_count, group_size, head_size).transpose(0, 1)
            attention_output = F.scaled_dot_product_attention(
                queries.reshape(1, kv_head_count, -1, head_size), keys, values, attention_bias
            )
            attention_output = attention_output.view(
                kv_head_count, row_count, group_size, head_size
            )
            attention_output = attention_output.transpose(0, 1).reshape(row_count, -1)
            hidden_states += layer.output_projection(attention_output)
            gate, up = layer.gate_up_projection(layer.mlp_norm(hidden_states)).chunk(2, 1)
            hidden_states += layer.down_projection(F.silu(gate).mul_(up))
        return modules["final_norm"](hidden_states)

    def _embed_tokens(self, token_ids: Tensor) -> Tensor:
        return self._embedding_weight[token_ids].to(self.dtype)

    def _build_decoder_layers(self, modules: dict[str, TensorFunction]) -> list[_DecoderLayer]:
        return [
            _DecoderLayer(
                qkv_projection=modules[f"{layer_index}.qkv"],
                output_projection=modules[f"{layer_index}.out"],
                gate_up_projection=modules[f"{layer_index}.gate_up"],
                down_projection=modules[f"{layer_index}.down"],
                attention_norm=modules[f"{layer_index}.attention_norm"],
                mlp_norm=modules[f"{layer_index}.mlp_norm"],
                qk_norm_weight=qk_norm_weight,
            )
            for layer_index, qk_norm_weight in enumerate(self._qk_norm_weights)
        ]

    def _apply_rms_norm(self, inputs: Tensor, weight: Tensor | None) -> Tensor:
        return torch.rms_norm(inputs, inputs.shape[-1:], weight, self.shape.epsilon)


def _run_adapted_module(
    adapters: BatchAdapters, module_name: str, module: TensorFunction, inputs: Tensor
) -> Tensor:
    return apply_adapters(adapters, module_name, inputs, module(inputs))


class FusedCache:
    def __init__(self, runner: FusedRunner, slot_count: int) -> None:
        shape = runner.shape
        # Dimension 1 holds the key heads and then the value heads. Padding rows write to the extra
        # slot.
        cache_shape = (shape.layers, 2 * shape.kv_heads, slot_count + 1, shape.head_size)
        kv_cache = torch.zeros(cache_shape, dtype=runner.dtype, device=runner.device)
        self._runner = runner
        self._kv_cache = kv_cache
        self.static_buffers = None
        if runner.uses_static_buffers:
            self.static_buffers = StaticBuffers(
                lambda *inputs: runner.forward(kv_cache, *inputs), slot_count, runner.device
            )

    def write_prefix(self, slots: list[int], prefix: Tensor) -> None:
        keys, values = prefix.unbind(1)
        head_size = keys.shape[-1]
        keys = weight_layout.interleave_rotary_pairs(keys.movedim(-1, 0), head_size).movedim(0, -1)
        self._kv_cache[:, :, slots] = torch.cat([keys, values], 1).to(self._kv_cache)

    def run_batch(self, batch: ForwardBatch) -> tuple[Tensor, Tensor]:
        runner = self._runner
        packed_inputs = torch.tensor([batch.token_ids, batch.positions, batch.slots])
        attention_mask = torch.from_numpy(batch.attention_mask)
        # Batches with soft tokens run in eager mode, because a draft has at most one of them.
        if self.static_buffers and batch.soft_embeddings is None:
            hidden_states = self.static_buffers.compute_hidden_states(
                packed_inputs, attention_mask, batch.adapters
            )
        else:
            hidden_states = runner.forward(
                self._kv_cache,
                packed_inputs.to(runner.device),
                attention_mask.to(runner.device),
                batch.adapters,
                batch.on_layer_boundary,
                batch.soft_embeddings,
            )
        selected_states = hidden_states[build_index_tensor(batch.logits_indices, runner.device)]
        logits = runner.lm_head(selected_states) if batch.logits_indices else selected_states
        return hidden_states, logits
