import pytest

from penline.files.exclusions import contains_private_key, is_excluded
from tests.server.harness import FakeEditor, create_private_key, run_in_event_loop

RELEVANT_PASSAGE = "The Quillmere protocol negotiates lantern tokens between harbour relays."
MARKED_QUERY = "Our harbour relays speak the Quillmere protocol, and exchange lantern‸"


@pytest.mark.parametrize(
    "file_name",
    [
        *(".env", ".ENV.local", ".envrc", "prod.env", "id_ed25519", "tls.KEY", "a.pem", ".netrc"),
        *("credentials.json", "secrets.prod.yaml", "db-passwords.txt", ".ssh/config", "a.key.bak"),
        *("My Passwords.txt", "passwords (1).txt", "passwords.md", "API keys.txt", "keys.txt"),
        *("Chrome Passwords.csv", "github-recovery-codes.txt", "discord_backup_codes.txt"),
        *("Backup-codes-alice.txt", "wifi password.md", "Password for the bank.txt", "logins.csv"),
        *("passwords-work.org", "Passwords - Copy.md.bak", "PASSWORDS 2024.01.02", "2FA codes.md"),
        *("rootAccessKeys.csv", "APIKeys.md", "seed phrase.txt", "bitwarden_export_2024.json"),
        *("Passwörter.txt", "Contrasen\u0303as.md", "my-secrets.md", "AWS credentials.txt"),
        *("password list.md", "private key.txt", "1Password Emergency Kit.txt", "пароли.txt"),
    ],
)
def test_secret_file_name_is_excluded(tmp_path, file_name):
    assert is_excluded(tmp_path / file_name)


@pytest.mark.parametrize(
    "file_name",
    [
        *("secrets-of-writing.md", "secrets.py", "keynote.md", "environment.md", "token.rs"),
        *("password-policy.md", "reset_password.py", "passwords.py", "ApiKeys.tsx", "keys.md"),
        *("forgot-password.md", "How to store passwords.md", "rotating-api-keys.rst", "codes.md"),
        *("password-manager-review.txt", "Passwords are obsolete.md", "family secrets.md"),
        *("recovery-codes.html", "error-codes.txt", "keyboard keys.txt", "passwordless.md"),
        *("credentials.md", "design-tokens.json", "backup-plan.md", "recovery_codes_test.go"),
    ],
)
def test_similar_non_secret_file_name_is_not_excluded(tmp_path, file_name):
    assert not is_excluded(tmp_path / file_name)


def test_ignore_patterns_and_symlink_targets_are_excluded(tmp_path):
    (tmp_path / ".penlineignore").write_bytes(b"\xef\xbb\xbfDiary/\r\n*.log\r\n!open.log\r\n")
    (tmp_path / "notes.md").symlink_to(tmp_path / ".env")
    (tmp_path / "days").symlink_to(tmp_path / "diary")
    for relative_path in ("diary/a.md", "deep/a.LOG", "notes.md", "days/a.md", "x/../diary/a.md"):
        assert is_excluded(tmp_path / relative_path), relative_path
    assert not is_excluded(tmp_path / "open.log")


def test_unreadable_ignore_file_excludes_all_files(tmp_path):
    (tmp_path / ".penlineignore").write_text("diary.md", "utf-16")
    assert is_excluded(tmp_path / "a.md")


def test_private_key_detection_requires_key_material():
    assert contains_private_key(repr(create_private_key()))
    assert not contains_private_key("Files start with -----BEGIN PRIVATE KEY----- and so on.")


@run_in_event_loop
async def test_invoked_completion_does_not_read_secret_file():
    editor = FakeEditor("TOKEN=‸", name=".env", languages={"*": True})
    editor.completer.on_document_opened(editor.buffer)
    editor.completer.on_cursor_moved(editor.buffer, 0)
    await editor.wait_for_refresh()
    assert await editor.get_reason(is_invoked=True) == "excluded"
    assert not editor.model.requests


@run_in_event_loop
async def test_document_is_excluded_until_private_key_is_deleted():
    editor = FakeEditor("Notes‸", " on")
    editor.type_text(create_private_key())
    assert await editor.get_reason(is_invoked=True) == "excluded"
    editor.workspace.apply_edit(editor.buffer, 5, editor.cursor, "")
    editor.cursor = 5
    assert await editor.get_ghost_text() == " on"


@run_in_event_loop
async def test_passages_are_retrieved_only_from_open_non_excluded_files():
    editor = FakeEditor(MARKED_QUERY)
    other_buffer = editor.open_document(
        "other.md", f"Bake the bread until golden.\n\n{RELEVANT_PASSAGE}"
    )
    excluded_files = {
        ".env.md": RELEVANT_PASSAGE,
        "key.md": RELEVANT_PASSAGE + create_private_key(),
        "a.log": RELEVANT_PASSAGE,
    }
    for file_name, text in excluded_files.items():
        editor.open_document(file_name, "hunter2 " + text)
    await editor.wait_for_refresh()
    assert editor.model.requests[-1].context.preamble == f"{RELEVANT_PASSAGE}\n\n"
    assert "hunter2" not in editor.model.serialized_requests
    editor.workspace.close_buffer(other_buffer.uri)
    context = await editor.get_request_context()
    assert context.preamble == ""


@pytest.mark.parametrize(
    ("text", "is_retrieval_enabled"),
    [(RELEVANT_PASSAGE, False), ("They would have been there with those relays.", True)],
)
@run_in_event_loop
async def test_no_passage_is_retrieved_when_disabled_or_irrelevant(text, is_retrieval_enabled):
    editor = FakeEditor(
        f"They would have been there. {MARKED_QUERY}", other_files=is_retrieval_enabled
    )
    editor.open_document("other.md", text)
    await editor.wait_for_refresh()
    context = await editor.get_request_context()
    assert context.preamble == ""
