"""Server discovery, document synchronization and the :Penline subcommands."""

import os
import random
import shlex
import shutil

import pytest

from tests.editors.nvim.editor import PLUGIN_DIRECTORY, Editor
from tests.editors.nvim.scripted_server import INLINE_COMPLETION, ScriptedServer

EDIT_KEYS = [
    *["dd", "ggdG", "u", "uu", "<C-r>", "J", "yyp", "yyP", "x", "ddp", "gg", "G", "j", "dG", "."],
    *["oé 🙂<Esc>", "Onew<CR>lines<Esc>", "A end<CR><Esc>", "I<BS><Esc>", ">G", "<C-v>GIx<Esc>"],
    *[":sil! %s/e/\\r/g<CR>", ":sil! m0<CR>", ":sil! g/n/d<CR>", ":sil! sort<CR>", ":sil e!<CR>"],
]


def test_server_document_matches_buffer_after_random_edits(start_editor):
    editor = start_editor("vim.o.report = 9999")
    editor.open_file("notes.txt", "one\ntwo\nthree\n")
    rng = random.Random(1)
    for _ in range(80):
        for edit in rng.choices(EDIT_KEYS, k=rng.randint(1, 4)):
            editor.press_keys(edit)
        editor.sync_with_server()
        assert list(editor.server.documents.values()) == [editor.get_text() + "\n"]


def test_invalid_bytes_are_replaced_without_shifting_positions(editor, server):
    editor.exec_lua(r"vim.api.nvim_set_current_line('a\rb \255 é ')")
    editor.press_keys("A")
    assert (
        editor.wait_until(lambda: server.get_messages(INLINE_COMPLETION))[0]["marked_text"]
        == "a b ? é ‸\n"
    )


def test_unnamed_and_renamed_buffers_have_distinct_uris(editor, server, tmp_path):
    for keys in ["ifirst", "<Esc>:new<CR>isecond"]:
        editor.press_keys(keys)
        editor.wait_for_request()
    assert server.documents == {"untitled:Untitled-1": "first\n", "untitled:Untitled-2": "second\n"}
    editor.press_keys("<Esc>:silent write notes.md<CR>:bwipeout! 1<CR>A")
    editor.wait_for_request()
    assert server.documents == {(tmp_path / "notes.md").as_uri(): "second\n"}
    assert server.get_params("textDocument/didOpen")[-1]["textDocument"]["languageId"] == "markdown"
    assert server.start_count == 1


def test_server_does_not_start_without_text_document(editor, server):
    assert editor.exec_lua("return package.loaded['penline.events']") is None
    editor.press_keys(":set buftype=nofile<CR>ityped<Esc>")
    assert editor.exec_lua("return #vim.lsp.get_clients({ _uninitialized = true })") == 0
    assert "not an editable text file" in editor.run_subcommand("why")


def test_cursor_notification_is_sent_for_movement_and_focus_but_not_typing(editor, server):
    def get_reported_cursors():
        return [message["marked_text"] for message in server.get_messages("penline/cursor")]

    editor.open_file("one.txt", "a\nb\nc\n")
    editor.wait_until(lambda: get_reported_cursors() == ["a‸\nb\nc\n"])
    editor.press_keys("jj")
    editor.wait_until(lambda: get_reported_cursors()[1:] == ["a\nb\nc‸\n"])
    editor.press_keys("Atyped")
    editor.wait_for_request()
    editor.press_keys("<Up>")
    editor.wait_until(lambda: get_reported_cursors()[2:] == ["a\nb‸\nctyped\n"])
    editor.press_keys("<Esc>")
    editor.open_file("two.txt", "z\n")
    editor.wait_until(lambda: get_reported_cursors()[3:] == ["z‸\n"])


def test_only_user_defined_settings_are_sent(start_editor, server):
    editor = start_editor(eagerness="eager", keys={"dismiss": False})
    editor.sync_with_server()
    assert server.get_params("initialize")[0]["initializationOptions"] == {"eagerness": "eager"}
    editor.exec_lua("require('penline').setup({ languages = {} })")
    editor.sync_with_server()
    changes = server.get_params("workspace/didChangeConfiguration")
    assert changes == [{"settings": {"penline": {"languages": {}}}}]


def test_subcommands_send_setting_overrides(editor, server):
    editor.open_file("notes.md", "Text\n")
    assert editor.run_subcommand("toggle") == "Penline: off"
    assert editor.run_subcommand("on") == "Penline: on"
    assert editor.run_subcommand("toggle-language") == "Penline: off for markdown"
    editor.run_subcommand("eagerness eager")
    assert [params["settings"] for params in server.get_params("penline/choose")] == [
        {"enabled": False},
        {"enabled": True},
        {"languages": {"markdown": False}},
        {"eagerness": "eager"},
    ]
    editor.run_subcommand("snooze")
    editor.run_subcommand("snooze 0")
    assert server.get_params("penline/snooze") == [{"minutes": 15}, {"minutes": 0}]
    assert editor.run_subcommand("why") == "Penline: The model is unsure."


def test_subcommands_complete_and_validate_arguments(editor):
    def get_completions(command_line):
        return editor.nvim.funcs.getcompletion(command_line, "cmdline")

    assert get_completions("Penline to") == ["toggle", "toggle-language"]
    assert get_completions("silent Penline eagerness c") == ["cautious"]
    assert get_completions("Penline why ") == []
    for arguments in ["nonsense", "snooze soon", "snooze -1", "snooze nan", "eagerness wild"]:
        assert f'"{arguments.split()[-1]}"' in editor.run_subcommand(arguments)
    assert "Too many arguments" in editor.run_subcommand("why not")


def test_server_messages_are_deferred_until_insert_mode_ends(editor, server):
    editor.start_insert("‸")
    editor.wait_for_request()
    server.send_message(
        method="window/showMessage", params={"type": 1, "message": "No such model."}
    )
    editor.sync_with_server()
    assert editor.get_notifications() == []
    editor.press_keys("<Esc>")
    assert editor.wait_until(editor.get_notifications) == ["Penline: No such model."]


def test_crashed_server_restarts_up_to_start_limit(editor, server):
    editor.start_insert("‸")
    for _ in range(3):
        editor.wait_for_request()
        server.simulate_crash()
        editor.wait_until(lambda: editor.exec_lua("return #vim.lsp.get_clients()") == 0)
        editor.press_keys("a")
    editor.press_keys("<Esc>")
    assert "exited after 3 starts" in editor.wait_until(editor.get_notifications)[-1]
    for expected_start_count in (4, 5):
        assert editor.run_subcommand("restart") == "Penline: restarted"
        assert server.start_count == expected_start_count
    editor.press_keys("A")
    editor.send_suggestions("gain")
    assert editor.get_ghost_text() == "gain"


def test_second_language_server_stays_synchronized(editor):
    other_server = ScriptedServer("utf-16")
    editor.start_insert("🙂 ‸\n")
    editor.exec_lua("vim.lsp.start({ name = 'other', cmd = ... })", other_server.cmd)
    editor.wait_until(lambda: other_server.documents)
    editor.send_suggestions("both")
    editor.press_keys("<Tab>")
    editor.wait_until(lambda: list(other_server.documents.values()) == ["🙂 both\n"])
    assert editor.wait_for_request()["marked_text"] == "🙂 both‸\n"
    other_server.close()


@pytest.mark.parametrize("uses_builtin", [False, True])
@pytest.mark.parametrize("is_enabled_late", [False, True])
def test_lsp_enable_does_not_duplicate_server_or_ghost_text(
    editor, server, uses_builtin, is_enabled_late
):
    if is_enabled_late:
        editor.open_file("notes.txt", "Take \n")
        editor.sync_with_server()
    editor.exec_lua(
        "vim.lsp.enable('penline'); vim.lsp.inline_completion.enable(...)", uses_builtin
    )
    editor.start_insert("Take ‸\n")
    editor.sync_with_server()
    editor.press_keys("t")
    editor.send_suggestions("his")
    ghost_texts = (editor.get_builtin_ghost_text(), editor.get_ghost_text())
    assert ghost_texts == (("his", "") if uses_builtin else ("", "his"))
    assert server.start_count == 1


@pytest.fixture
def start_editor_without_server(tmp_path, launch_editor):
    """Provide an editor factory with the plugin in a clone and no `penline` on the search path."""
    plugin_directory = shutil.copytree(PLUGIN_DIRECTORY, tmp_path / "clone/clients/nvim")
    init_lua = "vim.env.HOME = vim.fn.getcwd(); vim.env.PATH = vim.fn.getcwd() .. '/path'"
    return lambda **options: launch_editor(
        Editor, options, init_lua=init_lua, plugin_directory=plugin_directory
    )


@pytest.mark.parametrize(
    ("executable_path", "options"),
    [
        ("path/penline", {}),
        (".local/bin/penline", {}),
        ("clone/.venv/bin/penline", {}),
        ("my tools/penline", {"cmd": "~/my tools/penline"}),
    ],
)
def test_restart_finds_newly_installed_executable(
    server, start_editor_without_server, tmp_path, executable_path, options
):
    editor = start_editor_without_server(**options)
    editor.press_keys("ione<Esc>atwo<Esc>")
    (notification,) = editor.wait_until(editor.get_notifications)
    expected_hint = os.fspath(tmp_path / executable_path) if options else "./install.sh"
    assert expected_hint in notification
    script = tmp_path / executable_path
    script.parent.mkdir(parents=True)
    script.write_text(f'#!/bin/sh\n[ "$1" = serve ] && exec {shlex.join(server.cmd)}\n')
    script.chmod(0o755)
    assert editor.run_subcommand("restart") == "Penline: restarted"


@pytest.mark.parametrize(
    ("options", "expected_advice"),
    [({}, "./install.sh"), ({"cmd": 3}, "`cmd` must"), ({"keys": {"take": "x"}}, "keys.take")],
)
def test_health_check_reports_configuration_errors_with_advice(
    start_editor_without_server, options, expected_advice
):
    report = start_editor_without_server(**options).run_health_check()
    assert "ERROR" in report
    assert expected_advice in report


def test_help_tags_cover_every_subcommand(start_editor_without_server):
    editor = start_editor_without_server()
    editor.press_keys("i<Esc>")
    subcommands = editor.nvim.funcs.getcompletion("Penline ", "cmdline")
    tags = editor.nvim.funcs.getcompletion(":Penline-", "help")
    assert {f":Penline-{name}" for name in subcommands} == set(tags)


def test_long_line_is_synchronized_with_partial_changes(editor, server):
    editor.open_file("long.txt", "top\n" + "aé中🙂 " * 3000 + "\nend\n")
    editor.sync_with_server()
    rng = random.Random(2)
    for _ in range(40):
        edit = rng.choice(["ix<Esc>", "i🙂<Esc>", "x", "700x", "A!<Esc>", "Ié<Esc>", "yl50p"])
        editor.press_keys(f"2G0{rng.randint(1, 9000)}l{edit}")
        editor.sync_with_server()
        assert list(server.documents.values()) == [editor.get_text() + "\n"]
    changes = [
        params["contentChanges"][0] for params in server.get_params("textDocument/didChange")
    ]
    assert max(len(change["text"]) for change in changes[1:]) < 6000
