"""The statusline, :Penline status and :checkhealth display the server's status summary."""

import pytest

from tests.editors.nvim.scripted_server import create_state


@pytest.fixture
def editor(start_editor):
    """An editor that has sent its initial state request for an open file."""
    editor = start_editor()
    editor.open_file("notes.md", "Text\n")
    wait_for_statusline(editor, "Penline")
    return editor


def wait_for_statusline(editor, expected_text):
    editor.wait_until(lambda: editor.get_statusline() == expected_text)


def send_model_status(server, model_state):
    server.send_message(method="penline/status", params={"model": "tiny", "state": model_state})


def test_statusline_is_empty_then_reports_starting_and_stopped(start_editor, server):
    server.deferred_methods.add("initialize")
    editor = start_editor()
    assert editor.get_statusline() == ""
    editor.open_file("notes.md", "Text\n")
    wait_for_statusline(editor, "Penline: starting")
    (request,) = editor.wait_until(lambda: server.get_messages("initialize"))
    server.send_message(id=request["id"], result={"capabilities": {}})
    wait_for_statusline(editor, "Penline")
    server.simulate_crash()
    wait_for_statusline(editor, "Penline: stopped")


def test_status_notification_and_subcommand_refresh_statusline(editor, server):
    server.results["penline/state"] = create_state("downloading 42%", kind="busy")
    send_model_status(server, "downloading")
    send_model_status(server, "downloading")
    wait_for_statusline(editor, "Penline: downloading 42%")
    server.results["penline/state"] = create_state()
    send_model_status(server, "ready")
    wait_for_statusline(editor, "Penline")
    assert editor.get_notifications() == ["Penline: Downloading tiny."]
    server.results["penline/state"] = create_state("snoozed", kind="snoozed")
    editor.run_subcommand("snooze")
    wait_for_statusline(editor, "Penline: snoozed")


def test_status_notification_refreshes_inactive_windows(editor, server):
    editor.press_keys(":new +set\\ buftype=nofile<CR>")
    server.results["penline/state"] = create_state("loading", kind="busy")
    send_model_status(server, "loading")
    code = "return vim.api.nvim_buf_call(vim.fn.bufnr('notes.md'), require('penline').statusline)"
    editor.wait_until(lambda: editor.exec_lua(code) == "Penline: loading")


def test_stale_state_response_does_not_replace_newer_response(editor, server):
    editor.sync_with_server()
    server.deferred_methods.add("penline/state")
    server.messages.clear()
    send_model_status(server, "loading")
    send_model_status(server, "ready")
    editor.wait_until(lambda: len(server.get_messages("penline/state")) == 2)
    old_request, new_request = server.get_messages("penline/state")
    server.send_message(id=new_request["id"], result=create_state("formal"))
    server.send_message(id=old_request["id"], result=create_state("loading", kind="busy"))
    server.deferred_methods.remove("penline/state")
    editor.sync_with_server()
    assert editor.get_statusline() == "Penline: formal"


def test_pending_continuation_shows_busy_label(editor, server):
    server.results["penline/state"] = create_state("loading", kind="busy")
    send_model_status(server, "loading")
    wait_for_statusline(editor, "Penline: loading")
    editor.press_keys("A<M-Bslash>")
    assert editor.get_screen_rows()[0] == "Text loading…"


@pytest.mark.parametrize(("model_state", "is_error"), [("ready", False), ("error", True)])
def test_status_subcommand_and_health_show_description(editor, server, model_state, is_error):
    description = f"off, eager, tiny {model_state}"
    server.results["penline/state"] = create_state(
        "off", kind="off", description=description, status={"state": model_state}
    )
    assert editor.run_subcommand("status") == f"Penline: {description}"
    report = editor.run_health_check()
    assert f"Status: {description}" in report
    assert ("ERROR" in report) == is_error


@pytest.mark.parametrize(
    ("progress_fields", "expected_label"), [({"percentage": 37}, "learning 37%"), ({}, "learning")]
)
def test_training_progress_uses_percentage_field(editor, server, progress_fields, expected_label):
    server.deferred_methods.add("penline/learn")
    editor.nvim.command("Penline learn notes")
    (params,) = editor.wait_until(lambda: server.get_params("penline/learn"))
    report = {"kind": "report", "message": "99% Reading", **progress_fields}
    server.send_message(
        method="$/progress", params={"token": params["workDoneToken"], "value": report}
    )
    wait_for_statusline(editor, f"Penline: {expected_label}")
