"""The base class of tuning methods, and the methods that update weights.

`prefix_tuning.py` has the methods that learn virtual tokens.
"""

import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D
lazy from peft import LoraConfig, inject_adapter_in_model

from penline_models.engine.adapters import Adapter, ModuleAdapter, attach_adapters
from penline_models.engine.transformers_loader import find_linear_layers
from penline_models.packs.manifest import MODEL_DIRECTORY_PREFIX
from penline_models.training.trainable_model import TrainableModel

_LORA_RANK = 8
_LORA_ALPHA = 2 * _LORA_RANK


class TuningModule(nn.Module):
    """The base model with a tuning method's trainable parameters. This base class adds none."""

    learning_rate: float
    run_search_step: Callable[..., None] | None = None
    """A gradient-guided search that replaces the optimizer step. See `Stage.run_search_step`."""

    def __init__(self, trainable_model: TrainableModel) -> None:
        super().__init__()
        self.trainable_model = trainable_model
        self.model = trainable_model.model

    def forward(self, token_ids: Tensor, code_indices: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits and final hidden states of `token_ids`, without any virtual tokens."""
        output = self.run_model(token_ids, code_indices)
        token_count = token_ids.shape[1]
        return output.logits[:, -token_count:], output.hidden_states[-1][:, -token_count:]

    def run_model(self, token_ids: Tensor, code_indices: Tensor) -> Any:
        return self.trainable_model.run_forward(input_ids=token_ids)

    def export_tensors(self) -> dict[str, Tensor]:
        """Return the trained tensors, under their keys in the pack's weights file."""
        return {}

    def export_float16_tensors(self) -> dict[str, Tensor]:
        return convert_to_float16(self.export_tensors())

    def save_model(self, pack_directory: Path) -> None:
        """Save a standalone model in `pack_directory`. Only full fine-tuning produces one."""


class FullFinetuning(TuningModule):
    learning_rate = 1e-4

    def __init__(self, trainable_model: TrainableModel) -> None:
        super().__init__(trainable_model)
        self.model.requires_grad_(True)

    def save_model(self, pack_directory: Path) -> None:
        model_directory = pack_directory / f"{MODEL_DIRECTORY_PREFIX}{uuid.uuid4().hex[:8]}"
        self.model.half().save_pretrained(model_directory)
        self.trainable_model.tokenizer.save_pretrained(model_directory)


class Lora(TuningModule):
    learning_rate = 1e-3

    def __init__(self, trainable_model: TrainableModel) -> None:
        super().__init__(trainable_model)
        linear_layers = find_linear_layers(self.model)
        self._layer_names = list(linear_layers)
        config = LoraConfig(
            r=_LORA_RANK,
            lora_alpha=_LORA_ALPHA,
            target_modules=list(linear_layers),
            fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in linear_layers.values()),
        )
        inject_adapter_in_model(config, self.model)
        for parameter in self.model.parameters():
            if parameter.requires_grad:
                parameter.data = parameter.data.float()

    def export_tensors(self) -> dict[str, Tensor]:
        tensors = {}
        for layer_name in self._layer_names:
            layer = self.model.get_submodule(layer_name)
            scale = layer.scaling["default"]
            tensors[f"adapter/{layer_name}/down"] = layer.lora_A.default.weight.T
            tensors[f"adapter/{layer_name}/up"] = layer.lora_B.default.weight.T * scale
        return tensors


class BitFit(TuningModule):
    """Bias tuning. Llama models have no biases, so each linear layer gets one, and norms a gain."""

    learning_rate = 1e-3

    def __init__(self, trainable_model: TrainableModel) -> None:
        super().__init__(trainable_model)
        vector_sizes: dict[tuple[str, str], int] = {}
        for module_name, layer in find_linear_layers(self.model).items():
            # Conv1D stores its weight transposed, as [input_size, output_size].
            output_dimension = 1 if isinstance(layer, Conv1D) else 0
            vector_sizes[module_name, "bias"] = layer.weight.shape[output_dimension]
        hidden_size = self.model.get_input_embeddings().weight.shape[1]
        for module_name, module in self.model.named_modules():
            weight_shape = getattr(getattr(module, "weight", None), "shape", None)
            is_norm_layer = "Norm" in type(module).__name__ and weight_shape == (hidden_size,)
            if is_norm_layer and "attn." not in module_name:
                vector_sizes[module_name, "gain"] = hidden_size
        self._vector_keys = list(vector_sizes)
        """For each of `vectors`, its module's name and its `ModuleAdapter` field."""
        self.vectors = nn.ParameterList(torch.zeros(size) for size in vector_sizes.values())

    def run_model(self, token_ids: Tensor, code_indices: Tensor) -> Any:
        keyed_vectors = zip(self._vector_keys, self.vectors, strict=True)
        module_adapters = {
            module_name: ModuleAdapter(**{field_name: vector})
            for (module_name, field_name), vector in keyed_vectors
        }
        with attach_adapters(self.model, [(Adapter(module_adapters), None)]):
            return super().run_model(token_ids, code_indices)

    def export_tensors(self) -> dict[str, Tensor]:
        keyed_vectors = zip(self._vector_keys, self.vectors, strict=True)
        return {
            f"adapter/{module_name}/{field_name}": vector
            for (module_name, field_name), vector in keyed_vectors
        }


def convert_to_float16(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return `tensors` as detached, contiguous float16 tensors on the CPU, for serialization."""
    return {
        name: tensor.detach().to("cpu", torch.float16).contiguous()
        for name, tensor in tensors.items()
    }
