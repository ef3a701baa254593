import shutil
import subprocess

import pytest

from tests.editors.vscode.launch import launch_editor, write_json

# Every test runs in a workspace that sets these user-only settings, which must be ignored.
DISALLOWED_WORKSPACE_SETTINGS = {
    "penline.server_path": "/bin/false",
    "penline.model": "/no/such/model",
}


@pytest.fixture(scope="module")
def shared_editor(tmp_path_factory, real_model_name, report_missing_program):
    for executable in ("code-server", "chromium", "npm", "git"):
        if not shutil.which(executable):
            report_missing_program(f"{executable} is not on PATH")
    workspace_directory = tmp_path_factory.mktemp("project")
    subprocess.run(["git", "init", "--quiet"], cwd=workspace_directory, check=True)
    write_json(workspace_directory / ".vscode" / "settings.json", DISALLOWED_WORKSPACE_SETTINGS)

    profile_directory = tmp_path_factory.mktemp("profile")
    machine_settings = {"penline.model": real_model_name, "penline.rewrite_model": real_model_name}
    with launch_editor(profile_directory, workspace_directory, machine_settings) as editor:
        editor.wait_for_status("Penline")
        editor.open_file("first.md", "The ferry")
        editor.wait_for_status(real_model_name.split("/")[1])
        editor.reset_window()
        yield editor


@pytest.fixture
def editor(shared_editor):
    yield shared_editor
    shared_editor.reset_window()
