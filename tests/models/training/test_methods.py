"""Parity between each tuning method in training and its exported tensors on both runners."""

import itertools

import numpy as np
import pytest
import torch

from penline_models.engine import hardware
from penline_models.engine.adapters import BASE_MODEL_CONFIG, BranchConfig, parse_module_adapters
from penline_models.engine.token_tree import NoPreemption, TokenTree
from penline_models.training.batches import NO_CODE_INDEX, Example
from penline_models.training.methods import create_tuning_module
from penline_models.training.objectives import LanguageModelObjective, compute_pairwise_similarities
from penline_models.training.trainable_model import TrainableModel
from tests.models import engine_helpers, training_helpers

TOKEN_IDS = [5, 80, 300, 41, 7, 120]
CODE_NAMES = ["a", "b"]
CODE_INDEX = 2
SIMCTG_MARGIN = 0.5


@pytest.fixture(autouse=True)
def disable_bfloat16(monkeypatch):
    monkeypatch.setattr(
        "penline_models.training.trainable_model._has_native_bfloat16", lambda device: False
    )


def load_tuning_module(model_directory, method):
    load_plan = hardware.create_load_plan(training_helpers.create_model_config(model_directory))
    trainable_model = TrainableModel(load_plan, torch.device("cpu"), on_update=print)
    trainable_model.load_weights()
    return create_tuning_module(method, trainable_model, CODE_NAMES).eval()


@pytest.mark.parametrize("method", ["lora", "bitfit", "prefix", "prompt", "autoprompt"])
@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gpt2"])
def test_engine_matches_tuning_module(get_tiny_model_directory, load_model, architecture, method):
    model_directory = get_tiny_model_directory(architecture)
    tuning_module = load_tuning_module(model_directory, method)
    runner = load_model(model_directory).runner
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in tuning_module.parameters():
            if parameter.requires_grad:
                parameter.add_(0.05 * torch.randn_like(parameter))
        logits, _ = tuning_module(torch.tensor([TOKEN_IDS]), torch.tensor([CODE_INDEX]))
        tensors = {name: tensor.detach() for name, tensor in tuning_module.export_tensors().items()}
    expected_probabilities = logits[0, -1].softmax(0).numpy()
    if "prefixes" in tensors:
        branch_config = BranchConfig(prefix=tensors["prefixes"][CODE_INDEX])
    else:
        branch_config = BranchConfig(runner.create_adapter(parse_module_adapters(tensors)))

    tree = TokenTree(runner, 64, NoPreemption())
    # Both branches share a forward pass. The second iteration runs after their slots are evicted.
    for _ in range(2):
        tuned_node = tree.get_branch_root(branch_config).get_descendant(TOKEN_IDS)
        base_node = tree.get_branch_root(BASE_MODEL_CONFIG).get_descendant(TOKEN_IDS)
        tree.expand_nodes([tuned_node, base_node])
        np.testing.assert_allclose(
            tuned_node.get_probabilities(), expected_probabilities, rtol=5e-3, atol=1e-7
        )
        engine_helpers.assert_matches_reference(model_directory, base_node)
        kl_from_base = engine_helpers.compute_mean_kl(
            expected_probabilities[None], base_node.get_probabilities()[None]
        )
        assert kl_from_base > 1e-3
        tree.expand_nodes([tree.root.get_descendant(range(100, 160))])


def test_simctg_adds_mean_hinge_loss_over_token_pairs(get_tiny_model_directory):
    tuning_module = load_tuning_module(get_tiny_model_directory("gpt2"), "full")
    examples = [Example([], [9] * 5), Example([], [9, 4])]
    hinge_losses = []
    for example in examples:
        token_ids = torch.tensor([example.target_ids])
        _, hidden_states = tuning_module(token_ids, torch.tensor([NO_CODE_INDEX]))
        for first_state, second_state in itertools.permutations(hidden_states[0], 2):
            similarity = torch.cosine_similarity(first_state, second_state, 0).item()
            hinge_losses.append(max(0, SIMCTG_MARGIN - 1 + similarity))

    total_loss = LanguageModelObjective(tuning_module, use_simctg=True)(examples)
    likelihood_loss = LanguageModelObjective(tuning_module)(examples)

    contrastive_loss = (total_loss - likelihood_loss).item()
    assert contrastive_loss == pytest.approx(np.mean(hinge_losses), abs=1e-5)
    assert contrastive_loss > 0


def test_pairwise_similarities_exclude_padding():
    token_mask = torch.tensor([[True, True, False]])

    assert compute_pairwise_similarities(torch.ones(1, 3, 4), token_mask).tolist() == [1, 1]
