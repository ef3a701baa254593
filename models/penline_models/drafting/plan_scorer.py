"""Plan scorers (Hua et al. 2021), which weight the items' next-token distributions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from penline_models.drafting.coverage_state import CoverageState
from penline_models.engine.token_tree import Node, TokenTree

Scores = NDArray[np.float64]

_INTERMEDIATE_SIZE = 128
_OUT_OF_ORDER_PENALTY_NATS = 2.0
_TARGET_SENTENCE_WORDS = 9
"""At this length, ending the sentence and starting the next item have the same prior."""
_WORDS_PER_NAT = 3


class ItemBranch(NamedTuple):
    """The branch of the token tree that is conditioned on one outline item."""

    item_index: int
    prompt_node: Node
    """The last node of the item's prompt."""
    item_token_count: int = 1
    """The number of tokens at the end of the prompt that represent the item."""


@dataclass(frozen=True)
class PlanStep:
    """A decoding step between two items. Inside an item, its branch has all the weight."""

    tree: TokenTree
    branches: Sequence[ItemBranch]
    """The completed item, if the sentence can end with it, then the items that can follow."""
    nodes: Sequence[Node]
    """The current node of each branch."""
    log_likelihoods: Scores
    """The log-likelihood of the tokens since the last key, under each branch."""
    coverage: CoverageState


PlanScorer = Callable[[PlanStep], Scores]


def score_by_likelihood(step: PlanStep) -> Scores:
    """Return each branch's unnormalised log-posterior. The prior favours outline order."""
    ranks = np.arange(len(step.branches), dtype=np.float64)
    can_end_sentence = step.branches[0].item_index in step.coverage.item_indices
    if can_end_sentence:
        log_priors = -_OUT_OF_ORDER_PENALTY_NATS * (ranks - 1)
        log_priors[0] = (step.coverage.word_count - _TARGET_SENTENCE_WORDS) / _WORDS_PER_NAT
    else:
        log_priors = -_OUT_OF_ORDER_PENALTY_NATS * ranks
    scores: Scores = log_priors + step.log_likelihoods
    return scores


class PlanNetwork(nn.Module):
    """Computes `W_o tanh(W_d [h_i; s_t])` from L2-normalised hidden states.

    The attribute names `mixing` and `output` are tensor keys in stored packs.
    """

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.mixing = nn.Linear(2 * hidden_size, _INTERMEDIATE_SIZE)
        self.output = nn.Linear(_INTERMEDIATE_SIZE, 1, bias=False)
        self._input_scale = hidden_size**0.5

    def forward(self, item_states: Tensor, decoder_states: Tensor) -> Tensor:
        """Return one score for each row of `decoder_states`, to which `item_states` broadcasts."""
        features = torch.cat([item_states.expand_as(decoder_states), decoder_states], -1)
        scores: Tensor = self.output(self.mixing(features * self._input_scale).tanh())[..., 0]
        return scores

    @torch.inference_mode()
    def score_items(self, step: PlanStep) -> Scores:
        item_states = torch.stack(
            [
                step.tree.compute_mean_hidden_state(branch.prompt_node, branch.item_token_count)
                for branch in step.branches
            ]
        )
        decoder_states = torch.stack(
            [step.tree.compute_mean_hidden_state(node, 1) for node in step.nodes]
        )
        scores: Scores = self(item_states.cpu(), decoder_states.cpu()).double().numpy()
        return scores
