import asyncio

import pytest

from penline_models.api import PrepareRequest
from penline_models.errors import ErrorCode, ModelError
from tests.server.harness import FakeEditor, check_ghost_text, run_in_event_loop


@run_in_event_loop
async def test_typing_suggestion_prefix_uses_cache_and_prefills_context():
    editor = FakeEditor("Go to ‸", "the next step")
    await editor.get_ghost_text()
    for character in "the n":
        editor.type_text(character)
    assert await editor.get_ghost_text() == "ext step"
    editor.press_backspace()
    assert await editor.get_ghost_text() == "next step"
    assert len(editor.model.completion_requests) == 1
    await asyncio.sleep(0.05)
    assert isinstance(editor.model.requests[-1], PrepareRequest)
    assert editor.model.requests[-1].context.before == "Go to the "


@run_in_event_loop
async def test_edit_cancels_pending_request():
    editor = FakeEditor("We con‸", "figure")
    editor.model.can_respond.clear()
    pending_request = editor.request_completion()
    await asyncio.sleep(0)
    editor.type_text("fi")
    editor.model.can_respond.set()
    assert (await pending_request).texts == []
    await asyncio.sleep(0)
    assert editor.model.cancelled_count == 1


@run_in_event_loop
async def test_equal_requests_share_single_generation():
    editor = FakeEditor("Go‸", " on")
    editor.model.can_respond.clear()
    for _ in range(30):
        editor.type_text("o")
        first_request = editor.request_completion()
        second_request = editor.request_completion()
        await asyncio.sleep(0)
        assert editor.model.running_count == 1
    first_request.cancel()
    editor.model.can_respond.set()
    assert (await second_request).texts == [" on"]
    assert (len(editor.model.completion_requests), editor.model.cancelled_count) == (30, 29)


@run_in_event_loop
async def test_invoked_completion_extends_visible_suggestion_once():
    editor = FakeEditor("Go to‸", " the")
    await editor.get_ghost_text()
    editor.model.outputs = [" sea.", " bed."]
    assert await editor.get_ghost_text() == " the"
    invoked_texts = (await editor.request_completion(is_invoked=True)).texts
    assert invoked_texts == [" the sea.", " sea.", " bed."]
    editor.model.outputs = [" work."]
    assert (await editor.request_completion(is_invoked=True)).texts == invoked_texts
    assert (await editor.request_completion()).texts == invoked_texts


@pytest.mark.parametrize(
    ("marked_text", "model_output", "word_suffix", "separator"),
    [("We con‸", "figure", "tinue", " "), ("Thanks for‸", " your", " all", ",")],
)
@run_in_event_loop
async def test_dismissal_suppresses_suggestions_until_word_ends(
    marked_text, model_output, word_suffix, separator
):
    editor = FakeEditor(marked_text, model_output)
    await editor.get_ghost_text()
    editor.completer.dismiss_suggestion(editor.buffer, editor.cursor)
    for character in word_suffix:
        editor.type_text(character)
        assert await editor.get_reason() == "dismissed"
    editor.type_text(separator)
    assert await editor.get_reason() == "shown"


@run_in_event_loop
async def test_paste_suppresses_suggestions_but_acceptance_does_not():
    editor = FakeEditor("Start‸", " extraordinarily-long words come here")
    editor.type_text(" with a sentence from the clipboard")
    assert await editor.get_reason() == "pasted"
    editor.type_text("s")
    await editor.get_ghost_text()
    editor.type_text(" extraordinarily-long")
    assert await editor.get_ghost_text() == " words come here"
    editor.type_text(" words come here")
    editor.type_text(await editor.get_ghost_text())
    assert await editor.get_reason() == "shown"


@pytest.mark.parametrize(
    ("marked_text", "file_name", "is_comment"),
    [
        ("# We retry because‸", "a.py", True),
        ("x = 1  # since‸", "a.py", True),
        ('def f():\n    """Return‸', "a.py", True),
        ('def f():\n    """Doc."""\n    return‸', "a.py", False),
        ('x = "#1" +‸', "a.py", False),
        ("/*\n * We retry‸", "a.c", True),
        ('/* a */ f("http://x",‸', "a.c", False),
        ("# A heading‸", "a.md", False),
    ],
)
def test_comments_setting_disables_automatic_suggestions_in_comments(
    marked_text, file_name, is_comment
):
    expected = "" if is_comment else " it"
    check_ghost_text(marked_text, " it", expected, name=file_name, comments=False)
    check_ghost_text(marked_text, " it", " it", name=file_name, comments=False, is_invoked=True)
    check_ghost_text(marked_text, " it", " it", name=file_name)


@pytest.mark.parametrize(
    ("editor_options", "expected_reason"),
    [
        ({"enabled": False}, "disabled"),
        ({"languages": {"markdown": False}}, "language"),
        ({"name": "a.rst", "languages": {"rst": False}}, "language"),
        ({"name": "a.yaml"}, "language"),
        ({}, "snoozed"),
    ],
)
@run_in_event_loop
async def test_disabled_buffer_sends_only_invoked_requests(editor_options, expected_reason):
    editor = FakeEditor("Go‸", " on", **editor_options)
    editor.workspace.snooze_suggestions(5)
    editor.completer.on_document_opened(editor.buffer)
    assert await editor.get_reason() == expected_reason
    await asyncio.sleep(0.01)
    assert not editor.model.requests
    assert await editor.get_ghost_text(is_invoked=True) == " on"


@pytest.mark.parametrize(
    ("model_output", "expected_reason"),
    [
        ("", "unsure"),
        ("...", "filtered"),
        (ModelError(ErrorCode.OUT_OF_MEMORY, "No memory."), "error"),
    ],
)
@run_in_event_loop
async def test_empty_result_reports_reason(model_output, expected_reason):
    editor = FakeEditor("Go‸", model_output)
    assert await editor.get_reason() == expected_reason
    assert editor.problems == (["No memory."] if expected_reason == "error" else [])


@pytest.mark.parametrize(("word_count", "expects_prefill"), [(10, True), (10_000, False)])
@run_in_event_loop
async def test_open_loads_model_and_prefills_only_short_document(word_count, expects_prefill):
    editor = FakeEditor("word " * word_count + "‸")
    editor.completer.on_document_opened(editor.buffer)
    await asyncio.sleep(0.01)
    assert [bool(request.context) for request in editor.model.requests] == [expects_prefill]
