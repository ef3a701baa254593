import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from penline_models.text.morphology import WORD_PATTERN, get_inflections, get_lemma


@pytest.mark.parametrize(
    ("word", "expected_forms"),
    [
        ("use", "use uses used using"),
        ("Used", "use uses used using"),
        ("need", "need needs needed needing"),
        ("eat", "eat eats ate eaten eating"),
        ("address", "address addresses addressed addressing"),
        ("refactored", "refactor refactors refactored refactoring"),
        ("user's", "user users"),
        ("children", "child children"),
        ("we'll", "will"),
    ],
)
def test_inflections_include_noun_and_verb_forms(word, expected_forms):
    assert get_inflections(word) == set(expected_forms.split())


@pytest.mark.parametrize(
    ("word", "excluded_form"),
    [
        ("uses", "used"),
        ("flying", "flew"),
        ("can", "could"),
        ("might", "may"),
        ("fast", "faster"),
        ("better", "good"),
        ("found", "founded"),
        ("plan", "plane"),
        ("care", "carry"),
        ("news", "new"),
        ("done", "does"),
    ],
)
def test_inflections_exclude_forms_that_change_the_meaning(word, excluded_form):
    assert excluded_form not in get_inflections(word)


def test_grammar_words_have_no_inflections():
    assert not get_inflections("was")


@pytest.mark.parametrize(
    ("word", "expected_lemma"),
    [("Using", "use"), ("flown", "fly"), ("plugins", "plugin"), ("was", "was"), ("Zoë", "zoë")],
)
def test_lemma_is_the_lowercase_base_form(word, expected_lemma):
    assert get_lemma(word) == expected_lemma


@given(st.from_regex(WORD_PATTERN, fullmatch=True) | st.from_regex("[a-z]{1,8}", fullmatch=True))
def test_lemma_and_inflections_are_never_empty_strings(word):
    assert get_lemma(word)
    assert "" not in get_inflections(word)


def test_lemminflect_is_imported_on_first_lookup_without_torch_or_spacy():
    script = """
import sys
from penline_models.text.morphology import get_inflections
assert not {"lemminflect", "numpy"} & sys.modules.keys()
get_inflections("refactored")
assert "lemminflect" in sys.modules
assert not {"torch", "spacy"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
