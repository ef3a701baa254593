"""Runs git with options that prevent a repository's configuration from executing programs."""

import os
import shutil
import subprocess
import threading
from pathlib import Path
from typing import IO
lazy import tempfile

GIT_ERRORS = (OSError, subprocess.SubprocessError)

_GLOBAL_OPTIONS = ("--no-pager", "--literal-pathspecs", "-c", "core.fsmonitor=false")
_ENVIRONMENT_OVERRIDES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",
}
_INHERITED_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
_NO_MATCH_EXIT_CODE = 1
_DEFAULT_MAX_OUTPUT_BYTES = 2**20


class GitRunner:
    def __init__(self, working_directory: Path, timeout_seconds: float) -> None:
        self.working_directory = working_directory
        self._timeout_seconds = timeout_seconds
        inherited_environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name in _INHERITED_VARIABLES
        }
        self.environment = inherited_environment | _ENVIRONMENT_OVERRIDES

    def __call__(
        self,
        *arguments: str,
        may_fail: bool = False,
        max_output_bytes: int = _DEFAULT_MAX_OUTPUT_BYTES,
    ) -> str:
        """Run git with `arguments` and return its stdout, truncated to `max_output_bytes`.

        `may_fail` allows a non-zero exit code. Termination by a signal or a timeout still raises.
        """
        output, exit_code = self._run_process(arguments, subprocess.DEVNULL, max_output_bytes)
        if exit_code < 0 or (exit_code > 0 and not may_fail):
            raise subprocess.CalledProcessError(exit_code, "git")
        return output.decode(errors="replace")

    def select_ignored_names(self, names: list[str]) -> list[str]:
        """Return each of the relative paths `names` that git's ignore patterns select."""
        arguments = ("--no-literal-pathspecs", "check-ignore", "--no-index", "--stdin", "-z")
        with tempfile.TemporaryFile() as input_file:
            input_size = input_file.write(b"".join(os.fsencode(name) + b"\0" for name in names))
            input_file.seek(0)
            output, exit_code = self._run_process(arguments, input_file, input_size + 1)
        if exit_code not in (0, _NO_MATCH_EXIT_CODE):
            raise subprocess.CalledProcessError(exit_code, "git")
        return [os.fsdecode(name) for name in output.split(b"\0") if name]

    def _run_process(
        self, arguments: tuple[str, ...], stdin: int | IO[bytes], max_output_bytes: int
    ) -> tuple[bytes, int]:
        """Return git's stdout and its exit code, which is 0 if the output is truncated."""
        executable = shutil.which("git")
        if not executable or not Path(executable).is_absolute():
            raise FileNotFoundError("git")
        with subprocess.Popen(
            [executable, "-C", self.working_directory, *_GLOBAL_OPTIONS, *arguments],
            env=self.environment,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as process:
            assert process.stdout
            watchdog = threading.Timer(self._timeout_seconds, process.kill)
            watchdog.start()
            output = process.stdout.read(max_output_bytes)
            watchdog.cancel()
            if len(output) == max_output_bytes:
                process.kill()
                return output, 0
            return output, process.wait(self._timeout_seconds)
