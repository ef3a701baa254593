"""Existing mappings take precedence. Other plugins are stubbed by their visibility predicates."""

import pytest

EXISTING_TAB_MAPPINGS = {
    "none": ("", "\t"),
    "global": ("inoremap <Tab> MAPPED", "MAPPED"),
    "buffer": ("inoremap <buffer> <Tab> MAPPED", "MAPPED"),
    "expression": ("inoremap <buffer><expr> <Tab> toupper('mapped')", "MAPPED"),
    "recursive": ("imap <Tab> <Tab>MAPPED", "\tMAPPED"),
    "lua": (
        "lua vim.keymap.set('i', '<Tab>', function() return 'MAPPED' end,"
        " { expr = true, buffer = true })",
        "MAPPED",
    ),
}

PLUGIN_STUBS = {
    "blink.cmp": "package.loaded['blink.cmp'] = { is_visible = function() return is_active end }",
    "nvim-cmp": "package.loaded.cmp = { visible = function() return is_active end }",
    "copilot.lua": """
        package.loaded['copilot.suggestion'] = { is_visible = function() return is_active end }
    """,
    "copilot.vim": """
        vim.fn.mkdir('autoload')
        vim.fn.writefile({
          'function copilot#GetDisplayedSuggestion()',
          '  return {"text": luaeval("is_active") ? "copilot text" : ""}',
          'endfunction',
        }, 'autoload/copilot.vim')
        vim.cmd.source('autoload/copilot.vim')
    """,
}


@pytest.mark.parametrize(
    ("mapping", "expected_text"), EXISTING_TAB_MAPPINGS.values(), ids=EXISTING_TAB_MAPPINGS
)
def test_tab_without_ghost_text_runs_previous_mapping(editor, mapping, expected_text):
    editor.start_insert("‸")
    editor.nvim.command(mapping)
    editor.send_suggestions("one")
    editor.press_keys("<Tab><Tab>")
    assert editor.get_text() == f"one{expected_text}"
    editor.send_suggestions("two")
    editor.press_keys("x<Tab>")
    assert editor.get_text() == f"one{expected_text}x{expected_text}"


@pytest.mark.parametrize("plugin_stub", PLUGIN_STUBS.values(), ids=PLUGIN_STUBS)
def test_active_plugin_receives_tab_while_ghost_text_stays_visible(editor, plugin_stub):
    editor.exec_lua(plugin_stub)
    editor.exec_lua("is_active = true")
    editor.start_insert("Take ‸")
    editor.exec_lua(
        "vim.keymap.set('i', '<Tab>', function() is_active = false end, { buffer = true })"
    )
    editor.send_suggestions("this")
    editor.press_keys("<Tab>")
    assert (editor.get_text(), editor.get_ghost_text()) == ("Take ", "this")
    assert editor.exec_lua("return is_active") is False
    editor.press_keys("<Tab>")
    assert editor.get_text() == "Take this"


@pytest.mark.parametrize(("key", "expected_text"), [("<Tab>", "th\t"), ("<M-Down>", "that one")])
def test_open_popup_menu_blocks_accept_only_for_tab(start_editor, key, expected_text):
    editor = start_editor("vim.o.completeopt = 'menuone,noselect'")
    editor.start_insert("these those ‸\n\n")
    editor.press_keys("t<C-n>h")
    editor.send_suggestions("at one")
    assert editor.nvim.funcs.pumvisible()
    assert editor.get_ghost_text() == "at one"
    editor.press_keys(f"{key}<Esc>j.")
    assert editor.get_text() == f"these those {expected_text}\n{expected_text}"


def test_active_snippet_receives_tab(editor):
    editor.start_insert("‸")
    editor.exec_lua("vim.snippet.expand('f($1, $2)')")
    editor.press_keys("a")
    editor.send_suggestions("rgument")
    editor.press_keys("<Tab>")
    editor.press_keys("b")
    assert editor.get_text() == "f(a, b)"


def test_default_keys_do_not_override_existing_mappings(start_editor):
    editor = start_editor("vim.cmd('autocmd InsertEnter * ++once inoremap <M-Right> MAPPED')")
    editor.start_insert("‸")
    editor.send_suggestions("one two")
    editor.press_keys("<M-Right><Esc>")
    assert editor.get_text() == "MAPPED"
    assert "accept_word: <M-Right> already has a mapping" in editor.run_health_check()


def test_dismiss_key_expands_abbreviations_without_ghost_text(start_editor):
    editor = start_editor("vim.cmd('iabbrev teh the')")
    editor.start_insert("‸")
    editor.press_keys("teh<C-]>")
    assert editor.get_text() == "the"


@pytest.mark.parametrize(
    ("init_lua", "options"),
    [
        ("", {"keys": {"accept": "<C-l>"}}),
        ("vim.keymap.set('i', '<C-l>', '<Plug>(penline-accept)')", {}),
        (
            "vim.keymap.set('i', '<C-l>', function()"
            " return require('penline').accept() and '' or '?' end, { expr = true })",
            {"keys": False},
        ),
    ],
    ids=["option", "plug", "expression"],
)
def test_custom_accept_key_replaces_tab(start_editor, init_lua, options):
    editor = start_editor(init_lua, **options)
    editor.start_insert("‸")
    editor.send_suggestions("one")
    editor.press_keys("<C-l>")
    editor.send_suggestions("two")
    editor.press_keys("<Tab>")
    assert editor.get_text() == "one\t"
