"""Packages the extension and runs it in code-server with an isolated profile."""

import contextlib
import functools
import json
import os
import re
import shutil
import signal
import subprocess
import sysconfig
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.editors.vscode.workbench import KEYS_BY_COMMAND_ID, TIMEOUT_MS, Workbench
from tests.polling import wait_until

EXTENSION_DIRECTORY = Path(__file__).parents[3] / "clients" / "vscode"
SERVER_URL_PATTERN = re.compile(r"http://127\.0\.0\.1:\d+")
SERVER_OPTIONS = [
    "--bind-addr=127.0.0.1:0",
    "--auth=none",
    "--disable-telemetry",
    "--disable-update-check",
    "--disable-workspace-trust",
    "--disable-proxy",
]
USER_SETTINGS = {
    "workbench.startupEditor": "none",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "chat.disableAIFeatures": True,
    "extensions.ignoreRecommendations": True,
    "editor.minimap.enabled": False,
    "files.autoSave": "off",
}


@functools.cache
def package_extension():
    if not (EXTENSION_DIRECTORY / "node_modules").exists():
        subprocess.run(["npm", "ci"], cwd=EXTENSION_DIRECTORY, check=True)
    subprocess.run(["npm", "run", "package"], cwd=EXTENSION_DIRECTORY, check=True)
    return EXTENSION_DIRECTORY / "penline.vsix"


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


@contextlib.contextmanager
def run_code_server(profile_directory, vsix_path, path_directories=None, **environment_overrides):
    """Yield the URL of a code-server with `vsix_path` installed and `path_directories` on PATH."""
    executable = Path(shutil.which("code-server"))
    path_directories = path_directories or [sysconfig.get_path("scripts"), os.environ["PATH"]]
    environment = {
        **os.environ,
        **environment_overrides,
        # conda-forge's code-server requires the `node` in the same directory.
        "PATH": os.pathsep.join([str(executable.parent), *path_directories]),
        "EXTENSIONS_GALLERY": "{}",
        "XDG_DATA_HOME": str(profile_directory / "share"),
        "VSCODE_CLI": "1",  # Prevents VS Code from replacing PATH with a login shell's.
    }
    command = [
        executable,
        f"--config={profile_directory / 'config.yaml'}",
        f"--user-data-dir={profile_directory}",
        f"--extensions-dir={profile_directory / 'extensions'}",
    ]
    subprocess.run([*command, f"--install-extension={vsix_path}"], env=environment, check=True)

    log_path = profile_directory / "code-server.log"
    with log_path.open("w") as log_file:
        process = subprocess.Popen(
            [*command, *SERVER_OPTIONS],
            env=environment,
            stdout=log_file,
            stderr=log_file,
            start_new_session=True,
        )
    try:
        url_match = wait_until(lambda: SERVER_URL_PATTERN.search(log_path.read_text()))
        yield url_match[0]
    finally:
        # The model host is in a separate process group, so it keeps running for other tests.
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def launch_editor(profile_directory, workspace_directory, machine_settings, **server_options):
    """Yield a `Workbench` for `workspace_directory`. `server_options` go to `run_code_server`."""
    write_json(profile_directory / "Machine" / "settings.json", machine_settings)
    write_json(profile_directory / "User" / "settings.json", USER_SETTINGS)
    keybindings = [
        {"key": key.lower(), "command": command_id}
        for command_id, key in KEYS_BY_COMMAND_ID.items()
    ]
    write_json(profile_directory / "User" / "keybindings.json", keybindings)

    with (
        run_code_server(profile_directory, package_extension(), **server_options) as url,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(
            viewport={"width": 1200, "height": 700},
            permissions=["clipboard-read", "clipboard-write"],
        )
        page.set_default_timeout(TIMEOUT_MS)
        page.goto(f"{url}/?folder={workspace_directory}")
        yield Workbench(page, workspace_directory, profile_directory)
        browser.close()
