"""Protocol tests of rewrite proposals and code actions."""

import pytest

from penline.errors import ServerErrorCode
from penline_models.errors import ErrorCode
from tests.polling import wait_until
from tests.server.session import (
    DOCUMENT_PARAMS,
    DOCUMENT_URI,
    REQUEST_CANCELLED,
    TRIGGER_AUTOMATIC,
    TRIGGER_INVOKED,
    create_position,
    get_echoed_text,
)

DOCUMENT_TEXT = "One line.\n\n🙂 It are red.\n\nLast"


@pytest.fixture
def session(start_server):
    session = start_server()
    session.open_document(DOCUMENT_TEXT)
    return session


def create_range(start_position, end_position=None):
    """Return the range between two `(line, character)` pairs, which is empty by default."""
    end_position = end_position or start_position
    return {"start": create_position(*start_position), "end": create_position(*end_position)}


def insert_text(session, position, text):
    session.change_document({"range": create_range(position), "text": text})


def send_rewrite_request(session, **overrides):
    params = {**DOCUMENT_PARAMS, "range": create_range((2, 4)), "action": "fix", **overrides}
    return session.send_request("penline/rewrite", **params)


def get_rewrite_result(session, **overrides):
    request_id = send_rewrite_request(session, **overrides)
    return session.wait_for_response(request_id)["result"]


def execute_command(session, command, prompt_answers):
    """Run `command`, answer its prompts in order, and return the edit that the server applies."""
    remaining_answers = iter(prompt_answers)

    def answer_server_request(request):
        if request["method"] == "workspace/applyEdit":
            return {"applied": True}
        return {"title": next(remaining_answers)}

    def poll_edit_requests():
        # The session reads the server's messages only while it waits for a response.
        session.call_method("penline/state", **DOCUMENT_PARAMS)
        return session.get_notifications("workspace/applyEdit")

    session.on_server_request = answer_server_request
    session.call_method(
        "workspace/executeCommand", command=command["command"], arguments=command["arguments"]
    )
    (edit_request,) = wait_until(poll_edit_requests)
    return edit_request["edit"]


def test_accept_returns_minimal_edit_and_retry_resamples(session):
    proposal = get_rewrite_result(session, workDoneToken="t")
    expected_segments = [["same", "🙂 It "], ["removed", "are"], ["added", "is"], ["same", " red."]]
    assert proposal["segments"] == expected_segments
    progress_kinds = [params["value"]["kind"] for params in session.get_notifications("$/progress")]
    assert progress_kinds[0] == "begin"
    assert progress_kinds[-1] == "end"

    accept_result = session.call_method("penline/accept", id=proposal["id"])["result"]
    expected_edit = {"range": create_range((2, 6), (2, 9)), "newText": "is"}
    assert accept_result == {"version": 1, "edits": [expected_edit]}

    retry_result = session.call_method("penline/retry", id=proposal["id"])["result"]
    assert ["added", "was"] in retry_result["segments"]


def test_proposal_range_shifts_with_edits_outside_it(session):
    request_id = send_rewrite_request(session)
    insert_text(session, (0, 0), "New\n")
    session.change_document({"text": f"New\n{DOCUMENT_TEXT} word"})
    proposal = session.wait_for_response(request_id)["result"]
    accept_result = session.call_method("penline/accept", id=proposal["id"])["result"]
    expected_edit = {"range": create_range((3, 6), (3, 9)), "newText": "is"}
    assert accept_result == {"version": 2, "edits": [expected_edit]}


@pytest.mark.parametrize("edit_position", [(2, 0), (2, 4), (2, 14)])
def test_edit_inside_range_invalidates_proposal(session, edit_position):
    completed_proposal = get_rewrite_result(session)
    pending_request_id = send_rewrite_request(session)
    insert_text(session, edit_position, "x")
    pending_result = session.wait_for_response(pending_request_id)["result"]
    accept_result = session.call_method("penline/accept", id=completed_proposal["id"])["result"]
    for result in (pending_result, accept_result):
        assert result["code"] == ServerErrorCode.PROPOSAL_STALE
        assert result["refused"]


def test_pending_rewrite_allows_completions_and_is_cancellable(session):
    insert_text(session, (2, 5), " wait")
    request_id = send_rewrite_request(session)
    assert session.get_ghost_text(0, 9) == get_echoed_text("One line.", DOCUMENT_TEXT[9:] + " wait")
    session.send_notification("$/cancelRequest", id=request_id)
    assert session.wait_for_response(request_id)["error"]["code"] == REQUEST_CANCELLED


def test_rewrite_rejects_excluded_file(session):
    document_id = {"uri": "file:///x/.env"}
    document = {**document_id, "languageId": "markdown", "version": 1, "text": DOCUMENT_TEXT}
    session.send_notification("textDocument/didOpen", textDocument=document)
    result = get_rewrite_result(session, textDocument=document_id)
    assert result["code"] == ServerErrorCode.FILE_EXCLUDED
    assert "secret" in result["refused"]


def test_code_action_prompts_and_applies_versioned_edit(session):
    def get_code_actions(trigger_kind):
        context = {"diagnostics": [], "triggerKind": trigger_kind, "only": ["refactor"]}
        params = {**DOCUMENT_PARAMS, "range": create_range((2, 4)), "context": context}
        return session.call_method("textDocument/codeAction", **params)["result"]

    assert get_code_actions(TRIGGER_AUTOMATIC) == []
    command = get_code_actions(TRIGGER_INVOKED)[0]["command"]
    workspace_edit = execute_command(session, command, prompt_answers=["Retry", "Accept"])
    first_prompt = session.get_notifications("window/showMessageRequest")[0]
    assert first_prompt["message"] == "🙂 It [-are-]{+is+} red."
    (document_edit,) = workspace_edit["documentChanges"]
    assert document_edit["textDocument"]["version"] == 1
    assert document_edit["edits"][0]["newText"] == "was"


def test_rewrite_model_download_requires_confirmation(session):
    insert_text(session, (2, 5), " absent")
    declined_result = get_rewrite_result(session)
    assert declined_result["code"] == ErrorCode.MODEL_NOT_DOWNLOADED
    assert "not downloaded" in declined_result["refused"]
    session.on_server_request = lambda request: {"title": "Download"}
    assert "segments" in get_rewrite_result(session)
    second_prompt = session.get_notifications("window/showMessageRequest")[1]
    assert "some/model (725 MB). Download it?" in second_prompt["message"]


def test_client_without_capabilities_gets_commands_and_unversioned_edits(start_server):
    session = start_server(capabilities={})
    session.open_document(DOCUMENT_TEXT)
    selection = create_range((2, 4), (2, 5))
    params = {**DOCUMENT_PARAMS, "range": selection, "context": {"diagnostics": []}}
    command = session.call_method("textDocument/codeAction", **params)["result"][0]
    workspace_edit = execute_command(session, command, prompt_answers=["Accept"])
    assert workspace_edit["changes"][DOCUMENT_URI][0]["newText"] == "is"
