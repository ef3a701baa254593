"""Context-Tuning's soft prompts (Tang et al. 2022), for both training and inference."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForMaskedLM, AutoTokenizer

from penline_models.engine.adapters import FIRST_SOFT_TOKEN_ID

MASK_COUNT = 6
"""The number of soft tokens on each side of a title. Stored packs depend on this value."""
INVERSE_PROMPT_COUNT = 4
"""The number of soft tokens on each side of a text. Stored packs depend on this value."""
_MAX_TITLE_TOKENS = 64

SoftTokenRanges = tuple[range, range]
"""The IDs of the soft tokens to the left and to the right of a title or a text."""


class ContextualPrompts(nn.Module):
    """Computes a title's soft prompt with a masked language model.

    The attribute names `projection` and `inverse` are tensor keys in stored packs.
    """

    def __init__(self, encoder_directory: Path, hidden_size: int) -> None:
        super().__init__()
        load_options = {"local_files_only": True, "trust_remote_code": False}
        self.tokenizer = AutoTokenizer.from_pretrained(encoder_directory, **load_options)
        self.encoder: Any = AutoModelForMaskedLM.from_pretrained(
            encoder_directory, dtype=torch.float32, use_safetensors=True, **load_options
        )
        self.projection = nn.Linear(self.encoder.get_input_embeddings().embedding_dim, hidden_size)
        self.inverse = nn.Parameter(torch.zeros(2 * INVERSE_PROMPT_COUNT, hidden_size))

    def compute_soft_embeddings(self, titles: Sequence[str]) -> Tensor:
        """Return the embeddings that the IDs from `get_soft_token_ranges` index.

        The shape is `(2 * MASK_COUNT * len(titles) + 2 * INVERSE_PROMPT_COUNT, hidden_size)`.
        """
        tokenizer = self.tokenizer
        left_ids = [tokenizer.cls_token_id] + [tokenizer.mask_token_id] * MASK_COUNT
        right_ids = [tokenizer.mask_token_id] * MASK_COUNT + [tokenizer.sep_token_id]
        encoding = tokenizer(list(titles), add_special_tokens=False, split_special_tokens=True)
        input_ids = [
            left_ids + title_ids[:_MAX_TITLE_TOKENS] + right_ids for title_ids in encoding.input_ids
        ]
        batch = tokenizer.pad({"input_ids": input_ids}, return_tensors="pt").to(self.inverse.device)
        mask_logits = self.encoder(**batch).logits[batch["input_ids"] == tokenizer.mask_token_id]
        # Semantic mapping replaces each mask with the expected embedding of its prediction.
        mask_embeddings = mask_logits.softmax(1) @ self.encoder.get_input_embeddings().weight
        return torch.cat([self.projection(mask_embeddings), self.inverse])

    @staticmethod
    def get_soft_token_ranges(
        title_index: int, title_count: int
    ) -> tuple[SoftTokenRanges, SoftTokenRanges]:
        """Return the soft token IDs around the title at `title_index`, and around any text."""
        title_start_id = FIRST_SOFT_TOKEN_ID + 2 * MASK_COUNT * title_index
        inverse_start_id = FIRST_SOFT_TOKEN_ID + 2 * MASK_COUNT * title_count
        return (
            _create_range_pair(title_start_id, MASK_COUNT),
            _create_range_pair(inverse_start_id, INVERSE_PROMPT_COUNT),
        )

    def get_stored_tensors(self) -> dict[str, Tensor]:
        """Return the state dict without the encoder, which a pack stores as a separate model."""
        return {
            name: tensor
            for name, tensor in self.state_dict().items()
            if not name.startswith("encoder.")
        }


def _create_range_pair(start_id: int, length: int) -> SoftTokenRanges:
    return range(start_id, start_id + length), range(start_id + length, start_id + 2 * length)
