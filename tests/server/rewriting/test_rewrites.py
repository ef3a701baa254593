"""Tests of the rewrite pipeline, from a document and a fake model's output to the edited text."""

import asyncio
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from penline.config.settings import Settings
from penline.errors import RequestRejectedError, ServerErrorCode
from penline.features.rewriter import Rewriter
from penline.rewriting import diff
from penline.rewriting.actions import resolve_action
from penline.rewriting.selection import MAX_SELECTION_CHARACTERS, select_prose
from penline.text.document import Document
from tests.server.harness import CURSOR, FakeFixer, FakeRewriter


def rewrite_text(marked_text, model=None, action="fix", language="markdown", **setting_values):
    """Return the document after a rewrite by `model`, which defaults to a `FakeFixer`.

    In `marked_text`, two ‸ mark a selection and one marks a cursor. With none, all is selected.
    """
    text = marked_text.replace(CURSOR, "")
    start, end = 0, len(text)
    if CURSOR in marked_text:
        start = marked_text.index(CURSOR)
        end = max(marked_text.rindex(CURSOR) - 1, start)
    settings = Settings(**setting_values)
    selection = select_prose(Document(text), start, end, language, settings)
    rewriter = Rewriter(model or FakeFixer(), settings, resolve_action(action, settings))
    result = asyncio.run(rewriter.rewrite_selection(selection))
    return diff.apply_edits(text, diff.shift_edits(result.edits, selection.offset))


def create_constant_model(output):
    return FakeRewriter(lambda source: output)


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("markdown", "This **ARE** shown in \\cite{k1} for $n=12$, see `parse_date()`."),
        ("markdown", "It ARE in [the are page](https://a.b/are_(x)) and ![are](are.png) today."),
        ("markdown", "# It ARE here\n\n- it ARE one\n  and ARE two\n1. [x] it ARE done\n"),
        ("markdown", "> It ARE quoted\n> and it ARE long.\n"),
        ("markdown", "---\ntitle: they are here\n---\nIt ARE so.\n"),
        (
            "markdown",
            "It ARE so.\n\n```\n# they are code\nthey are code\n```\n\n    they are code\n",
        ),
        ("markdown", "| they are | cells |\n|---|---|\n\nIt ARE so.  \nIt ARE a new line.\\\nYes."),
        ("markdown", "It ARE *so that it ARE `are` all* fine <b title='are'> for 🙂 us."),
        ("markdown", "<pre>\nthey are code\nthey are\n</pre>\n\nIt ARE so."),
        ("markdown", "It ARE about ~70 of them, for $5 or 10% of the fee."),
        ("latex", "It ARE so~\\cite[we are]{are}, as \\emph{it ARE} in $x \\text{ are } y$ now."),
        (
            "latex",
            "\\begin{align}\nthey are equal\n\\end{align}\n\\item It ARE so.\n% it ARE noted",
        ),
        (
            "restructuredtext",
            "They are Here\n=============\n\nIt ARE in :ref:`we are` now::\n\n  they are x\n",
        ),
        (
            "python",
            '# it ARE so\nx = "they are data"\ndef f():\n    """It ARE so."""\n'
            'y = """\n# they are data\n"""\n',
        ),
        ("rust", "/// It ARE so\n/// and it ARE fine.\n// let they = are;\nlet they = are;\n"),
        ("gitcommit", "It ARE fixed\n\nIt ARE so.\n# Please enter what they are\n# they are\n"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_rewrite_changes_only_prose(language, text, newline):
    text = text.replace("\n", newline)
    source, expected = text.replace("ARE", "are"), text.replace("ARE", "is")
    assert rewrite_text(source, language=language) == expected


@pytest.mark.parametrize(
    ("marked_text", "expected"),
    [
        ("It are a.\n\nIt ‸are\nb now.\n\nIt are c.", "It are a.\n\nIt is\nb now.\n\nIt are c."),
        ("‸- it are a\n- it are b", "- it is a\n- it are b"),
        ("It are a. ‸It are b.‸ It are c.", "It are a. It is b. It are c."),
        ("It are a, but i‸t ar‸e b.", "It are a, but it is b."),
    ],
)
def test_rewrite_is_limited_to_selection_or_cursor_paragraph(marked_text, expected):
    assert rewrite_text(marked_text) == expected


@pytest.mark.parametrize(
    "model_output",
    [
        "Sure! Here is the corrected text:\n\nIt is fine.",
        '"It is fine."',
        "```text\nIt is fine.\n```",
        "It is fine.\n\nI changed the verb.",
    ],
)
def test_preamble_wrapper_and_commentary_are_stripped(model_output):
    assert rewrite_text("It are fine.", create_constant_model(model_output)) == "It is fine."


def test_list_item_preserves_initial_case_and_final_punctuation():
    assert rewrite_text("- it are fine", create_constant_model("It is fine.")) == "- it is fine"


@pytest.mark.parametrize(
    ("text", "model_output", "expected_message"),
    [
        ("We ran it on 12 machines.", "We ran it on 21 machines.", "a number"),
        ("It went from 3 to 5 in a day.", "It went from 5 to 3 in a day.", "a number"),
        ("Call `f()` when it ends.", "Call it when it ends.", "altered code"),
        ("Read [the guide](a.md) before you go.", "Read a manual before you go.", "a link"),
        ("We met 주딥 at the gate today.", "We met him at the gate today.", "altered"),
        ("It is set to 45 ℃ in the oven.", "It is set to 45 °C in the oven.", "altered"),
        ("We did not ship the update.", "We shipped the update.", "negation"),
        ("We thank Okafor for the data.", "We thank him for the data.", "lost a name"),
        ("We thank him for the data.", "We thank Smith for the data.", "added a name"),
        ("Is the update ready to ship?", "The update is ready to ship.", "question"),
        ("The ferry leaves the harbour daily.", "Cats enjoy sleeping in warm places.", "too far"),
        ("The ferry leaves the harbour daily.", "", "empty"),
        ("Wir haben das Treffen auf Montag verschoben.", "Wir tun es.", "only English"),
    ],
)
def test_invalid_output_is_rejected(text, model_output, expected_message):
    with pytest.raises(RequestRejectedError, match=expected_message):
        rewrite_text(text, create_constant_model(model_output), "paraphrase")


def test_custom_rewrite_model_must_preserve_source_language():
    source = "Wir haben das Treffen nun doch auf Montag verschoben."
    expected = "Wir haben das Treffen auf Montag verschoben."
    german_model = create_constant_model(expected)
    assert rewrite_text(source, german_model, "shorten", rewrite_model="a/b") == expected
    english_model = create_constant_model("We moved the meeting to Monday.")
    with pytest.raises(RequestRejectedError, match="another language"):
        rewrite_text(source, english_model, "shorten", rewrite_model="a/b")


def test_rejected_sentence_does_not_block_other_sentences():
    model = FakeRewriter(lambda text: text.replace("are", "is").replace("12", "13"))
    assert rewrite_text("It are 12 long. It are red.", model) == "It are 12 long. It is red."


WRAPPED_TEXT = """\
> The committee are going to meet on the first
> day of the month, and it will then decide on
> the plan that was put to it in the spring by
> the staff.
"""


def test_small_edit_preserves_line_breaks():
    assert rewrite_text(WRAPPED_TEXT) == WRAPPED_TEXT.replace("are", "is")


def test_longer_output_is_wrapped_at_original_width():
    model = FakeRewriter(lambda text: text.replace("are", "is very soon"))
    result = rewrite_text(WRAPPED_TEXT, model)
    assert all(line.startswith("> ") and len(line) <= 48 for line in result.splitlines())
    expected_unwrapped = WRAPPED_TEXT.replace("are", "is very soon").replace("\n>", "")
    assert result.replace("\n>", "") == expected_unwrapped


def test_long_selection_is_not_truncated():
    text = "It are so. " * 300 + "\n\n" + "and it are so " * 300 + "\n\nIt are so." * 300
    assert rewrite_text(text) == text.replace("are", "is")


@pytest.mark.parametrize(
    ("text", "action", "expected_code", "expected_message"),
    [
        ("```\nthey are code\n```", "fix", ServerErrorCode.NO_PROSE, "no prose"),
        ("It are so.", "fxi", ServerErrorCode.ACTION_UNKNOWN, "Did you mean `fix`"),
        ("It are so.", "style", ServerErrorCode.STYLE_NOT_SET, "No style"),
        (
            "x" * (MAX_SELECTION_CHARACTERS + 1),
            "fix",
            ServerErrorCode.INPUT_TOO_LARGE,
            "Select less",
        ),
    ],
    ids=["no prose", "unknown action", "no style", "oversized selection"],
)
def test_invalid_request_is_rejected(text, action, expected_code, expected_message):
    with pytest.raises(RequestRejectedError, match=expected_message) as error_info:
        rewrite_text(text, action=action)
    assert error_info.value.code == expected_code


def test_request_contains_user_defined_action_instruction_or_style():
    model = create_constant_model("It is so.")
    definition = {"instruction": "Be calm", "examples": [{"before": "Go!", "after": "Go."}]}
    rewrite_text("It are so.", model, "calm", actions={"calm": definition})
    rewrite_text("It are so.", model, "Put it in the past.")
    rewrite_text("It are so.", model, "style", style="dry and witty", banned=["very"])
    action_request, instruction_request, style_request = model.requests
    assert action_request.instruction == "Be calm"
    assert action_request.examples[-1].rewritten == "Go."
    assert instruction_request.instruction == "Put it in the past"
    assert "dry and witty" in style_request.instruction
    assert style_request.steering.banned == ("very",)


PROTECTED_SPANS = [
    "`a b`",
    "$x + 1$",
    "[the text](u.md)",
    "\\cite{k}",
    "**bold**",
    "3.14",
    "https://a.b/c",
]
WORDS = ["the", "ferry", "left", "early", "and", "we", "ran", "home.", "Then", "it,"]


@given(
    st.lists(st.sampled_from(PROTECTED_SPANS + WORDS * 2), min_size=4, max_size=40),
    st.randoms(use_true_random=False),
)
def test_protected_spans_are_preserved_for_arbitrary_model_output(tokens, rng):
    def mutate_text(text):
        words = text.split()
        for _ in range(rng.randrange(3)):
            start = rng.randrange(len(words) + 1)
            inserted_words = rng.sample([*words, "*", "`", "7", "now"], rng.randrange(2))
            words[start : start + rng.randrange(2)] = inserted_words
        return " ".join(words)

    source = "We saw " + " ".join(tokens)
    try:
        result = rewrite_text(source, FakeRewriter(mutate_text), "do anything")
    except RequestRejectedError:
        result = source
    protected_pattern = "|".join([*map(re.escape, PROTECTED_SPANS), r"[`*$\d]"])
    assert re.findall(protected_pattern, result) == re.findall(protected_pattern, source)
