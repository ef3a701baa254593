import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from penline_models.api import DecodingParams, SteeringParams
from penline_models.text.term_rules import get_house_rules
from tests.models import tiny_models
from tests.models.completion.completion_helpers import (
    CURSOR_MARK,
    DECODING_METHODS,
    generate_alternatives,
    generate_suggestion,
)
from tests.models.completion.fake_model import FakeModel

BRITISH_SPELLING = {"spelling": "british"}
TERM_PATTERN = re.compile(r"\b[a-z]+ [a-z]+\b|\b[a-z]+\b|[,.;]")


@pytest.mark.parametrize(
    ("settings", "marked_text", "expected_insertion"),
    [
        (BRITISH_SPELLING, "The ‸color of the theater", "colour of the theatre"),
        (BRITISH_SPELLING, "Done. ‸Organizing it", "Organising it"),
        (BRITISH_SPELLING, "the col‸or", "our"),
        (BRITISH_SPELLING, "the color‸s", None),
        (BRITISH_SPELLING, "the color‸ is", " is"),
        (BRITISH_SPELLING, "at the ‸World Trade Center", "World Trade Center"),
        (BRITISH_SPELLING, "Set ‸`color` or \\color or bg_color", "`color` or \\color or bg_color"),
        (BRITISH_SPELLING, "```css\np { ‸color: red", "color: red"),
        (BRITISH_SPELLING, "a ‸humorous size of prize", "humorous size of prize"),
        ({"spelling": "american"}, "We ‸analysed the analyses", "analyzed the analyses"),
        ({"prefer": {"in order to": "to"}}, "Done. ‸In order\nto win", "To win"),
        ({"prefer": {"github": "GitHub"}}, "on ‸Github and GitHub", "GitHub and GitHub"),
        ({"prefer": {"utilize": "use"}}, "We util‸ize it", None),
        ({"prefer": {"big": "very large"}, "banned": ["very"]}, "a ‸big one", None),
        ({"banned": ["cat"]}, "a ‸category", "category"),
        ({"banned": ["cat"]}, "a ‸_CAT_", None),
        ({"banned": ["—"]}, "so‸—no", None),
        ({"banned": ["ß"]}, "die ‸Straße", None),
        ({"banned": ["don't"]}, "I ‸don’t", None),
        ({"banned": ["非常"]}, "这‸是非常好", None),
        ({"banned": ["a lot"]}, "It is a‸ lot", None),
        ({"banned": ["a lot"]}, "It is‸ a‸ lot", None),
    ],
)
def test_term_rules_replace_or_reject_insertion(settings, marked_text, expected_insertion):
    """The insertion starts at the first cursor mark, and ends at the second one if present."""
    preferred_terms = tuple(settings.get("prefer", {}).items())
    term_rules = get_house_rules(SteeringParams(**settings | {"prefer": preferred_terms}))
    assert term_rules.apply_replacements(*marked_text.split(CURSOR_MARK)) == expected_insertion


def test_preferred_spelling_receives_probability_of_replaced_spelling():
    model = FakeModel({"Her favourite color is red.": 6, "Her favourite col|our was.": 1})
    prompt, steering = "Her favourite col", SteeringParams(**BRITISH_SPELLING)
    assert model.get_suggestion(prompt).startswith("or")
    assert model.get_suggestion(prompt, steering=steering).startswith("our")
    assert model.get_continuations(prompt, steering=steering, extent="sentence") == ["our is red."]


def test_ghost_text_is_truncated_before_banned_phrase():
    model = FakeModel({"We ran it in order to win.": 1})
    steering = SteeringParams(banned=("in order to",))
    assert model.get_suggestion("We r", steering=steering) == "an it"


@pytest.mark.parametrize("method", DECODING_METHODS)
def test_first_token_of_banned_word_is_suppressed(method):
    model = FakeModel({"We del|ve in.": 6, "We d|elve in.": 1e-3, "We look in.": 3})
    steering = SteeringParams(banned=("delve",))
    texts = model.get_continuations("We", method, steering=steering, extent="sentence")
    assert texts == [" look in."]


@pytest.fixture(scope="module")
def engine(get_tiny_model_directory, load_model, create_engine):
    return create_engine(load_model(get_tiny_model_directory()))


def generate_outputs(engine, before, method, banned_terms):
    """Return the alternatives that `method` decodes, or the ghost text if `method` is `None`."""
    steering = SteeringParams(banned=banned_terms)
    if method is None:
        return [generate_suggestion(engine, before, steering, eagerness="eager")]
    params = DecodingParams(method=method, seed=0)
    return generate_alternatives(
        engine, before, steering, decoding_params=params, max_tokens=10, alternative_count=2
    )


@given(
    cursor_offset=st.integers(20, 600),
    method=st.sampled_from([None, *DECODING_METHODS]),
    generator=st.randoms(use_true_random=False),
)
def test_output_never_contains_banned_term(engine, cursor_offset, method, generator):
    before = tiny_models.SAMPLE_TEXT[:cursor_offset]
    # The banned terms come from the unconstrained output, so the model would generate them.
    unconstrained_outputs = generate_outputs(engine, before, method, banned_terms=())
    terms = TERM_PATTERN.findall(before[-12:] + " ".join(unconstrained_outputs))
    banned_terms = tuple(generator.sample(terms, min(4, len(terms))))
    for output in generate_outputs(engine, before, method, banned_terms):
        for term in banned_terms:
            pattern = rf"(?<![^\W_]){term}(?![^\W_])" if term[0].isalpha() else re.escape(term)
            matches = re.finditer(pattern, before + output, re.IGNORECASE)
            assert all(match.end() <= len(before) for match in matches), (output, term)
