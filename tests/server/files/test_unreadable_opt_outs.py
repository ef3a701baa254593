"""An opt-out that cannot be read or applied excludes all text that it might cover."""

import asyncio
import contextlib

import pytest
from typer.testing import CliRunner

from penline.cli import backends
from penline.cli.app import app
from penline.features import voice_training
from penline.files.exclusions import is_excluded
from tests.server.harness import FakeBackend, FakeEditor, run_in_event_loop
from tests.server.session import TRIGGER_INVOKED, create_position

PRIVATE_TEXT = "The Quillmere protocol negotiates lantern tokens between harbour relays."
PADDING = "Some words.\n\n" * 400
# Each entry is the content of a file, and the line that the message names.
INVALID_TOML_FILES = [
    ("enabled = false".encode("utf-16"), 1),
    (b"seed = 1\n" + "enabled = false".encode("utf-16-le"), 2),
    ("seed = 1\n# café\nenabled = false".encode("cp1252"), 2),
    ("seed = 1\nother_files\u00a0= false".encode(), 2),
    (b"enabled = False", 1),
    (b'# enabled = true\nenabled = "false"', 2),
    (b"enabled = 0", 1),
    (b"enabled: no", 1),
    (b"seed = 1\r\nEnabled = false", 2),
    (b"other-files = false", 1),
    (b"disabled = true", 1),
    (b'exclude = ["diary"]', 1),
    (b"\n[penline]\nenabled = false", 2),
    (b'[prefer]\nutilise = "use"\nenabled = false', 1),
    (b'languages = { markdown = "off" }', 1),
]
INVALID_FILES = [
    *((name, *case) for name in (".penline.toml", "config.toml") for case in INVALID_TOML_FILES),
    (".penline.toml", b'enabled = true\n[[overrides]]\npath = "*"\nenabled = "no"', 4),
    (".penline.toml", b'seed = 1\n[[overrides]]\npaths = "*"\nenabled = false', 2),
    (".penline.toml", b'[[overrides]]\npath = "[a"\nenabled = false', 2),
    (".penline.toml", b'[overrides]\npath = "*"\nenabled = false', 1),
    (".penlineignore", b"x\n" + "a.md\r\n".encode("utf-16-le"), 2),
    (".penlineignore", "x\n# café".encode("latin-1"), 2),
    *(
        (".penlineignore", f"x\n{pattern}".encode(), 2)
        for pattern in ("[z-a]", "[a.md", "diary\\", "[[:word:]]", "a.md\u00a0", "\ufeffa.md")
    ),
]


@pytest.fixture(autouse=True)
def isolate_directories(tmp_path, monkeypatch):
    monkeypatch.setenv("PENLINE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def check_excluded(editor, expected_location):
    assert asyncio.run(editor.get_reason(is_invoked=True)) == "excluded"
    assert not editor.model.requests
    assert any(f"{expected_location}: " in message for message in editor.problems)


@pytest.mark.parametrize(("file_name", "content", "line_number"), INVALID_FILES)
def test_invalid_file_excludes_documents(tmp_path, file_name, content, line_number):
    (tmp_path / file_name).write_bytes(content)
    editor = FakeEditor("Text‸", name=tmp_path / "notes/a.md")
    check_excluded(editor, f"{tmp_path / file_name}, line {line_number}")
    assert is_excluded(tmp_path / "notes/a.md")


@pytest.mark.parametrize("file_name", [".penline.toml", ".penlineignore", "config.toml"])
def test_broken_symlink_excludes_documents(tmp_path, file_name):
    (tmp_path / file_name).symlink_to("absent")
    check_excluded(FakeEditor("Text‸", name=tmp_path / "a.md"), file_name)


def test_invalid_editor_opt_out_excludes_documents():
    editor = FakeEditor("Text‸", other_files="no")
    check_excluded(editor, "Editor settings")
    editor.workspace.settings_resolver.set_editor_settings({"other_files": False})
    assert not editor.workspace.get_buffer_config(editor.buffer).is_excluded


def test_other_invalid_settings_do_not_exclude_documents(tmp_path):
    (tmp_path / ".penline.toml").write_text('eagernes = "eager"\ntop_k = "x"\nmenu = false')
    assert not is_excluded(tmp_path / "a.md")


@pytest.mark.parametrize(
    ("header", "line_number"),
    [
        ("---\npenline:\n  enabled: no\n---", 3),
        ("---\npenline: false\n---", 2),
        ("---\nPenline:\n  enabled: false\n---", 3),
        ("+++\n[penline]\nenabled = false\n+++", 3),
        ("<!-- penline: enabled=0 -->", 1),
        ("<!-- penline: enabled\u00a0= false -->", 1),
        ("<!-- penline: enabeld=false -->", 1),
        ("<!-- penline: enabled=“false” -->", 1),
        ("<!-- penline: top_k=2;enabled=false -->", 1),
        ("<!-- penline: disabled -->", 1),
        ("<!-- penline: off -->", 1),
        ("<!-- penline: enabled=false -->\n<!-- penline: enabled=true -->", 2),
        ("<!-- PENLINE: enabled=false -->", 1),
        ("<!-- penline enabled=false -->", 1),
        ("Title <!-- penline: enabled=false -->", 1),
        ("% penline: top_k=2\n%   enabled=false", 2),
        ("#+penline: enabled=false", 1),
        pytest.param(f"{PADDING}<!-- penline: enabled=false -->", 801, id="after_offset_limit"),
    ],
)
def test_invalid_comment_excludes_its_document(header, line_number):
    check_excluded(FakeEditor(f"{header}\nText‸"), f"a.md, line {line_number}")


@pytest.mark.parametrize(
    "header",
    [
        "<!-- penline: top_k=2 -->\n<!-- penline: enabled=false -->",
        "---\npenline:\n  top_k: 2\n---\n<!-- penline: enabled=false -->",
        "---\npenline:\n  top_k: 2\n\n  enabled: False\n---",
        "<!-- penline: top_k=2\n     enabled=false -->",
        "<!--\npenline:\n  enabled: false\n-->",
        "/*\n * penline: enabled=false\n */",
        '<!--\u00a0penline:\u00a0enabled="false"-->',
    ],
)
def test_opt_out_applies_in_any_comment(header):
    editor = FakeEditor(f"{header}\nText‸")
    assert (asyncio.run(editor.get_reason()), editor.problems) == ("disabled", [])


@pytest.mark.parametrize(
    "header",
    [
        "# Penline: a writing assistant",
        "Penline is enabled by default, and comments are off.",
        "Write `<!-- penline: enabled=false -->` to opt out.",
        "```yaml\npenline:\n  enabled: false\n```",
        '{ "penline.enabled": false }',
        "---\npenline:\n  top_k: 2\ncomments: false\n---",
        '<!-- penline: style="no jargon, for disabled readers" menu=false enabled=true -->',
        "<!-- penline: codes=topic:off grid living -->",
    ],
)
def test_text_about_opt_outs_does_not_exclude_its_document(header):
    editor = FakeEditor(f"{header}\nText‸", " on")
    assert (asyncio.run(editor.get_ghost_text()), editor.problems) == (" on", [])


@run_in_event_loop
async def test_opt_out_applies_while_it_is_typed_and_is_not_reported():
    editor = FakeEditor("<!-- penline: ‸ -->\nText")
    editor.type_text("enabled=fal")
    assert await editor.get_reason() == "excluded"
    editor.type_text("se")
    assert await editor.get_reason() == "disabled"
    assert (editor.model.requests, editor.problems) == ([], [])


@run_in_event_loop
async def test_misplaced_opt_out_excludes_document_until_it_is_deleted():
    editor = FakeEditor(f"{PADDING}‸", " on")
    editor.type_text("<!-- penline: enabled=false -->")
    assert await editor.get_reason(is_invoked=True) == "excluded"
    editor.workspace.apply_edit(editor.buffer, len(PADDING), editor.cursor, "Go")
    editor.cursor = len(PADDING) + len("Go")
    assert await editor.get_ghost_text() == " on"


def test_status_and_explanation_name_the_file_and_line(tmp_path, start_server):
    (tmp_path / "config.toml").write_text("seed = 1\nother_files = False")
    session = start_server()
    session.open_document("Text")
    assert session.get_ghost_text(0, 4, TRIGGER_INVOKED) == ""
    params = {"textDocument": {"uri": "untitled:a"}, "position": create_position(0, 4)}
    explanation = session.call_method("penline/why", **params)["result"]
    summary = session.call_method("penline/state", **params)["result"]["summary"]
    (notification,) = session.get_notifications("window/showMessage")
    assert (explanation["reason"], summary["label"]) == ("excluded", "invalid opt-out")
    for message in (explanation["message"], summary["tooltip"], notification["message"]):
        assert "config.toml, line 2: " in message


@pytest.mark.parametrize("file_name", [".penline.toml", "config.toml"])
@pytest.mark.parametrize(
    "arguments",
    [
        "complete --ask a.md",
        "generate",
        "generate --jsonl",
        "rewrite fix",
        "rewrite fix --jsonl",
        "draft --title Tea",
        "draft --jsonl",
        "measure .",
        "learn me .",
        "learn me --git .",
        "train mine .",
    ],
)
def test_command_fails_before_any_request(tmp_path, monkeypatch, file_name, arguments):
    backend = FakeBackend(" again")
    monkeypatch.setattr(backends, "open_backend", lambda: contextlib.nullcontext(backend))
    (tmp_path / "a.md").write_text(PRIVATE_TEXT)
    (tmp_path / file_name).write_text('enabled = "false"')
    result = CliRunner().invoke(app, arguments, input='{"text": "Tea", "title": "Tea"}')
    assert (result.exit_code, backend.requests) == (1, [])
    assert f"{file_name}, line 1: " in result.stderr


def test_corpus_omits_files_with_valid_or_invalid_opt_outs(tmp_path):
    public_text = "This sentence is public, and is long enough for a voice."
    files = {
        "a.md": public_text,
        "invalid.md": f"<!-- penline: enabled=no -->\n{PRIVATE_TEXT}",
        "valid.md": f"<!-- penline: enabled=false -->\n{PRIVATE_TEXT}",
        "invalid/.penline.toml": "enabled = False",
        "invalid/a.md": PRIVATE_TEXT,
        "valid/.penline.toml": "enabled = false",
        "valid/a.md": PRIVATE_TEXT,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    corpus = voice_training._collect_corpus([tmp_path], from_git=False)
    assert (corpus.texts, len(corpus.problems)) == ({f"{public_text}\n"}, 4)
    assert ", line 1: " in corpus.problems[0].message
    explicit_corpus = voice_training._collect_corpus([tmp_path / "valid/a.md"], from_git=False)
    assert explicit_corpus.texts == {f"{PRIVATE_TEXT}\n"}
