import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from penline.lsp.positions import CODE_UNIT_COUNTERS, uri_to_path
from penline.text.document import Document, normalize_newlines

TEXT_STRATEGY = st.text(
    ["a", " ", "é", "中", "🙂", "\r", "\n", "\f", "\x85", "\u2028"], max_size=30
)
POSITION_STRATEGY = st.tuples(st.integers(0, 8), st.integers(0, 14))
EDIT_STRATEGY = st.tuples(POSITION_STRATEGY, POSITION_STRATEGY, TEXT_STRATEGY)


def compute_expected_offset(text, line, column, measure_width):
    """Compute `Document.get_offset(line, column)` by brute force on the string `text`."""
    line_starts = [0, *(match.end() for match in re.finditer(r"\r\n|\r|\n", text))]
    if line >= len(line_starts):
        return len(text)
    line_text = re.match(r"[^\r\n]*", text[line_starts[line] :])[0]
    prefix_length = max(
        length
        for length in range(len(line_text) + 1)
        if measure_width(line_text[:length]) <= column
    )
    return line_starts[line] + prefix_length


@pytest.mark.parametrize("measure_width", CODE_UNIT_COUNTERS.values(), ids=CODE_UNIT_COUNTERS)
@given(TEXT_STRATEGY, st.lists(EDIT_STRATEGY, max_size=12), st.integers(1, 6))
def test_edits_and_positions_match_reference_implementation(measure_width, text, edits, chunk_size):
    document = Document(text, measure_width, chunk_size)
    for *positions, replacement in edits:
        start, end = sorted(
            compute_expected_offset(text, *position, measure_width) for position in positions
        )
        assert sorted(document.get_offset(*position) for position in positions) == [start, end]
        _, line, column = document.get_position(start)
        assert document.get_offset(line, column) == start
        assert document.read_text(start, end) == normalize_newlines(text[start:end])
        document.replace_range(start, end, replacement)
        text = text[:start] + replacement + text[end:]
        assert len(document) == len(text)
        assert document.read_text(0, len(text)) == normalize_newlines(text)


@pytest.mark.parametrize("repeated_text", ["word é\n", "word é "], ids=["many lines", "one line"])
def test_keystroke_in_large_document_measures_bounded_text(repeated_text):
    measured_lengths = []

    def measure_width(text):
        measured_lengths.append(len(text))
        return len(text)

    document = Document(repeated_text * 300_000, measure_width)
    _, line, column = document.get_position(len(document) // 2)
    measured_lengths.clear()
    offset = document.get_offset(line, column)
    document.replace_range(offset, offset, "x")
    position = document.get_position(offset + 1)
    assert (position.line, position.column) == (line, column + 1)
    assert sum(measured_lengths) < 30_000


def test_lone_surrogate_is_replaced_with_same_width():
    document = Document("a\ud83db", CODE_UNIT_COUNTERS["utf-16"])
    document.replace_range(3, 3, "\udc00")
    assert document.read_text(0, 4) == "a\ufffdb\ufffd"
    assert document.get_offset(0, 2) == 2


@pytest.mark.parametrize(
    ("uri", "expected_path"),
    [
        ("file:///my%20notes/a.md", "/my notes/a.md"),
        ("git:/project/.env?%7B%7D", "/project/.env"),
        ("vscode-notebook-cell:/project/a.ipynb#W0", "/project/a.ipynb"),
        ("untitled:Untitled-1", "Untitled-1"),
        (
            "vscode-scm:git/scm0/input?rootUri%3Dfile%253A%252F%252F%252Fmy%252520c%25252B",
            "/my c+/.git/COMMIT_EDITMSG",
        ),
        ("vscode-scm:git/scm0/input?rootUri=file%3A%2F%2F%2Fcode", "/code/.git/COMMIT_EDITMSG"),
    ],
)
def test_uri_converts_to_path(uri, expected_path):
    assert uri_to_path(uri) == Path(expected_path)
