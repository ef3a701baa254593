import subprocess

import pytest

from tests.server.harness import FakeEditor, check_ghost_text, create_private_key, run_in_event_loop

GIT_HINTS = (
    "\n# Please enter the message\n# ------ >8 ------\ndiff --git a/.env b/.env\n+TOKEN=hunter2\n"
)


class GitRepository:
    def __init__(self, root):
        self.root = root
        self.run_git("init")

    def run_git(self, *arguments):
        identity_options = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
        subprocess.run(["git", *identity_options, *arguments], cwd=self.root, check=True)

    def stage_file(self, file_name, text):
        (self.root / file_name).write_text(text)
        self.run_git("add", "-f", file_name)

    async def get_preamble(self, git_directory=".git"):
        editor = FakeEditor("Add ‸", name=self.root / git_directory / "COMMIT_EDITMSG")
        context = await editor.get_request_context()
        return context.preamble


@pytest.fixture
def repository(tmp_path):
    return GitRepository(tmp_path)


@run_in_event_loop
async def test_preamble_contains_diff_and_subjects_but_no_secrets(repository):
    private_key = create_private_key() + "QUJD\n" * 20
    repository.stage_file(".env.old", "A=hunter2\n")
    repository.stage_file("deploy.txt", private_key)
    repository.run_git("commit", "-m", "Start the parser")
    repository.run_git("mv", ".env.old", "moved.txt")
    repository.stage_file("moved.txt", "A=hunter2\nB=1\n")
    repository.stage_file("deploy.txt", private_key + "hunter2\n")
    repository.stage_file(".env", "TOKEN=hunter2")
    repository.stage_file(".penlineignore", "diary.md")
    repository.stage_file("diary.md", "hunter2")
    repository.stage_file("dates.py", "def parse_date(): ...\n")
    preamble = await repository.get_preamble()
    assert "Change:\nAdded deploy.txt\nCommit message:\nStart the parser\n" in preamble
    assert "+def parse_date" in preamble
    assert "hunter2" not in preamble


@run_in_event_loop
async def test_repository_config_cannot_execute_programs(repository):
    repository.stage_file(".gitattributes", "* diff=own filter=own")
    repository.stage_file("a.txt", "first words")
    for config_key in ("core.fsmonitor", "diff.external", "diff.own.textconv", "filter.own.clean"):
        repository.run_git("config", config_key, f"touch {repository.root}/ran;")
    assert "first words" in await repository.get_preamble()
    assert not (repository.root / "ran").exists()


@run_in_event_loop
async def test_preamble_reads_temporary_index_of_linked_worktree(repository, monkeypatch):
    repository.stage_file("a.txt", "one\n")
    repository.run_git("commit", "-m", "Start")
    repository.run_git("worktree", "add", "side")
    (repository.root / "side/a.txt").write_text("two\n")
    monkeypatch.setenv("GIT_INDEX_FILE", str(repository.root / ".git/worktrees/side/next"))
    repository.run_git("-C", "side", "add", "a.txt")
    assert "+two" in await repository.get_preamble(".git/worktrees/side")


@pytest.mark.parametrize("comment_marker", "#;")
@run_in_event_loop
async def test_git_comments_and_verbose_diff_are_excluded_from_context(comment_marker):
    git_hints = GIT_HINTS.replace("#", comment_marker)
    editor = FakeEditor(f"{comment_marker} note\nAdd ‸{git_hints}", name="COMMIT_EDITMSG")
    context = await editor.get_request_context()
    assert (context.before, context.after) == ("Add ", "\n")
    for marked_text in (f"Add{git_hints}‸", f"Add\n{comment_marker} a note‸{git_hints}"):
        editor = FakeEditor(marked_text, name="COMMIT_EDITMSG")
        assert await editor.get_reason(is_invoked=True) == "git_comment"


def test_comment_line_is_not_suggested():
    check_ghost_text("Add it\n\n‸", "# Please enter", "", name="COMMIT_EDITMSG")


def test_suggestion_wraps_in_body_but_not_in_subject():
    line = "word " * 13 + "words"
    check_ghost_text(f"{line}‸", " more", " more", name="COMMIT_EDITMSG")
    check_ghost_text(f"Add it\n\n{line}‸", " more", "\nmore", name="COMMIT_EDITMSG")


@run_in_event_loop
async def test_previous_subject_is_not_suggested_for_empty_message(repository):
    repository.stage_file("a.txt", "first words")
    repository.run_git("commit", "-m", "Start the parser")
    repository.stage_file("b.txt", "more words")
    message_path = repository.root / ".git" / "COMMIT_EDITMSG"
    editor = FakeEditor("‸", "Start the parser", "Add more words", name=message_path)
    completion = await editor.request_completion(is_invoked=True)
    assert completion.texts == ["Add more words"]
