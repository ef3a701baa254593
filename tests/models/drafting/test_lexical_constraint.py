import pytest

from penline_models.drafting.lexical_constraint import TEXT_START_STATES, LexicalConstraint
from penline_models.drafting.outline_item import parse_outline_item
from penline_models.text.stop_words import GRAMMAR_WORDS


def parse_sentence(item_texts, sentence):
    """Return the parser states after `sentence`, under the constraint for `item_texts`."""
    items = dict(enumerate(map(parse_outline_item, item_texts)))
    constraint = LexicalConstraint(items, [], GRAMMAR_WORDS)
    return constraint.consume_bytes(TEXT_START_STATES, sentence.encode())


@pytest.mark.parametrize(
    ("text", "expected_spans"),
    [
        ("Fixed crash on Windows 8", ("Windows 8",)),
        ("near: The Golden Palace", ("The Golden Palace",)),
        ("rating 3 out of 5, from 1,200 guests", ("3 out of 5", "1,200 guests")),
        ('press "Save all" (v2.1)', ('"Save all"', "v2.1")),
    ],
)
def test_names_and_numbers_are_parsed_as_verbatim_spans(text, expected_spans):
    assert parse_outline_item(text).verbatim_spans == expected_spans


@pytest.mark.parametrize(
    ("text", "expected_keys"),
    [
        ("name: Ada", {"Ada"}),
        ("owner: Ada", {"owner", "Ada"}),
        ("Mei Tanaka: tests", {"mei", "Tanaka", "test"}),
    ],
)
def test_only_category_labels_are_excluded_from_required_keys(text, expected_keys):
    assert parse_outline_item(text).required_keys == expected_keys


@pytest.mark.parametrize(
    ("sentence", "is_accepted"),
    [
        ("We fixed 12 bugs, and no data was lost.", True),
        ("No data is lost.", True),
        ("We fixed 12 bugs quickly.", False),
        ("We fixed 13 bugs.", False),
        ("We fixed 12 data.", False),
        ("We fixed 12 bugs, and 12 bugs were fixed.", False),
        ("We have not fixed 12 bugs.", False),
        ("The data was lost.", False),
        ("We fixed 12 bugs with no data lost.", False),
        ("We fixed.", False),
        ("We fixed 12 bugs?", False),
    ],
)
def test_constraint_accepts_only_complete_items_without_added_content(sentence, is_accepted):
    states = parse_sentence(["fixed 12 bugs", "no data lost"], sentence)
    assert any(state.is_final for state in states) == is_accepted


@pytest.mark.parametrize(
    ("item_text", "altered_sentence"),
    [
        ("Hana restored it from backup", "Hana was restored from backup."),
        ("Priya reviews the plan", "We review the plan."),
        ("took your course", "I took my course."),
        ("battery lasts longer", "A longer battery lasts."),
        ("the pump was broken", "The pump is broken."),
        ("arrives on Tuesday", "It arrived on Tuesday."),
    ],
)
def test_constraint_rejects_changes_of_role_order_or_tense(item_text, altered_sentence):
    assert parse_sentence([item_text], f"{item_text}.")
    assert not parse_sentence([item_text], altered_sentence)


@pytest.mark.parametrize(
    ("item_text", "sentence"),
    [("use a linear model", "We used a linear model."), ("eat fish", "We ate the fish.")],
)
def test_constraint_accepts_inflections_of_item_words(item_text, sentence):
    assert any(state.is_final for state in parse_sentence([item_text], sentence))
