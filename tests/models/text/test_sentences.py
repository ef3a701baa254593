import itertools

import pytest

from penline_models.text.sentences import (
    ends_with_sentence,
    iter_sentence_ends,
    iter_sentence_spans,
)
from penline_models.text.stop_conditions import find_extent_end

# ‸ marks each sentence end.
MARKED_TEXTS = [
    "It works.‸ Does it?‸ Yes!‸",
    "See Sec. 4 for more.‸ Then stop.‸",
    "We met Acme Inc. Europe today.‸ It went well.‸",
    "Ask Dr. Lee or J. Smith, e.g. Monday.‸ Fine.‸",
    "Lee et al. (2019) agree.‸ So do we.‸",
    "It weighs approx. 4 kg, excl. batteries.‸ It fits.‸",
    "Take No. 5 first.‸ No.‸ Take the other.‸",
    'He said "version 2.5."‸ *It is old.*‸ (Really.)‸',
    '"Why?" she asked.‸ Wait...‸ Go.‸',
    "fixed the build.‸ then we shipped it.‸",
    "好的。‸“走吧！”‸他说",
]


@pytest.mark.parametrize("marked_text", MARKED_TEXTS)
def test_splitting_and_stopping_agree_on_sentence_ends(marked_text):
    text = marked_text.replace("‸", "")
    segments = marked_text.split("‸")
    expected_ends = list(itertools.accumulate(map(len, segments[:-1])))
    expected_sentences = [segment.strip() for segment in segments if segment]
    assert list(iter_sentence_ends(text)) == expected_ends
    assert [text[start:end] for start, end in iter_sentence_spans(text)] == expected_sentences
    assert find_extent_end("sentence", text[:1], text[1:]) == expected_ends[0] - 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [("Done. ", True), ("**Done.**", True), ("See Fig.", False), ("Steps\n1.", False), ("", False)],
)
def test_ends_with_sentence_ignores_abbreviations_and_list_numbers(text, expected):
    assert ends_with_sentence(text) == expected


def test_streamed_text_has_no_sentence_end_until_white_space_follows():
    assert find_extent_end("sentence", "It is version", " 2.") is None
