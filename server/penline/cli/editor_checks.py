"""The checks of editors and other executables in `penline doctor`."""

import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple


class CheckResult(NamedTuple):
    level: Literal["ok", "note", "FAIL"]
    component: str
    message: str


class _Editor(NamedTuple):
    name: str
    executables: tuple[str, ...]
    min_version: tuple[int, int]
    setup_hint: str


_VS_CODE = _Editor("VS Code", ("code", "codium", "code-insiders", "code-server"), (1, 91), "")
_EDITORS = (
    _Editor("Neovim", ("nvim",), (0, 12), "`:checkhealth penline` checks the plugin"),
    _VS_CODE,
    _Editor("Helix", ("hx", "helix"), (25, 1), "`hx --health markdown` should list penline"),
    _Editor("Emacs", ("emacs",), (30, 1), "requires clients/emacs/penline.el"),
)
_VS_CODE_EXTENSION_ID = "penline.penline"
_COMMAND_TIMEOUT_SECONDS = 20


def check_programs() -> list[CheckResult]:
    """Check for `penline`, Git and the supported editors on PATH."""
    with ThreadPoolExecutor() as executor:
        editor_results = [result for result in executor.map(_check_editor, _EDITORS) if result]
    if not editor_results:
        editor_results = [CheckResult("note", "editors", "no supported editor is on PATH")]
    missing_penline_message = (
        f"`penline` is not on PATH. Add {Path(sys.executable).parent} to PATH, "
        "or set the server's path in your editor."
    )
    missing_git_message = "not found, so commit message completions cannot use the staged diff."
    return [
        _check_executable("command", "penline", missing_penline_message),
        _check_executable("git", "git", missing_git_message),
        *editor_results,
    ]


def _check_executable(component: str, executable: str, missing_message: str) -> CheckResult:
    if path := shutil.which(executable):
        return CheckResult("ok", component, path)
    return CheckResult("note", component, missing_message)


def _check_editor(editor: _Editor) -> CheckResult | None:
    """Check the version and extension of `editor`. Return `None` if it is not on PATH."""
    candidate_paths = map(shutil.which, editor.executables)
    path = next(filter(None, candidate_paths), None)
    if not path:
        return None
    is_extension_missing = False
    try:
        version_match = re.search(r"(\d+)\.(\d+)\S*", _capture_output(path, "--version"))
        if editor is _VS_CODE:
            extension_ids = _capture_output(path, "--list-extensions")
            is_extension_missing = _VS_CODE_EXTENSION_ID not in extension_ids
    except OSError, subprocess.SubprocessError:
        return CheckResult("note", editor.name, f"{path} failed to run. Reinstall it.")
    if not version_match or (int(version_match[1]), int(version_match[2])) < editor.min_version:
        major, minor = editor.min_version
        hint = f"Install version {major}.{minor} or later."
        return CheckResult("note", editor.name, f"{path} is outdated. {hint}")
    if is_extension_missing:
        hint = f"Run `{Path(path).name} --install-extension penline.vsix`."
        return CheckResult("note", editor.name, f"The extension is not installed. {hint}")
    version = version_match[0]
    message = f"{version}; {editor.setup_hint}" if editor.setup_hint else version
    return CheckResult("ok", editor.name, message)


def _capture_output(*command: str) -> str:
    return subprocess.check_output(
        command,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        errors="replace",
        timeout=_COMMAND_TIMEOUT_SECONDS,
    )
