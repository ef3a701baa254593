import itertools

import pytest

from penline_models.api import SteeringParams, SuggestRequest
from penline_models.text import style_prompts
from tests.models import tiny_models
from tests.models.completion.completion_helpers import (
    create_context,
    generate_continuation,
    generate_suggestion,
)

PIRATE_STYLE = SteeringParams(description="swashbuckling pirate slang")
NEGATIVE_STEMS = (
    "not ",
    "n't",
    "bad",
    "wors",
    "fail",
    "disa",
    "terrible",
    "poor",
    "boring",
    "ruin",
)
POSITIVE_STEMS = (
    "happy",
    "love",
    "great",
    "wonderful",
    "beautiful",
    "best",
    "amazing",
    "delight",
    "joy",
)


@pytest.fixture(
    scope="module", params=["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M"]
)
def engine(request, get_hub_model_directory, load_model, create_engine):
    return create_engine(load_model(get_hub_model_directory(request.param), "auto"))


def generate_text(engine, prompt, steering):
    return generate_continuation(engine, prompt, steering, max_tokens=20)


def test_guidance_context_is_bounded_and_its_start_rarely_moves():
    text = tiny_models.SAMPLE_TEXT[:1500]
    contexts = [style_prompts.get_guidance_context(text[:end]) for end in range(1500)]
    assert max(map(len, contexts)) <= 150
    invalidated_contexts = [
        context
        for context, next_context in itertools.pairwise(contexts)
        if not next_context.startswith(context)
    ]
    assert len(invalidated_contexts) < 50


def test_low_latency_suggestion_applies_style_only_if_cached(engine):
    def get_first_probability(steering, low_latency):
        context = create_context("We had a look, and it was really g", steering)
        request = SuggestRequest(context=context, eagerness="eager", low_latency=low_latency)
        chunks = engine.suggest_text(request)
        return chunks[0].probability if chunks else None

    baseline_probability = get_first_probability(SteeringParams(), low_latency=False)
    assert get_first_probability(PIRATE_STYLE, low_latency=True) == baseline_probability
    styled_probability = get_first_probability(PIRATE_STYLE, low_latency=False)
    assert styled_probability != baseline_probability
    assert get_first_probability(PIRATE_STYLE, low_latency=True) == styled_probability


@pytest.mark.parametrize("before", ["", "The", "The following", "A swash"])
def test_output_does_not_repeat_style_description(engine, before):
    ghost_text = generate_suggestion(engine, before, PIRATE_STYLE, eagerness="eager")
    continuation = generate_text(engine, before, PIRATE_STYLE)
    for output in (ghost_text, continuation):
        for word in PIRATE_STYLE.description.split():
            assert word not in (before + output).lower()


@pytest.mark.parametrize(
    ("document", "expected_insertion"), [("A tale", None), ("A Pirate's tale", " pirate")]
)
def test_description_word_is_allowed_only_if_document_contains_it(document, expected_insertion):
    term_rules = style_prompts.build_term_rules(
        PIRATE_STYLE, (PIRATE_STYLE,), None, document, is_invoked=False
    )
    assert term_rules.apply_replacements("A", " pirate") == expected_insertion


@pytest.mark.parametrize(
    "document_prefix",
    ["", tiny_models.SAMPLE_TEXT[:1800].rpartition(". ")[0] + ". "],
    ids=["empty_document", "long_document"],
)
def test_style_description_shifts_sentiment(engine, document_prefix):
    prompts = ("The film was", "Our holiday was", "The food there is", "My new job is")

    def compute_sentiment_score(description):
        steering = SteeringParams(description=description)
        outputs = [generate_text(engine, document_prefix + prompt, steering) for prompt in prompts]
        text = " ".join(outputs)
        return sum(map(text.count, POSITIVE_STEMS)) - sum(map(text.count, NEGATIVE_STEMS))

    positive_score = compute_sentiment_score("positive and glad")
    assert positive_score > compute_sentiment_score("negative and miserable")


def test_topic_steering_generates_topic_words(engine):
    topic_words = ("planet", "galaxy", "orbit", "astronaut", "telescope", "space", "stars")
    texts = [
        generate_text(engine, prompt, SteeringParams(topic=topic_words)).lower()
        for prompt in ("The issue focused on", "This essay discusses", "We looked at")
    ]
    on_topic_texts = [text for text in texts if any(word in text for word in topic_words)]
    assert len(on_topic_texts) >= 2
