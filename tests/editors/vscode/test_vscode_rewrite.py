"""End-to-end tests of rewrites, drafts and styles in VS Code."""

import contextlib
import json

import psutil
from playwright.sync_api import expect

from tests.benchmarks.common import run_penline
from tests.polling import wait_until

UNGRAMMATICAL_SENTENCE = "Yesterday she go to the market with `bag_2` and buyed some bread."
DOCUMENT_TEXT = f"é 🙂 Notes\r\n\r\n{UNGRAMMATICAL_SENTENCE}"
MODIFIED_SIDE_SELECTOR = '.monaco-editor.focused[data-uri*="without-removed"]'
FIX_COMMAND_TITLE = "Penline: Fix Grammar and Spelling"
MENU_OPEN_DELAY_MS = 500


def wait_for_preview(editor):
    diff_editor = editor.page.locator(".monaco-diff-editor")
    expect(diff_editor).to_contain_text("she went")
    return diff_editor


def accept_rewrite(editor):
    editor.press_key("Control+Enter")
    expect(editor.page.locator(".monaco-diff-editor")).to_have_count(0)
    editor.wait_for_text("she went")


@contextlib.contextmanager
def suspend_model_host():
    """Suspend the model host, so that a rewrite cannot finish before the test's next action."""
    host_process = psutil.Process(json.loads(run_penline("status", "--json"))["pid"])
    host_process.suspend()
    try:
        yield
    finally:
        host_process.resume()


def test_accepted_rewrite_is_one_undo_step(editor):
    path = editor.open_file("fix.md", DOCUMENT_TEXT)
    editor.run_command(FIX_COMMAND_TITLE)
    expect(wait_for_preview(editor).locator(".char-insert").first).to_be_attached()
    accept_rewrite(editor)
    saved_text = editor.save_file(path)
    assert saved_text.startswith("é 🙂 Notes\r\n\r\nYesterday")
    assert "`bag_2`" in saved_text
    editor.press_key("Control+z")
    assert editor.save_file(path) == DOCUMENT_TEXT


def test_code_action_rewrite_can_be_retried_and_rejected(editor):
    path = editor.open_file("action.md", DOCUMENT_TEXT)
    focused_action = editor.page.locator(".action-widget .focused")

    def try_open_refactor_menu():
        # After a cursor move, VS Code's automatic code action request can cancel this one.
        editor.press_key("Control+Shift+r")
        editor.page.wait_for_timeout(MENU_OPEN_DELAY_MS)
        return focused_action.is_visible()

    wait_until(try_open_refactor_menu)
    expect(focused_action).to_contain_text("Fix grammar")
    editor.press_key("Enter")
    wait_for_preview(editor)
    first_preview_uri = editor.page.locator(MODIFIED_SIDE_SELECTOR).get_attribute("data-uri")
    editor.run_command("Penline: Retry Rewrite")
    expect(editor.page.locator(f'[data-uri="{first_preview_uri}"]')).to_have_count(0)
    expect(editor.page.locator(MODIFIED_SIDE_SELECTOR)).to_be_visible()
    editor.press_key("Escape")
    expect(editor.page.locator(".monaco-diff-editor")).to_have_count(0)
    editor.wait_for_text("she go to")
    editor.type_text("!")
    assert editor.save_file(path) == DOCUMENT_TEXT + "!"


def test_rewrite_preserves_concurrent_edits_and_focus(editor):
    text = "Notes\n\n" + f"{UNGRAMMATICAL_SENTENCE}\n\n" * 12 + "End"
    path = editor.open_file("typing.md", text)
    editor.press_key("ArrowUp")
    editor.press_key("Control+Shift+Home")
    with suspend_model_host():
        editor.run_command(FIX_COMMAND_TITLE)
        expect(editor.notifications.filter(has_text="rewriting")).to_be_visible()
        editor.press_key("Control+End")
        editor.type_text(" of mine")
        assert editor.save_file(path) == text + " of mine"
    editor.page.get_by_role("button", name="Review", exact=True).click()
    wait_for_preview(editor)
    accept_rewrite(editor)
    saved_text = editor.save_file(path)
    assert saved_text.count("she went") == 12
    assert saved_text.endswith("\n\nEnd of mine")


def test_cancelled_rewrite_is_not_applied(editor):
    paragraphs = [UNGRAMMATICAL_SENTENCE.replace("2", str(index)) for index in range(200)]
    text = "\n\n".join(paragraphs) + "\n\n"
    path = editor.open_file("cancel.md", text)
    editor.press_key("Control+a")
    with suspend_model_host():
        editor.run_command(FIX_COMMAND_TITLE)
        editor.page.get_by_role("button", name="Cancel").click()
    expect(editor.notifications).to_have_count(0)
    editor.page.locator(".view-line").first.click()
    editor.press_key("Control+End")
    editor.type_text("!")
    assert editor.save_file(path) == text + "!"


def test_status_shows_custom_style_with_icons_escaped(editor):
    editor.open_file("style.md", "Hello")
    editor.run_command("Penline: Choose Style")
    editor.select_item("Describe a style")
    editor.page.get_by_placeholder("dry and witty").fill("very $(bug) dry")
    editor.press_key("Enter")
    editor.wait_for_status(r"· very \$\(bug\) dry")
    editor.run_command("Penline: Choose Style")
    editor.select_item("none")
    expect(editor.status_item).not_to_contain_text("·")


def test_outline_draft_shows_legend_and_is_one_undo_step(editor):
    text = "## Outage\r\n\r\n- began at 09:12\r\n- Mei restarted `db_2`"
    path = editor.open_file("outline.md", text)
    editor.run_command("Penline: Draft from Heading or Outline")
    expect(editor.page.locator(MODIFIED_SIDE_SELECTOR)).to_contain_text("←")
    editor.press_key("Control+Enter")
    expect(editor.page.locator(".tab.active.dirty")).to_be_visible()
    heading, paragraph = editor.save_file(path).split("\r\n\r\n")
    assert heading == "## Outage"
    assert "- " not in paragraph
    assert all(term in paragraph for term in ("09:12", "Mei", "`db_2`"))
    editor.press_key("Control+z")
    assert editor.save_file(path) == text


def test_retry_shows_next_heading_draft(editor):
    path = editor.open_file("heading.md", "# Why we drink tea")
    editor.run_command("Penline: Draft from Heading or Outline")
    expect(editor.page.locator(".tab.active")).to_contain_text("Draft 1 of")
    expect(editor.page.locator(MODIFIED_SIDE_SELECTOR)).to_be_visible()
    editor.run_command("Penline: Retry Rewrite")
    expect(editor.page.locator(".tab.active")).to_contain_text("Draft 2 of")
    expect(editor.page.locator(MODIFIED_SIDE_SELECTOR)).to_be_visible()
    editor.press_key("Control+Enter")
    expect(editor.page.locator(".tab.active.dirty")).to_be_visible()
    heading, paragraph = editor.save_file(path).split("\n\n")
    assert heading == "# Why we drink tea"
    assert len(paragraph.split()) > 10
