"""Speculative decoding and candidate pruning reduce computation without changing the output."""

import pytest

from tests.models import engine_helpers
from tests.models.engine_helpers import generate_token_ids

REPEATED_LINE = "red, green, blue, black, white, grey, pink\n"


@pytest.fixture(scope="module")
def model(real_model_name, get_hub_model_directory, load_model):
    return load_model(get_hub_model_directory(real_model_name))


@pytest.mark.parametrize(
    "decoding_params", [{"method": "greedy"}, {"method": "contrastive", "top_k": 4, "alpha": 0.1}]
)
def test_ngram_speculation_halves_forward_passes_on_repeated_text(
    decoding_params, model, create_engine
):
    max_tokens = 16
    batches = []
    engine = create_engine(engine_helpers.instrument_model(model, batches.append))
    prompt = REPEATED_LINE * 4 + "red,"
    token_ids = generate_token_ids(engine, prompt, max_tokens, **decoding_params)
    expected_bytes = (REPEATED_LINE * 3).removeprefix("red,").encode()
    assert expected_bytes.startswith(model.vocabulary.decode_tokens(token_ids))
    assert len(token_ids) == max_tokens
    assert len(batches) <= max_tokens // 2


@pytest.mark.parametrize(("top_k", "alpha"), [(1, 0), (4, 0.05), (4, 0.3), (6, 0.6), (3, 1)])
@pytest.mark.parametrize("prompt", ["We settled on a rule", "one two one two one two one"])
def test_contrastive_search_matches_unoptimized_reference(
    prompt, top_k, alpha, get_tiny_model_directory, load_model, create_engine
):
    max_tokens = 40
    # Large weights give low-entropy distributions, which trigger pruning and speculation.
    directory = get_tiny_model_directory(initializer_range=0.5)
    engine = create_engine(load_model(directory))
    prompt_ids = engine.vocabulary.encode_text(prompt)
    end_ids = engine.vocabulary.special_tokens.end_ids
    expected_ids = engine_helpers.run_reference_contrastive_search(
        directory, prompt_ids, max_tokens, top_k, alpha, end_ids
    )
    assert generate_token_ids(engine, prompt, max_tokens, top_k=top_k, alpha=alpha) == expected_ids


def test_contrastive_search_prunes_dominated_candidates(model, create_engine):
    prompt = "The capital of the United States of"
    top_k = 8
    batches = []
    engine = create_engine(engine_helpers.instrument_model(model, batches.append))
    token_ids = generate_token_ids(engine, prompt, 8, top_k=top_k, alpha=0.1)
    total_row_count = sum(len(batch.token_ids) for batch in batches)
    candidate_row_count = total_row_count - len(model.vocabulary.encode_text(prompt))
    unpruned_row_count = top_k * len(token_ids)
    assert candidate_row_count < unpruned_row_count * 3 // 4
