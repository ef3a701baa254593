"""A tree-attention runner for any transformers model that accepts a custom attention mask."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from penline_models.engine.adapters import (
    Adapter,
    ModuleAdapter,
    attach_adapters,
    build_adapter,
    enable_soft_tokens,
)
from penline_models.engine.forward_batch import (
    ForwardBatch,
    build_attention_bias,
    build_index_tensor,
    get_max_batch_rows,
)
from penline_models.engine.transformers_compat import (
    accepts_argument,
    get_cache_argument_name,
    get_max_positions,
)


class GeneralRunner:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.config = model.config.get_text_config()
        self.max_positions = get_max_positions(self.config)
        self.max_batch_rows = get_max_batch_rows(model.device)
        self.accepts_logits_to_keep = accepts_argument(model, "logits_to_keep")
        self.cache_argument_name = get_cache_argument_name(model)
        probe_cache = GeneralCache(self, slot_count=1)
        probe_cache.run_batch(ForwardBatch.from_sequence([0]))
        self.slot_bytes = sum(
            keys.nbytes + values.nbytes for keys, values in probe_cache.tensors_by_layer.values()
        )

    def create_cache(self, slot_count: int) -> GeneralCache:
        return GeneralCache(self, slot_count)

    def create_adapter(self, module_adapters: Mapping[str, ModuleAdapter]) -> Adapter:
        return build_adapter(module_adapters, self.model.device, self.model.dtype)


class GeneralCache(DynamicCache):  # type: ignore[misc]
    """A transformers cache that writes to `ForwardBatch.slots` instead of appending."""

    def __init__(self, runner: GeneralRunner, slot_count: int) -> None:
        super().__init__()
        self._runner = runner
        self._slot_count = slot_count
        self._slot_positions = torch.zeros(slot_count, dtype=torch.long)
        self.tensors_by_layer: dict[int, list[Tensor]] = {}
        """Each layer's keys and values, [1, heads, slot_count, head_size], on its device."""

    def run_batch(self, batch: ForwardBatch) -> tuple[Tensor, Tensor]:
        runner = self._runner
        device = runner.model.device
        self._batch = batch
        self._batch_slots = build_index_tensor(batch.slots, device)
        logits_indices = build_index_tensor(batch.logits_indices, device)
        model_options: dict[str, Any] = {runner.cache_argument_name: self}
        if runner.accepts_logits_to_keep:
            model_options["logits_to_keep"] = logits_indices
        with (
            attach_adapters(runner.model, batch.adapters),
            enable_soft_tokens(runner.model, batch.soft_embeddings),
        ):
            output = runner.model(
                input_ids=torch.tensor([batch.token_ids], device=device),
                position_ids=torch.tensor([batch.positions], device=device),
                attention_mask=self._prepare_attention_biases(batch),
                use_cache=True,
                output_hidden_states=True,
                **model_options,
            )
        logits = output.logits[0]
        if not runner.accepts_logits_to_keep:
            logits = logits[logits_indices]
        return output.hidden_states[-1][0], logits

    def write_prefix(self, slots: list[int], prefix: Tensor) -> None:
        if not self.tensors_by_layer:
            # Only a forward pass reveals the shape and the device of each layer's tensors.
            self.run_batch(ForwardBatch.from_sequence([0]))
        self._slot_positions[slots] = torch.arange(len(slots))
        for layer_tensors, layer_prefix in zip(self.tensors_by_layer.values(), prefix, strict=True):
            for cache_tensor, prefix_tensor in zip(layer_tensors, layer_prefix, strict=True):
                cache_tensor[0, :, slots] = prefix_tensor.to(cache_tensor)

    def update(
        self, keys: Tensor, values: Tensor, layer_index: int, *_args: Any, **_kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        """Override `DynamicCache.update`, which each attention layer calls."""
        self._batch.on_layer_boundary()
        if layer_index not in self.tensors_by_layer:
            self.tensors_by_layer[layer_index] = [
                tensor.new_zeros(*tensor.shape[:2], self._slot_count, tensor.shape[3])
                for tensor in (keys, values)
            ]
        key_cache, value_cache = self.tensors_by_layer[layer_index]
        slots = self._batch_slots.to(keys.device)
        key_cache[:, :, slots] = keys
        value_cache[:, :, slots] = values
        attention_length = self._batch.attention_mask.shape[1]
        return key_cache[:, :, :attention_length], value_cache[:, :, :attention_length]

    def _prepare_attention_biases(self, batch: ForwardBatch) -> Tensor | dict[str, Tensor]:
        """Record `batch.positions`, and return the bias [1, 1, rows, attention_length].

        If the model mixes layer types, the result maps each layer type to its bias.
        """
        model = self._runner.model
        config = self._runner.config
        positions = torch.tensor(batch.positions)
        self._slot_positions[batch.slots] = positions
        attention_mask = torch.from_numpy(batch.attention_mask)
        masks = {"full_attention": attention_mask}
        default_layer_type = "full_attention"
        if window_size := getattr(config, "sliding_window", None):
            distances = positions[:, None] - self._slot_positions[: attention_mask.shape[1]]
            masks["sliding_attention"] = attention_mask & (distances < window_size)
            default_layer_type = "sliding_attention"
        layer_types = getattr(config, "layer_types", None) or [default_layer_type]
        biases = {}
        for layer_type in set(layer_types):
            bias = build_attention_bias(masks[layer_type], model.dtype)
            biases[layer_type] = bias[None, None].to(model.device)
        return biases if len(biases) > 1 else biases[layer_types[0]]
