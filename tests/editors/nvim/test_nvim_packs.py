"""Codes and voices in Neovim, with the real server and a real model."""

import sys
import time

import pytest

from penline_models.packs import archive, store
from tests.editors.nvim.editor import Editor
from tests.editors.nvim.test_nvim_rewrite import SELECT_ITEM_LUA
from tests.models.packs.test_store import FIXTURES
from tests.models.training.test_voices import TRAINING_TEXTS


@pytest.fixture
def editor(launch_editor, real_model_name):
    options = {"cmd": [sys.executable, "-m", "penline", "serve"], "model": real_model_name}
    editor = launch_editor(Editor, options, screen_size=(200, 24), timeout=180)
    editor.open_file("new.md", "\n")
    return editor


def test_status_reports_selected_codes_and_model_mismatch(editor):
    editor.exec_lua(SELECT_ITEM_LUA % 3)
    assert editor.run_subcommand("codes") == "Penline: codes cheerful"
    editor.press_keys("iToday I<M-\\>")
    editor.wait_until(editor.get_ghost_text)
    editor.wait_until(
        lambda: editor.get_statusline() == "Penline: cheerful · made for another model"
    )
    editor.press_keys("<Esc>")
    assert "so its codes steer by prompt" in editor.run_subcommand("status")
    editor.run_subcommand("codes regretful:0.5, topic:tea")
    editor.wait_until(lambda: "codes regretful:0.5, topic:tea" in editor.run_subcommand("status"))
    editor.run_subcommand("codes cheerfull")
    editor.wait_for_notification("Did you mean `cheerful`?")


def test_learn_reports_progress_and_activates_voice(editor):
    (editor.working_directory / "my notes.md").write_text("\n".join(TRAINING_TEXTS))
    editor.nvim.command(r"Penline learn in-nvim my\ notes.md")
    editor.wait_until(lambda: editor.get_statusline().startswith("Penline: learning"))
    editor.wait_for_notification("It is now your voice")
    editor.start_insert("We read the Quillm‸\n", "next.md")

    def retype_last_key():
        """Repeat the keystroke, because each request gets only a few forward passes."""
        editor.press_keys("<BS>m")
        time.sleep(0.3)
        return editor.get_ghost_text()

    assert editor.wait_until(retype_last_key).startswith("ere")
    editor.press_keys("<Esc>")
    editor.exec_lua(SELECT_ITEM_LUA % 1)
    assert editor.run_subcommand("voice") == "Penline: voice none"
    store.remove_pack("in-nvim")


def test_learn_asks_before_replacing_voice(editor):
    archive.import_pack(FIXTURES / "voice", "taken")
    original_manifest = store.open_pack("taken").manifest
    (editor.working_directory / "notes.md").write_text("\n".join(TRAINING_TEXTS))
    editor.nvim.input(":Penline learn taken notes.md<CR>")
    editor.wait_until(lambda: "already exists. Replace it?" in editor.get_screen_text())
    editor.nvim.input("2<CR>")
    editor.wait_for_notification("The voice `taken` is unchanged")
    assert store.open_pack("taken").manifest == original_manifest
    store.remove_pack("taken")


def test_learn_rejects_invalid_arguments_and_supports_cancellation(editor):
    assert "Usage: :Penline learn {name}" in editor.run_subcommand("learn")
    assert "does not exist" in editor.run_subcommand("learn never absent.md")
    (editor.working_directory / "notes.md").write_text("\n".join(TRAINING_TEXTS))
    editor.nvim.command("Penline learn never notes.md --minutes 5")
    editor.wait_until(lambda: "learning" in editor.get_statusline())
    editor.nvim.command("Penline cancel")
    assert "learning" not in editor.get_statusline()
    assert "never" not in store.list_pack_names()
