"""End-to-end tests of Neovim, `penline serve` and a real model."""

import subprocess
import sys

import pytest

from tests.editors.nvim.editor import Editor

REPEATED_TEXT = "The quick brown fox jumps over the lazy dog.\n" * 3
REQUEST_REASON_LUA = """
require('penline.server').send_request('penline/why', nil, function(result)
  _G.reason = result.reason
end)
"""
HAS_PENDING_REQUESTS_LUA = "return next(require('penline.server').get_client().requests) ~= nil"


@pytest.fixture
def start_editor(launch_editor, real_model_name):
    def start_editor(init_lua="", **options):
        options = {
            "cmd": [sys.executable, "-m", "penline", "serve"],
            "model": real_model_name,
            **options,
        }
        return launch_editor(Editor, options, init_lua=init_lua, screen_size=(200, 24), timeout=180)

    return start_editor


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_accepted_word_is_saved_with_original_line_endings(editor, newline):
    text = f"🙂 é\n{REPEATED_TEXT}The quick brown fox".replace("\n", newline)
    editor.start_insert(f"{text}‸{newline}", "notes.md")
    editor.press_keys(" ju")
    ghost_text = editor.wait_until(editor.get_ghost_text)
    assert ghost_text.startswith("mps")
    assert f"The quick brown fox ju{ghost_text}" in editor.get_screen_rows()[4]
    editor.press_keys("<M-Right>")
    assert editor.save_file() == f"{text} jumps{newline}"


def test_unnamed_buffer_receives_suggestions(editor):
    editor.nvim.current.buffer[:] = [*REPEATED_TEXT.splitlines(), ""]
    editor.press_keys("GAThe quick br")
    editor.wait_until(editor.get_ghost_text)
    editor.press_keys("<Tab>")
    assert editor.get_text().startswith(f"{REPEATED_TEXT}The quick brown")


def paste_after_model_loads(editor, paste_method):
    """Paste a sentence prefix that the model would complete if it had been typed."""
    editor.start_insert(f"{REPEATED_TEXT}The quick br‸\n")
    editor.wait_until(editor.get_ghost_text)
    editor.press_keys("<C-u>")
    pasted_text = "The quick brown fox jumps over the l"
    if paste_method == "bracketed":
        editor.nvim.api.paste(pasted_text, True, -1)
    else:
        editor.nvim.funcs.setreg("a", pasted_text)
        editor.press_keys("<C-r>a")


@pytest.mark.parametrize("paste_method", ["bracketed", "register"])
def test_server_suppresses_suggestion_after_paste(editor, paste_method):
    paste_after_model_loads(editor, paste_method)
    editor.exec_lua(REQUEST_REASON_LUA)
    assert editor.wait_until(lambda: editor.exec_lua("return reason")) == "pasted"
    editor.wait_until(lambda: not editor.exec_lua(HAS_PENDING_REQUESTS_LUA))
    assert editor.get_ghost_text() == ""


@pytest.mark.parametrize("paste_method", ["bracketed", "register"])
def test_first_keystroke_after_paste_receives_suggestion(editor, paste_method):
    paste_after_model_loads(editor, paste_method)
    editor.press_keys("a")
    assert editor.wait_until(editor.get_ghost_text).startswith("zy")


def test_continue_returns_alternatives_while_disabled(start_editor):
    editor = start_editor(enabled=False)
    editor.start_insert("The best thing about living in a small town is‸\n")
    editor.press_keys("<M-Bslash>")
    first_alternative = editor.wait_until(editor.get_ghost_text)
    editor.press_keys("<M-]>")
    second_alternative = editor.get_ghost_text()
    assert first_alternative != second_alternative
    assert len(second_alternative.split()) > 1
    editor.press_keys("<Tab>")
    assert (
        editor.save_file()
        == f"The best thing about living in a small town is{second_alternative}\n"
    )


def test_why_and_statusline_reflect_toggle_and_snooze(editor):
    editor.open_file("notes.md", f"{REPEATED_TEXT}The quick br\n")
    editor.press_keys("G$")
    for disable_command, enable_command, label, reason_text in [
        ("toggle", "toggle", "off", "disabled by `enabled`"),
        ("toggle-language", "toggle-language", "off for markdown", "language"),
        ("snooze 5", "snooze 0", "snoozed", "snoozed"),
    ]:
        editor.run_subcommand(disable_command)
        editor.wait_until(lambda label=label: editor.get_statusline() == f"Penline: {label}")
        assert reason_text in editor.run_subcommand("why")
        editor.run_subcommand(enable_command)
    editor.run_subcommand("eagerness eager")
    assert "on, eager" in editor.run_subcommand("status")
    editor.press_keys("A")
    assert editor.wait_until(editor.get_ghost_text).startswith("own")


def test_excluded_file_receives_no_invoked_completion(editor):
    editor.start_insert(f"{REPEATED_TEXT}The quick br‸\n", ".env")
    editor.press_keys("<M-Bslash>")
    editor.wait_until(lambda: "secret" in editor.get_screen_rows()[3])
    assert editor.get_ghost_text() == ""
    editor.wait_until(lambda: editor.get_statusline() == "Penline: excluded")


def test_commit_message_completion_uses_staged_diff(editor, tmp_path):
    (tmp_path / "dates.py").write_text("def parse_quillmere_date(text):\n    return text\n")
    for arguments in (["init", "-q"], ["add", "dates.py"]):
        subprocess.run(["git", *arguments], cwd=tmp_path, check=True)
    editor.start_insert("‸\n# Please enter the commit message.\n", ".git/COMMIT_EDITMSG")
    editor.press_keys("Add parse_qui<M-Bslash>")
    editor.wait_until(lambda: "(1/" in editor.get_screen_rows()[0] or editor.get_ghost_text())
    editor.press_keys("<Tab>")
    assert editor.save_file().startswith("Add parse_quillmere_date")


def test_lsp_config_supports_builtin_inline_completion(start_editor):
    editor = start_editor(
        """
        vim.g.loaded_penline = true
        vim.lsp.enable('penline')
        vim.lsp.inline_completion.enable()
        vim.keymap.set('i', '<C-l>', function() vim.lsp.inline_completion.get() end)
        """
    )
    editor.open_file("notes.md", f"{REPEATED_TEXT}The quick b\n")
    # Neovim registers its completion autocommands asynchronously after the client attaches.
    editor.wait_until(lambda: editor.nvim.api.get_autocmds({"event": "TextChangedP", "buffer": 0}))
    editor.press_keys("GAr")
    ghost_text = editor.wait_until(editor.get_builtin_ghost_text)
    editor.press_keys("<C-l>")
    assert ghost_text.startswith("own")
    assert editor.save_file() == f"{REPEATED_TEXT}The quick br{ghost_text}\n"


def test_lsp_config_supports_builtin_completion_menu(start_editor):
    editor = start_editor("vim.lsp.enable('penline'); vim.o.completeopt = 'menuone'", menu=True)
    editor.start_insert(f"{REPEATED_TEXT}The quick br‸\n", "notes.md")
    editor.wait_until(editor.get_ghost_text)
    editor.press_keys("<C-x><C-o>")
    editor.wait_until(editor.nvim.funcs.pumvisible)
    editor.press_keys("<C-y>")
    assert editor.save_file().startswith(f"{REPEATED_TEXT}The quick brown")
    assert editor.exec_lua("return #vim.lsp.get_clients()") == 1


def test_health_check_reports_ready_model(editor, real_model_name):
    editor.start_insert(f"{REPEATED_TEXT}The quick br‸\n")
    editor.wait_until(editor.get_ghost_text)
    editor.press_keys("<Esc>")
    report = editor.run_health_check()
    assert "The server responds" in report
    assert f"{real_model_name} ready" in report
    assert "ERROR" not in report
    assert "WARNING" not in report
