"""Logits processors and stopping criteria on small distributions, without a model."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from penline_models.decoding import distributions, processors, stopping
from penline_models.decoding.detokenizer import Detokenizer
from penline_models.decoding.guidance import GuidanceTerm, apply_guidance
from penline_models.decoding.hypothesis import Hypothesis
from penline_models.decoding.pipeline import DecodingPipeline
from penline_models.engine.vocabulary import SpecialTokens, Vocabulary

TOKENS = [b"<end>", b" a", b" and", b"nd", b"\n", b" ", b"."]
END_ID = 0
VOCABULARY = Vocabulary(
    None, TOKENS, SpecialTokens([END_ID], [], [END_ID], END_ID, [], len(TOKENS))
)


def create_distribution(weights_by_token):
    weights = np.array([weights_by_token.get(token, 0) for token in TOKENS], dtype=np.float32)
    return weights / weights.sum()


def create_node(weights_by_token):
    return SimpleNamespace(get_probabilities=lambda: create_distribution(weights_by_token))


def create_hypothesis(*tokens, node=None, probability=1.0):
    token_ids = tuple(map(TOKENS.index, tokens))
    return Hypothesis(node, token_ids=token_ids, log_probability=math.log(probability))


def get_allowed_tokens(processor, hypothesis, top_token=b"."):
    """Apply `processor` to a distribution that is uniform except for `top_token`."""
    probabilities = create_distribution(dict.fromkeys(TOKENS, 1) | {top_token: 2})
    probabilities.flags.writeable = False
    return {TOKENS[token_id] for token_id in np.flatnonzero(processor(hypothesis, probabilities))}


def get_masked_tokens(processor, hypothesis, top_token=b"."):
    return set(TOKENS) - get_allowed_tokens(processor, hypothesis, top_token)


def test_token_healing_constrains_only_first_token():
    processor = processors.TokenHealingProcessor(VOCABULARY, b" a")
    assert get_allowed_tokens(processor, create_hypothesis(), b" and") == {b" a", b" and"}
    assert not get_masked_tokens(processor, create_hypothesis(b" a"))


def test_token_healing_forces_typed_word_if_most_probable():
    processor = processors.TokenHealingProcessor(VOCABULARY, b" a")
    assert get_allowed_tokens(processor, create_hypothesis(), b" a") == {b" a"}


def test_leading_newline_is_masked_only_at_first_token():
    processor = processors.LeadingNewlineProcessor(VOCABULARY)
    assert get_masked_tokens(processor, create_hypothesis()) == {b"\n"}
    assert not get_masked_tokens(processor, create_hypothesis(b" a"))


def test_second_space_between_words_is_masked():
    processor = processors.DoubleSpaceProcessor(Detokenizer(VOCABULARY, before="It is"))
    assert get_masked_tokens(processor, create_hypothesis(b" ")) == {b" ", b" a", b" and"}
    assert not get_masked_tokens(processor, create_hypothesis(b" a"))


def test_word_suffix_is_masked_unless_most_probable():
    processor = processors.WordSuffixProcessor(Detokenizer(VOCABULARY, "It is a", b" a"))
    assert get_masked_tokens(processor, create_hypothesis(b" a")) == {b"nd", b"\n"}
    assert get_masked_tokens(processor, create_hypothesis(b" a"), b"nd") == {b"\n"}


def test_end_token_is_masked_until_output_has_visible_text():
    processor = processors.NonEmptyOutputProcessor(Detokenizer(VOCABULARY))
    assert get_masked_tokens(processor, create_hypothesis(b" ")) == {b"<end>"}
    assert not get_masked_tokens(processor, create_hypothesis(b" a"))


def test_repeated_ngram_is_masked_only_at_word_boundary():
    processor = processors.NoRepeatNgramProcessor(VOCABULARY, ngram_size=2)
    hypothesis = create_hypothesis(b" a", b" and", b" a", b"nd", b" a")
    assert get_masked_tokens(processor, hypothesis) == {b" and"}


def test_pipeline_applies_processors_in_order():
    def mask_top_token(_, probabilities):
        return distributions.mask_tokens(probabilities, [probabilities.argmax()])

    node = create_node({b" a": 2, b" and": 1, b".": 1})
    heal_token = processors.TokenHealingProcessor(VOCABULARY, b" a")
    pipeline = DecodingPipeline([mask_top_token, heal_token], [])
    probabilities = pipeline.compute_probabilities(create_hypothesis(node=node))
    assert probabilities == pytest.approx(create_distribution({b" and": 1}))


@pytest.mark.parametrize(
    ("scale", "max_ratio", "expected_ratio"), [(0, 9, 1), (1, 9, 3), (2, 9, 9), (1, 2, 2)]
)
def test_guidance_scales_clipped_log_ratio(scale, max_ratio, expected_ratio):
    term = GuidanceTerm(
        conditional_node=create_node({b" a": 3, b".": 1}),
        unconditional_node=create_node({b" a": 1, b".": 1, b"nd": 2}),
        scale=scale,
        min_log_ratio=-math.log(max_ratio),
        max_log_ratio=math.log(max_ratio),
    )
    token_ids = [TOKENS.index(b" a"), TOKENS.index(b".")]
    guided = apply_guidance(create_distribution({b" a": 1, b".": 1, b"nd": 1}), token_ids, [term])
    assert guided == pytest.approx(create_distribution({b" a": expected_ratio, b".": 1}))


@pytest.mark.parametrize(
    ("criterion", "unfinished", "finished"),
    [
        (stopping.MaxTokensCriterion(2), [b" a"], [b" a", b"nd"]),
        (stopping.EndTokenCriterion([END_ID]), [b"\n"], [b"<end>"]),
        (stopping.ControlTokenCriterion(VOCABULARY), [b"\n"], [b"<end>"]),
        (stopping.LineEndCriterion(VOCABULARY), [b"."], [b"\n"]),
        (stopping.SentenceEndCriterion(Detokenizer(VOCABULARY)), [b" and"], [b" and", b"."]),
        (stopping.ExtentCriterion(Detokenizer(VOCABULARY), "line"), [b" a"], [b" a", b"\n"]),
    ],
    ids=["max_tokens", "end_token", "control_token", "line_end", "sentence_end", "extent"],
)
def test_stopping_criterion(criterion, unfinished, finished):
    pipeline = DecodingPipeline([], [stopping.MaxTokensCriterion(9), criterion])
    assert not pipeline.is_finished(create_hypothesis(*unfinished))
    assert pipeline.is_finished(create_hypothesis(*finished))


def test_decoding_stops_below_min_probability():
    criterion = stopping.MinProbabilityCriterion(0.5)
    assert not criterion(create_hypothesis(b" a", probability=0.6))
    assert criterion(create_hypothesis(b" a", probability=0.4))
