"""Drafts in Neovim, with the real server and a real model."""

# ruff: noqa: F401, F811 (the `editor` fixture is imported)
from tests.editors.nvim.test_nvim_rewrite import SELECT_ITEM_LUA, editor, wait_for_preview

DOCUMENT_TEXT = "é 🙂 Notes.\n\n## Outage\n\n- began at 09:12\n- Mei restarted `db_2`\n\nThe end.\n"


def test_outline_draft_shows_legend_and_applies_as_one_undo_step(editor):
    editor.open_file("outline.md", DOCUMENT_TEXT)
    editor.press_keys("5G:Penline draft<CR>")
    assert "←  began at 09:12" in wait_for_preview(editor)
    editor.press_keys("<CR>")
    editor.wait_until(lambda: "- began" not in editor.get_text())
    heading, paragraph, last_paragraph = (
        editor.get_text().removeprefix("é 🙂 Notes.\n\n").split("\n\n")
    )
    assert (heading, last_paragraph) == ("## Outage", "The end.")
    assert all(term in paragraph for term in ("09:12", "Mei", "`db_2`"))
    editor.press_keys("u")
    assert editor.get_text() + "\n" == DOCUMENT_TEXT


def test_heading_code_action_returns_alternative_draft_on_retry(editor):
    editor.open_file("heading.md", "# Why we drink tea\n")
    editor.exec_lua("vim.lsp.enable('penline');" + SELECT_ITEM_LUA % 8)
    editor.wait_until(lambda: editor.exec_lua("return #vim.lsp.get_clients({ bufnr = 0 })"))
    editor.press_keys("gra")
    first_draft = wait_for_preview(editor)
    editor.press_keys("r")
    editor.wait_until(lambda: any("Draft 2 of" in row for row in editor.get_screen_rows()))
    second_draft = editor.get_text()
    editor.press_keys("<CR>")
    editor.wait_until(lambda: editor.get_text() == second_draft and editor.nvim.current.buffer.name)
    assert first_draft != second_draft
    assert second_draft.startswith("# Why we drink tea\n\n")


def test_cancelled_draft_leaves_buffer_unchanged(editor):
    editor.open_file("outline.md", DOCUMENT_TEXT)
    editor.run_subcommand("status")
    editor.press_keys(":5,6Penline draft elaborate<CR>:Penline cancel<CR>")
    assert "No rewrite or draft" in editor.run_subcommand("review")
    assert editor.get_text() + "\n" == DOCUMENT_TEXT
