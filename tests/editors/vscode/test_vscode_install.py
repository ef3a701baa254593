"""Server installation by the extension, with a stub interpreter that skips PyTorch."""

import shutil
import sysconfig
from pathlib import Path

from huggingface_hub.constants import HF_HOME

from tests.editors.vscode.launch import launch_editor

PYTHON_STUB_TEMPLATE = """#!/bin/sh
case "$3" in
venv)
    if [ "$4" = --clear ]; then shift && rm -rf "$4"; fi
    mkdir -p "$4/bin" && cp -n "$0" "$4/bin/python" ;;
pip)
    [ -f "$5/models/penline_models/packs/starter/pack.json" ] &&
        ln -sf "{server_path}" "${{0%/*}}/penline" ;;
esac
"""


def test_install_button_recreates_outdated_venv_and_starts_server(
    tmp_path, real_model_name, report_missing_program
):
    for executable in ("code-server", "chromium", "npm"):
        if not shutil.which(executable):
            report_missing_program(f"{executable} is not on PATH")
    python_stub = tmp_path / "tools" / "python3"
    python_stub.parent.mkdir()
    server_path = Path(sysconfig.get_path("scripts"), "penline")
    python_stub.write_text(PYTHON_STUB_TEMPLATE.format(server_path=server_path))
    python_stub.chmod(0o755)

    # The existing venv's interpreter fails the version check.
    profile_directory = tmp_path / "profile"
    venv_bin_directory = profile_directory / "User/globalStorage/penline.penline/server/bin"
    venv_bin_directory.mkdir(parents=True)
    (venv_bin_directory / "python").symlink_to(shutil.which("false"))
    workspace_directory = tmp_path / "project"
    workspace_directory.mkdir()

    with launch_editor(
        profile_directory,
        workspace_directory,
        {"penline.model": real_model_name},
        path_directories=[str(python_stub.parent), "/usr/bin", "/bin"],
        HOME=str(tmp_path),
        HF_HOME=HF_HOME,
    ) as editor:
        editor.page.get_by_role("button", name="Install", exact=True).click()
        editor.wait_for_status("^(?!.*no server).*Penline")
        editor.open_file("notes.md", "The ferry")
        editor.wait_for_status(real_model_name.split("/")[1])
        assert "the extension's virtual environment" in editor.read_log()
    assert (venv_bin_directory / "penline").exists()
