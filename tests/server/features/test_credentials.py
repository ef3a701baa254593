"""No credential reaches a loopback mock server, or ghost text, by any route."""

import asyncio
import contextlib
import json
import subprocess
import threading

import pytest
from typer.testing import CliRunner

from penline.cli import backends
from penline.cli.app import app
from penline.features import completer
from penline.features.completer import Completer
from penline_models import paths
from penline_models.api import ControlCode
from penline_models.packs.manifest import CodeEntry, Manifest
from penline_models.privacy.gate import PrivacyGate
from penline_models.privacy.redaction import PLACEHOLDER
from penline_models.router import BackendRouter
from penline_models.text.style_prompts import get_code_style
from tests.credentials import create_credentials, find_leaked_parts
from tests.models.remote.test_vllm_protocol import MockVllmServer
from tests.server.harness import CURSOR, FakeEditor, FakeFixer, run_in_event_loop

CREDENTIALS = create_credentials()
TOPIC = "The Quillmere gateway rotates nightly certificates for staging clusters."
DISABLING_COMMENT = "<!-- penline: enabled=false -->\n"
NAMES_TEXT = "Ask @odalys about https://host.example/private-plan\n"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Yield a mock server that is the user's `server_url`. Teardown checks all of its prompts."""
    monkeypatch.setenv("PENLINE_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    with MockVllmServer() as server:
        server.handle_error = lambda *_: None  # The client closes streams early.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        paths.get_config_file().parent.mkdir(parents=True)
        paths.get_config_file().write_text(f'server_url = "{server.url}/v1"\n')
        yield server
        server.shutdown()
    assert server.request_bodies
    assert find_leaked_parts(CREDENTIALS, json.dumps(server.request_bodies)) == []


def create_remote_editor(backend, marked_text, **editor_options):
    editor = FakeEditor(marked_text, alternatives=1, **editor_options)
    editor.completer = Completer(editor.workspace, backend, editor.problems.append)
    return editor


def get_last_prompt(server):
    return server.request_bodies[-1]["prompt"]


def run_git(repository, *arguments):
    identity = ("-c", "user.name=A", "-c", "user.email=a@example.org")
    subprocess.run(["git", "-C", repository, *identity, *arguments], check=True)


@run_in_event_loop
async def test_document_is_redacted_wherever_the_cursor_is(server):
    backend = BackendRouter(lambda status: None)
    for value, sentence in CREDENTIALS:
        middle = sentence.index(value) + len(value) * 2 // 3
        for marked_text in (
            f"{sentence} The results were{CURSOR}",
            sentence[:middle] + CURSOR,
        ):
            editor = create_remote_editor(backend, marked_text)
            await editor.request_completion(is_invoked=True)
            assert PLACEHOLDER in get_last_prompt(server)


@run_in_event_loop
async def test_passages_from_open_files_are_redacted(server, monkeypatch):
    monkeypatch.setattr(completer, "REFRESH_DELAY_SECONDS", 0)
    backend = BackendRouter(lambda status: None)
    for credential in CREDENTIALS:
        editor = create_remote_editor(backend, f"{TOPIC} The results were{CURSOR}")
        editor.open_document("b.md", f"{TOPIC} {credential.sentence}")
        async with asyncio.timeout(30):
            editor.completer.on_cursor_moved(editor.buffer, editor.cursor)
            while not editor.completer._context_provider.get_preamble(editor.buffer):
                await asyncio.sleep(0.001)
        await editor.request_completion(is_invoked=True)
        assert PLACEHOLDER in get_last_prompt(server)


def test_commands_and_styles_are_redacted(server, tmp_path):
    text = "\n\n".join(credential.sentence for credential in CREDENTIALS) + "\n\nThe results were"
    (tmp_path / "a.md").write_text(text)
    assert CliRunner().invoke(app, ["complete", "a.md"]).stdout.startswith(" good")
    assert get_last_prompt(server).count(PLACEHOLDER) == len(CREDENTIALS)
    style = CREDENTIALS[0].sentence
    result = CliRunner().invoke(app, ["generate", "--style", style], input=text)
    assert result.stdout.startswith(" good")
    assert get_last_prompt(server).count(PLACEHOLDER) == len(CREDENTIALS) + 1


def test_rewrite_is_redacted(server):
    text = "\n\n".join(credential.sentence for credential in CREDENTIALS)
    CliRunner().invoke(app, ["rewrite", "fix"], input=text)
    assert "the password is `" in json.dumps(server.request_bodies)


@pytest.mark.parametrize("template", ["{}", "**{}**", "[{}](a.md)"])
def test_rewrite_preserves_credentials(monkeypatch, template):
    backend = PrivacyGate(FakeFixer())
    monkeypatch.setattr(backends, "open_backend", lambda: contextlib.nullcontext(backend))
    sentences = [template.format(credential.sentence) for credential in CREDENTIALS[:10]]
    text = "".join(f"This are the first note: {sentence}\n\n" for sentence in sentences)
    result = CliRunner().invoke(app, ["rewrite", "fix"], input=text)
    assert result.stdout == text.replace(" are ", " is ")


@run_in_event_loop
async def test_reason_names_the_credential_at_the_cursor():
    editor = FakeEditor(f"the password is Zeb{CURSOR}", "ra")
    editor.completer = Completer(editor.workspace, PrivacyGate(editor.model), print)
    assert await editor.get_reason() == "credential"


def test_examples_of_a_stored_code_are_redacted():
    code = CodeEntry(name="notes", description="", examples=[CREDENTIALS[0].sentence])
    style = get_code_style(ControlCode(name="notes"), Manifest(method="none", codes=[code]))
    assert style.examples == (f"We deploy with {PLACEHOLDER} today.",)


@run_in_event_loop
async def test_staged_diff_and_commit_subjects_are_redacted(server, tmp_path):
    backend = BackendRouter(lambda status: None)
    run_git(tmp_path, "init", "-q")
    for start in range(0, len(CREDENTIALS), 10):
        sentences = [credential.sentence for credential in CREDENTIALS[start : start + 10]]
        run_git(tmp_path, "commit", "-q", "--allow-empty", "-m", " ".join(sentences[5:]))
        (tmp_path / "a.md").write_text("\n".join(sentences))
        run_git(tmp_path, "add", "a.md")
        message_file = tmp_path / ".git/COMMIT_EDITMSG"
        editor = create_remote_editor(backend, f"The results were{CURSOR}", name=message_file)
        await editor.request_completion(is_invoked=True)
        assert get_last_prompt(server).count(PLACEHOLDER) > len(sentences)


@run_in_event_loop
async def test_window_bounds_split_no_credential():
    for credential in CREDENTIALS[:10]:
        for cut in range(0, len(credential.sentence), 7):
            head = "." * (1999 - cut) + f" {credential.sentence} " + "word " * 1220
            tail = "." * (999 - cut) + f" {credential.sentence}"
            editor = FakeEditor(head + CURSOR + tail)
            backend = PrivacyGate(editor.model)
            editor.completer = Completer(editor.workspace, backend, editor.problems.append)
            context = await editor.get_request_context()
            assert len(context.before) < len(head)
            assert find_leaked_parts([credential], context.model_dump_json(), 5) == []


@run_in_event_loop
async def test_link_completion_offers_no_credential():
    editor = FakeEditor(f"[a](https://host.example/{CURSOR}")
    urls = [f"https://host.example/d?auth_token={value}" for value, _ in CREDENTIALS]
    editor.open_document("b.md", "\n".join([*urls, "https://host.example/public"]))
    completion = await editor.request_completion(is_invoked=True)
    assert completion.texts == ["public"]


@pytest.mark.parametrize("typed_text", ["Thanks @od", "[a](https://host.example/p"])
@pytest.mark.parametrize(
    ("prefix", "other_files", "is_offered"),
    [("", True, True), ("", False, False), (DISABLING_COMMENT, True, False)],
)
@run_in_event_loop
async def test_opt_outs_hold_for_names_in_open_files(typed_text, prefix, other_files, is_offered):
    editor = FakeEditor(typed_text + CURSOR, other_files=other_files)
    editor.open_document("b.md", prefix + NAMES_TEXT)
    assert bool(await editor.get_ghost_text(is_invoked=True)) == is_offered


@pytest.mark.parametrize(
    ("files", "other_files", "expected"),
    [
        ({"notes/b.md": NAMES_TEXT}, True, "alys"),
        ({"notes/b.md": NAMES_TEXT}, False, ""),
        ({"notes/b.md": DISABLING_COMMENT + NAMES_TEXT}, True, ""),
        ({"notes/b.md": NAMES_TEXT, "notes/.penline.toml": "enabled = false"}, True, ""),
    ],
)
@run_in_event_loop
async def test_opt_outs_hold_for_names_in_closed_files(tmp_path, files, other_files, expected):
    (tmp_path / "notes").mkdir()
    for relative_path, text in files.items():
        (tmp_path / relative_path).write_text(text)
    editor = FakeEditor(f"Thanks @od{CURSOR}", name=tmp_path / "a.md", other_files=other_files)
    assert await editor.get_ghost_text(is_invoked=True) == expected


@run_in_event_loop
async def test_disabled_file_is_omitted_from_the_staged_diff(tmp_path):
    run_git(tmp_path, "init", "-q")
    (tmp_path / "a.md").write_text("public text\n")
    (tmp_path / "b.md").write_text(f"{DISABLING_COMMENT}private text\n")
    run_git(tmp_path, "add", ".")
    editor = FakeEditor(f"Add{CURSOR}", name=tmp_path / ".git/COMMIT_EDITMSG")
    preamble = (await editor.get_request_context()).preamble
    assert "public text" in preamble
    assert "private text" not in preamble
