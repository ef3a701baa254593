"""End-to-end tests of inline completion, the status item and server startup in VS Code."""

import json
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from tests.editors.vscode.launch import write_json
from tests.polling import wait_until

# After a few repetitions, any model predicts this sentence with high confidence.
SENTENCE = "The ferry leaves the harbour at seven every morning."
REPEATED_TEXT = f"{SENTENCE}\n\n" * 4
PREFIX = "The ferry leaves"
COMPLETION = SENTENCE.removeprefix(PREFIX)
INVOKED_COMPLETION_LOG_TEXT = "Invoked completion returned"
SERVER_FOUND_LOG_TEXT = ": found"
# The server reads the staged diff only after typing has been idle for 600 ms.
IDLE_INTERVAL_MS = 1000


def type_prefix(editor):
    """Type `PREFIX` and return the ghost text that continues it."""
    editor.type_text(PREFIX)
    return editor.wait_for_ghost_prefix(" the")


def read_user_settings(editor):
    return json.loads((editor.profile_directory / "User" / "settings.json").read_text())


def test_tab_accepts_ghost_text(editor):
    path = editor.open_file("accept.md", REPEATED_TEXT)
    ghost_text = type_prefix(editor)
    editor.press_key("Tab")
    assert COMPLETION.startswith(ghost_text)
    assert editor.save_file(path) == REPEATED_TEXT + PREFIX + ghost_text


def test_ctrl_right_accepts_one_word(editor):
    path = editor.open_file("word.md", REPEATED_TEXT)
    editor.type_text(PREFIX + " ")
    editor.wait_for_ghost_prefix("the harbour")
    editor.press_key("Control+ArrowRight")
    editor.wait_for_ghost_prefix(" harbour")
    assert editor.save_file(path) == REPEATED_TEXT + PREFIX + " the"


def test_accept_preserves_crlf_and_surrogate_pairs(editor):
    text = f"𝒳 🙂 é {SENTENCE}\r\n\r\n" * 4 + "𝒳 🙂 é "
    path = editor.open_file("crlf.md", text)
    ghost_text = type_prefix(editor)
    editor.press_key("Tab")
    assert editor.save_file(path) == text + PREFIX + ghost_text


def test_infill_is_suggested_inside_sentence(editor):
    path = editor.open_file("bridge.md", REPEATED_TEXT + "The ferry leaves the every morning.")
    for _ in " every morning.":
        editor.press_key("ArrowLeft")
    editor.type_text(" harbour a")
    ghost_text = editor.wait_for_ghost_text("t seven".startswith)
    editor.press_key("Tab")
    editor.type_text("!")
    assert editor.save_file(path) == REPEATED_TEXT + SENTENCE.replace("at seven", f"a{ghost_text}!")


def test_continue_writing_has_alternatives(editor):
    text = "I opened the door of the old house and"
    path = editor.open_file("continue.md", text)
    editor.press_key("Alt+/")
    first_alternative = editor.wait_for_stable_ghost_text()
    editor.press_key("Alt+]")
    second_alternative = editor.wait_for_stable_ghost_text(
        lambda ghost_text: ghost_text != first_alternative
    )
    editor.press_key("Tab")
    # In the DOM, a line break in ghost text is indistinguishable from a soft wrap.
    assert editor.save_file(path).replace("\n", "") == text + second_alternative


def test_hover_preserves_visible_ghost_text(editor):
    editor.open_file("hover.md", REPEATED_TEXT + "The ferry leaves the harbour at seven every")
    editor.type_text(" mo")
    initial_text = editor.wait_for_ghost_prefix("rning")
    invocation_count = editor.read_log().count(INVOKED_COMPLETION_LOG_TEXT)
    editor.page.locator(".ghost-text-decoration").first.hover()
    wait_until(lambda: editor.read_log().count(INVOKED_COMPLETION_LOG_TEXT) > invocation_count)
    expect(editor.page.locator(".inlineSuggestionsHints")).to_be_visible()
    assert editor.get_ghost_text() == initial_text
    editor.page.mouse.move(0, 0)


def test_dismissal_suppresses_ghost_text_and_tab_indents(editor):
    path = editor.open_file("dismiss.md", REPEATED_TEXT + PREFIX + " the ")
    editor.type_text("h")
    editor.wait_for_ghost_text()
    editor.press_key("Escape")
    editor.wait_for_no_ghost_text()
    editor.type_text("a")
    assert "dismiss" in editor.request_explanation().lower()
    editor.press_key("Tab")
    saved_text = editor.save_file(path)
    assert saved_text.endswith((" ", "\t"))
    assert saved_text.rstrip(" \t") == REPEATED_TEXT + PREFIX + " the ha"


def test_paste_suppresses_ghost_text_until_next_keystroke(editor):
    editor.open_file("paste.md", REPEATED_TEXT)
    editor.paste_text("Then again. " + PREFIX)
    assert "paste" in editor.request_explanation()
    assert not editor.get_ghost_text()
    editor.type_text(" ")
    editor.wait_for_ghost_text()


def test_accepted_ghost_text_is_not_a_paste(editor):
    path = editor.open_file("accepted.md", REPEATED_TEXT + PREFIX)
    editor.press_key("Alt+/")
    editor.wait_for_ghost_prefix(COMPLETION)
    editor.press_key("Tab")
    assert editor.save_file(path).startswith(REPEATED_TEXT + SENTENCE)
    assert "paste" not in editor.request_explanation()


def test_ghost_text_is_hidden_during_ime_composition(editor):
    editor.open_file("compose.md", REPEATED_TEXT)
    type_prefix(editor)
    cdp_session = editor.page.context.new_cdp_session(editor.page)
    # The composed text matches the ghost text, so only the composition can hide it.
    composition = {"text": " t", "selectionStart": 2, "selectionEnd": 2}
    cdp_session.send("Input.imeSetComposition", composition)
    editor.wait_for_no_ghost_text()
    cdp_session.send("Input.insertText", {"text": " the"})
    editor.wait_for_ghost_prefix(" harbour")


@pytest.mark.parametrize("file_name", ["popup.txt", "popup.md"])
def test_suggest_widget_keys_take_precedence_over_ghost_text(editor, file_name):
    text = "A haddock.\n\n" + REPEATED_TEXT + PREFIX + " the "
    path = editor.open_file(file_name, text)
    editor.type_text("h")
    # If the completion request times out, VS Code cancels it and opens the suggest widget.
    wait_until(lambda: editor.get_ghost_text() or editor.suggest_widget.is_visible())
    if not editor.suggest_widget.is_visible():
        editor.press_key("Control+Space")
    expect(editor.suggest_widget).to_contain_text("haddock")
    editor.type_text("a")
    editor.wait_for_ghost_prefix("rbour")

    def focus_next_item():
        editor.press_key("ArrowDown")
        return editor.suggest_widget.locator(".monaco-list-row.focused").inner_text()

    wait_until(lambda: "haddock" in focus_next_item())
    assert editor.get_ghost_text().startswith("rbour")
    editor.press_key("Tab")
    assert editor.save_file(path) == text + "haddock"
    assert "paste" not in editor.request_explanation()


def test_toggle_persists_across_server_restart(editor):
    editor.open_file("toggle.md", REPEATED_TEXT)
    editor.run_command("Penline: Toggle Suggestions")
    editor.wait_for_status("Penline: off$")
    assert read_user_settings(editor)["penline.enabled"] is False

    start_count = editor.read_log().count(SERVER_FOUND_LOG_TEXT)
    editor.run_command("Penline: Restart Server")
    wait_until(lambda: editor.read_log().count(SERVER_FOUND_LOG_TEXT) > start_count)
    editor.type_text(PREFIX)
    assert "disabled by `enabled`" in editor.request_explanation()
    assert not editor.get_ghost_text()

    editor.status_item.click()
    editor.select_item("Turn on")
    editor.wait_for_status("SmolLM2")
    editor.type_text(" ")
    editor.wait_for_ghost_text()


def test_language_toggle_overrides_project_file(editor):
    (editor.workspace_directory / "quiet").mkdir()
    (editor.workspace_directory / "quiet" / ".penline.toml").write_text(
        "[languages]\nlatex = false\n"
    )
    editor.open_file("quiet/paper.tex", REPEATED_TEXT)
    editor.wait_for_status("off for latex")
    editor.run_command("Penline: Toggle Suggestions for This Language")
    editor.wait_for_status("SmolLM2")
    assert read_user_settings(editor)["penline.languages"]["latex"] is True


def test_snooze_updates_status_and_eagerness_is_saved(editor):
    editor.open_file("snooze.md", REPEATED_TEXT)
    editor.run_command("Penline: Snooze")
    editor.select_item("15 minutes")
    editor.wait_for_status("snoozed")
    assert "snooze" in editor.request_explanation().lower()
    editor.status_item.click()
    editor.select_item("End the snooze")
    editor.wait_for_status("SmolLM2")

    editor.run_command("Penline: Choose Eagerness")
    editor.select_item("balanced")
    settings_path = editor.profile_directory / "User" / "settings.json"
    wait_until(lambda: "penline.eagerness" in settings_path.read_text())


def test_excluded_file_rejects_invoked_completion(editor):
    editor.open_file(".env", REPEATED_TEXT + PREFIX)
    editor.wait_for_status("excluded")
    editor.press_key("Alt+/")
    assert "secret" in editor.pop_notification("^Penline: ").lower()
    assert not editor.get_ghost_text()


def test_untitled_file_shows_ghost_text(editor):
    editor.run_command("Create: New File...")
    editor.select_item("Text File")
    expect(editor.page.locator('.monaco-editor.focused[data-uri^="untitled"]')).to_be_visible()
    editor.paste_text(REPEATED_TEXT)
    # After a letter, the suggest widget could replace a slow response, so end with a space.
    editor.type_text(PREFIX + " ")
    ghost_text = editor.wait_for_ghost_prefix("the")
    assert COMPLETION.startswith(" " + ghost_text)


def test_notebook_cell_shows_ghost_text(editor):
    cell = {"cell_type": "markdown", "metadata": {}, "source": REPEATED_TEXT}
    notebook = {"cells": [cell], "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
    write_json(editor.workspace_directory / "notes.ipynb", notebook)
    editor.press_key("Control+p")
    editor.select_item(str(editor.workspace_directory / "notes.ipynb"), "notes.ipynb")
    expect(editor.page.locator(".notebookOverlay .markdown-cell-row")).to_be_attached()
    editor.run_command("Notebook: Edit Cell")
    editor.wait_for_text(SENTENCE)
    editor.press_key("Control+End")
    assert COMPLETION.startswith(type_prefix(editor))


@pytest.fixture
def commit_box(editor):
    # The file is never opened, so the staged diff is the only source of this identifier.
    staged_path = editor.workspace_directory / "dates.py"
    staged_path.write_text("def parse_quillmere_date(text):\n    return text\n")
    subprocess.run(["git", "add", "dates.py"], cwd=editor.workspace_directory, check=True)
    editor.press_key("Control+Shift+g")
    commit_editor = editor.page.locator(".scm-editor .monaco-editor")
    commit_editor.click()
    yield commit_editor
    commit_editor.click()
    editor.press_key("Control+a")
    editor.press_key("Delete")
    editor.wait_for_no_ghost_text()


def type_commit_subject(editor, verb):
    """Type `verb` and a prefix of the staged identifier, and return the completing ghost text."""
    editor.type_text(f"{verb} parse_quil")

    def retype_last_character():
        # A completion does not wait for the staged diff, so retry until it has been read.
        editor.press_key("Backspace")
        editor.type_text("l")
        editor.page.wait_for_timeout(IDLE_INTERVAL_MS)
        ghost_text = editor.get_ghost_text()
        return ghost_text if ghost_text.startswith("lmere") else None

    return wait_until(retype_last_character)


def test_commit_box_completes_identifier_from_staged_diff(editor, commit_box):
    ghost_text = type_commit_subject(editor, "Add")
    editor.press_key("Tab")
    editor.type_text("!")
    expect(commit_box).to_contain_text(f"Add parse_quil{ghost_text}!")


def test_commit_box_supports_keybindings_and_language_toggle(editor, commit_box):
    type_commit_subject(editor, "Test")
    editor.press_key("Escape")
    editor.wait_for_no_ghost_text()
    editor.type_text("l")
    assert "dismiss" in editor.request_explanation().lower()

    editor.status_item.click()
    editor.select_item("Turn off for commit messages")
    editor.wait_for_status("off for commit messages")
    editor.press_key("Alt+/")
    editor.wait_for_ghost_prefix("mere")
    editor.run_command("Penline: Toggle Suggestions for This Language")
    editor.wait_for_status("SmolLM2")


def test_log_contains_server_search_but_no_document_text(editor):
    editor.open_file("private.md", REPEATED_TEXT)
    type_prefix(editor)
    log_text = editor.read_log()
    assert "Searching for the server in PATH" in log_text
    assert "ferry" not in log_text
    assert "harbour" not in log_text


def test_missing_or_failing_server_shows_error_and_recovers(editor):
    settings_path = editor.profile_directory / "Machine" / "settings.json"
    valid_settings = json.loads(settings_path.read_text())
    missing_path = editor.workspace_directory / "absent"
    write_json(settings_path, valid_settings | {"penline.server_path": str(missing_path)})
    assert "penline.server_path" in editor.pop_notification("was not found")
    editor.wait_for_status("no server")

    write_json(settings_path, valid_settings | {"penline.server_path": shutil.which("false")})
    assert "penline doctor" in editor.pop_notification("stopped")

    write_json(settings_path, valid_settings)
    editor.open_file("back.md", REPEATED_TEXT)
    editor.wait_for_status("SmolLM2")
    assert COMPLETION.startswith(type_prefix(editor))
