"""How `penline train` and `penline learn` convert input files to training jobs."""

import subprocess

import pytest

from penline_models.training import client
from tests.server.cli.test_commands import run_cli, working_directory  # noqa: F401
from tests.server.harness import create_private_key

EXPECTED_ROWS = [('Fine; "good", é', "glad"), ("Two\nlines", "sad-news"), ("No label", "")]
CSV_TEXT = 'text,label\n"Fine; ""good"", é",glad\n"Two\nlines",sad news\nNo label,\n'
JSONL_TEXT = (
    '{"text": "Fine; \\"good\\", é", "label": "glad"}\n'
    '{"text": "Two\\nlines", "label": "sad news"}\n'
    '{"text": "No label", "label": null}\n'
)
SPREADSHEET_EXPORT_TEXT = (
    'sep=;\nMy rows, 2026\n\n Label ;TEXT\n;\nglad;"Fine; ""good"", é"\n\n'
    'sad news;"Two\nlines"\n Label ;TEXT\nN/A;No label\n'
)
TSV_TEXT = 'id\ttext\tintent\n1\tFine; "good", é\tglad\n2\t"Two\nlines"\tsad news\n3\tNo label'


@pytest.fixture(autouse=True)
def submitted_jobs(monkeypatch, tmp_path):
    """Record training jobs instead of running them."""
    monkeypatch.setenv("PENLINE_HOME", str(tmp_path / ".home"))
    jobs = []

    async def record_job(job, on_update):
        jobs.append(job)
        return ["Done."]

    monkeypatch.setattr(client, "run_training_job", record_job)
    return jobs


def write_files(directory, contents_by_path):
    for relative_path, content in contents_by_path.items():
        path = directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode())


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("a.csv", CSV_TEXT),
        ("a.CSV", "\ufeff" + CSV_TEXT.replace("\n", "\r\n")),
        ("a.csv", SPREADSHEET_EXPORT_TEXT),
        ("a.txt", TSV_TEXT),
        ("a.csv", f"```csv\n{CSV_TEXT.replace('glad', 'ｇlad.')}```\n"),
        ("a.jsonl", JSONL_TEXT),
        (
            "a.jsonl",
            "\ufeffRows\r\n\r\n" + JSONL_TEXT.replace("\n", "\r\n").replace('"text', '"Text'),
        ),
        ("a.json", f"[{','.join(JSONL_TEXT.splitlines())}]"),
    ],
)
def test_train_parses_supported_table_formats(tmp_path, submitted_jobs, file_name, content):
    write_files(tmp_path, {file_name: content})
    assert run_cli("train", "custom", file_name).exit_code == 0
    assert [(row.text, row.label) for row in submitted_jobs[0].rows] == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("file_name", "content", "expected_message"),
    [
        ("a.csv", CSV_TEXT + "One, two,glad\n", "a.csv, line 6 has more cells"),
        ("a.csv", "Title\n" + CSV_TEXT + ",glad\n", "a.csv, line 7 has no `text`"),
        ("a.csv", CSV_TEXT + '"Open,glad\nMore,glad\n', "a.csv, line 6: a quotation mark"),
        ("a.csv", "One,glad\n", "no header line"),
        ("a.csv", "text,mood\nOne,glad\n", "--label with one of: mood."),
        ("a.csv", "text,label\n", "no rows"),
        ("a.jsonl", JSONL_TEXT + "{oops\n", "a.jsonl, line 4 is not valid JSON"),
        (
            "a.jsonl",
            JSONL_TEXT + '{"text": "A", "label": ["b"]}',
            "line 4: `label` must be a scalar",
        ),
        ("a.jsonl", JSONL_TEXT + "[1]", "line 4: each row must be an object"),
        (
            "a.csv",
            "text,label\n" + "".join(f"A,{index}\n" for index in range(65)),
            "65 labels, but a pack supports at most 64",
        ),
        ("secrets.csv", CSV_TEXT, "secret"),
    ],
)
def test_train_reports_location_of_invalid_input(
    tmp_path, submitted_jobs, file_name, content, expected_message
):
    write_files(tmp_path, {file_name: content})
    result = run_cli("train", "custom", file_name)
    assert result.exit_code == 1
    assert submitted_jobs == []
    assert expected_message in result.stderr


def test_train_uses_subdirectory_names_as_labels(tmp_path, submitted_jobs):
    contents_by_path = {
        "Glad/a.md": "One.\n\nTwo.",
        "glad/b.txt": "Three.",
        "unlabelled.md": "Four.",
        "sad/passwords.txt": "hunter2",
        "sad/a.png": "x",
    }
    write_files(tmp_path / "data", contents_by_path)
    assert "Skipped" in run_cli("train", "custom", "data").stderr
    rows = sorted((row.text, row.label) for row in submitted_jobs[0].rows)
    assert rows == [("Four.", ""), ("One.", "Glad"), ("Three.", "Glad"), ("Two.", "Glad")]


def test_train_validates_options_before_submitting_job(tmp_path, submitted_jobs):
    contents_by_path = {
        "a.csv": CSV_TEXT,
        "b.csv": "text,label\nA,odd",
        "f.toml": "[glda]\ndescription='x'",
    }
    write_files(tmp_path, contents_by_path)
    assert "trains weights" in run_cli("train", "custom", "a.csv", "--simctg").stderr
    assert "label `odd`" in run_cli("train", "custom", "a.csv", "--test", "b.csv").stderr
    assert "`glda`" in run_cli("train", "custom", "a.csv", "--framings", "f.toml").stderr
    assert "is reserved" in run_cli("train", "starter", "a.csv").stderr
    assert not submitted_jobs


def test_learn_skips_secret_and_ignored_files(tmp_path, submitted_jobs):
    wrapped_text = ("word " * 13 + "last\n") * 6 + "end.\n"
    excluded_paths = ["passwords.txt", "diary/a.md", "build/b.md", ".hidden/c.md", "code.py"]
    contents_by_path = {
        "a.md": wrapped_text,
        "copy.md": wrapped_text,
        **dict.fromkeys(excluded_paths, "hunter2"),
        ".penlineignore": "diary/",
        ".gitignore": "build/",
        "key.md": "hunter2" + create_private_key(),
    }
    write_files(tmp_path, contents_by_path)
    (tmp_path / "link.md").symlink_to(tmp_path / "passwords.txt")
    assert "Skipped 5 file(s)" in run_cli("learn", "me", ".").stdout
    job = submitted_jobs[0]
    assert job.texts == [" ".join(wrapped_text.split()) + "\n"]
    assert job.covers_code is False
    assert "no text to learn from" in run_cli("learn", "me", "passwords.txt").stderr


def test_learn_git_reads_only_current_user_commits(tmp_path, submitted_jobs):
    def run_git(*arguments):
        subprocess.run(["git", "-c", "user.name=A", *arguments], cwd=tmp_path, check=True)

    assert "Is it a repository?" in run_cli("learn", "me", "--git", ".").stderr
    run_git("init", "-q")
    run_git("config", "user.email", "me@example.org")
    message = "Teach the parser about leap seconds\n\nThey broke it twice.\n"
    run_git("commit", "-q", "--allow-empty", "-m", f"{message}\nSigned-off-by: A <me@example.org>")
    run_git("commit", "-q", "--allow-empty", "-m", "Not mine", "--author", "B <notme@example.org>")
    assert run_cli("learn", "me", "--git", ".").exit_code == 0
    assert submitted_jobs[0].texts == [message]
