"""The language modeling loss, with an optional SimCTG contrastive term (Su et al. 2022)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from penline_models.training.batches import Example, PaddedBatch, pad_examples
from penline_models.training.weight_tuning import TuningModule

_SIMCTG_MARGIN = 0.5
_IGNORE_INDEX = -100


class LanguageModelObjective(nn.Module):
    def __init__(self, tuning_module: TuningModule, use_simctg: bool = False) -> None:
        super().__init__()
        self.tuning_module = tuning_module
        self._use_simctg = use_simctg

    def forward(self, examples: list[Example]) -> Tensor:
        batch = pad_examples(examples, self.tuning_module.trainable_model.device)
        logits, hidden_states = self.tuning_module(batch.token_ids, batch.code_indices)
        loss = compute_cross_entropy(logits, batch)
        if self._use_simctg:
            pairwise_similarities = compute_pairwise_similarities(hidden_states, batch.loss_mask)
            hinge_losses = F.relu(_SIMCTG_MARGIN - 1 + pairwise_similarities)
            loss = loss + hinge_losses.sum() / max(len(hinge_losses), 1)
        return loss


def compute_cross_entropy(logits: Tensor, batch: PaddedBatch) -> Tensor:
    """Return the mean next-token cross-entropy over the tokens in `batch.loss_mask`."""
    labels = batch.token_ids.masked_fill(~batch.loss_mask, _IGNORE_INDEX)
    # Shift the labels, because shifting `logits` would copy a large tensor.
    labels = F.pad(labels[:, 1:], (0, 1), value=_IGNORE_INDEX)
    total_loss = F.cross_entropy(
        logits.flatten(0, 1).float(), labels.flatten(), ignore_index=_IGNORE_INDEX, reduction="sum"
    )
    label_count = (labels != _IGNORE_INDEX).count_nonzero()
    return total_loss / label_count.clamp_min(1)


def compute_pairwise_similarities(hidden_states: Tensor, token_mask: Tensor) -> Tensor:
    """Return the cosine similarity of each ordered pair of distinct tokens in the same sequence.

    `hidden_states` is [batch, length, hidden_size]. `token_mask` is [batch, length] and selects
    the tokens to compare. The result is one-dimensional.
    """
    normalized_states = F.normalize(hidden_states.float(), dim=2)
    off_diagonal_mask = ~torch.eye(token_mask.shape[1], dtype=torch.bool, device=token_mask.device)
    pair_mask = token_mask[:, :, None] & token_mask[:, None] & off_diagonal_mask
    return (normalized_states @ normalized_states.mT)[pair_mask]
