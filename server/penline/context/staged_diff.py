"""Builds a commit message's preamble from recent commits and the staged diff, without secrets."""

import itertools
import os
from collections.abc import Callable
from pathlib import Path

from penline.files import exclusions, git
lazy from penline_models.privacy.redaction import redact_text

_MAX_DIFF_CHARACTERS = 1600
_MAX_DIFF_FILE_COUNT = 8
_PATCH_BYTES_PER_SUMMARY_CHARACTER = 20
_RECENT_COMMIT_COUNT = 6
_MAX_FILES_PER_COMMIT = 2
_MAX_PATH_CHARACTERS = 80
_MAX_SUBJECT_CHARACTERS = 80
_GIT_TIMEOUT_SECONDS = 5
_MAX_FILE_HEADER_BYTES = 16_000
_DIFF_COMMAND = (
    "diff",
    "--cached",
    "--no-ext-diff",
    "--no-textconv",
    "--no-color",
    "--ignore-submodules",
)
_STATUS_LABELS = {"A": "Added", "C": "Copied", "D": "Deleted", "R": "Renamed"}


def build_commit_preamble(message_file: Path, is_disabled: Callable[[Path, str], bool]) -> str:
    """Return the preamble for `message_file`, or "" if git or the repository is unavailable.

    The diff omits each file for which `is_disabled(path, text)` is true. Text is redacted before it
    is truncated. This function blocks on git, so call it in a worker thread.
    """
    try:
        repository = _Repository(message_file.parent, is_disabled)
        commits = [*repository.list_recent_commits(), (repository.summarize_staged_diff(), "")]
    except git.GIT_ERRORS:
        return ""
    # Paired with its change, a subject is a style example. The model copies unpaired subjects.
    return "\n\n".join(
        f"Change:\n{change}\nCommit message:\n{subject}" for change, subject in commits
    )


def _get_status_label(status: str) -> str:
    return _STATUS_LABELS.get(status.strip()[:1], "Changed")


class _Repository:
    def __init__(self, git_directory: Path, is_disabled: Callable[[Path, str], bool]) -> None:
        self._is_disabled = is_disabled
        self._run_git = git.GitRunner(git_directory, _GIT_TIMEOUT_SECONDS)
        gitdir_file = git_directory / "gitdir"
        if git_directory.name == ".git":
            self._run_git.working_directory = git_directory.parent
        elif gitdir_file.is_file():  # The directory belongs to a linked worktree.
            worktree_git_file = git_directory / os.fsdecode(gitdir_file.read_bytes().strip())
            self._run_git.working_directory = worktree_git_file.parent
        self._root = Path(self._run_git("rev-parse", "--show-toplevel").removesuffix("\n"))
        self._run_git.working_directory = self._root
        # `git commit -a` stages into a temporary index, and passes its path in GIT_INDEX_FILE.
        index_file = self._root / os.environ.get("GIT_INDEX_FILE", "")
        if index_file.is_file() and index_file.parent.resolve() == git_directory.resolve():
            self._run_git.environment["GIT_INDEX_FILE"] = str(index_file)

    def list_recent_commits(self) -> list[tuple[str, str]]:
        """Return the change summary and the subject of each recent commit, oldest first."""
        options = ("--no-show-signature", "--no-merges", "--no-renames", "--name-status", "-z")
        log = self._run_git(
            "log", *options, "--format=%x01%s", f"-{_RECENT_COMMIT_COUNT}", may_fail=True
        )
        commits = []
        for entry in reversed(log.split("\x01")[1:]):
            subject, *fields = entry.split("\0")
            changes = zip(fields[0::2], fields[1::2], strict=False)
            summary_lines = [
                f"{_get_status_label(status)} {redact_text(path)[-_MAX_PATH_CHARACTERS:]}"
                for status, path in itertools.islice(changes, _MAX_FILES_PER_COMMIT)
                if not exclusions.is_excluded(self._root / path)
            ]
            subject = redact_text(subject)[:_MAX_SUBJECT_CHARACTERS]
            commits.append(("\n".join(summary_lines), subject))
        return commits

    def summarize_staged_diff(self) -> str:
        """Return the staged changed lines, with `_MAX_DIFF_CHARACTERS` split evenly by file."""
        changes = self._list_allowed_changes()
        characters_per_file = _MAX_DIFF_CHARACTERS // max(len(changes), 1)
        max_patch_bytes = _PATCH_BYTES_PER_SUMMARY_CHARACTER * characters_per_file
        summaries = []
        for status_label, paths in changes:
            patch = self._run_git(
                *_DIFF_COMMAND, "-M", "-U0", "--", *paths, max_output_bytes=max_patch_bytes
            )
            hunk_lines = patch[patch.find("\n@@") :].splitlines()
            changed_lines = [
                line for line in hunk_lines if line.startswith(("+", "-")) and len(line) > 1
            ]
            summary = f"{status_label} {' to '.join(paths)}\n" + "\n".join(changed_lines)
            summaries.append(redact_text(summary)[:characters_per_file].rstrip())
        return "\n".join(summaries)

    def _list_allowed_changes(self) -> list[tuple[str, list[str]]]:
        """Return the status label and paths of the staged changes that involve no secret file."""
        output = self._run_git(*_DIFF_COMMAND, "-C", "--name-status", "-z")
        fields = iter(output.split("\0")[:-1])
        changes: list[tuple[str, list[str]]] = []
        for status in fields:
            # Check both paths of a rename or a copy, because the content comes from the first.
            path_count = 2 if status[0] in "RC" else 1
            paths = [path for path in itertools.islice(fields, path_count) if path]
            if len(changes) == _MAX_DIFF_FILE_COUNT or not paths:
                break
            if not any(map(self._is_private_file, paths)):
                changes.append((_get_status_label(status), paths))
        key_paths = self._find_private_key_files([path for _, paths in changes for path in paths])
        return [(label, paths) for label, paths in changes if key_paths.isdisjoint(paths)]

    def _is_private_file(self, path: str) -> bool:
        """Return whether `path` is excluded, or is disabled in the index or in HEAD."""
        if exclusions.is_excluded(self._root / path):
            return True
        for revision in (":0", "HEAD"):
            arguments = ("cat-file", "blob", f"{revision}:{path}")
            text = self._run_git(*arguments, may_fail=True, max_output_bytes=_MAX_FILE_HEADER_BYTES)
            if self._is_disabled(self._root / path, text):
                return True
        return False

    def _find_private_key_files(self, paths: list[str]) -> set[str]:
        """Return the `paths` that contain a private key marker in the index or in HEAD.

        The search covers whole files, because a hunk can contain a key without its header.
        """
        if not paths:
            return set()
        grep_command = ["grep", "--no-textconv", "--no-color", "-lzF"]
        for marker in exclusions.PRIVATE_KEY_MARKERS:
            grep_command += ["-e", marker]
        key_paths: set[str] = set()
        for revision in ("--cached", "HEAD"):
            output = self._run_git(*grep_command, revision, "--", *paths, may_fail=True)
            key_paths.update(path.removeprefix("HEAD:") for path in output.split("\0"))
        return key_paths
