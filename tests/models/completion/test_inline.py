import pytest

from penline_models.api import DecodingParams, PrepareRequest, RankRequest, SuggestRequest
from tests.models.completion.completion_helpers import DECODING_METHODS, create_context
from tests.models.completion.fake_model import FakeModel

COMMON_PREFIX = "Take the next step"
DIVERGING_SENTENCES = {f"{COMMON_PREFIX} now.": 5, f"{COMMON_PREFIX} later.": 5}


def check_suggestion(weights_by_sentence, marked_text, expected_text, **request_fields):
    model = FakeModel(weights_by_sentence)
    assert model.get_suggestion(marked_text, **request_fields) == expected_text


@pytest.mark.parametrize("typed_length", range(len("Take"), len("Take the next st") + 1))
def test_suggestion_completes_partial_word_and_stops_at_low_confidence(typed_length):
    typed_text, expected_text = COMMON_PREFIX[:typed_length], COMMON_PREFIX[typed_length:]
    check_suggestion(DIVERGING_SENTENCES, typed_text, expected_text)


def test_suggestion_is_empty_until_typed_letter_disambiguates_word():
    weights_by_sentence = {"A cat": 1, "A dog": 1, "A horse": 1, "A mouse": 1}
    check_suggestion(weights_by_sentence, "A", "")
    check_suggestion(weights_by_sentence, "A h", "orse")


@pytest.mark.parametrize(
    ("word_percent", "expected_levels"),
    [
        (10, []),
        (30, ["eager"]),
        (55, ["balanced", "eager"]),
        (80, ["cautious", "balanced", "eager"]),
    ],
)
def test_eagerness_sets_probability_threshold(word_percent, expected_levels):
    other_weights = {f"A {letter}": (100 - word_percent) / 10 for letter in "bcdefgijkl"}
    weights_by_sentence = {"A horse": word_percent} | other_weights
    levels_with_suggestion = [
        level
        for level in ("cautious", "balanced", "eager")
        if FakeModel(weights_by_sentence).get_suggestion("A", eagerness=level)
    ]
    assert levels_with_suggestion == expected_levels


def test_stem_with_ambiguous_suffix_is_not_suggested():
    weights_by_sentence = {f"It is config|{suffix}": 1 for suffix in ("ured", "urable", "uring")}
    check_suggestion(weights_by_sentence, "It is", "")


def test_word_probability_is_summed_over_tokenizations():
    model = FakeModel({"A note|book": 45, "A notebook": 45, "A pen": 10})
    request = SuggestRequest(context=create_context("A"), low_latency=False)
    (chunk,) = model.engine.suggest_text(request)
    assert chunk.text == " notebook"
    assert chunk.probability == pytest.approx(0.9, abs=0.01)


def test_suggestion_never_contains_partial_utf8_character():
    # The words have the same first three bytes, so the token boundary splits a character.
    words = [word.encode() for word in ("да", "до", "ду")]
    sentences = [b"I say " + word[:3] + b"|" + word[3:] for word in words]
    uniform_weights = dict.fromkeys(sentences, 1)
    check_suggestion(uniform_weights, "I say", "")
    check_suggestion(uniform_weights | {sentences[0]: 20}, "I say", " да")


def test_suggestion_stops_at_newline():
    check_suggestion({"Dear sir,\nthanks": 1}, "Dear", " sir,")


def test_single_character_is_not_suggested():
    check_suggestion({"All done.": 1}, "All done", "")


@pytest.mark.parametrize("method", DECODING_METHODS)
def test_suggestion_supports_every_decoding_method(method):
    params = DecodingParams(method=method, seed=0)
    check_suggestion(
        DIVERGING_SENTENCES, "Take th", "e next step", decoding_params=params, eagerness="cautious"
    )


def test_probable_keystrokes_need_no_forward_pass_after_look_ahead():
    model = FakeModel({f"A {word}.": 1 for word in ("cat", "dog", "horse", "mouse")})
    for before in ("A", "A "):
        request = PrepareRequest(context=create_context(before))
        model.engine.prepare_context(request, look_ahead=True)
    initial_pass_count = model.forward_pass_count
    suggestions = [model.get_suggestion(f"A {letter}", low_latency=True) for letter in "cdhm"]
    assert suggestions == ["at.", "og.", "orse.", "ouse."]
    assert model.forward_pass_count == initial_pass_count


def test_prepare_context_without_look_ahead_runs_one_forward_pass():
    model = FakeModel(DIVERGING_SENTENCES)
    request = PrepareRequest(context=create_context("Take the"))
    model.engine.prepare_context(request, look_ahead=False)
    assert model.forward_pass_count == 1


def test_candidates_are_ranked_by_probability():
    model = FakeModel({"Ask anna": 1, "Ask andrew": 3})
    request = RankRequest(context=create_context("Ask an"), candidates=["na", "drew", "xx"])
    chunks = model.engine.rank_candidates(request)
    assert [chunk.text for chunk in chunks] == ["drew", "na", "xx"]
    assert chunks[0].probability == pytest.approx(0.75, abs=0.01)
