"""When ghost text is requested, and how it is rendered."""

import pytest

from tests.editors.nvim.scripted_server import INLINE_COMPLETION, TRIGGER_INVOKED

LONG_SUGGESTION = "a long suggestion that runs well past the right edge of so narrow a window"


def test_matching_keystrokes_trim_ghost_text_without_flicker(editor):
    editor.start_insert("Take ‸")
    editor.send_suggestions("the next step")
    editor.exec_lua(
        """
        frames = {}
        local namespace = vim.api.nvim_create_namespace('penline')
        vim.api.nvim_set_decoration_provider(vim.api.nvim_create_namespace(''), {
          on_start = function()
            local options = { details = true }
            local extmark = vim.api.nvim_buf_get_extmarks(0, namespace, 0, -1, options)[1]
            local ghost_text = extmark and extmark[4].virt_text[1][1] or ''
            table.insert(frames, vim.fn.getline(1) .. ghost_text)
          end,
        })
        """
    )
    for key in "the n":
        editor.press_keys(key)
    assert editor.get_ghost_text() == "ext step"
    assert set(editor.exec_lua("return frames")) == {"Take the next step"}
    editor.press_keys("o")
    assert editor.get_ghost_text() == ""


def test_stale_completion_response_is_discarded(editor, server):
    editor.start_insert("con‸")
    stale_request = editor.wait_for_request()
    editor.press_keys("fi")
    server.send_completions(stale_request, "figure")
    editor.sync_with_server()
    assert editor.get_ghost_text() == ""
    editor.send_suggestions("gure")
    editor.press_keys("<Tab>")
    assert editor.get_marked_text() == "configure‸"


@pytest.mark.parametrize(
    ("text", "range_padding", "expected_ghost_text"),
    [("configure", (3, 0), "figure"), ("figure}", (0, 1), "figure"), ("refigure", (3, 0), "")],
)
def test_item_is_shown_only_if_its_range_preserves_existing_text(
    editor, text, range_padding, expected_ghost_text
):
    editor.start_insert("{con‸}")
    editor.send_suggestions(text, range_padding=range_padding)
    assert editor.get_ghost_text() == expected_ghost_text


@pytest.mark.parametrize(
    ("response_texts", "expected_ghost_text"),
    [([], "he next"), (["hat one"], "he next"), (["he next step"], "he next step")],
)
def test_response_can_only_extend_visible_ghost_text(editor, response_texts, expected_ghost_text):
    editor.start_insert("Take ‸")
    editor.send_suggestions("the next")
    editor.press_keys("t")
    editor.send_suggestions(*response_texts)
    assert editor.get_ghost_text() == expected_ghost_text


def test_line_suffix_stays_visible_after_ghost_text(editor):
    editor.start_insert("The cache is ‸ whenever the file changes.")
    editor.send_suggestions("cleared")
    assert editor.get_screen_rows()[0] == "The cache is cleared whenever the file changes."
    assert editor.nvim.funcs.wincol() == len("The cache is ") + 1
    editor.press_keys("<Tab>")
    assert editor.get_marked_text() == "The cache is cleared‸ whenever the file changes."


@pytest.mark.parametrize("options", ["wrap", "wrap linebreak number", "nowrap", "nowrap number"])
@pytest.mark.parametrize(
    ("text", "suggestion"),
    [
        ("Here is ‸ END", LONG_SUGGESTION),
        ("line\n" * 30 + "On the last row is ‸", f"{LONG_SUGGESTION}\n\tand {LONG_SUGGESTION}"),
        (f"{LONG_SUGGESTION} ‸", "很长的建议" * 12),
    ],
    ids=["mid-line", "last row", "scrolled"],
)
def test_long_suggestion_is_fully_visible_in_narrow_window(start_editor, options, text, suggestion):
    editor = start_editor(f"vim.cmd('set {options}')", screen_size=(40, 12))
    editor.start_insert(text)
    editor.send_suggestions(suggestion)
    # Neovim draws ">" where a double-width character does not fit at the end of a row.
    screen_text = "".join(editor.get_screen_rows()).replace(" ", "").replace(">", "")
    assert "".join(suggestion.split()) in screen_text.replace("END", "")
    assert ("END" in screen_text) == ("END" in text)


@pytest.mark.parametrize(
    ("options", "prefix_word_count", "suffix_word_count", "suggestion"),
    [
        ("wrap", 8000, 0, "this"),
        ("wrap", 8000, 8000, "this"),
        ("wrap", 0, 8000, LONG_SUGGESTION),
        ("nowrap sidescrolloff=20", 8000, 8000, "this"),
    ],
)
def test_ghost_text_in_long_line_preserves_adjacent_text(
    start_editor, options, prefix_word_count, suffix_word_count, suggestion
):
    editor = start_editor(f"vim.cmd('set {options}')", screen_size=(40, 12))
    editor.start_insert("word " * prefix_word_count + "Take ‸" + " END\0" * suffix_word_count)
    editor.send_suggestions(suggestion)
    expected_suffix = " END^@" if suffix_word_count else ""
    assert f"Take {suggestion}{expected_suffix}" in editor.get_screen_text()


def test_ghost_text_is_rewrapped_after_window_resize(start_editor):
    editor = start_editor("vim.o.wrap = false", screen_size=(100, 12))
    editor.start_insert("Here is ‸")
    editor.send_suggestions(LONG_SUGGESTION)
    editor.nvim.ui_try_resize(40, 12)
    editor.wait_until(lambda: LONG_SUGGESTION in " ".join(editor.get_screen_rows()))


@pytest.mark.parametrize("keys", ["<Esc>", "<C-c>", "<Left>", "<BS>", "<Insert>", "<C-o>l", "<CR>"])
def test_cursor_or_mode_change_clears_ghost_text(editor, keys):
    editor.start_insert("Take ‸ now")
    editor.send_suggestions("the next step")
    editor.press_keys(keys)
    editor.wait_until(lambda: editor.get_ghost_text() == "")
    assert editor.nvim.api.buf_get_keymap(0, "i") == []


def test_leaving_insert_mode_cancels_pending_request(editor, server):
    editor.start_insert("Take ‸")
    request = editor.wait_for_request()
    editor.press_keys("<Esc>")
    server.send_completions(request, "the next step")
    editor.sync_with_server()
    assert server.get_params("$/cancelRequest") == [{"id": request["id"]}]
    assert editor.get_ghost_text() == ""


@pytest.mark.parametrize("keys", ["qqAtyped", "@w", "Rtyped", ":set paste<CR>Atyped"])
def test_macro_replace_mode_and_paste_option_send_no_request(editor, server, keys):
    editor.open_file("notes.txt", "Take\n")
    editor.nvim.funcs.setreg("w", "Atyped")
    editor.sync_with_server()
    editor.press_keys(keys)
    editor.sync_with_server()
    assert "typed" in editor.get_text()
    assert server.get_messages(INLINE_COMPLETION) == []


@pytest.mark.parametrize("paste_keys", ["<C-r>a", "<Cmd>call nvim_paste(@a, v:true, -1)<CR>"])
def test_paste_clears_ghost_text(editor, paste_keys):
    editor.start_insert("Take ‸")
    editor.send_suggestions("this")
    editor.nvim.funcs.setreg("a", "pasted")
    editor.press_keys(paste_keys)
    assert (editor.get_text(), editor.get_ghost_text()) == ("Take pasted", "")


def test_paste_and_next_keystroke_are_sent_as_separate_changes(editor, server):
    editor.start_insert("Take ‸")
    editor.wait_for_request()
    editor.nvim.api.paste("pasted", True, -1)
    editor.press_keys("!")
    editor.wait_for_request()
    changes = server.get_params("textDocument/didChange")
    changed_texts = [params["contentChanges"][0]["text"] for params in changes]
    assert changed_texts == ["Take pasted\n", "Take pasted!\n"]


def test_dismiss_notifies_server_and_sends_no_new_request(editor, server):
    editor.start_insert("Take ‸")
    editor.send_suggestions("the next step")
    editor.press_keys("t<C-]>")
    editor.sync_with_server()
    assert editor.get_ghost_text() == ""
    assert [message["marked_text"] for message in server.get_messages("penline/dismissed")] == [
        "Take t‸\n"
    ]
    assert len(server.get_messages(INLINE_COMPLETION)) == 1


def test_continue_from_normal_mode_shows_alternatives_to_cycle(editor):
    editor.open_file("notes.txt", "Take\n")
    editor.press_keys("$:Penline continue<CR>")
    assert editor.get_screen_rows()[0] == "Take …"
    editor.send_suggestions(" one.", " two.", " three.", trigger_kind=TRIGGER_INVOKED)
    assert editor.get_screen_rows()[0] == "Take one. (1/3)"
    editor.press_keys("<M-[>")
    assert editor.get_screen_rows()[0] == "Take three. (3/3)"
    editor.press_keys(" t<M-]><Tab>")
    assert editor.get_text() == "Take two."


def test_cycling_single_suggestion_requests_alternatives_and_retains_original(editor):
    editor.start_insert("Take ‸")
    editor.send_suggestions("this")
    editor.press_keys("<M-]>")
    assert editor.get_ghost_text() == "this"
    editor.send_suggestions("that one.", trigger_kind=TRIGGER_INVOKED)
    assert editor.get_ghost_text() == "that one."
    editor.press_keys("<M-]>")
    assert editor.get_ghost_text() == "this"


def test_empty_continuation_shows_reason_at_cursor(editor):
    editor.start_insert("Take‸")
    editor.press_keys("<M-Bslash>")
    editor.send_suggestions(trigger_kind=TRIGGER_INVOKED)
    editor.wait_until(lambda: editor.get_screen_rows()[0] == "Take The model is unsure.")
    editor.press_keys("<Tab>")
    assert (editor.get_text(), editor.get_screen_rows()[0]) == ("Take\t", "Take")
