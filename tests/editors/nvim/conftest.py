import shutil
import subprocess

import pytest

from tests.editors.nvim.editor import Editor
from tests.editors.nvim.scripted_server import INLINE_COMPLETION, TRIGGER_AUTOMATIC, ScriptedServer


class ScriptedEditor(Editor):
    """An editor that is connected to a `ScriptedServer`."""

    def __init__(self, working_directory, server, options, **kwargs):
        self.server = server
        super().__init__(working_directory, {"cmd": server.cmd, **options}, **kwargs)

    def wait_for_request(self, trigger_kind=TRIGGER_AUTOMATIC):
        """Return a new completion request for which the server has the editor's text and cursor."""
        expected_text = self.get_marked_text() + "\n"

        def consume_latest_request():
            requests = self.server.get_messages(INLINE_COMPLETION)
            if not requests or requests[-1].get("is_consumed"):
                return None
            request = requests[-1]
            has_trigger_kind = request["params"]["context"]["triggerKind"] == trigger_kind
            if request["marked_text"] != expected_text or not has_trigger_kind:
                return None
            request["is_consumed"] = True
            return request

        return self.wait_until(consume_latest_request)

    def send_suggestions(self, *texts, trigger_kind=TRIGGER_AUTOMATIC, **kwargs):
        """Respond to the request at the cursor with `texts`, and wait until that is handled."""
        self.server.send_completions(self.wait_for_request(trigger_kind), *texts, **kwargs)
        self.sync_with_server()


@pytest.fixture(scope="session")
def require_neovim(report_missing_program):
    command = ["nvim", "--clean", "--headless", "+execute has('nvim-0.12') ? 'quit' : 'cquit'"]
    if not shutil.which("nvim") or subprocess.run(command, stdin=subprocess.DEVNULL).returncode:
        report_missing_program("Neovim 0.12 or later is not on PATH")


@pytest.fixture
def launch_editor(tmp_path, require_neovim):
    """Provide an editor factory. Teardown asserts that no editor shows a prompt or a Lua error."""
    editors = []

    def launch_editor(editor_class, *args, **kwargs):
        editors.append(editor_class(tmp_path, *args, **kwargs))
        return editors[-1]

    yield launch_editor
    for editor in editors:
        try:
            assert not editor.is_blocked()
            assert "traceback" not in editor.nvim.funcs.execute("messages")
        finally:
            editor.close()


@pytest.fixture
def server():
    server = ScriptedServer()
    yield server
    server.close()


@pytest.fixture
def start_editor(server, launch_editor):
    def start_editor(init_lua="", screen_size=(80, 24), **options):
        return launch_editor(
            ScriptedEditor, server, options, init_lua=init_lua, screen_size=screen_size
        )

    return start_editor


@pytest.fixture
def editor(start_editor):
    return start_editor()
