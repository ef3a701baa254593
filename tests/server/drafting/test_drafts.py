import asyncio
import contextlib
import json

import pytest
from typer.testing import CliRunner

from penline.cli import backends
from penline.cli.app import app
from penline.datasets.drafting_rows import read_drafting_rows
from penline.errors import InputError, RequestRejectedError
from penline.features.proposals import ProposalRequest, ProposalStore
from penline.rewriting import diff
from tests.server.harness import CURSOR, FakeDrafter, FakeEditor
from tests.server.session import DOCUMENT_PARAMS, create_position


def apply_draft(marked_text, file_name="a.md", **settings):
    """Return the document after a draft is accepted, and the request that the model received.

    In `marked_text`, two ‸ mark a selection and one marks a cursor.
    """
    start = marked_text.index(CURSOR)
    end = max(marked_text.rindex(CURSOR) - 1, start)
    editor = FakeEditor(marked_text, name=file_name, **settings)
    model = FakeDrafter()
    store = ProposalStore(editor.workspace, model)
    proposal, generate_alternatives = store.create_proposal(
        editor.buffer, start, end, ProposalRequest(None)
    )
    asyncio.run(generate_alternatives(lambda message: None))
    _, edits = store.get_edits(proposal.id)
    return diff.apply_edits(marked_text.replace(CURSOR, ""), edits), model.requests[0]


def create_cursor_params(line):
    position = create_position(line, 0)
    return {**DOCUMENT_PARAMS, "range": {"start": position, "end": position}}


@pytest.mark.parametrize(
    ("file_name", "marked_text", "expected_text", "expected_title"),
    [
        ("a.md", "# News\n\n- a‸\n- b\n  c\n\nEnd.\n", "# News\n\nSo a. So b c.\n\nEnd.\n", "News"),
        ("a.md", "# Ne‸ws\r\n1. a\r\n2. b\r\n", "# News\r\n\r\nSo a. So b.\r\n", "News"),
        ("a.md", "Long ago.\n\n* [ ] a\n\n    * b‸", "Long ago.\n\nSo a. So b.", ""),
        ("a.md", "Plan:\n\n> - a\n> - ‸b\n", "Plan:\n\n> So a. So b.\n", "Plan"),
        ("a.md", "- a\n‸- b\n- c‸\n- d\n", "- a\n\nSo b. So c.\n\n- d\n", ""),
        ("a.md", "- a‸\n\n```\n- b\n```\n\n- c\n", "So a.\n\n```\n- b\n```\n\n- c\n", ""),
        ("a.md", "- A.\n  B‸\n- c\n\nEnd.\n", "So A.. So B. So c.\n\nEnd.\n", ""),
        ("a.md", "-\xa0a‸\n-\xa0b\n", "So a. So b.\n", ""),
        ("a.md", "- a‸\n- banned\n- c\n", "So a. So c.\n\n- banned\n", ""),
        ("a.txt", "‸first line\nsecond line‸\n", "So first line. So second line.\n", ""),
        ("a.md", "# Tea\n‸\n# Next\n", "# Tea\n\nAll about Tea.\n\n# Next\n", "Tea"),
        ("a.md", "## Tea‸ ##\nOld text.", "## Tea ##\n\nAll about Tea.\n\nOld text.", "Tea"),
        ("a.rst", "Tea‸\n===\n", "Tea\n===\n\nAll about Tea.\n", "Tea"),
        ("a.txt", "On tea‸", "On tea\n\nAll about On tea.", "On tea"),
        (
            "a.tex",
            "\\section{Tea}‸\n\\label{t}\n",
            "\\section{Tea}\n\\label{t}\n\nAll about Tea.\n",
            "Tea",
        ),
        (
            "a.tex",
            "\\section{Tea}\n\n\\begin{itemize}\n  \\item a‸\n  \\item b\n\\end{itemize}\n",
            "\\section{Tea}\n\nSo a. So b.\n",
            "Tea",
        ),
    ],
    ids=range(16),
)
def test_draft_replaces_outline_or_follows_heading(
    file_name, marked_text, expected_text, expected_title
):
    text, request = apply_draft(marked_text, file_name)
    assert text == expected_text
    assert request.title == expected_title


def test_draft_uses_document_wrap_width_and_steering():
    text, request = apply_draft(
        "- one two three‸\n- four `five 5`\n", wrap_width=20, style="formal"
    )
    assert text == "So one two three. So\nfour `five 5`.\n"
    assert request.points[1].protected_texts == ["`five 5`"]
    assert "formal" in request.context.steering.description


@pytest.mark.parametrize(
    ("file_name", "marked_text", "expected_message"),
    [
        ("a.md", "This is a whole sentence.‸", "Put the cursor on a heading"),
        ("a.md", "```\n# comment‸\n```\n", "Put the cursor on a heading"),
        ("a.md", "‸- a\n\n| x | y |\n\n- b‸", "code or a table"),
        ("a.py", "# - a‸\n# - b\n", "only in prose"),
        (
            "a.md",
            "- die Tests sind nicht fertig‸\n- wir warten auf die Freigabe",
            "only in English",
        ),
        ("a.md", "- a‸\n" + "- b\n" * 200, "up to 200"),
        (".env", "- a‸\n", "secret"),
        ("a.md", "- banned‸\n", "Every point"),
        ("a.md", "‸- a\n- b‸\n\n    Nested text.\n", "markup around it"),
    ],
    ids=range(9),
)
def test_invalid_draft_request_is_rejected(file_name, marked_text, expected_message):
    with pytest.raises(RequestRejectedError, match=expected_message):
        apply_draft(marked_text, file_name)


@pytest.fixture
def draft_session(start_server):
    session = start_server()
    session.open_document("# Tea\n\nText.\n\n- hot\n- banned\n")
    return session


def test_outline_draft_reports_legend_and_progress(draft_session):
    params = create_cursor_params(line=4)
    response = draft_session.call_method("penline/draft", **params, workDoneToken=1)
    legend = response["result"]["legend"]
    assert legend[0] == "1. So hot.  ←  hot"
    assert legend[1].startswith("Left out")
    assert "banned" in legend[1]
    notifications = draft_session.get_notifications("$/progress")
    assert "So hot." in [notification["value"].get("message") for notification in notifications]


def test_retry_returns_next_heading_draft(draft_session):
    params = create_cursor_params(line=0)
    first_proposal = draft_session.call_method("penline/draft", **params)["result"]
    second_proposal = draft_session.call_method("penline/retry", id=first_proposal["id"])["result"]
    assert first_proposal["title"] == "Draft 1 of 2"
    assert second_proposal["title"] == "Draft 2 of 2"
    response = draft_session.call_method("penline/accept", id=second_proposal["id"])
    (edit,) = response["result"]["edits"]
    assert edit["newText"] == "\n\nMore on Tea."


def test_draft_code_actions_appear_only_on_headings_and_outlines(draft_session):
    expected_titles_by_line = {
        0: ["Draft from this heading"],
        2: [],
        4: ["Draft from this outline", "Draft and elaborate"],
    }
    for line, expected_titles in expected_titles_by_line.items():
        response = draft_session.call_method(
            "textDocument/codeAction", **create_cursor_params(line), context={"diagnostics": []}
        )
        titles = [action["command"]["title"] for action in response["result"]]
        assert [title for title in titles if "Draft" in title] == expected_titles


@pytest.fixture
def run_draft_command(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(backends, "open_backend", lambda: contextlib.nullcontext(FakeDrafter()))
    return lambda *arguments, stdin=None: CliRunner().invoke(
        app, ["draft", *arguments], input=stdin
    )


def test_draft_command_prints_drafts_and_warnings(run_draft_command):
    assert run_draft_command("--title", "T", "--point", "a", "b").stdout == "So a. So b.\n"
    assert run_draft_command(stdin="# T\n\n- a\n- b\n").stdout == "So a. So b.\n"
    assert run_draft_command("--title", "T", "--explain").stdout == "All about T.\n\nMore on T.\n"
    assert "Left out" in run_draft_command("--point", "a", "--point", "banned").stderr
    assert "no pack" in run_draft_command("--title", "T", "--pack", "absent").stderr


def test_jsonl_mode_rejects_invalid_rows_individually(run_draft_command):
    input_rows = '{"points": ["a"]}\n{"title": "T", "points": 1}\n{}\n'
    result = run_draft_command("--jsonl", stdin=input_rows)
    assert result.exit_code == 0
    valid_row, invalid_row, empty_row = map(json.loads, result.stdout.splitlines())
    assert valid_row == {
        "text": "So a.",
        "sources": [{"sentence": "So a.", "points": ["a"]}],
        "left_out": [],
    }
    assert invalid_row["text"] == "T"
    assert "list of strings" in invalid_row["refused"]
    assert "Give a title" in empty_row["refused"]


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("a.csv", 'MR;Ref\n"name[Ada], familyFriendly[no]";Text\n'),
        ("a.csv", 'points,text\n"- name: Ada\n- family friendly: no",Text\n'),
        ("a.jsonl", '{"points": ["name: Ada", "family friendly: no"], "text": "Text"}'),
    ],
)
def test_outline_training_rows_are_parsed_from_csv_and_jsonl(tmp_path, file_name, content):
    path = tmp_path / file_name
    path.write_text(content)
    (row,) = read_drafting_rows(path, "plan", print)
    assert (row.points, row.text) == (["name: Ada", "family friendly: no"], "Text")
    with pytest.raises(InputError, match=r"line [12] has no `title`"):
        read_drafting_rows(path, "context", print)


def test_heading_training_rows_pair_titles_with_section_prose(tmp_path):
    prose = "This paragraph is long enough to stand for its section."
    (tmp_path / "a.md").write_text(f"---\nk: v\n---\n# Empty\n## Tea\n```\n# no\n```\n\n{prose}\n")
    (tmp_path / "private.md").write_text(f"# Diary\n\n{prose}\n")
    (tmp_path / ".penlineignore").write_text("private.md")
    rows = read_drafting_rows(tmp_path, "context", print)
    assert [(row.title, row.text) for row in rows] == [("Tea", prose)]
