"""Asks git which paths it ignores, so that all of its sources of patterns apply."""

import os
import tempfile
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from penline.errors import InputError, ServerErrorCode
from penline.files import git
from penline.files.project_files import find_repository_root, iter_ancestor_files

_GIT_TIMEOUT_SECONDS = 60


def select_ignored_paths(paths: Iterable[Path], fallback_root: Path) -> set[Path]:
    """Return each of `paths` that git ignores, or whose symlink target it ignores.

    A tracked file counts if it matches a pattern. Outside a repository, `fallback_root` is treated
    as the root of one if it has a `.gitignore` above the path.
    """
    fallback_root = fallback_root.resolve()
    paths_by_root: dict[Path, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in paths:
        for real_path in {path.parent.resolve() / path.name, path.resolve()}:
            if root := _find_root(real_path, fallback_root):
                # The prefix stops git from reading a leading colon as pathspec magic.
                name = f"./{real_path.relative_to(root).as_posix()}"
                forms = {unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)}
                for form in {name, *forms}:
                    paths_by_root[root][form].append(path)
    return {
        path
        for root, paths_by_name in paths_by_root.items()
        for name in _check_ignore(root, list(paths_by_name))
        for path in paths_by_name[name]
    }


def _find_root(path: Path, fallback_root: Path) -> Path | None:
    if repository_root := find_repository_root(path):
        return repository_root
    nearest_file = next(iter_ancestor_files(path, ".gitignore"), None)
    return fallback_root if nearest_file and nearest_file.is_relative_to(fallback_root) else None


def _check_ignore(root: Path, names: list[str]) -> list[str]:
    run_git = git.GitRunner(root, _GIT_TIMEOUT_SECONDS)
    try:
        if os.path.lexists(root / ".git"):
            return run_git.select_ignored_names(names)
        with tempfile.TemporaryDirectory() as git_directory:
            run_git("init", "--bare", "--template=", git_directory)
            run_git.environment |= {"GIT_DIR": git_directory, "GIT_WORK_TREE": str(root)}
            return run_git.select_ignored_names(names)
    except git.GIT_ERRORS:
        raise InputError(
            ServerErrorCode.GIT_FAILED,
            "git cannot list the files that it ignores in {path}, so none is read. "
            "Check that git is installed, and that `git status` works there.",
            path=root,
        ) from None
