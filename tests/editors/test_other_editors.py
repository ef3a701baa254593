"""End-to-end tests of the Helix and Emacs configurations, and of Neovim plugin managers."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pexpect
import pytest

from penline_models import paths

REPOSITORY_ROOT = Path(__file__).parents[2]
INCOMPLETE_LINE = "If you have any questions, please do not hes"
UNGRAMMATICAL_TEXT = "Yesterday she go to the market."
# The model's rewrite is correct with or without a comma after "Yesterday".
EXPECTED_PREFIXES = (
    f"Yesterday she went to the market.\n\n{INCOMPLETE_LINE}itate",
    f"Yesterday, she went to the market.\n\n{INCOMPLETE_LINE}itate",
)
MAX_COMPLETION_ATTEMPTS = 40

EMACS_SCRIPT = """
(progn
  (require 'penline)
  (setq eglot-sync-connect 60 eglot-confirm-server-edits nil jsonrpc-default-request-timeout 120)
  (add-hook 'text-mode-hook #'penline-start)
  (switch-to-buffer (find-file-noselect "notes.txt"))
  (run-hooks 'post-command-hook)
  (goto-char (point-max))
  (completion-at-point)
  (goto-char (point-min))
  (setq last-nonmenu-event ?a
        completing-read-function
        (lambda (_ choices &rest _)
          (or (car (member "Accept" choices)) "Penline: Fix grammar and spelling")))
  (eglot-code-actions (point) nil nil t)
  (while (not (string-search "went" (buffer-string))) (accept-process-output nil 0.05))
  (save-buffer))
"""

VIM_PACK_LUA = """
vim.pack.add({ 'file://' .. root }, { confirm = false })
require('penline').setup({ eagerness = 'eager' })
vim.lsp.enable('penline')
"""

# lazy.nvim sources plugin/ itself, and passes `opts` to the module that it finds under lua/.
LAZY_LOADER_LUA = """
vim.o.loadplugins = false
vim.loader.enable()
vim.opt.runtimepath:append(root)
vim.cmd.source(root .. '/plugin/penline.lua')
local modules = vim.loader.find('*', { all = true, rtp = false, paths = { root } })
require(modules[1].modname).setup({ eagerness = 'eager' })
"""


@pytest.fixture
def create_environment(tmp_path, real_model_name, report_missing_program):
    """Provide a function that checks that an editor is installed and returns its environment."""

    def create_environment(executable):
        if not shutil.which(executable):
            report_missing_program(f"{executable} is not on PATH")
        search_path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        xdg_variables = {
            f"XDG_{kind}_HOME": str(tmp_path / kind) for kind in ("CONFIG", "DATA", "STATE")
        }
        return os.environ | xdg_variables | {"PATH": search_path, "TERM": "xterm-256color"}

    paths.get_config_file().write_text(
        f'model = "{real_model_name}"\nrewrite_model = "{real_model_name}"'
    )
    yield create_environment
    paths.get_config_file().unlink()


def test_helix_applies_completion_and_rewrite(create_environment, tmp_path):
    shutil.copytree(REPOSITORY_ROOT / "clients" / "helix", tmp_path / "CONFIG" / "helix")
    notes_path = tmp_path / "notes.md"
    notes_path.write_text(f"{UNGRAMMATICAL_TEXT}\n\n{INCOMPLETE_LINE[:-1]}\n")
    arguments = ["notes.md:3", "--log", str(tmp_path / "log")]
    helix = pexpect.spawn("hx", arguments, cwd=tmp_path, env=create_environment("hx"), timeout=3)
    with helix:
        helix.expect("please", timeout=60)
        helix.send("As")
        # Helix drops requests until the server is initialized, so CTRL-X repeats the request.
        for _ in range(MAX_COMPLETION_ATTEMPTS):
            if helix.expect(["hesitate", pexpect.TIMEOUT]) == 0:
                break
            helix.send("\x18")
        steps = [("\t\r", "tate"), ("\x1b", "NOR"), ("gg a", "Fix"), ("\r", "undo")]
        for keys, expected_output in steps:
            helix.send(keys)
            helix.expect(expected_output, timeout=60)
        helix.send(":wq\r")
        helix.expect(pexpect.EOF, timeout=60)
    assert notes_path.read_text().startswith(EXPECTED_PREFIXES)


def test_emacs_applies_completion_and_rewrite(create_environment, tmp_path):
    notes_path = tmp_path / "notes.txt"
    notes_path.write_text(f"{UNGRAMMATICAL_TEXT}\n\n{INCOMPLETE_LINE}")
    load_path = REPOSITORY_ROOT / "clients" / "emacs"
    command = ["emacs", "-Q", "--batch", "-L", load_path, "--eval", EMACS_SCRIPT]
    subprocess.run(command, cwd=tmp_path, env=create_environment("emacs"), check=True, timeout=200)
    assert notes_path.read_text().startswith(EXPECTED_PREFIXES)


@pytest.mark.parametrize("loader_lua", [VIM_PACK_LUA, LAZY_LOADER_LUA], ids=["vim.pack", "lazy"])
def test_plugin_manager_loads_plugin_from_repository_root(loader_lua, create_environment, tmp_path):
    repository = tmp_path / "penline"
    for subdirectory in ("lua", "plugin", "clients/nvim"):
        shutil.copytree(
            REPOSITORY_ROOT / subdirectory,
            repository / subdirectory,
            ignore=shutil.ignore_patterns("tags"),
        )
    author_options = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    for arguments in (("init",), ("add", "."), (*author_options, "commit", "-m", "All")):
        subprocess.run(["git", *arguments], cwd=repository, check=True, capture_output=True)
    init_path = tmp_path / "init.lua"
    init_path.write_text(f"local root = '{repository}'\n{loader_lua}")
    ex_commands = [
        "+lua require('penline.server').send_request("
        "'penline/state', nil, function(result) state = result end)",
        "+lua vim.wait(60000, function() return state end); vim.cmd.help('penline-keys')",
        "+lua io.write(state.eagerness, ' ', vim.fn.expand('%:t'), ' ', vim.fn.exists(':Penline'))",
    ]
    command = ["nvim", "--headless", "-u", init_path, "a.md", *ex_commands, "+qa!"]
    output = subprocess.check_output(
        command, cwd=tmp_path, env=create_environment("nvim"), timeout=120
    )
    assert output == b"eager penline.txt 2"
