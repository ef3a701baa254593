"""In float32, every decoding strategy generates the same token ids as transformers.

contrastive_reference.jsonl contains the output of transformers 4.55.4, because version 5 has no
contrastive search.
"""

import functools
import json
from pathlib import Path

import pytest
import torch

from tests.models.engine_helpers import generate_token_ids, load_reference_model

REFERENCE_PATH = Path(__file__).with_name("contrastive_reference.jsonl")
CONTRASTIVE_CASES = [json.loads(line) for line in REFERENCE_PATH.read_text("utf-8").splitlines()]
PROMPT = "The first problem was"


@pytest.fixture(scope="module")
def load_hub_model(get_hub_model_directory, load_model):
    """Return a function that loads a model by name, and caches only the last one."""
    return functools.lru_cache(1)(
        lambda model_name: load_model(get_hub_model_directory(model_name))
    )


def generate_reference_ids(model_directory, vocabulary, max_tokens, **generation_options):
    """Return the token ids that transformers generates after `PROMPT`."""
    prompt_ids = vocabulary.special_tokens.start_ids + vocabulary.encode_text(PROMPT)
    output_ids = load_reference_model(model_directory).generate(
        torch.tensor([prompt_ids]), max_new_tokens=max_tokens, do_sample=False, **generation_options
    )
    return output_ids[0, len(prompt_ids) :].tolist()


@pytest.mark.parametrize(
    "case", CONTRASTIVE_CASES, ids=lambda case: f"{case['model']} {case['prompt'][:14]}"
)
def test_contrastive_search_matches_recorded_output(case, load_hub_model, create_engine):
    model = load_hub_model(case["model"])
    params = {"method": "contrastive", "top_k": case["top_k"], "alpha": case["alpha"]}
    engine = create_engine(model)
    token_ids = generate_token_ids(engine, case["prompt"], case["max_new_tokens"], **params)
    assert token_ids == case["token_ids"]
    assert model.vocabulary.decode_tokens(token_ids).decode() == case["text"]


@pytest.mark.parametrize(("method", "beam_count"), [("greedy", 1), ("beam", 3)])
def test_pretrained_model_matches_transformers(
    method, beam_count, real_model_name, load_hub_model, get_hub_model_directory, create_engine
):
    directory = get_hub_model_directory(real_model_name)
    engine = create_engine(load_hub_model(real_model_name))
    expected_ids = generate_reference_ids(directory, engine.vocabulary, 12, num_beams=beam_count)
    assert generate_token_ids(engine, PROMPT, 12, method=method, top_k=beam_count) == expected_ids


@pytest.mark.parametrize(("method", "beam_count"), [("greedy", 1), ("beam", 2), ("beam", 5)])
@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gpt2", "gemma", "hybrid"])
def test_architecture_matches_transformers(
    architecture, method, beam_count, get_tiny_model_directory, load_model, create_engine
):
    directory = get_tiny_model_directory(architecture)
    engine = create_engine(load_model(directory))
    expected_ids = generate_reference_ids(directory, engine.vocabulary, 16, num_beams=beam_count)
    assert generate_token_ids(engine, PROMPT, 16, method=method, top_k=beam_count) == expected_ids


@pytest.mark.parametrize("end_position", [1, 4, 9])
def test_beam_search_with_early_end_token_matches_transformers(
    end_position, get_tiny_model_directory, load_model, create_engine
):
    baseline_engine = create_engine(load_model(get_tiny_model_directory("qwen3")))
    baseline_ids = generate_token_ids(baseline_engine, PROMPT, 16, method="beam", top_k=3)
    directory = get_tiny_model_directory("qwen3", eos_token_id=baseline_ids[end_position])
    engine = create_engine(load_model(directory))
    expected_ids = generate_reference_ids(directory, engine.vocabulary, 16, num_beams=3)
    assert generate_token_ids(engine, PROMPT, 16, method="beam", top_k=3) == expected_ids


def test_repetition_penalty_matches_transformers(
    get_tiny_model_directory, load_model, create_engine
):
    directory = get_tiny_model_directory()
    engine = create_engine(load_model(directory))
    expected_ids = generate_reference_ids(directory, engine.vocabulary, 60, repetition_penalty=1.2)
    token_ids = generate_token_ids(engine, PROMPT, 60, method="greedy", repeat_penalty=1.2)
    assert token_ids == expected_ids
    assert token_ids != generate_token_ids(engine, PROMPT, 60, method="greedy")
