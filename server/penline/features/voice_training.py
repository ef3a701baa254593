"""The voice training flow, from the user's files or commits to a job for the training process."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from penline.config.resolver import is_disabled_by_author
from penline.config.settings import Settings
from penline.context.window import unwrap_text
from penline.errors import InputError, ProblemHandler, ServerErrorCode
from penline.files import exclusions, git
from penline.files.reader import is_document, iter_unignored_files, read_document
from penline.files.settings_tables import PROJECT_FILE
from penline.text import languages
from penline_models.errors import Problem
from penline_models.training import client
from penline_models.training.jobs import TrainingUpdate, VoiceJob

_MAX_CORPUS_CHARACTERS = 4_000_000
_MIN_CORPUS_CHARACTERS = 40
_MIN_FREE_CHARACTERS = _MAX_CORPUS_CHARACTERS // 100
_GIT_TIMEOUT_SECONDS = 60
_COMMIT_TRAILER = re.compile(r"^(?:[\w-]+-(?:by|Id)|Cc): .*\n?", re.MULTILINE | re.IGNORECASE)


@dataclass
class _Corpus:
    texts: set[str] = field(default_factory=set)
    """Texts are unique, because a duplicate could leak training text into the held-out set."""
    languages: set[str] = field(default_factory=set)
    free_characters: int = _MAX_CORPUS_CHARACTERS
    problems: list[Problem] = field(default_factory=list)
    """One problem for each skipped file or directory."""

    @property
    def is_full(self) -> bool:
        return self.free_characters < _MIN_FREE_CHARACTERS

    def add_text(self, text: str, language: str) -> None:
        """Add `text`, unwrapped and truncated to fit, unless it is blank or a duplicate."""
        text = unwrap_text(text[: self.free_characters], language)
        if text.strip() and text not in self.texts:
            self.texts.add(text)
            self.languages.add(language)
            self.free_characters -= len(text)


async def learn_voice(
    voice_name: str,
    paths: list[Path],
    settings: Settings,
    minutes: float,
    from_git: bool,
    on_update: Callable[[TrainingUpdate], None],
) -> list[str]:
    """Train a voice on the files or commits in `paths`, and return the lines of its summary."""
    client.check_pack_name(voice_name, "voice")
    on_update(TrainingUpdate(stage="Reading"))
    corpus = await asyncio.to_thread(_collect_corpus, paths, from_git)
    job = VoiceJob(
        name=voice_name,
        model=settings.completion_model_config,
        minutes=minutes,
        texts=sorted(corpus.texts),  # a fixed order lets a job resume after file times change
        covers_prose=not corpus.languages.isdisjoint(languages.PROSE_LANGUAGES),
        covers_code=not corpus.languages.issubset(languages.PROSE_LANGUAGES),
    )
    summary_lines = await client.run_training_job(job, on_update)
    if summary_lines and corpus.is_full:
        summary_lines.append(
            f"A voice is limited to {_MAX_CORPUS_CHARACTERS:,} characters, "
            "so the oldest text was omitted."
        )
    if summary_lines and corpus.problems:
        summary_lines.append(
            f"Skipped {len(corpus.problems)} file(s) or directories. "
            f"For example: {corpus.problems[0].message}"
        )
    return summary_lines


def _collect_corpus(paths: list[Path], from_git: bool) -> _Corpus:
    """Read the commits and then the files in `paths`, newest first, until the corpus is full."""
    exclusions.check_settings_files()
    corpus = _Corpus()
    modification_times: dict[Path, float] = {}
    for path in paths:
        if not path.exists():
            raise InputError(ServerErrorCode.FILE_UNREADABLE, "{path} does not exist.", path=path)
        if from_git or path.name == ".git":
            exclusions.check_settings_files(path.absolute() / PROJECT_FILE)
            for message in _read_commit_messages(path):
                corpus.add_text(message, languages.COMMIT_LANGUAGE)
        else:
            for file in _list_training_files(path, corpus.problems.append):
                modification_times[file.absolute()] = file.stat().st_mtime

    explicit_paths = {path.absolute() for path in paths}
    for file in sorted(modification_times, key=modification_times.__getitem__, reverse=True):
        if corpus.is_full:
            break
        try:
            text = read_document(file)
            if file not in explicit_paths:
                _check_enabled(file, text)
            corpus.add_text(text, languages.detect_language(file))
        except InputError as error:
            corpus.problems.append(error.problem)

    # The summary quotes only the first problem, so those that the user must fix come first.
    corpus.problems.sort(key=lambda problem: problem.code != ServerErrorCode.OPT_OUT_UNREADABLE)
    character_count = sum(map(len, corpus.texts))
    if character_count < _MIN_CORPUS_CHARACTERS:
        raise InputError(
            ServerErrorCode.INPUT_EMPTY,
            "There is no text to learn from: a voice needs at least {min_count} characters, but "
            "the input has {character_count}. Specify files or directories of prose.{cause}",
            min_count=_MIN_CORPUS_CHARACTERS,
            character_count=character_count,
            cause=f" {corpus.problems[0].message}" if corpus.problems else "",
        )
    return corpus


def _check_enabled(file: Path, text: str) -> None:
    """Raise `InputError` if `file` opts out, because a voice suggests its text in other files."""
    if is_disabled_by_author(file, text):
        raise InputError(ServerErrorCode.FILE_EXCLUDED, "{path}: `enabled` is false.", path=file)


def _list_training_files(path: Path, on_problem: ProblemHandler) -> list[Path]:
    """Return the prose files in `path`, or all of its documents if it has no prose.

    In a directory that has both, the user most likely does not intend to train on the code.
    """
    files = iter_unignored_files(path, on_problem)
    documents = [file for file in files if file == path or is_document(file)]
    prose_files = [
        file for file in documents if languages.detect_language(file) in languages.PROSE_LANGUAGES
    ]
    return prose_files or documents


def _read_commit_messages(path: Path) -> list[str]:
    """Return the user's commit messages, newest first, each without trailers and ending a line."""
    run_git = git.GitRunner(path if path.is_dir() else path.parent, _GIT_TIMEOUT_SECONDS)
    try:
        email = run_git("config", "user.email", may_fail=True).strip()
        options = ("--no-show-signature", "--no-merges", "-z", "--format=%B", "-i", "-F")
        log_output = run_git(
            "log", *options, f"--author=<{email}>", max_output_bytes=_MAX_CORPUS_CHARACTERS
        )
    except git.GIT_ERRORS:
        raise InputError(
            ServerErrorCode.GIT_FAILED,
            "git cannot read commits in {path}. Is it a repository?",
            path=path,
        ) from None
    if not log_output:
        raise InputError(
            ServerErrorCode.INPUT_EMPTY,
            "{path} has no commit whose author matches git's `user.email`, which is {email}.",
            path=path,
            email=email or "not set",
        )
    messages = (_COMMIT_TRAILER.sub("", message).strip() for message in log_output.split("\0"))
    return [f"{message}\n" for message in messages if not exclusions.contains_private_key(message)]
