"""Tests of install.sh in a clone with a stub interpreter. `.ci/run` tests a real installation."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="install.sh requires a POSIX shell")


def write_shell_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def create_stub_clone(clone_directory):
    """Create a clone with a stub venv, and return the path of its `penline` executable."""
    (clone_directory / "server" / "penline").mkdir(parents=True)
    shutil.copy(Path(__file__).parents[2] / "install.sh", clone_directory)
    write_shell_script(clone_directory / ".venv/bin/python", "exit 0")
    return write_shell_script(clone_directory / ".venv/bin/penline", 'echo "ran $1"')


@pytest.fixture
def executable_path(tmp_path):
    return create_stub_clone(tmp_path / "my clone")


@pytest.fixture
def symlink_path(tmp_path):
    bin_directory = tmp_path / ".local" / "bin"
    bin_directory.mkdir(parents=True)
    return bin_directory / "penline"


@pytest.fixture
def run_installer(tmp_path, executable_path):
    def run_script(**environment_overrides):
        return subprocess.run(
            [executable_path.parents[2] / "install.sh"],
            env={"HOME": tmp_path, "PATH": os.defpath, **environment_overrides},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )

    return run_script


@pytest.mark.parametrize("existing_target", [None, "same clone", "other clone", "deleted clone"])
def test_installer_creates_symlink_and_runs_demo(
    run_installer, executable_path, symlink_path, tmp_path, existing_target
):
    if existing_target == "same clone":
        symlink_path.symlink_to(executable_path)
    elif existing_target == "other clone":
        symlink_path.symlink_to(create_stub_clone(tmp_path / "other"))
    elif existing_target == "deleted clone":
        symlink_path.symlink_to(tmp_path / "deleted/.venv/bin/penline")
    result = run_installer()
    assert result.returncode == 0
    assert symlink_path.readlink() == executable_path
    assert "ran demo" in result.stdout


@pytest.mark.parametrize("existing_target", [None, "pipx/bin/penline", "project/.venv/bin/penline"])
def test_installer_preserves_unrelated_executable(
    run_installer, executable_path, symlink_path, tmp_path, existing_target
):
    if existing_target:
        symlink_path.symlink_to(write_shell_script(tmp_path / existing_target, "unrelated"))
    else:
        write_shell_script(symlink_path, "unrelated")
    result = run_installer()
    assert result.returncode == 0
    assert "unrelated" in symlink_path.read_text()
    assert str(executable_path) in result.stdout


@pytest.mark.parametrize(
    ("python_stub_body", "expected_error"),
    [
        ('[ "$1" = --version ] && echo Python 3.9.2', "is Python 3.9.2"),
        ('case "$2" in *ensurepip*) exit 1; esac', "python3-venv"),
    ],
)
def test_installer_rejects_unsupported_python(
    run_installer, executable_path, symlink_path, tmp_path, python_stub_body, expected_error
):
    venv_directory = executable_path.parents[1]
    shutil.rmtree(venv_directory)
    result = run_installer(PYTHON=write_shell_script(tmp_path / "python", python_stub_body))
    assert result.returncode == 1
    assert expected_error in result.stderr
    assert not venv_directory.exists()
    assert not symlink_path.is_symlink()


def test_installer_reports_and_preserves_broken_venv(run_installer, executable_path):
    executable_path.with_name("python").unlink()
    result = run_installer()
    assert result.returncode == 1
    assert "Remove it" in result.stderr
    assert executable_path.exists()
