"""Tests that all word-boundary rules agree on scripts without spaces."""

import pytest

from penline.completion.overlap import is_inside_word
from penline_models.text.mentions import extract_mentions
from penline_models.text.term_rules import TermRules
from penline_models.text.word_boundaries import ends_in_word


@pytest.mark.parametrize("text", ["我们今天", "きょうは", "การงาน", "ການງານ", "ကခဂဃ", "កខគឃ"])
def test_unspaced_script_has_word_boundary_after_every_character(text):
    assert not ends_in_word(text)
    assert not is_inside_word(text[:2], text[2:])
    assert extract_mentions([f"{text}@lee "]) == ["lee"]
    assert any(TermRules({text[1:3]: None}, {}).find_matches(text, 0))
