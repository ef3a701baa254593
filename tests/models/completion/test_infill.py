import pytest

from tests.models.completion.fake_model import FakeModel


@pytest.fixture
def model():
    return FakeModel(
        {
            "The cache is small and fast.": 7,
            "The cache is cleared whenever it changes.": 2,
            "The cache is built again after it changes.": 1,
        }
    )


def test_infill_is_conditioned_on_suffix(model):
    assert model.get_suggestion("The cache is ‸").startswith("small")
    assert model.get_suggestion("The cache is ‸ whenever it changes.") == "cleared"
    assert model.get_suggestion("The cache is b‸ after it changes.") == "uilt again"


def test_infill_appends_space_before_adjacent_word(model):
    assert model.get_suggestion("The cache is ‸whenever it changes.") == "cleared "


def test_infill_is_empty_in_complete_sentence(model):
    assert model.get_suggestion("The cache is‸ small and fast.") == ""


def test_suggestion_falls_back_to_next_words_without_infill_candidate(model):
    assert model.get_suggestion("The cache is sm‸ Another sentence.") == "all and fast."


def test_invoked_infill_returns_low_probability_alternatives():
    model = FakeModel({"It is fine": 96, "It is red or not": 3, "It is dark blue or not": 1})
    assert model.get_continuations("It is ‸ or not", alternative_count=3) == ["red", "dark blue"]
