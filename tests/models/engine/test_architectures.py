"""Each architecture selects the expected runner and reproduces the results of transformers."""

import numpy as np
import pytest
import torch
import transformers

from penline_models.api import ContinueRequest, CursorContext, SuggestRequest
from penline_models.engine.forward_batch import ForwardBatch
from tests.models import engine_helpers, tiny_models

ARCHITECTURES_BY_RUNNER = {
    "FusedRunner": ["llama", "qwen2", "qwen3"],
    "GeneralRunner": ["gpt2", "mistral", "gemma", "ctrl"],
    "SequentialRunner": ["hybrid", "recurrent", "alibi"],
}
PROMPT = "Last spring we moved forty years of records"
MAX_TOKENS = 8
parametrize_architectures = pytest.mark.parametrize("architecture", tiny_models.ARCHITECTURES)


def create_rope_config(rope_type, **parameters):
    return {"rope_parameters": {"rope_type": rope_type, "rope_theta": 5000.0, **parameters}}


def assert_logits_match_reference(model_directory, model):
    token_ids = model.vocabulary.encode_text(tiny_models.SAMPLE_TEXT)[:60]
    with torch.inference_mode():
        cache = model.runner.create_cache(slot_count=64)
        _, actual = cache.run_batch(ForwardBatch.from_sequence(token_ids))
    expected = engine_helpers.compute_reference_logits(model_directory, token_ids)
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=1e-4)


@parametrize_architectures
def test_logits_match_transformers(architecture, get_tiny_model_directory, load_model):
    model_directory = get_tiny_model_directory(architecture)
    model = load_model(model_directory)
    assert architecture in ARCHITECTURES_BY_RUNNER[type(model.runner).__name__]
    assert_logits_match_reference(model_directory, model)


ROPE_SCALING = {"factor": 4.0, "original_max_position_embeddings": 512}
LLAMA_FAMILY_VARIANTS = {
    "untied embeddings": ("llama", {"tie_word_embeddings": False}, "FusedRunner"),
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True}, "FusedRunner"),
    "multi-head attention": ("llama", {"num_key_value_heads": 4}, "FusedRunner"),
    "explicit head_dim": ("llama", {"head_dim": 32}, "FusedRunner"),
    "linear rope": ("llama", create_rope_config("linear", factor=2.0), "FusedRunner"),
    "yarn rope": ("qwen2", create_rope_config("yarn", **ROPE_SCALING), "FusedRunner"),
    "llama3 rope": (
        "llama",
        create_rope_config("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **ROPE_SCALING),
        "FusedRunner",
    ),
    "large sliding window": ("mistral", {"sliding_window": 4096}, "FusedRunner"),
    "dynamic rope": ("llama", create_rope_config("dynamic", factor=2.0), "GeneralRunner"),
    "gelu": ("llama", {"hidden_act": "gelu"}, "GeneralRunner"),
}


@pytest.mark.parametrize("variant_name", LLAMA_FAMILY_VARIANTS)
def test_llama_family_variant_matches_transformers(variant_name, tmp_path, load_model):
    architecture, config_overrides, expected_runner_name = LLAMA_FAMILY_VARIANTS[variant_name]
    model = load_model(tiny_models.build_tiny_model(tmp_path, architecture, **config_overrides))
    assert type(model.runner).__name__ == expected_runner_name
    assert_logits_match_reference(tmp_path, model)


def test_sharded_checkpoint_matches_transformers(tmp_path, load_model):
    unsharded_directory = tiny_models.build_tiny_model(tmp_path / "unsharded")
    model = transformers.AutoModelForCausalLM.from_pretrained(unsharded_directory)
    sharded_directory = tiny_models.build_tiny_model(tmp_path / "sharded")
    (sharded_directory / "model.safetensors").unlink()
    model.save_pretrained(sharded_directory, max_shard_size="100KB")
    assert len(list(sharded_directory.glob("model-*.safetensors"))) > 1
    assert_logits_match_reference(sharded_directory, load_model(sharded_directory))


@parametrize_architectures
def test_decoding_methods_match_references(
    architecture, get_tiny_model_directory, load_model, create_engine
):
    model_directory = get_tiny_model_directory(architecture)
    model = load_model(model_directory)
    engine = create_engine(model)
    prompt_ids = model.vocabulary.encode_text(PROMPT)
    end_ids = model.vocabulary.special_tokens.end_ids

    def generate_tokens(**decoding_params):
        return engine_helpers.generate_token_ids(engine, PROMPT, MAX_TOKENS, **decoding_params)

    expected_greedy_ids = engine_helpers.run_reference_contrastive_search(
        model_directory, prompt_ids, MAX_TOKENS, top_k=1, alpha=0, end_ids=end_ids
    )
    assert generate_tokens(method="greedy") == expected_greedy_ids

    expected_contrastive_ids = engine_helpers.run_reference_contrastive_search(
        model_directory, prompt_ids, MAX_TOKENS, top_k=4, alpha=0.6, end_ids=end_ids
    )
    assert generate_tokens(method="contrastive") == expected_contrastive_ids

    expected_beam_ids = engine_helpers.run_reference_beam_search(
        model_directory, prompt_ids, MAX_TOKENS, beam_count=3
    )
    assert generate_tokens(method="beam", top_k=3) == expected_beam_ids

    sampling_params = {"seed": 1, "top_p": 0.9, "repeat_penalty": 1.2}
    expected_sampled_ids = engine_helpers.run_reference_sampling(
        model_directory, prompt_ids, MAX_TOKENS, end_ids=end_ids, **sampling_params
    )
    assert generate_tokens(method="sample", **sampling_params) == expected_sampled_ids


@parametrize_architectures
def test_engine_serves_suggest_prepare_and_continue_requests(
    architecture, get_tiny_model_directory, load_model, create_engine
):
    engine = create_engine(load_model(get_tiny_model_directory(architecture)))
    context = CursorContext(before="We settled on a ru")
    suggest_request = SuggestRequest(context=context, eagerness="eager")
    assert all(0 < chunk.probability <= 1 for chunk in engine.suggest_text(suggest_request))
    engine.prepare_context(suggest_request, True)
    continue_request = ContinueRequest(context=context, max_tokens=6)
    assert any(chunk.text for chunk in engine.continue_text(continue_request))


@pytest.mark.parametrize("architecture", ["qwen3", "gemma", "hybrid"])
def test_bfloat16_approximates_float32(architecture, get_tiny_model_directory, load_model):
    model_directory = get_tiny_model_directory(architecture)
    float32_model = load_model(model_directory, "float32")
    bfloat16_model = load_model(model_directory, "bfloat16")
    assert type(bfloat16_model.runner) is type(float32_model.runner)
    token_ids = float32_model.vocabulary.encode_text(tiny_models.SAMPLE_TEXT)[:40]
    expected = engine_helpers.compute_distributions(float32_model, token_ids)
    actual = engine_helpers.compute_distributions(bfloat16_model, token_ids)
    assert not np.array_equal(expected, actual)
    assert engine_helpers.compute_mean_kl(expected, actual) < 0.01
