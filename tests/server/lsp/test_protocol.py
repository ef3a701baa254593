"""Protocol tests against a server subprocess on standard input and output."""

import json
import subprocess
import sys

import pytest

from penline.lsp.positions import CODE_UNIT_COUNTERS
from tests.server.session import (
    DOCUMENT_PARAMS,
    INLINE_COMPLETION_METHOD,
    REQUEST_CANCELLED,
    TRIGGER_INVOKED,
    LspSession,
    create_completion_params,
    create_position,
    get_echoed_text,
)

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
SERVER_NOT_INITIALIZED = -32002


@pytest.mark.parametrize("encoding", CODE_UNIT_COUNTERS)
def test_positions_follow_negotiated_encoding_and_line_endings(start_server, encoding):
    session = start_server(capabilities={"general": {"positionEncodings": [encoding]}})
    assert session.initialize_result["capabilities"]["positionEncoding"] == encoding
    count_code_units = CODE_UNIT_COUNTERS[encoding]
    for line_ending in ("\n", "\r\n", "\r"):
        session.open_document(f"\ud83d\f\u2028{line_ending}𝒳 🙂 é  end")
        edit_position = create_position(1, count_code_units("𝒳 🙂 é "))
        edit_range = {"start": edit_position, "end": edit_position}
        session.change_document({"range": edit_range, "text": "then "})
        params = create_completion_params(1, count_code_units("𝒳 🙂 é then "))
        expected_item = {
            "insertText": get_echoed_text("\ufffd\f\u2028\n𝒳 🙂 é then ", " end"),
            "range": {"start": params["position"], "end": params["position"]},
        }
        assert session.call_method(INLINE_COMPLETION_METHOD, **params)["result"] == [expected_item]


def test_cancelled_request_fails_and_superseded_request_returns_no_items(start_server):
    session = start_server()
    session.open_document("wait")
    params = create_completion_params(0, 4)
    cancelled_id = session.send_request(INLINE_COMPLETION_METHOD, **params)
    session.send_notification("$/cancelRequest", id=cancelled_id)
    assert session.wait_for_response(cancelled_id)["error"]["code"] == REQUEST_CANCELLED
    superseded_id = session.send_request(INLINE_COMPLETION_METHOD, **params)
    session.change_document({"text": "go"})
    assert session.wait_for_response(superseded_id)["result"] == []
    assert session.get_ghost_text(0, 2) == get_echoed_text("go")


def test_menu_setting_enables_completion_provider(start_server):
    default_session = start_server()
    assert "completionProvider" not in default_session.initialize_result["capabilities"]
    menu_session = start_server(initializationOptions={"menu": True})
    assert "completionProvider" in menu_session.initialize_result["capabilities"]


def test_client_without_inline_completion_gets_menu_items(start_server):
    session = start_server(capabilities={})
    session.open_document("a wo")
    params = create_completion_params(0, 4, TRIGGER_INVOKED)
    (item,) = session.call_method("textDocument/completion", **params)["result"]["items"]
    prefix_range = {"start": create_position(0, 2), "end": create_position(0, 4)}
    assert item["textEdit"] == {"range": prefix_range, "newText": "wo" + get_echoed_text("a wo")}


def test_reason_and_state_reflect_configuration_snooze_and_overrides(start_server):
    session = start_server(initializationOptions={"eagerness": "eager", "enabled": False})
    cursor_params = create_completion_params(0, 2)

    def get_reason():
        return session.call_method("penline/why", **cursor_params)["result"]["reason"]

    assert get_reason() == "not_open"
    session.open_document("go")
    session.send_notification("workspace/didChangeConfiguration", settings={"other": {}})
    assert get_reason() == "disabled"
    session.send_notification("workspace/didChangeConfiguration", settings={"penline": []})
    session.call_method("penline/snooze", minutes=1)
    assert get_reason() == "snoozed"
    session.call_method("penline/snooze", minutes=0)
    assert get_reason() == "shown"
    session.send_notification("penline/dismissed", **cursor_params)
    assert get_reason() == "dismissed"

    overrides = {"languages": {"markdown": False, "git-commit": False}}
    session.call_method("penline/choose", settings=overrides)
    state = session.call_method("penline/state", **DOCUMENT_PARAMS)["result"]
    assert state.pop("styles")[1][0] == "formal"
    assert state.pop("actions")[0][0] == "fix"
    assert state.pop("summary")["label"] == "off for markdown"
    assert state == {
        "style": "none",
        "pack": "starter",
        "codes": [],
        "voice": "none",
        "enabled": True,
        "language_enabled": False,
        "snoozed": False,
        "excluded": False,
        "eagerness": "balanced",
        "status": None,
    }


def test_errors_are_deduplicated_and_downloads_report_progress(start_server):
    capabilities = {"window": {"workDoneProgress": True}}
    session = start_server(capabilities=capabilities, initializationOptions={"top_k": 0})
    session.open_document("fail fetch")
    for _ in range(2):
        assert session.get_ghost_text(0, len("fail")) == ""
    setting_error, model_error = session.get_notifications("window/showMessage")
    assert "`top_k` must be" in setting_error["message"]
    assert model_error["message"] == "Penline: No such model."

    assert session.get_ghost_text(0, len("fail fetch"))
    progress_kinds = [params["value"]["kind"] for params in session.get_notifications("$/progress")]
    assert progress_kinds == ["begin", "report", "end"]
    assert session.get_notifications("penline/status")[-1]["state"] == "ready"


def test_invalid_messages_do_not_leak_text_or_crash_server(start_server):
    session = start_server()
    session.open_document("hunter2 crash")
    response = session.call_method(INLINE_COMPLETION_METHOD, **create_completion_params(0, 13))
    assert "ValueError" in response["error"]["message"]
    session.change_document({"range": "hunter2", "text": "hunter2"})
    session.write_bytes(b'{"hunter2\xff')
    invalid_params = {"textDocument": "hunter2", "position": {"line": "hunter2"}}
    for method in (
        INLINE_COMPLETION_METHOD,
        "penline/why",
        "penline/snooze",
        "penline/state",
        "penline/unknown",
    ):
        assert "error" in session.call_method(method, **invalid_params)
    assert session.get_ghost_text(0, 0, TRIGGER_INVOKED) == ""

    session.call_method("shutdown")
    session.write_message(method="exit")
    server_log = session.process.stderr.read().decode()
    assert session.process.wait() == 0
    assert "ValueError" in server_log
    assert "hunter2" not in server_log + json.dumps(session.received_messages)


def test_server_exits_when_client_process_terminates(start_server):
    client_command = [sys.executable, "-c", "input()"]
    with subprocess.Popen(client_command, stdin=subprocess.PIPE) as client_process:
        session = start_server(processId=client_process.pid)
        client_process.kill()
    assert session.process.wait(timeout=30) == 1


def test_real_model_returns_automatic_and_invoked_completions(start_server, real_model_name):
    command = [sys.executable, "-m", "penline", "serve", "--stdio"]
    session = start_server(command, initializationOptions={"model": real_model_name})
    text = "If you have any questions, please do not hesit"
    session.open_document(text)
    assert session.get_ghost_text(0, len(text)).startswith("ate")
    invoked_completion = session.get_ghost_text(0, len(text), TRIGGER_INVOKED)
    assert len(invoked_completion.split()) > 3


def test_lifecycle_violations_return_standard_error_codes(start_server, monkeypatch):
    completion_params = create_completion_params(0, 0)
    call_method = LspSession.call_method
    responses = []

    def request_completion_before_call(session, method, **params):
        responses.append(call_method(session, INLINE_COMPLETION_METHOD, **completion_params))
        return call_method(session, method, **params)

    # `LspSession` calls `initialize` in its constructor, so the patched request precedes it.
    with monkeypatch.context() as patch:
        patch.setattr(LspSession, "call_method", request_completion_before_call)
        session = start_server()
    session.write_bytes(b"{not JSON")
    responses.append(session.wait_for_response(None))
    responses.append(session.call_method("initialize", capabilities={}))
    session.call_method("shutdown")
    responses.append(session.call_method(INLINE_COMPLETION_METHOD, **completion_params))
    error_codes = [response["error"]["code"] for response in responses]
    assert error_codes == [SERVER_NOT_INITIALIZED, PARSE_ERROR, INVALID_REQUEST, INVALID_REQUEST]
