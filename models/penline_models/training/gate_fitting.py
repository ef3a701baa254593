"""Fits the gate that mixes a voice's n-gram experts with the language model."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from penline_models.engine.adapters import BranchConfig
from penline_models.engine.token_tree import ADJUSTMENT_CONTEXT_TOKENS
from penline_models.steering.ngram_model import (
    DEFAULT_GATE,
    NGRAM_ORDERS,
    NgramModel,
    compute_gate_features,
)
from penline_models.training.keystroke_estimator import KeystrokeEstimator, TokenizedPassage
from penline_models.training.lbfgs import minimize_loss

_PRIOR_PENALTY_WEIGHT = 2.0
_MASKED_LOGIT = -1e9
_MAX_LBFGS_ITERATIONS = 50


def fit_gate(
    ngram_model: NgramModel,
    estimator: KeystrokeEstimator,
    passages: list[TokenizedPassage],
    branch_config: BranchConfig,
) -> NDArray[np.float64]:
    """Return the maximum-likelihood gate for `passages`, L2-regularized toward `DEFAULT_GATE`."""
    features, target_probabilities = _collect_gate_inputs(
        ngram_model, estimator, passages, branch_config
    )
    default_gate = torch.tensor(DEFAULT_GATE, dtype=torch.float64)
    if len(features) == 0:
        return default_gate.numpy()
    gate = default_gate.clone().requires_grad_()

    def compute_loss() -> Tensor:
        # Column 0 is the language model, whose logit is fixed at 0.
        logits = F.pad(features @ gate, (1, 0))
        mixture_weights = logits.masked_fill(target_probabilities.isnan(), _MASKED_LOGIT).softmax(1)
        likelihoods = (mixture_weights * target_probabilities.nan_to_num()).sum(1) + 1e-12
        penalty = _PRIOR_PENALTY_WEIGHT * (gate - default_gate).square().sum()
        return penalty - likelihoods.log().sum()

    minimize_loss(compute_loss, [gate], _MAX_LBFGS_ITERATIONS)
    return gate.detach().numpy()


def _collect_gate_inputs(
    ngram_model: NgramModel,
    estimator: KeystrokeEstimator,
    passages: list[TokenizedPassage],
    branch_config: BranchConfig,
) -> tuple[Tensor, Tensor]:
    """Return the gate features and target probabilities of each token that has an expert.

    The features are [token_count, order_count, gate_size]. The probabilities are
    [token_count, 1 + order_count]: the language model's, then each expert's, or NaN if absent.
    """
    feature_rows = []
    probability_rows = []
    for passage in passages:
        for node, target_id in estimator.iter_predictions(passage, branch_config):
            context_ids = passage.token_ids[: node.depth][-ADJUSTMENT_CONTEXT_TOKENS:]
            experts = ngram_model.get_experts(context_ids[::-1])
            if not experts:
                continue
            model_probabilities = node.get_probabilities()
            missing_expert_count = len(NGRAM_ORDERS) - len(experts)
            features = compute_gate_features(experts, model_probabilities)
            feature_rows.append(np.pad(features, ((0, missing_expert_count), (0, 0))))
            probabilities = [float(model_probabilities[target_id])]
            for expert in experts:
                probabilities.append(
                    float(expert.probabilities[expert.token_ids == target_id].sum())
                )
            probability_rows.append(probabilities + [np.nan] * missing_expert_count)
    return torch.tensor(np.array(feature_rows)), torch.tensor(np.array(probability_rows))
