"""Confirmation before a pack or a voice is replaced, and restoration of the replaced version."""

import contextlib
import os
import pty
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from penline.cli import replacement
from penline.cli.app import app
from penline_models import paths
from penline_models.packs import archive, store
from penline_models.training import client
from tests.models.packs.test_store import FIXTURES


@pytest.fixture(autouse=True)
def install_packs(tmp_path, monkeypatch):
    monkeypatch.setenv("PENLINE_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    for pack_name in ("voice", "codes", "plan"):
        archive.import_pack(FIXTURES / pack_name, pack_name)
    (tmp_path / "a.md").write_text("This sentence has enough characters to train a voice.")
    (tmp_path / "a.jsonl").write_text('{"text": "We drink tea.", "points": ["tea"]}')


def run_cli(*arguments, stdin=None):
    return CliRunner().invoke(app, arguments, input=stdin, catch_exceptions=False)


def get_pack_kind(pack_name):
    return store.open_pack(pack_name, verify_large_files=True).manifest.kind


@pytest.mark.parametrize(
    "command", ["learn voice a.md", "train codes a.md", "train plan a.jsonl --method plan"]
)
@pytest.mark.parametrize(
    ("has_terminal", "flags", "answer", "expected_job_count"),
    [(True, [], "\n", 0), (True, [], "y\n", 1), (True, ["--replace"], "", 1), (False, [], "", 1)],
)
def test_training_asks_only_in_a_terminal(
    monkeypatch, command, has_terminal, flags, answer, expected_job_count
):
    jobs = []

    async def record_job(job, on_update):
        jobs.append(job)
        return ["Done."]

    monkeypatch.setattr(client, "run_training_job", record_job)
    monkeypatch.setattr(replacement, "can_prompt_user", lambda: has_terminal)
    result = run_cli(*command.split(), *flags, stdin=answer)
    assert len(jobs) == expected_job_count
    assert ("Replace it?" in result.stderr) == bool(answer)
    assert result.exit_code == (0 if jobs else 1)


@pytest.mark.parametrize(("answer", "expected_kind"), [(b"n\n", "voice"), (b"y\n", "pack")])
def test_import_asks_in_a_real_terminal(answer, expected_kind):
    command = [sys.executable, "-m", "penline", "packs", "import", FIXTURES / "codes"]
    with contextlib.ExitStack() as stack:
        controller, terminal = pty.openpty()
        stack.callback(os.close, controller)
        stack.callback(os.close, terminal)
        os.write(controller, answer)
        subprocess.run([*command, "--name", "voice"], stdin=terminal, stderr=terminal, timeout=60)
    assert get_pack_kind("voice") == expected_kind


def test_restore_swaps_versions_and_remove_deletes_both():
    assert "no previous version" in run_cli("packs", "restore", "voice").stderr
    run_cli("packs", "import", str(FIXTURES / "codes"), "--name", "voice", "--replace")
    for expected_kind in ("voice", "pack", "voice"):
        assert run_cli("packs", "restore", "voice").exit_code == 0
        assert get_pack_kind("voice") == expected_kind
    assert store.list_pack_names() == [*store.BUILT_IN_PACKS, "codes", "plan", "voice"]
    run_cli("packs", "remove", "voice")
    assert not list(paths.get_packs_directory().glob("voice*"))


def test_corrupt_previous_version_is_not_restored_and_can_be_removed():
    archive.import_pack(FIXTURES / "codes", "voice")
    (paths.get_packs_directory() / "voice.previous/phrases.json").write_text("")
    assert "is corrupt" in run_cli("packs", "restore", "voice").stderr
    assert run_cli("packs", "remove", "voice", "--previous").exit_code == 0
    assert "no previous version" in run_cli("packs", "restore", "voice").stderr
    assert get_pack_kind("voice") == "pack"


def test_version_is_restored_after_an_interrupted_replacement():
    packs_directory = paths.get_packs_directory()
    (packs_directory / "voice").rename(packs_directory / "voice.old")
    (packs_directory / "codes").rename(packs_directory / "voice")
    store.restore_pack("voice")
    assert get_pack_kind("voice") == "voice"
