import pytest

from penline_models.errors import ErrorCode, ModelError
from penline_models.text.stop_conditions import find_extent_end
from tests.models.completion.completion_helpers import CURSOR_MARK, DECODING_METHODS
from tests.models.completion.fake_model import FakeModel

TWO_PARAGRAPHS = {"We ran it twice. It held.\n\nThen we left.": 1}


@pytest.mark.parametrize(
    ("extent", "before", "marked_output"),
    [
        ("sentence", "It", " works.‸ Then"),
        ("sentence", "Ask", " Dr. Lee, e.g. today!‸ Then"),
        ("sentence", "It is", ' "version 2.5."‸ Then'),
        ("sentence", "- milk", " and eggs‸\n- tea"),
        ("sentence", "on disk", ".‸\n\n## Next"),
        ("sentence", "on disk", ". It is safe.‸ Then"),
        ("paragraph", "It", " works. It is\nfast.‸\n\nThen"),
        ("line", "x =", " 1‸\ny = 2"),
        ("block", "def f():", "\n    a = 1\n\n    return a‸\n\ndef g():"),
        ("block", "def f():\n    ", "a = 1\n    return a‸\nprint(f())"),
        ("block", "if (x) {", "\n  go();\n}‸\nstop();"),
    ],
)
def test_find_extent_end_returns_marked_offset(extent, before, marked_output):
    output = marked_output.replace(CURSOR_MARK, "")
    assert find_extent_end(extent, before, output) == marked_output.index(CURSOR_MARK)


@pytest.mark.parametrize("method", DECODING_METHODS)
def test_decoding_completes_partial_word_and_stops_at_extent(method):
    model = FakeModel(TWO_PARAGRAPHS)
    assert model.get_continuations("We ran it tw", method, extent="sentence") == ["ice."]
    assert model.get_continuations("We ran it tw", method, extent="paragraph") == ["ice. It held."]


def test_output_truncated_by_max_tokens_drops_partial_word():
    model = FakeModel({"It is quite un|believ|able.": 1})
    assert model.get_continuations("It is", extent="sentence", max_tokens=4) == [" quite"]


def test_prose_continuation_has_no_double_space():
    model = FakeModel({"We give you a| | voucher.": 5, "We give you a| |5| stars.": 1})
    assert model.get_continuations("We give", extent="sentence") == [" you a 5 stars."]


@pytest.mark.parametrize(
    ("method", "separator", "expected_ending"),
    [("contrastive", " ", "rest."), ("greedy", " ", "row."), ("contrastive", "|", "row.")],
)
def test_only_contrastive_search_avoids_repeated_ngram_at_word_boundary(
    method, separator, expected_ending
):
    eight_tokens = " pull out to the island, and then"
    prefix = f"We{eight_tokens}{separator}row home. We{eight_tokens}{separator}"
    model = FakeModel({f"{prefix}row.": 999, f"{prefix}rest.": 1})
    assert model.get_continuations("We", method, max_tokens=40)[0].endswith(expected_ending)


def test_alternatives_are_distinct_and_first_is_most_probable():
    model = FakeModel({"I like tea.": 5, "I like milk.": 3, "I like juice.": 2})
    texts = model.get_continuations("I like", "contrastive", extent="sentence", alternative_count=3)
    assert texts[0] == " tea."
    assert sorted(texts) == [" juice.", " milk.", " tea."]


def test_continuation_of_empty_document_has_no_leading_newline():
    model = FakeModel({"\nLater.": 9, "Now.": 1})
    assert model.get_continuations("", extent="sentence") == ["Now."]


def test_max_tokens_above_context_length_is_rejected():
    with pytest.raises(ModelError, match="limit of 2048") as error_info:
        FakeModel(TWO_PARAGRAPHS).get_continuations("We", max_tokens=4000)
    assert error_info.value.code == ErrorCode.CONTEXT_LENGTH_EXCEEDED


@pytest.mark.parametrize(
    "less_probable_sentence", ["Today Instrumental music.", "Today I|gloo.", "Today I\nswam."]
)
def test_sampling_appends_no_suffix_or_newline_to_complete_word(less_probable_sentence):
    model = FakeModel({"Today I went.": 3, less_probable_sentence: 2})
    texts = model.get_continuations("Today I", "sample", extent="sentence", alternative_count=6)
    assert set(texts) == {" went."}
