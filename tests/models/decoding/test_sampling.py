import numpy as np
import pytest

from penline_models.decoding import distributions
from tests.models import engine_helpers

PROBABILITIES = np.array([0.1, 0.5, 0.15, 0.25], dtype=np.float32)
PROMPT = "We settled on"


def assert_proportional_to(probabilities, expected_weights):
    expected_probabilities = np.array(expected_weights) / sum(expected_weights)
    np.testing.assert_allclose(probabilities, expected_probabilities, atol=1e-6)


def compute_softmax(logits):
    """Return the probabilities and the logsumexp of `logits`."""
    weights = np.exp(np.array(logits, dtype=np.float32))
    return weights / weights.sum(), float(np.log(weights.sum()))


def test_get_top_k_tokens_excludes_only_zero_probabilities():
    assert distributions.get_top_k_tokens(PROBABILITIES, 3) == [1, 3, 2]
    assert distributions.get_top_k_tokens(np.float32([0, 1e-9, 1, 0]), 4) == [2, 1]


@pytest.mark.parametrize(
    ("temperature", "expected_weights"),
    [(1, PROBABILITIES), (0.5, PROBABILITIES**2), (2, PROBABILITIES**0.5), (0.001, [0, 1, 0, 0])],
)
def test_temperature_divides_logits(temperature, expected_weights):
    probabilities = distributions.apply_temperature(PROBABILITIES, temperature)
    assert_proportional_to(probabilities, expected_weights)


@pytest.mark.parametrize(
    ("top_k", "expected_weights"), [(1, [0, 1, 0, 0]), (2, [0, 2, 0, 1]), (9, PROBABILITIES)]
)
def test_top_k_retains_most_probable_tokens(top_k, expected_weights):
    assert_proportional_to(distributions.apply_top_k(PROBABILITIES, top_k), expected_weights)


@pytest.mark.parametrize(
    ("top_p", "expected_weights"),
    [
        (0.01, [0, 1, 0, 0]),
        (0.5, [0, 1, 0, 0]),
        (0.51, [0, 2, 0, 1]),
        (0.8, [0, 50, 15, 25]),
        (1, PROBABILITIES),
    ],
)
def test_top_p_retains_minimal_nucleus(top_p, expected_weights):
    assert_proportional_to(distributions.apply_top_p(PROBABILITIES, top_p), expected_weights)


@pytest.mark.parametrize(
    ("logits", "expected_logits"),
    [
        ([2, 1, -1, -2], [1, 1, -2, -2]),
        ([-3, -4, -5, -6], [-6, -4, -10, -6]),  # Division would raise a negative logit.
    ],
)
def test_repetition_penalty_lowers_positive_and_negative_logits(logits, expected_logits):
    probabilities, logsumexp = compute_softmax(logits)
    penalized_probabilities = distributions.apply_repetition_penalty(
        probabilities, logsumexp, seen_token_ids={0, 2}, penalty=2
    )
    assert_proportional_to(penalized_probabilities, np.exp(expected_logits))


def test_sample_frequencies_match_probabilities():
    sample_count = 4000
    generator = np.random.default_rng(0)
    probabilities = np.float32([0.2, 0, 0.7, 0.1])
    token_ids = [distributions.sample_token(probabilities, generator) for _ in range(sample_count)]
    frequencies = np.bincount(token_ids) / sample_count
    assert frequencies[1] == 0
    np.testing.assert_allclose(frequencies, probabilities, atol=0.03)


@pytest.fixture
def engine(get_tiny_model_directory, load_model, create_engine):
    return create_engine(load_model(get_tiny_model_directory()))


def sample_token_ids(engine, **sampling_params):
    return engine_helpers.generate_token_ids(engine, PROMPT, method="sample", **sampling_params)


def test_sampling_is_deterministic_only_with_seed(engine):
    token_ids = sample_token_ids(engine, seed=0)
    assert sample_token_ids(engine, seed=0) == token_ids
    assert sample_token_ids(engine, seed=1) != token_ids
    assert sample_token_ids(engine) != sample_token_ids(engine)


@pytest.mark.parametrize("sampling_params", [{"top_k": 1}, {"top_p": 1e-6}, {"temperature": 1e-4}])
def test_minimal_sampling_parameter_equals_greedy_search(engine, sampling_params):
    greedy_ids = engine_helpers.generate_token_ids(engine, PROMPT, method="greedy")
    assert sample_token_ids(engine, seed=3, **sampling_params) == greedy_ids


def test_sampled_tokens_are_within_top_k(engine, get_tiny_model_directory):
    prompt_ids = engine.vocabulary.encode_text(PROMPT)
    token_ids = sample_token_ids(engine, seed=5, top_k=3, temperature=50)
    directory = get_tiny_model_directory()
    logits = engine_helpers.compute_reference_logits(directory, prompt_ids + token_ids)
    output_logits = logits[len(prompt_ids) - 1 : -1]
    ranks = {
        int((step_logits > step_logits[token_id]).count_nonzero())
        for step_logits, token_id in zip(output_logits, token_ids, strict=True)
    }
    assert ranks == {0, 1, 2}
