import random
import textwrap

import pytest

from penline.context.window import DocumentWindow
from penline.text.document import Document
from tests.server.harness import CURSOR, FakeEditor, check_ghost_text, run_in_event_loop

FULL_LINE = "one two three four five six seven eight"
WORDS = ["a", "the", "cache", "holds", "whenever", "we", "continuation", "file", "of", "changes"]


def generate_prose(word_count, seed=0):
    return " ".join(random.Random(seed).choices(WORDS, k=word_count))


def create_view(marked_text, language="markdown", wrap_width=40):
    document = Document(marked_text.replace(CURSOR, ""))
    return DocumentWindow(language).get_view(document, marked_text.index(CURSOR), wrap_width)


@pytest.mark.parametrize(
    ("line_prefix", "leader", "file_name"),
    [
        ("", "", "a.md"),
        ("> ", "> ", "a.md"),
        ("- ", "  ", "a.md"),
        ("   ", "   ", "a.rst"),
        ("% ", "% ", "a.tex"),
        ("  # ", "  # ", "a.py"),
        ("/// ", "/// ", "a.rs"),
    ],
)
def test_wrapped_suggestion_repeats_line_leader(line_prefix, leader, file_name):
    line = f"{line_prefix}{FULL_LINE}"[:34] + "x"
    expected = f" and\n{leader}so on"
    check_ghost_text(f"{line}‸", " and so on", expected, name=file_name, wrap_width=40)


@pytest.mark.parametrize(
    ("marked_text", "model_output", "expected"),
    [
        (f"{FULL_LINE}‸", "een words", "een\nwords"),
        (f"{FULL_LINE} ‸", "nine ten", "nine\nten"),
        (f"{FULL_LINE}‸", " - or so", " -\nor so"),
        (f"# {FULL_LINE}‸", " nine", " nine"),
        (f"```\n{FULL_LINE}‸", " nine", " nine"),
        (f"{FULL_LINE}‸ ten", " nine", " nine"),
        (f"- {FULL_LINE}\n‸", "nine", "  nine"),
        (f"{FULL_LINE}‸\nten eleven", " nine ten eleven", "\nnine"),
    ],
)
def test_line_break_is_inserted_only_at_valid_positions(marked_text, model_output, expected):
    check_ghost_text(marked_text, model_output, expected, wrap_width=40)


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
def test_model_context_is_unwrapped(line_ending):
    marked_text = f"> {FULL_LINE}\n> {FULL_LINE[:20]}‸{FULL_LINE[20:]}\n> last.\n\nNext"
    cursor_view = create_view(marked_text.replace("\n", line_ending))
    assert cursor_view.before == f"> {FULL_LINE} {FULL_LINE[:20]}"
    assert cursor_view.after == f"{FULL_LINE[20:]} last.\n\nNext"


def test_trailing_newline_is_unwrapped_only_inside_sentence():
    assert create_view(f"{FULL_LINE}\n‸").before == f"{FULL_LINE} "
    assert create_view(f"{FULL_LINE}.\n‸").before == f"{FULL_LINE}.\n"
    assert create_view(f"{FULL_LINE}.\nT‸").before == f"{FULL_LINE}. T"


@pytest.mark.parametrize(
    ("text", "language"),
    [
        (f"```py\n{FULL_LINE}\n{FULL_LINE}", "markdown"),
        (f"| {FULL_LINE} |\n| {FULL_LINE} |", "markdown"),
        (f"# {FULL_LINE}\n{FULL_LINE}", "markdown"),
        (f"- {FULL_LINE}\n- {FULL_LINE}", "markdown"),
        (f"{FULL_LINE}  \n{FULL_LINE}", "markdown"),
        ("Dear Ann,\nthanks", "plaintext"),
        (f"{FULL_LINE}\n{'=' * 39}\n", "restructuredtext"),
        (f"So::\n\n  {FULL_LINE}\n  {FULL_LINE}", "restructuredtext"),
        (f".. code:: c\n\n  {FULL_LINE}\n  {FULL_LINE}", "restructuredtext"),
        (f"\\begin{{verbatim}}\n{FULL_LINE}\n{FULL_LINE}", "latex"),
        (f"{FULL_LINE}\n\\item {FULL_LINE}", "latex"),
        (f"{FULL_LINE}\n{FULL_LINE}", "python"),
        (f"# {FULL_LINE}\n", "python"),
    ],
)
def test_significant_line_breaks_are_preserved(text, language):
    assert create_view(f"{text}‸", language).before == text


@pytest.mark.parametrize("width", [50, 72, 79, 100])
def test_wrap_width_is_detected(width):
    text = textwrap.fill(generate_prose(300), width)
    assert create_view(f"{text}‸", wrap_width="auto").wrap_state.width == width


@pytest.mark.parametrize(
    "text",
    [
        "\n\n".join(generate_prose(60, seed) for seed in range(9)),
        "\n".join(generate_prose(12, seed) + "." for seed in range(30)),
        "\n".join(generate_prose(4 + seed * 7 % 19, seed) for seed in range(30)),
    ],
    ids=["long lines", "one sentence per line", "one clause per line"],
)
def test_no_wrap_width_is_detected_in_unwrapped_prose(text):
    assert create_view(f"{text}‸", wrap_width="auto").wrap_state is None


def test_wrapping_is_detected_from_two_lines():
    cursor_view = create_view(f"{FULL_LINE}\n{FULL_LINE}\nnine‸", wrap_width="auto")
    assert cursor_view.before == f"{FULL_LINE} {FULL_LINE} nine"


def test_context_prefix_is_stable_across_keystrokes():
    text = "\n\n".join(textwrap.fill(generate_prose(70, seed), 70 + seed % 3) for seed in range(30))
    window = DocumentWindow("markdown")
    document = Document(text[:6000])
    previous_context = ""
    prefix_change_count = 0
    for offset in range(6000, 11_000):
        context = window.get_view(document, offset, "auto").before
        if not context.startswith(previous_context.rstrip()):
            prefix_change_count += 1
        assert len(context) <= 8000
        previous_context = context
        document.replace_range(offset, offset, text[offset])
    assert prefix_change_count == 2


@run_in_event_loop
async def test_wrapped_suggestion_matches_typed_crlf():
    editor = FakeEditor(f"{FULL_LINE}‸", " nine ten", wrap_width=40)
    assert await editor.get_ghost_text() == "\nnine ten"
    editor.type_text("\r\nni")
    assert await editor.get_ghost_text() == "ne ten"
