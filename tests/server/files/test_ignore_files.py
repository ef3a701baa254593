"""The semantics of `.penlineignore`, and the files that training skips because git ignores them."""

import itertools
import os
import random
import subprocess
import unicodedata

import pytest

from penline.errors import InputError
from penline.files.exclusions import matches_exclusion
from penline.files.reader import iter_unignored_files

CASE_COUNT = 300
PATHS_PER_CASE = 20
NAMES = ["a", "b", "ab", "A", "a.md", "b.md", "a b", "a ", "!a", "#a", "[a]", "*", "1", "-", "é"]
PATTERN_SEGMENTS = [
    *("a", "b", "ab", "B", "a.md", "a b", "é", "*", "*", "**", "**", "***", "*.md", "a*", "*b"),
    *("*a*", "a?", "?.md", "[ab]", "[a-b]*", "[!a]b", "[^b].md", "[]a]", "[a-]", "[[:digit:]]"),
    *("[[:alpha:]]b", r"\!a", r"\#a", r"\[a]", r"\*", r"a\ ", r"[\[]*", "#a", "", "*?*.*"),
]


@pytest.fixture(autouse=True)
def isolate_git_config(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / ".gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / ".config"))


def run_git(directory, *arguments, stdin=b""):
    command = ["git", "-C", directory, *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, check=True).stdout


def write_files(directory, contents_by_name):
    for name, content in contents_by_name.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def list_unignored_names(path):
    files = iter_unignored_files(path, lambda problem: None)
    return sorted(file.relative_to(path).as_posix() for file in files)


def create_pattern(generator):
    segments = generator.choices(PATTERN_SEGMENTS, k=generator.choice([1, 1, 1, 2, 2, 3]))
    prefix = generator.choice(["", "", "", "/", "!", "!", "!/"])
    return prefix + "/".join(segments) + generator.choice(["", "", "", "/", " ", "/ "])


def test_random_patterns_agree_with_git_check_ignore(tmp_path):
    generator = random.Random(0)
    run_git(tmp_path, "init")
    names = []
    for case_index in range(CASE_COUNT):
        patterns = [create_pattern(generator) for _ in range(generator.randint(1, 6))]
        content = generator.choice(["\n", "\r\n"]).join(patterns).encode()
        write_files(
            tmp_path / f"case{case_index}", dict.fromkeys([".gitignore", ".penlineignore"], content)
        )
        for _ in range(PATHS_PER_CASE):
            parts = generator.choices(NAMES, k=generator.randint(1, 4))
            names.append("/".join([f"case{case_index}", *parts]))
    arguments = ["-c", "core.ignoreCase=true", "check-ignore", "--no-index", "--stdin", "-z"]
    output = run_git(tmp_path, *arguments, stdin="\0".join(names).encode())
    expected_names = set(output.decode().split("\0")[:-1])
    assert 0.1 < len(expected_names) / len(set(names)) < 0.9
    assert {name for name in names if matches_exclusion(tmp_path / name)} == expected_names


def test_file_in_excluded_directory_cannot_be_included_again(tmp_path):
    (tmp_path / ".penlineignore").write_text("diary/\nclients/*\n!*.md\n!\n")
    assert matches_exclusion(tmp_path / "diary/a.md")
    assert not matches_exclusion(tmp_path / "clients/a.md")


@pytest.mark.parametrize("file_name", [".penlineignore", ".gitignore"])
@pytest.mark.parametrize(
    ("pattern_form", "name_form"), list(itertools.permutations(["NFC", "NFD"]))
)
def test_unicode_normal_forms_match_each_other(tmp_path, file_name, pattern_form, name_form):
    name = unicodedata.normalize(name_form, "privé/a.md")
    pattern = unicodedata.normalize(pattern_form, "privé/")
    write_files(tmp_path, {file_name: pattern.encode(), name: b""})
    is_skipped = name not in list_unignored_names(tmp_path)
    assert (is_skipped, matches_exclusion(tmp_path / name)) == (
        file_name == ".gitignore",
        file_name == ".penlineignore",
    )


def test_every_source_of_git_patterns_applies(tmp_path):
    repository = tmp_path / "repository"
    ignored_names = ["local.md", "global.md", "drafts/a.md", "nested/inner.md", ":colon.md"]
    ignored_names.append(os.fsdecode(b"\xff.tmp"))
    write_files(repository, dict.fromkeys([*ignored_names, "a.md", "nested/local.md"], b""))
    run_git(repository, "init")
    run_git(repository / "nested", "init")
    run_git(repository, "add", "local.md")
    run_git(repository, "config", "--global", "core.excludesFile", tmp_path / "patterns")
    (tmp_path / "patterns").write_text("global.md")
    (repository / "link.md").symlink_to("drafts/a.md")
    pattern_files = {
        ".git/info/exclude": b"local.md\ndrafts/",
        ".gitignore": b"*.tmp\n:colon.md",
        "nested/.gitignore": b"inner.md",
    }
    write_files(repository, pattern_files)
    assert list_unignored_names(repository) == ["a.md", "nested/local.md"]
    assert list_unignored_names(repository / "drafts") == []
    assert list_unignored_names(repository / "global.md") == []


@pytest.mark.parametrize("is_repository", [True, False])
def test_unusual_gitignore_lines_skip_only_what_git_ignores(tmp_path, is_repository):
    if is_repository:
        run_git(tmp_path, "init")
    write_files(tmp_path, {".gitignore": b"# caf\xe9\n!\n[z-a]\nb.md", "a.md": b"", "b.md": b""})
    assert list_unignored_names(tmp_path) == ["a.md"]


def test_git_failure_is_an_error(tmp_path):
    write_files(tmp_path, {".git": b"gitdir: absent", "a.md": b""})
    with pytest.raises(InputError, match="git cannot list"):
        list_unignored_names(tmp_path)
