"""End-to-end tests of control codes and voices in VS Code."""

import re

from playwright.sync_api import expect

from penline_models.packs import archive, store
from tests.models.packs.test_store import FIXTURES
from tests.models.training.test_voices import TRAINING_TEXTS
from tests.polling import wait_until

KEYSTROKE_INTERVAL_MS = 500


def test_status_shows_selected_codes_and_steering_method(editor):
    editor.open_file("codes.md", "Today I")
    editor.run_command("Penline: Choose Codes")
    editor.select_item("cheerful")
    editor.wait_for_status("· cheerful")
    editor.press_key("Alt+/")
    editor.wait_for_ghost_text()
    expect(editor.status_item).to_have_attribute("aria-label", re.compile("steer by prompt"))
    editor.run_command("Penline: Choose Codes")
    editor.select_item("Mix codes")
    editor.page.get_by_placeholder("solar power").fill("textbook:2, topic:tea")
    editor.press_key("Enter")
    editor.wait_for_status("· textbook:2, topic:tea")
    editor.run_command("Penline: Choose Codes")
    editor.select_item("none")
    expect(editor.status_item).not_to_contain_text("·")


def test_learn_voice_confirms_replacement_reports_progress_and_activates_voice(editor):
    archive.import_pack(FIXTURES / "voice", "in-code")
    (editor.workspace_directory / "notes.md").write_text("\n".join(TRAINING_TEXTS))
    editor.open_file("voice.md", "")
    editor.run_command("Penline: Learn a Voice...")
    editor.select_item("The prose of this workspace")
    editor.page.get_by_placeholder("my-notes").fill("in-code")
    editor.press_key("Enter")
    editor.select_item("Quick")
    expect(editor.notifications.filter(has_text="already exists")).to_be_visible()
    editor.page.locator(".notifications-toasts").get_by_role("button", name="Replace").click()
    progress_pattern = re.compile(r"learning in-code: \d+% ")
    expect(editor.notifications.filter(has_text=progress_pattern)).to_be_visible()
    assert "Keystrokes saved" in editor.pop_notification("It is now your voice")
    editor.wait_for_status("· in-code")
    editor.page.locator(".view-line").first.click()
    editor.type_text("We read the Quillm")

    def has_completion_after_retype():
        # A keystroke has a budget of a few forward passes, and the test types faster than a user.
        editor.press_key("Backspace")
        editor.type_text("m")
        editor.page.wait_for_timeout(KEYSTROKE_INTERVAL_MS)
        return editor.get_ghost_text().startswith("ere")

    wait_until(has_completion_after_retype)
    editor.run_command("Penline: Choose Voice")
    editor.select_item("none")
    expect(editor.status_item).not_to_contain_text("·")
    store.remove_pack("in-code")
