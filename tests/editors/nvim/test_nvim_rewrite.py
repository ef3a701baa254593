"""Rewrites and styles in Neovim, with the real server and a real model."""

import sys

import pytest

from tests.editors.nvim.editor import Editor

UNGRAMMATICAL_TEXT = "Yesterday she go to the market with `bag_2` and buyed some bread."
DOCUMENT_TEXT = f"é 🙂 Notes\n\n{UNGRAMMATICAL_TEXT}\n\nThe end.\n"
SELECT_ITEM_LUA = "vim.ui.select = function(items, _, on_choice) on_choice(items[%d]) end"


@pytest.fixture
def editor(launch_editor, real_model_name):
    command = [sys.executable, "-m", "penline", "serve"]
    options = {
        "cmd": command,
        "model": real_model_name,
        "rewrite_model": real_model_name,
        "enabled": False,
    }
    editor = launch_editor(Editor, options, screen_size=(120, 24), timeout=180)
    editor.open_file("notes.md", DOCUMENT_TEXT)
    return editor


def wait_for_preview(editor):
    editor.wait_until(lambda: editor.nvim.api.win_get_config(0)["relative"])
    return editor.get_text()


def accept_rewrite(editor):
    editor.press_keys("<CR>")
    editor.wait_until(lambda: "she went" in editor.get_text())
    return editor.get_text() + "\n"


def test_accepted_rewrite_applies_as_one_undo_step(editor):
    editor.press_keys("3G:Penline rewrite fix<CR>")
    assert "she gowent to" in wait_for_preview(editor)
    assert any("Enter accept" in row for row in editor.get_screen_rows())
    new_text = accept_rewrite(editor)
    assert new_text.startswith("é 🙂 Notes\n\nYesterday")
    assert "`bag_2`" in new_text
    editor.press_keys("u")
    assert editor.get_text() + "\n" == DOCUMENT_TEXT


def test_retry_and_reject_leave_buffer_unmodified(editor):
    editor.exec_lua(SELECT_ITEM_LUA % 1)
    editor.press_keys("3GV:Penline rewrite<CR>")
    wait_for_preview(editor)
    first_preview_bufnr = editor.nvim.current.buffer.number
    editor.press_keys("r")
    editor.wait_until(lambda: editor.nvim.current.buffer.number > first_preview_bufnr)
    editor.press_keys("q")
    assert editor.get_text() + "\n" == DOCUMENT_TEXT
    assert not editor.nvim.current.buffer.options["modified"]


def test_rewrite_changes_only_visual_selection(editor):
    editor.open_file("two.md", f"{UNGRAMMATICAL_TEXT} {UNGRAMMATICAL_TEXT}\n")
    editor.press_keys("vf.:Penline rewrite fix<CR>")
    wait_for_preview(editor)
    assert accept_rewrite(editor).endswith(f". {UNGRAMMATICAL_TEXT}\n")


def test_concurrent_typing_defers_preview_and_is_preserved(editor):
    editor.run_subcommand("status")
    editor.press_keys("3G:Penline rewrite fix<CR>ggOA new line")
    editor.wait_until(lambda: any("rewrite is ready" in row for row in editor.get_screen_rows()))
    editor.press_keys(" of mine<Esc>:Penline review<CR>")
    wait_for_preview(editor)
    assert accept_rewrite(editor).startswith("A new line of mine\né 🙂 Notes\n\nYesterday")
    editor.press_keys("u")
    assert editor.get_text() + "\n" == f"A new line of mine\n{DOCUMENT_TEXT}"


def test_stale_or_cancelled_rewrite_is_not_applied(editor):
    editor.press_keys("3G:Penline rewrite fix<CR>")
    wait_for_preview(editor)
    editor.exec_lua(
        "vim.api.nvim_buf_set_text(vim.fn.bufnr('notes.md'), 2, -1, 2, -1, { ' Then' })"
    )
    editor.press_keys("<CR>")
    editor.wait_for_notification("has changed")
    editor.press_keys(":Penline rewrite fix<CR>:Penline cancel<CR>")
    assert "No rewrite" in editor.run_subcommand("review")
    assert editor.get_text() + "\n" == DOCUMENT_TEXT.replace("bread.", "bread. Then")


def test_code_action_opens_plugin_preview(editor):
    editor.exec_lua("vim.lsp.enable('penline');" + SELECT_ITEM_LUA % 1)
    editor.wait_until(lambda: editor.exec_lua("return #vim.lsp.get_clients({ bufnr = 0 })"))
    editor.press_keys("3Ggra")
    wait_for_preview(editor)
    assert accept_rewrite(editor).endswith("\n\nThe end.\n")


def test_status_reports_selected_style(editor):
    editor.run_subcommand("on")
    editor.exec_lua(SELECT_ITEM_LUA % 2)
    assert editor.run_subcommand("style") == "Penline: style formal"
    editor.wait_until(lambda: "style formal" in editor.run_subcommand("status"))
    editor.run_subcommand("style dry and witty")
    editor.wait_until(lambda: "style dry and witty" in editor.run_subcommand("status"))
    assert editor.nvim.funcs.getcompletion("Penline style ca", "cmdline") == ["casual"]
