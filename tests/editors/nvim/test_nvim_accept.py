"""Accepted text is inserted literally, and supports undo and repeat like typed text."""

import pytest

from tests.editors.nvim.scripted_server import TRIGGER_INVOKED

TEXT_ALTERING_CONFIG_LUA = r"""
vim.cmd([[
  set autoindent smartindent expandtab textwidth=20 formatoptions=tcqro
  iabbrev teh the
  inoremap ( ()<Left>
  inoremap jk <Esc>
  autocmd InsertCharPre * if v:char == '"' | let v:char = '""' | endif
]])
"""


def test_accept_in_typeahead_inserts_only_untyped_suffix(editor):
    editor.start_insert("‸")
    editor.send_suggestions("abcdef")
    editor.press_keys("ab<Tab>!")
    assert editor.get_marked_text() == "abcdef!‸"


def test_tab_in_typeahead_after_mismatched_key_inserts_tab(editor):
    editor.start_insert("‸")
    editor.send_suggestions("abcdef")
    editor.press_keys("ax<Tab>!")
    assert editor.get_marked_text() == "ax\t!‸"


def test_partial_accept_inserts_one_word_or_line(editor):
    editor.start_insert("Say‸")
    editor.send_suggestions(" naïve, (très) bien\n  next line\nlast one")
    for key, expected_insertion in [
        ("<M-Right>", " naïve"),
        ("<M-Right>", ","),
        ("<M-Right>", " (très"),
        ("<M-Down>", ") bien"),
        ("<M-Right>", "\n  next"),
        ("<M-Down><M-Down>", " line\nlast one"),
        ("<M-Right>!", "!"),
    ]:
        previous_text = editor.get_text()
        editor.press_keys(key)
        assert editor.get_marked_text() == f"{previous_text}{expected_insertion}‸"


@pytest.mark.parametrize(
    "suggestion",
    [
        ' teh (first) "jk" line, well past the text width {\n# no indent\n\ttab',
        " <Esc>:q!<CR> \x1b:q!\r \x12= \x08\x16\x03 \x00 \x80 ‛ 🙂",
    ],
    ids=["options", "control keys"],
)
def test_accept_inserts_literal_text_and_supports_undo_and_dot_repeat(start_editor, suggestion):
    editor = start_editor(TEXT_ALTERING_CONFIG_LUA)
    editor.start_insert("  one‸\n  two\n")
    editor.press_keys(" t")
    editor.send_suggestions(suggestion)
    editor.press_keys("<Tab><Esc>")
    assert editor.get_text() == f"  one t{suggestion}\n  two"
    editor.press_keys("G.")
    assert editor.get_text() == f"  one t{suggestion}\n  two t{suggestion}"
    editor.press_keys("u")
    assert editor.get_text() == f"  one t{suggestion}\n  two"
    editor.press_keys("u")
    assert editor.get_text() == "  one\n  two"


@pytest.mark.parametrize("movement_keys", ["<Left>", "<C-o>$<C-o>h<Right>"])
def test_accept_after_cursor_key_starts_new_undo_step_and_dot_repeat(start_editor, movement_keys):
    editor = start_editor("vim.o.textwidth = 5")
    editor.start_insert("one two‸\nend\n")
    editor.press_keys("<C-v> ")
    editor.press_keys(movement_keys)
    editor.press_keys("<M-Bslash>")
    editor.send_suggestions(" three", trigger_kind=TRIGGER_INVOKED)
    editor.press_keys("<Tab><Esc>")
    assert editor.get_text() == "one two three \nend"
    editor.press_keys("G0.")
    assert editor.get_text() == "one two three \n threeend"
    editor.press_keys("uu")
    assert editor.get_text() == "one two \nend"


def test_dot_repeats_text_accepted_inside_auto_pair(start_editor):
    editor = start_editor(TEXT_ALTERING_CONFIG_LUA)
    editor.start_insert("f‸\n\n")
    editor.press_keys("(")
    editor.send_suggestions("one")
    editor.press_keys("<Tab><Esc>j.")
    assert editor.get_text() == "f(one)\none"


@pytest.mark.parametrize(
    ("insert_keys", "repeat_keys", "expected_text"),
    [
        ("2A", "<Esc>", "a x x\nb"),
        ("<C-v>j$A", "<Esc>", "a x\nb x"),
        ("A", "<Esc>jA<C-a>", "a x\nb x"),
        ("A", '<Esc>j".p', "a x\nb x"),
        (":set autocomplete<CR>A", "<Esc>j.", "a x\nb x"),
    ],
)
def test_repeated_insertion_includes_accepted_text(editor, insert_keys, repeat_keys, expected_text):
    editor.open_file("notes.txt", "a\nb\n")
    editor.press_keys(insert_keys)
    editor.send_suggestions(" x")
    editor.press_keys(f"<M-Down>{repeat_keys}")
    assert editor.get_text() == expected_text


def test_accept_preserves_autoindent(editor):
    editor.open_file("notes.txt", "    one\n")
    editor.press_keys("o")
    editor.send_suggestions("two")
    editor.press_keys("<Tab><CR>three<Esc>")
    assert editor.get_text() == "    one\n    two\n    three"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_accept_preserves_multibyte_text_and_line_endings(editor, server, encoding, newline):
    server.encoding = encoding
    editor.start_insert(f"first{newline}𝒳 🙂 é then ‸ end{newline}")
    editor.send_suggestions("Привет\n世界")
    editor.press_keys("Пр<Tab>")
    assert editor.save_file() == "first\n𝒳 🙂 é then Привет\n世界 end\n".replace("\n", newline)
