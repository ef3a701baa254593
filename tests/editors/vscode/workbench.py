"""A Playwright page object for the VS Code workbench."""

import re

from playwright.sync_api import expect

from tests.polling import wait_until

TIMEOUT_SECONDS = 90
TIMEOUT_MS = TIMEOUT_SECONDS * 1000

# The command palette takes the focus, which hides ghost text, so these commands have keybindings.
KEYS_BY_COMMAND_ID = {
    "penline.why": "Alt+F6",
    "notifications.clearAll": "Alt+F7",
    "workbench.action.revertAndCloseActiveEditor": "Alt+F9",
}

_GHOST_TEXT_SELECTOR = ".ghost-text-decoration, .ghost-text-decoration-preview, .ghost-text"
_READ_GHOST_TEXT_SCRIPT = """selector => {
    const spans = document.querySelectorAll(selector);
    const spansByLine = Map.groupBy(spans, span => span.closest(".view-line"));
    const getTop = line => line.getBoundingClientRect().top;
    return [...spansByLine]
        .sort(([leftLine], [rightLine]) => getTop(leftLine) - getTop(rightLine))
        .flatMap(([, lineSpans]) => lineSpans.map(span => span.textContent))
        .join("")
        .replaceAll("\\u00a0", " ");
}"""
_WAIT_FOR_IDLE_SCRIPT = "() => new Promise(resolve => requestIdleCallback(() => resolve()))"
# The second callback runs after the editor has rendered the frame of the first.
_WAIT_FOR_RENDER_SCRIPT = """() => new Promise(
    resolve => requestAnimationFrame(() => requestAnimationFrame(() => resolve()))
)"""

expect.set_options(timeout=TIMEOUT_MS)


class Workbench:
    def __init__(self, page, workspace_directory, profile_directory):
        self.page = page
        self.workspace_directory = workspace_directory
        self.profile_directory = profile_directory
        self.press_key = page.keyboard.press
        self.status_item = page.locator('[id="penline.penline.status"]')
        self.suggest_widget = page.locator(".suggest-widget.visible")
        self.notifications = page.locator(".notifications-toasts .notification-list-item-message")
        self._quick_pick = page.locator(".quick-input-widget")

    def open_file(self, relative_path, content):
        """Create and open a file with `content`, move the cursor to its end and return its path."""
        path = self.workspace_directory / relative_path
        path.write_bytes(content.encode())
        self.press_key("Control+p")
        self.select_item(str(path), path.name)
        focused_editor = self.page.locator(f'.monaco-editor.focused[data-uri$="/{relative_path}"]')
        expect(focused_editor).to_be_visible()
        self.press_key("Control+End")
        return path

    def type_text(self, text):
        # A new editor initializes inline completions in an idle callback, and misses earlier keys.
        self.page.evaluate(_WAIT_FOR_IDLE_SCRIPT)
        self.page.keyboard.type(text)

    def paste_text(self, text):
        self.page.evaluate("text => navigator.clipboard.writeText(text)", text)
        self.press_key("Control+v")
        self.wait_for_text(text.strip().splitlines()[-1])

    def save_file(self, path):
        """Save the active editor, which must be dirty, and return the text of `path`."""
        previous_content = path.read_bytes()
        self.press_key("Control+s")
        wait_until(lambda: path.read_bytes() != previous_content)
        expect(self.page.locator(".tab.active.dirty")).to_have_count(0)
        return path.read_bytes().decode()

    def run_command(self, title):
        self.press_key("F1")
        self.select_item(f">{title}", title)

    def press_shortcut(self, command_id):
        self.press_key(KEYS_BY_COMMAND_ID[command_id])

    def select_item(self, query, expected_label=None):
        """Filter the open quick pick by `query` and accept the focused item."""
        self._quick_pick.locator("input[type=text]").fill(query)
        focused_item = self._quick_pick.locator(".monaco-list-row.focused")
        expect(focused_item).to_contain_text(expected_label or query)
        self.press_key("Enter")

    def get_ghost_text(self):
        return self.page.evaluate(_READ_GHOST_TEXT_SCRIPT, _GHOST_TEXT_SELECTOR)

    def wait_for_ghost_text(self, predicate=bool):
        """Return the first non-empty ghost text that satisfies `predicate`."""

        def get_matching_text():
            ghost_text = self.get_ghost_text()
            return ghost_text if predicate(ghost_text) else None

        return wait_until(get_matching_text, self._describe_state, TIMEOUT_SECONDS)

    def wait_for_stable_ghost_text(self, predicate=bool):
        """Return ghost text that satisfies `predicate` and is unchanged after a rendered frame.

        When a wrapped suggestion is replaced, VS Code removes its continuation lines immediately
        but updates its first line in the next frame, so a single read can be incomplete.
        """

        def is_stable_match(ghost_text):
            self.page.evaluate(_WAIT_FOR_RENDER_SCRIPT)
            return ghost_text == self.get_ghost_text() and predicate(ghost_text)

        return self.wait_for_ghost_text(is_stable_match)

    def wait_for_ghost_prefix(self, prefix):
        return self.wait_for_ghost_text(lambda ghost_text: ghost_text.startswith(prefix))

    def wait_for_no_ghost_text(self):
        wait_until(lambda: not self.get_ghost_text(), self._describe_state, TIMEOUT_SECONDS)

    def wait_for_status(self, pattern):
        expect(self.status_item).to_contain_text(re.compile(pattern))

    def wait_for_text(self, text):
        expect(self.page.locator(".monaco-editor.focused .view-lines")).to_contain_text(text)

    def pop_notification(self, pattern):
        """Return the text of the notification that matches `pattern`, and clear all of them."""
        text = self.notifications.filter(has_text=re.compile(pattern)).first.inner_text()
        self.press_shortcut("notifications.clearAll")
        expect(self.notifications).to_have_count(0)
        return text

    def request_explanation(self):
        """Run `penline.why` and return its message."""
        self.press_shortcut("penline.why")
        return self.pop_notification("^Penline: ")

    def read_log(self):
        log_paths = self.profile_directory.glob("logs/**/Penline.log")
        return "".join(path.read_text() for path in log_paths)

    def reset_window(self):
        """Close all tabs without saving, and clear the notifications."""
        self.press_key("Escape")
        tabs = self.page.locator(".tabs-container .tab")
        for remaining_count in reversed(range(tabs.count())):
            self.press_shortcut("workbench.action.revertAndCloseActiveEditor")
            expect(tabs).to_have_count(remaining_count)
        self.press_shortcut("notifications.clearAll")

    def _describe_state(self):
        status_label = self.status_item.get_attribute("aria-label")
        return f"ghost_text={self.get_ghost_text()!r}, {status_label=}"
