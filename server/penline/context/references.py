"""Detects a partly typed citation, label, link or mention, and collects its valid targets."""

import itertools
import os
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote

from penline.files import exclusions
from penline.text import languages
from penline.text.document import normalize_newlines, replace_surrogates
from penline_models.text.mentions import MENTION_OPENER_PATTERN, MENTION_PATTERN, URL_PATTERN
lazy from penline_models.privacy import redaction

ReferenceKind = Literal["cite", "ref", "link", "wiki", "mention"]

_MAX_DIRECTORY_ENTRIES = 3000
_MAX_TOTAL_READ_BYTES = 4_000_000
_MAX_ANCESTOR_COUNT = 4
_MAX_NAME_CHARACTERS = 199
_REFERENCE_LOOKBEHIND_CHARACTERS = 300
_OPENER_LOOKBEHIND_CHARACTERS = 100
_LABEL_SEARCH_CHARACTERS = 100
_SKIPPED_DIRECTORIES = frozenset({"node_modules", "__pycache__", "venv", "target", "build", "dist"})
_PROJECT_ROOT_MARKERS = (".git", ".penline.toml", ".obsidian", ".hg")

_LAST_LATEX_KEY = r"(?:[^{}]*,)?\s*(?P<prefix>[^{},]*)"
# Each value holds the pattern of the opening delimiter and that of the partly typed name.
_REFERENCE_SYNTAX: dict[ReferenceKind, tuple[str, str]] = {
    "cite": (r"\\[a-zA-Z]*[cC]ite[a-zA-Z]*\*?(?:\[[^\]]*\]){0,2}\{", _LAST_LATEX_KEY),
    "ref": (r"\\(?:eq|page|auto|name|[cCvV])?ref\*?\{", _LAST_LATEX_KEY),
    "wiki": (r"\[\[", r"(?P<prefix>[^\[\]|]*)"),
    "link": (r"\]\(", r"(?P<prefix>[^()\s]*)"),
    "mention": (MENTION_OPENER_PATTERN, r"(?P<prefix>[\w:.-]*)"),
}
_PARTIAL_REFERENCE_PATTERNS = {
    kind: re.compile(rf"{opener}{prefix}\Z") for kind, (opener, prefix) in _REFERENCE_SYNTAX.items()
}
_REFERENCE_OPENER = re.compile("|".join(opener for opener, _ in _REFERENCE_SYNTAX.values()))

_BIBTEX_KEY = r"(?i:@(?!comment|string|preamble)\w+)\s*\{\s*([^\s,{}]+)\s*,"
# In each pattern, the last group that matches captures the defined name.
_DEFINITION_PATTERNS: dict[ReferenceKind, re.Pattern[str]] = {
    "cite": re.compile(rf"{_BIBTEX_KEY}|\\bibitem(?:\[[^\]]*\])?\{{([^{{}}]+)\}}"),
    "ref": re.compile(r"\\label\{([^{}]+)\}"),
    "mention": re.compile(rf"{_BIBTEX_KEY}|{MENTION_PATTERN}"),
}
_DEFINITION_FILE_SUFFIXES: dict[ReferenceKind, tuple[str, ...]] = {
    "cite": (".bib", ".tex"),
    "ref": (".tex",),
    "mention": (".bib", ".md"),
}
_MARKDOWN_HEADING = re.compile(r"^#{1,6} +(?P<title>.+)", re.MULTILINE)


class PartialReference(NamedTuple):
    kind: ReferenceKind
    prefix: str


def find_partial_reference(line_prefix: str) -> PartialReference | None:
    """Return the incomplete reference at the end of `line_prefix`, if there is one."""
    line_prefix = line_prefix[-_REFERENCE_LOOKBEHIND_CHARACTERS:]
    if _REFERENCE_OPENER.search(line_prefix):
        for kind, pattern in _PARTIAL_REFERENCE_PATTERNS.items():
            if match := pattern.search(line_prefix):
                return PartialReference(kind, match["prefix"])
    return None


def truncate_at_reference(suggestion: str, line_prefix: str, mentions: Collection[str] = ()) -> str:
    """Truncate `suggestion` before the name of its first reference, which may be hallucinated.

    A mention whose name is in `mentions` is retained.
    """
    line_prefix = line_prefix[-_OPENER_LOOKBEHIND_CHARACTERS:]
    full_text = line_prefix + suggestion
    for opener in _REFERENCE_OPENER.finditer(full_text):
        mention = re.compile(MENTION_PATTERN).match(full_text, opener.start())
        is_known_mention = mention is not None and mention[1] in mentions
        if opener.end() > len(line_prefix) and not is_known_mention:
            end = opener.start() if opener[0] == "@" else opener.end()
            return full_text[len(line_prefix) : end]
    return suggestion


def is_url(name: str) -> bool:
    return name.startswith(("http://", "https://"))


def get_known_url_prefix(
    typed_prefix: str, suggestion: str, known_urls: list[str], line_prefix: str
) -> str:
    """Return the longest prefix of `suggestion` that extends `typed_prefix` along a known URL.

    If there is none, return the prefix that completes a word of `known_urls` or `line_prefix`.
    """
    suggested_url = typed_prefix + suggestion
    for token in reversed(list(re.finditer(r"\w+|\W", suggested_url))):
        if token.end() <= len(typed_prefix):
            break
        url_prefix = suggested_url[: token.end()]
        word_boundary = r"\b" if url_prefix[-1].isalnum() else ""
        pattern = re.compile(re.escape(url_prefix) + word_boundary)
        if any(pattern.match(url) for url in known_urls):
            return url_prefix[len(typed_prefix) :]
    word_prefix = re.split(r"\W", typed_prefix)[-1]
    word_suffix = re.split(r"\W", suggestion)[0]
    known_words = re.findall(r"\w+", " ".join([line_prefix, *known_urls]))
    if word_prefix and is_url(typed_prefix) and word_prefix + word_suffix in known_words:
        return word_suffix
    return ""


def collect_references(
    kind: ReferenceKind,
    document_path: Path | None,
    document_text: str,
    other_texts: list[str],
    is_disabled: Callable[[Path, str], bool],
) -> list[str]:
    """Return the names that a reference of `kind` can target, nearest to the document first.

    No name has a credential, or is defined in a file for which `is_disabled(path, text)` is true.
    This function does blocking file I/O, so call it in a worker thread.
    """
    files: Iterator[Path] = iter(())
    if document_path and document_path.is_absolute():
        files = _iter_project_files(document_path.parent)
    open_texts = [document_text, *other_texts]
    if kind == "link":
        titles = _iter_names(_MARKDOWN_HEADING, document_text)
        names = [f"#{_slugify_heading(title)}" for title in titles]
        if document_path:
            targets = (file for file in files if _can_reference(file, document_path))
            names += [_format_relative_link(file, document_path) for file in targets]
        names += [url for text in open_texts for url in _iter_names(re.compile(URL_PATTERN), text)]
    elif kind == "wiki":
        notes = (file for file in files if languages.detect_language(file) in ("markdown", "org"))
        names = [file.stem for file in notes if _can_reference(file, document_path)]
    else:
        definition_files = (
            file
            for file in files
            if file.suffix.lower() in _DEFINITION_FILE_SUFFIXES[kind]
            and _can_reference(file, document_path)
        )
        pattern = _DEFINITION_PATTERNS[kind]
        names = [name for text in open_texts for name in _iter_names(pattern, text)]
        for file, text in _read_files(definition_files):
            if pattern.search(text) and not is_disabled(file, text):
                names += _iter_names(pattern, text)
    unique_names = dict.fromkeys(names)
    return [replace_surrogates(name) for name in unique_names if len(name) <= _MAX_NAME_CHARACTERS]


def _iter_names(pattern: re.Pattern[str], text: str) -> Iterator[str]:
    """Yield the last group of each distinct match of `pattern` that overlaps no credential."""
    yielded_names = set()
    for match in pattern.finditer(text):
        group_index = match.lastindex or 0
        name = match[group_index]
        if name in yielded_names or len(name) > _MAX_NAME_CHARACTERS:
            continue
        start, end = match.span(group_index)
        offset = max(start - _LABEL_SEARCH_CHARACTERS, 0)
        credentials = redaction.find_credentials(text[offset : end + _LABEL_SEARCH_CHARACTERS])
        if not any(item.start < end - offset and start - offset < item.end for item in credentials):
            yielded_names.add(name)
            yield name


def _can_reference(file: Path, document_path: Path | None) -> bool:
    if file == document_path or redaction.contains_credential(file.name):
        return False
    return not exclusions.is_excluded(file)


def _list_search_roots(directory: Path) -> list[Path]:
    """Return `directory` and, if it is inside a project, its ancestors up to the project root."""
    candidates = [directory, *directory.parents[:_MAX_ANCESTOR_COUNT]]
    for index, candidate in enumerate(candidates):
        if any(os.path.lexists(candidate / marker) for marker in _PROJECT_ROOT_MARKERS):
            return candidates[: index + 1]
    return [directory]


def _iter_project_files(directory: Path) -> Iterator[Path]:
    """Yield project files breadth-first from `directory`, within `_MAX_DIRECTORY_ENTRIES`."""
    search_roots = _list_search_roots(directory)
    queue = deque(search_roots)
    remaining_entries = _MAX_DIRECTORY_ENTRIES
    while queue and remaining_entries > 0:
        try:
            with os.scandir(queue.popleft()) as entry_iterator:
                entries = list(itertools.islice(entry_iterator, remaining_entries))
            remaining_entries -= len(entries)
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.name.startswith(".") or entry.name in _SKIPPED_DIRECTORIES:
                    continue
                if entry.is_file():
                    yield Path(entry)
                elif entry.is_dir(follow_symlinks=False) and Path(entry) not in search_roots:
                    queue.append(Path(entry))
        except OSError:
            continue


def _read_files(files: Iterator[Path]) -> Iterator[tuple[Path, str]]:
    """Yield each file without a private key and its text, within `_MAX_TOTAL_READ_BYTES`."""
    remaining_bytes = _MAX_TOTAL_READ_BYTES
    for file in files:
        try:
            with file.open("rb") as stream:
                content = stream.read(remaining_bytes)
        except OSError:
            continue
        text = normalize_newlines(content.decode("utf-8-sig", errors="replace"))
        if not exclusions.contains_private_key(text):
            yield file, text
        remaining_bytes -= len(content)
        if remaining_bytes <= 0:
            return


def _format_relative_link(file: Path, document_path: Path) -> str:
    relative_path = Path(os.path.relpath(file, document_path.parent)).as_posix()
    return re.sub(r"[\s()%#?]", lambda match: quote(match[0]), relative_path)


def _slugify_heading(title: str) -> str:
    return re.sub(r"[^\w -]", "", title.strip().lower()).replace(" ", "-")
