"""Methods that learn virtual tokens for each control code, and export them as KV cache prefixes.

The virtual tokens are initialized from text that names the code, which converges far faster than
random initialization.
"""

import random
from collections.abc import Callable
from typing import Any

import torch
from accelerate import Accelerator
from peft import PrefixEncoder, PrefixTuningConfig, PromptEmbedding, PromptTuningConfig
from torch import Tensor, nn
from transformers import DynamicCache

from penline_models.engine.transformers_loader import build_dynamic_cache, stack_cache_tensors
from penline_models.packs import headers
from penline_models.training.batches import NO_CODE_INDEX, Example
from penline_models.training.objectives import LanguageModelObjective
from penline_models.training.trainable_model import TrainableModel
from penline_models.training.weight_tuning import TuningModule

_VIRTUAL_TOKEN_COUNT = 10
_PROMPT_INIT_TEXT = "Here is a sample of writing, all in one style.\n"
_PREFIX_ENCODER_HIDDEN_SIZE = 256
_AUTOPROMPT_CANDIDATE_COUNT = 6


class _VirtualTokenTuning(TuningModule):
    def __init__(self, trainable_model: TrainableModel, code_names: list[str]) -> None:
        super().__init__(trainable_model)
        vocabulary = trainable_model.vocabulary
        start_ids = vocabulary.special_tokens.start_ids
        text_token_count = _VIRTUAL_TOKEN_COUNT - len(start_ids)
        initial_token_ids = []
        for code_name in (headers.NO_CODE, *code_names):
            text_ids = vocabulary.encode_text(
                _PROMPT_INIT_TEXT + headers.format_code_line(code_name)
            )
            initial_token_ids.append(start_ids + text_ids[-text_token_count:])
        self.initial_token_ids = torch.tensor(initial_token_ids, device=trainable_model.device)
        self.token_embedding = self.model.get_input_embeddings()

    def compute_prompt_embeddings(self) -> Tensor:
        """Return the virtual tokens' embeddings: [code_count + 1, positions, hidden_size]."""
        embeddings: Tensor = self.token_embedding(self.initial_token_ids)
        return embeddings

    def run_model(self, token_ids: Tensor, code_indices: Tensor) -> Any:
        text_embeddings = self.token_embedding(token_ids)
        prompt_embeddings = self.compute_prompt_embeddings()[code_indices].to(text_embeddings.dtype)
        input_embeddings = torch.cat([prompt_embeddings, text_embeddings], 1)
        return self.trainable_model.run_forward(inputs_embeds=input_embeddings)

    @torch.no_grad()
    def compute_kv_prefixes(self) -> Tensor:
        """Return the KV prefixes: [code_count + 1, layers, 2, heads, positions, head_size]."""
        embeddings = self.compute_prompt_embeddings().to(self.token_embedding.weight.dtype)
        output = self.trainable_model.run_forward(DynamicCache(), inputs_embeds=embeddings)
        return stack_cache_tensors(output)

    def export_tensors(self) -> dict[str, Tensor]:
        return {"prefixes": self.compute_kv_prefixes()}


class _VirtualTokenOffsets(nn.Module):
    """Trainable offsets from the initial virtual tokens: a shared term plus a term per code.

    Examples without a code, such as those of the first training stage, update only the shared term.
    """

    def __init__(self, code_count: int, create_table: Callable[[int], nn.Module]) -> None:
        super().__init__()
        self.shared_table = create_table(_VIRTUAL_TOKEN_COUNT)
        self.per_code_table = create_table(code_count * _VIRTUAL_TOKEN_COUNT)
        table_indices = torch.arange(code_count * _VIRTUAL_TOKEN_COUNT)
        self.table_indices = nn.Buffer(table_indices.view(code_count, _VIRTUAL_TOKEN_COUNT))

    def forward(self) -> Tensor:
        """Return the offsets: [code_count + 1, positions, table_dimension]."""
        code_offsets = self.per_code_table(self.table_indices)
        if len(code_offsets) > 1:
            # Center the offsets: a component common to all codes would not cancel out in guidance.
            code_offsets = code_offsets - code_offsets.mean(0)
        no_code_offset = torch.zeros_like(code_offsets[:1])
        shared_offset = self.shared_table(self.table_indices[:1])
        offsets: Tensor = shared_offset + torch.cat([no_code_offset, code_offsets])
        # Position 0 is the attention sink. Perturbing it destabilizes every layer.
        is_attention_sink = self.table_indices[0, :, None] == 0
        return offsets.masked_fill(is_attention_sink, 0)


class PromptTuning(_VirtualTokenTuning):
    learning_rate = 5e-3

    def __init__(self, trainable_model: TrainableModel, code_names: list[str]) -> None:
        super().__init__(trainable_model, code_names)
        hidden_size = self.token_embedding.weight.shape[1]

        def create_prompt_embedding(token_count: int) -> Any:
            config = PromptTuningConfig(
                num_virtual_tokens=token_count, token_dim=hidden_size, num_transformer_submodules=1
            )
            prompt_embedding = PromptEmbedding(config, self.token_embedding)
            nn.init.zeros_(prompt_embedding.embedding.weight)
            return prompt_embedding

        self.offsets = _VirtualTokenOffsets(len(code_names), create_prompt_embedding)

    def compute_prompt_embeddings(self) -> Tensor:
        embeddings: Tensor = super().compute_prompt_embeddings() + self.offsets()
        return embeddings


class PrefixTuning(_VirtualTokenTuning):
    learning_rate = 2e-4

    def __init__(self, trainable_model: TrainableModel, code_names: list[str]) -> None:
        super().__init__(trainable_model, code_names)
        self._initial_prefixes = super().compute_kv_prefixes().float()
        _, layer_count, _, head_count, _, head_size = self._initial_prefixes.shape

        def create_prefix_encoder(token_count: int) -> Any:
            config = PrefixTuningConfig(
                num_virtual_tokens=token_count,
                num_layers=layer_count,
                token_dim=head_count * head_size,
                encoder_hidden_size=_PREFIX_ENCODER_HIDDEN_SIZE,
                prefix_projection=True,
            )
            prefix_encoder = PrefixEncoder(config)
            for parameter in prefix_encoder.transform[-1].parameters():
                nn.init.zeros_(parameter)
            return prefix_encoder

        self.offsets = _VirtualTokenOffsets(len(code_names), create_prefix_encoder)

    def compute_kv_prefixes(self) -> Tensor:
        prefix_count, layer_count, _, head_count, _, head_size = self._initial_prefixes.shape
        offsets: Tensor = self.offsets().view(
            prefix_count, _VIRTUAL_TOKEN_COUNT, layer_count, 2, head_count, head_size
        )
        return self._initial_prefixes + offsets.movedim(1, 4)

    def run_model(self, token_ids: Tensor, code_indices: Tensor) -> Any:
        prefixes = self.compute_kv_prefixes()[code_indices].to(self.token_embedding.weight.dtype)
        return self.trainable_model.run_forward(build_dynamic_cache(prefixes), input_ids=token_ids)


class AutoPrompt(_VirtualTokenTuning):
    """Gradient-guided discrete search, in which every virtual token is a vocabulary token."""

    learning_rate = 0.0

    def __init__(self, trainable_model: TrainableModel, code_names: list[str]) -> None:
        super().__init__(trainable_model, code_names)
        self.trigger_embeddings = nn.Parameter(super().compute_prompt_embeddings().float())
        self._rng = random.Random(0)
        self._excluded_token_ids = [
            token_id
            for token_id, token_bytes in enumerate(trainable_model.vocabulary.token_bytes)
            if not token_bytes
        ]

    def compute_prompt_embeddings(self) -> Tensor:
        return self.trigger_embeddings

    @torch.no_grad()
    def run_search_step(self, batch: list[Example], accelerator: Accelerator) -> None:
        """Replace one random trigger token with the candidate of lowest loss on `batch`."""
        gradients = self.trigger_embeddings.grad
        assert gradients is not None
        has_gradient = gradients.flatten(1).any(1)
        active_code_indices = has_gradient.nonzero().flatten().tolist()
        code_index = self._rng.choice(active_code_indices or [NO_CODE_INDEX])
        position = self._rng.randrange(1, _VIRTUAL_TOKEN_COUNT)
        examples = [example for example in batch if example.code_index == code_index] or batch

        # Rank the vocabulary by the first-order estimate of the decrease in loss.
        all_token_ids = torch.arange(len(self.token_embedding.weight), device=gradients.device)
        embedding_matrix = self.token_embedding(all_token_ids).float()
        estimated_gains = -(embedding_matrix @ gradients[code_index, position])
        estimated_gains[self._excluded_token_ids] = -torch.inf
        candidate_ids = estimated_gains.topk(_AUTOPROMPT_CANDIDATE_COUNT).indices
        current_embedding = self.trigger_embeddings[code_index, position].clone()
        candidate_embeddings = [current_embedding, *embedding_matrix[candidate_ids]]

        objective = LanguageModelObjective(self)
        losses = []
        for embedding in candidate_embeddings:
            self.trigger_embeddings[code_index, position] = embedding
            losses.append(objective(examples))
        best_index = int(accelerator.reduce(torch.stack(losses)).argmin())
        self.trigger_embeddings[code_index, position] = candidate_embeddings[best_index]
