import contextlib
import json

import pytest
from typer.testing import CliRunner

from penline.cli import backends
from penline.cli.app import app
from penline_models import __version__
from penline_models.errors import ErrorCode, ModelError
from tests.server.harness import FakeBackend, FakeFixer, create_private_key


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Make `tmp_path` the working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def fake_backend(monkeypatch):
    backend = FakeBackend(" again")
    monkeypatch.setattr(backends, "open_backend", lambda: contextlib.nullcontext(backend))
    return backend


@pytest.fixture
def rewrite_backend(monkeypatch):
    backend = FakeFixer()
    monkeypatch.setattr(backends, "open_backend", lambda: contextlib.nullcontext(backend))
    return backend


def run_cli(*arguments, stdin=None):
    return CliRunner().invoke(app, arguments, input=stdin, catch_exceptions=False)


def parse_output_rows(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_version_flag_prints_version():
    assert run_cli("--version").stdout == f"penline {__version__}\n"


@pytest.mark.parametrize(
    ("location", "expected_prefix"),
    [("a.md", "One é.\nTwo"), ("a.md:1", "One é."), ("a.md:1:4", "One")],
)
def test_complete_resolves_line_and_column(tmp_path, fake_backend, location, expected_prefix):
    (tmp_path / "a.md").write_bytes("\ufeffOne é.\r\nTwo\r\n \r\n".encode())
    assert run_cli("complete", location).stdout == " again\n"
    (request,) = fake_backend.requests
    assert request.context.before == expected_prefix
    assert request.low_latency is False
    assert request.look_ahead == "never"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["missing.md"], "missing.md: No such file"),
        (["a.md:9:1"], "no line 9"),
        (["a.md:1:9"], "no column 9"),
        (["a.md:1:2"], "inside a word"),
        (["utf16.md"], "not UTF-8"),
        ([".env", "--ask"], "secret"),
        (["key.md"], "private key"),
        (["a.md", "--device", "gpu"], "`device` must be auto, cpu"),
    ],
)
def test_complete_reports_reason_for_no_suggestion(
    tmp_path, fake_backend, arguments, expected_message
):
    (tmp_path / "a.md").write_text("One")
    (tmp_path / ".env").write_text("A=1")
    (tmp_path / "key.md").write_text(create_private_key())
    (tmp_path / "utf16.md").write_text("One", "utf-16")
    result = run_cli("complete", *arguments)
    assert expected_message in result.stderr
    assert result.stdout == ""
    assert fake_backend.requests == []


def test_generate_forwards_flags_to_backend(tmp_path, fake_backend):
    (tmp_path / "weights").mkdir()
    flags = ["--model", "weights", "--decoding", "sample", "--seed", "0", "--max-tokens", "5"]
    assert run_cli("generate", *flags, stdin="Once\r\n").stdout == " again\n"
    (request,) = fake_backend.requests
    assert request.context.before == "Once"
    assert request.max_tokens == 5
    assert request.decoding_params.method == "sample"
    assert request.decoding_params.seed == 0
    assert request.model.name == str(tmp_path.resolve() / "weights")


def test_generate_jsonl_continues_after_invalid_rows(fake_backend):
    input_rows = 'oops\n{"text": 1}\n{"text": " "}\n\n{"text": "Once \\ud83d"}\n'
    result = run_cli("generate", "--jsonl", stdin=input_rows)
    *rejected_rows, valid_row = parse_output_rows(result)
    assert [row["text"] for row in rejected_rows if row["refused"]] == ["", "", " "]
    assert valid_row == {"text": " again", "token_ids": []}
    assert result.exit_code == 0


def test_model_error_prints_one_line_without_traceback(fake_backend):
    fake_backend.outputs = [ModelError(ErrorCode.MODEL_NOT_FOUND, "No such model.")]
    result = run_cli("generate", stdin="Once")
    assert result.exit_code == 1
    assert result.stderr == "penline: No such model.\n"


def test_measure_counts_keystrokes_and_skips_excluded_files(tmp_path, fake_backend):
    (tmp_path / "a.md").write_text("Go again again.")
    (tmp_path / "passwords.txt").write_text("hunter2")
    (tmp_path / "binary.txt").write_bytes(b"hunter2\0")
    report = json.loads(run_cli("measure", ".", "--json").stdout)
    assert report["files"] == 1
    assert list(report["levels"]) == ["cautious", "balanced", "eager"]
    # The 5 keystrokes are "G", "o", two accepts and ".". A suggestion precedes the last 4.
    assert report["levels"]["eager"] == {
        "keystrokes_saved": round(1 - 5 / 15, 3),
        "wholly_right": 0.5,
        "characters": 15,
        "keys": 5,
        "shown": 4,
    }
    assert {request.eagerness for request in fake_backend.completion_requests} == set(
        report["levels"]
    )
    assert "hunter2" not in fake_backend.serialized_requests


def test_commands_run_end_to_end_with_real_model(tmp_path, real_model_name):
    model_flags = ("--model", real_model_name)
    assert "hes[itate" in run_cli("demo", *model_flags).stdout

    raw_flags = ("--raw", "--jsonl", "--max-tokens=5")
    generate_result = run_cli("generate", *model_flags, *raw_flags, stdin='{"text":"A"}')
    assert len(json.loads(generate_result.stdout)["token_ids"]) == 5
    assert f"{real_model_name}: ready" in run_cli("status").stdout

    assert run_cli("doctor", *model_flags).exit_code == 0
    (tmp_path / ".penline.toml").write_text("eagernes = 1")
    doctor_result = run_cli("doctor", *model_flags)
    assert doctor_result.exit_code == 1
    assert "Did you mean `eagerness`?" in doctor_result.stdout

    assert "Stopped" in run_cli("stop").stdout
    assert "not running" in run_cli("status").stdout


def test_rewrite_preserves_bytes_outside_edits(rewrite_backend):
    input_bytes = "\ufeff# It are é\r\n\r\nIt are so.\r\n".encode()
    result = run_cli("rewrite", "fix", stdin=input_bytes)
    assert result.stdout_bytes == input_bytes.replace(b"are", b"is")


def test_rewrite_diff_flag_prints_word_diff(rewrite_backend):
    result = run_cli("rewrite", "fix", "--diff", stdin="It are so.")
    assert result.stdout == "It [-are-]{+is+} so."


@pytest.mark.parametrize(
    ("action", "input_bytes", "expected_message"),
    [
        ("shorten", b"It is so.\n", "No faithful rewrite"),
        ("fxi", b"It are so.\n", "Did you mean"),
        ("fix", b"It are caf\xe9.\n", "not UTF-8"),
        ("fix", create_private_key().encode(), "private key"),
    ],
    ids=["no_acceptable_result", "unknown_action", "invalid_encoding", "private_key"],
)
def test_failed_rewrite_prints_input_unchanged(
    rewrite_backend, action, input_bytes, expected_message
):
    result = run_cli("rewrite", action, stdin=input_bytes)
    assert result.exit_code == 1
    assert result.stdout_bytes == input_bytes
    assert expected_message in result.stderr


def test_rewrite_jsonl_rejects_rows_individually(rewrite_backend):
    input_rows = '{"text": "It are so."}\n{"text": "`a`"}\n'
    result = run_cli("rewrite", "fix", "--jsonl", stdin=input_rows)
    rewritten_row, rejected_row = parse_output_rows(result)
    assert result.exit_code == 0
    assert rewritten_row == {"text": "It is so."}
    assert rejected_row["text"] == "`a`"
    assert "no prose" in rejected_row["refused"]
