"""Static-shape forward passes. The CPU runs the same padding code, without graph capture."""

import numpy as np
import pytest
import torch

from penline_models.engine import cuda_graphs
from penline_models.engine.adapters import BASE_MODEL_CONFIG, BranchConfig, ModuleAdapter
from penline_models.engine.forward_batch import ForwardBatch
from penline_models.engine.token_tree import NoPreemption, TokenTree
from tests.models import engine_helpers, tiny_models

MAX_KL_DIVERGENCE = 0.02
PREFIX_LENGTHS_AND_BRANCH_COUNTS = [
    (1, 1),
    (40, 3),
    (41, 4),
    (42, 5),
    (509, 2),
    (510, 17),
    (600, 1),
]
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def run_mixed_shape_batches(model):
    """Run batches of many shapes twice each, interleaved, and return their distributions."""
    token_ids = model.vocabulary.encode_text(tiny_models.SAMPLE_TEXT * 2)
    tree = TokenTree(model.runner, 700, NoPreemption())
    distributions = []
    for prefix_length, branch_count in PREFIX_LENGTHS_AND_BRANCH_COUNTS * 2:
        prefix_node = tree.root.get_descendant(token_ids[:prefix_length])
        first_token_id = len(distributions) + 1
        nodes = [prefix_node.get_child(first_token_id + offset) for offset in range(branch_count)]
        tree.expand_nodes(nodes)
        distributions += [node.get_probabilities().copy() for node in nodes]
    return np.stack(distributions)


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
def test_static_buffers_match_eager_mode(architecture, get_tiny_model_directory, load_model):
    model_directory = get_tiny_model_directory(architecture)
    eager_model = load_model(model_directory)
    eager_model.runner.uses_static_buffers = False
    static_model = load_model(model_directory)
    static_model.runner.uses_static_buffers = True
    actual = run_mixed_shape_batches(static_model)
    expected = run_mixed_shape_batches(eager_model)
    np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=1e-7)


@pytest.mark.parametrize("max_bucket_count", [48, 2])
def test_static_buffers_preserve_adapter_row_masks(
    max_bucket_count, get_tiny_model_directory, load_model, monkeypatch
):
    monkeypatch.setattr(cuda_graphs, "_MAX_BUCKET_COUNT", max_bucket_count)
    runner = load_model(get_tiny_model_directory()).runner
    generator = torch.Generator().manual_seed(0)

    def create_random_branch_config():
        module_adapter = ModuleAdapter(bias=torch.randn(64, generator=generator))
        return BranchConfig(runner.create_adapter({"model.norm": module_adapter}))

    first_config = create_random_branch_config()
    second_config = create_random_branch_config()
    configs_by_batch = [
        [first_config],
        [second_config],
        [BASE_MODEL_CONFIG],
        [first_config, BASE_MODEL_CONFIG],
        [BASE_MODEL_CONFIG, first_config],
        [first_config, second_config],
        [second_config, first_config],
    ] * 2

    def run_batches(uses_static_buffers):
        runner.uses_static_buffers = uses_static_buffers
        tree = TokenTree(runner, 64, NoPreemption())
        distributions = []
        for token_id, branch_configs in enumerate(configs_by_batch):
            nodes = [tree.get_branch_root(config).get_child(token_id) for config in branch_configs]
            tree.expand_nodes(nodes)
            distributions += [node.get_probabilities() for node in nodes]
        return distributions

    actual = run_batches(uses_static_buffers=True)
    expected = run_batches(uses_static_buffers=False)
    np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=1e-7)


@torch.inference_mode()
def test_batches_share_buckets_without_overwriting_outputs(get_tiny_model_directory, load_model):
    model_directory = get_tiny_model_directory()
    runner = load_model(model_directory).runner
    runner.uses_static_buffers = True
    cache = runner.create_cache(slot_count=64)
    sequences = [list(range(length, 2 * length)) for length in range(1, 17)]
    outputs = [cache.run_batch(ForwardBatch.from_sequence(token_ids)) for token_ids in sequences]
    for token_ids, (_, logits) in zip(sequences, outputs, strict=True):
        expected = engine_helpers.compute_reference_logits(model_directory, token_ids)
        torch.testing.assert_close(logits.cpu(), expected, atol=2e-4, rtol=1e-4)
    assert len(cache.static_buffers.buckets) == 2


@requires_cuda
@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gpt2", "gemma", "hybrid"])
def test_cuda_half_precision_approximates_cpu_float32(
    architecture, precision, get_tiny_model_directory, load_model
):
    model_directory = get_tiny_model_directory(architecture)
    expected = run_mixed_shape_batches(load_model(model_directory, device="cpu"))
    actual = run_mixed_shape_batches(load_model(model_directory, precision, "cuda"))
    assert engine_helpers.compute_mean_kl(expected, actual) < MAX_KL_DIVERGENCE


@requires_cuda
@torch.inference_mode()
def test_captured_graphs_replay_without_calling_forward(
    get_tiny_model_directory, load_model, monkeypatch
):
    model_directory = get_tiny_model_directory()
    runner = load_model(model_directory, "float16", "cuda").runner
    cache = runner.create_cache(slot_count=64)
    cache.run_batch(ForwardBatch.from_sequence([1, 2, 3]))
    cache.run_batch(ForwardBatch.from_sequence(list(range(12))))
    assert all(bucket.capture for bucket in cache.static_buffers.buckets.values())
    monkeypatch.setattr(runner, "forward", lambda *_: pytest.fail("the batch ran in eager mode"))
    for token_ids in ([9, 8, 7, 6], list(range(20, 30)), [5]):
        _, logits = cache.run_batch(ForwardBatch.from_sequence(token_ids))
        expected = engine_helpers.compute_reference_logits(model_directory, token_ids)
        torch.testing.assert_close(logits.float().cpu(), expected, atol=0.05, rtol=0.05)


@pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no MPS device")
@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_mps_default_precision_approximates_float32(
    architecture, get_tiny_model_directory, load_model
):
    model_directory = get_tiny_model_directory(architecture)
    expected = run_mixed_shape_batches(load_model(model_directory))
    actual = run_mixed_shape_batches(load_model(model_directory, "auto", "mps"))
    assert engine_helpers.compute_mean_kl(expected, actual) < MAX_KL_DIVERGENCE
