"""Context from outside the cursor's window, cached so that a keystroke does not compute it."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

from penline.config.resolver import SettingsResolver
from penline.context import retrieval
from penline.context.references import PartialReference, ReferenceKind, collect_references
from penline.context.staged_diff import build_commit_preamble
from penline.features.workspace import Buffer, Workspace
from penline.text import languages
from penline.text.document import Document
lazy from penline.context import excerpts

_DIFF_TTL_SECONDS = 5
_PASSAGES_TTL_SECONDS = 30
"""This is long because a new preamble makes the host prefill the entire window again."""
_NEW_REFERENCE_TTL_SECONDS = 1
_PARTIAL_REFERENCE_TTL_SECONDS = 15
_MESSAGE_START_CHARACTERS = 2
_MAX_OTHER_BUFFER_COUNT = 10
_PASSAGE_SEARCH_CHARACTERS = 30_000
_REFERENCE_SEARCH_CHARACTERS = 500_000
_QUERY_CHARACTERS = 500
_EXISTING_CONTEXT_CHARACTERS = 6000
"""A passage that occurs this close before the cursor is already in the model's context."""


@dataclass(frozen=True)
class _ReferenceSources:
    uses_other_files: bool
    buffer_uris: frozenset[str] = frozenset()
    disabled_paths: frozenset[Path] = frozenset()
    """The files that are disabled in an open buffer, whose opt-out may not be saved yet."""

    def is_file_disabled(self, path: Path, text: str) -> bool:
        return path in self.disabled_paths or _is_file_disabled(path, text)


@dataclass
class _ContextCache:
    diff: str = ""
    is_diff_loaded: bool = False
    diff_timestamp: float = -math.inf
    diff_task: asyncio.Task[None] | None = None
    passages: list[tuple[Buffer, str]] = field(default_factory=list)
    """Each retrieved passage, as its source buffer and its text."""
    passages_timestamp: float = -math.inf
    reference_tasks: dict[ReferenceKind, tuple[float, asyncio.Task[list[str]]]] = field(
        default_factory=dict
    )
    """For each kind of reference, the timestamp and the task of the last search for names."""
    reference_sources: _ReferenceSources | None = None
    """The sources that `reference_tasks` searched."""

    async def load_diff(self, message_file: Path) -> None:
        self.diff = await asyncio.to_thread(build_commit_preamble, message_file, _is_file_disabled)
        self.is_diff_loaded = True


class ContextProvider:
    """Provides the staged diff, passages from other open files, and reference names."""

    def __init__(self, workspace: Workspace, clock: Callable[[], float] = time.monotonic) -> None:
        self._workspace = workspace
        self._clock = clock
        self._caches: WeakKeyDictionary[Buffer, _ContextCache] = WeakKeyDictionary()

    def get_preamble(self, buffer: Buffer) -> str:
        """Return the cached diff and passages, which precede the window in the prompt."""
        cache = self._get_cache(buffer)
        if cache.passages:
            # A source buffer may have been closed or excluded since the retrieval.
            uses_other_files = self._workspace.get_buffer_config(buffer).settings.other_files
            cache.passages = [
                (source, text)
                for source, text in cache.passages
                if uses_other_files and self._is_passage_source(source)
            ]
        return cache.diff + "".join(f"{text}\n\n" for _, text in cache.passages)

    async def load_initial_diff(self, buffer: Buffer, offset: int) -> None:
        """Wait for a commit message's diff if none is loaded or `offset` is at its start."""
        if buffer.language != languages.COMMIT_LANGUAGE:
            return
        if offset < _MESSAGE_START_CHARACTERS or not self._get_cache(buffer).is_diff_loaded:
            await self._update_diff(buffer)

    async def refresh_preamble(self, buffer: Buffer, offset: int) -> bool:
        """Update the preamble during a pause in typing, and return whether it changed."""
        old_preamble = self.get_preamble(buffer)
        if buffer.language == languages.COMMIT_LANGUAGE:
            await self._update_diff(buffer)
        elif self._workspace.get_buffer_config(buffer).settings.other_files:
            await self._update_passages(buffer, offset)
        return self.get_preamble(buffer) != old_preamble

    async def get_reference_names(
        self, buffer: Buffer, offset: int, reference: PartialReference
    ) -> list[str]:
        """Return the existing names of `reference.kind`, cached while the reference is typed."""
        cache = self._get_cache(buffer)
        sources = self._get_reference_sources(buffer)
        if sources != cache.reference_sources:
            cache.reference_sources = sources
            cache.reference_tasks.clear()
        reference_tasks = cache.reference_tasks
        timestamp, task = reference_tasks.get(reference.kind, (-math.inf, None))
        ttl = _PARTIAL_REFERENCE_TTL_SECONDS if reference.prefix else _NEW_REFERENCE_TTL_SECONDS
        if not task or self._clock() - timestamp > ttl:
            task = self._start_reference_search(buffer, offset, reference, sources)
            reference_tasks[reference.kind] = (self._clock(), task)
        return await asyncio.shield(task)

    def _get_reference_sources(self, buffer: Buffer) -> _ReferenceSources:
        if not self._workspace.get_buffer_config(buffer).settings.other_files:
            return _ReferenceSources(uses_other_files=False)
        buffer_uris = frozenset(
            source.uri
            for source in self._list_other_buffers(buffer)
            if self._is_reference_source(source)
        )
        disabled_paths = frozenset(
            source.path
            for source in self._workspace.buffers.values()
            if source.path and not self._is_reference_source(source)
        )
        return _ReferenceSources(True, buffer_uris, disabled_paths)

    def _start_reference_search(
        self, buffer: Buffer, offset: int, reference: PartialReference, sources: _ReferenceSources
    ) -> asyncio.Task[list[str]]:
        start = offset - len(reference.prefix)
        text_before = buffer.document.read_text(start - _REFERENCE_SEARCH_CHARACTERS, start)
        text_after = buffer.document.read_text(offset, offset + _REFERENCE_SEARCH_CHARACTERS)
        document_text = f"{text_before} {text_after}"
        other_texts = [
            source.document.read_text(0, _REFERENCE_SEARCH_CHARACTERS)
            for source in self._list_other_buffers(buffer)
            if source.uri in sources.buffer_uris
        ]
        path = buffer.path if sources.uses_other_files else None
        coroutine = asyncio.to_thread(
            collect_references,
            reference.kind,
            path,
            document_text,
            other_texts,
            sources.is_file_disabled,
        )
        return asyncio.create_task(coroutine)

    async def _update_diff(self, buffer: Buffer) -> None:
        cache = self._get_cache(buffer)
        if buffer.path and self._clock() - cache.diff_timestamp > _DIFF_TTL_SECONDS:
            cache.diff_timestamp = self._clock()
            cache.diff_task = asyncio.create_task(cache.load_diff(buffer.path))
        if cache.diff_task:
            await asyncio.shield(cache.diff_task)

    async def _update_passages(self, buffer: Buffer, offset: int) -> None:
        cache = self._get_cache(buffer)
        is_prose = buffer.language in languages.PROSE_LANGUAGES
        source_languages = languages.PROSE_LANGUAGES if is_prose else {buffer.language}
        sources = {
            source.uri: source
            for source in self._list_other_buffers(buffer)
            if source.language in source_languages and self._is_passage_source(source)
        }
        if not sources or self._clock() - cache.passages_timestamp < _PASSAGES_TTL_SECONDS:
            return

        source_texts = {uri: _read_text_near_last_edit(source) for uri, source in sources.items()}
        query = buffer.document.read_text(offset - _QUERY_CHARACTERS, offset)
        context_text = buffer.document.read_text(offset - _EXISTING_CONTEXT_CHARACTERS, offset)
        results = await asyncio.to_thread(
            retrieval.retrieve_passages, query, context_text, source_texts
        )
        passages = [(sources[result.source], result.text) for result in results]
        # Only a new top-ranked passage justifies another prefill.
        if passages and passages[0] not in cache.passages:
            cache.passages = passages
            cache.passages_timestamp = self._clock()

    def _list_other_buffers(self, buffer: Buffer) -> list[Buffer]:
        """Return the most recently opened or edited buffers, except `buffer`."""
        buffers = [other for other in self._workspace.buffers.values() if other is not buffer]
        buffers.sort(key=lambda other: other.revision, reverse=True)
        return buffers[:_MAX_OTHER_BUFFER_COUNT]

    def _is_readable(self, buffer: Buffer) -> bool:
        # A commit message can contain the diff of any file, even an excluded one.
        return (
            self._workspace.buffers.get(buffer.uri) is buffer
            and buffer.language != languages.COMMIT_LANGUAGE
            and not self._workspace.get_buffer_config(buffer).is_excluded
        )

    def _is_passage_source(self, buffer: Buffer) -> bool:
        if not self._is_readable(buffer):
            return False
        config = self._workspace.get_buffer_config(buffer)
        return config.language_enabled and config.settings.enabled

    def _is_reference_source(self, buffer: Buffer) -> bool:
        if buffer.language == "bibtex":  # A bibliography is read even if `languages` omits it.
            settings = self._workspace.get_buffer_config(buffer).settings
            return settings.enabled and self._is_readable(buffer)
        return buffer.language in languages.PROSE_LANGUAGES and self._is_passage_source(buffer)

    def _get_cache(self, buffer: Buffer) -> _ContextCache:
        if buffer not in self._caches:
            self._caches[buffer] = _ContextCache()
        return self._caches[buffer]


def _read_text_near_last_edit(buffer: Buffer) -> str:
    edit_offset = buffer.last_edit_offset or 0
    start = max(edit_offset - _PASSAGE_SEARCH_CHARACTERS // 2, 0)
    end = excerpts.find_excerpt_end(buffer.document, start + _PASSAGE_SEARCH_CHARACTERS)
    return buffer.document.read_text(excerpts.find_excerpt_start(buffer.document, start), end)


def _is_file_disabled(path: Path, text: str) -> bool:
    """Return whether the file at `path` is excluded, or its project or its `text` disables it.

    This runs in a worker thread, so it has its own workspace, which reports no problems.
    """
    resolver = SettingsResolver(lambda problem: None)
    resolver.set_editor_settings({"enabled": True})
    workspace = Workspace(resolver)
    buffer = workspace.open_buffer(str(path), languages.detect_language(path), Document(text), path)
    config = workspace.get_buffer_config(buffer)
    return config.is_excluded or not config.settings.enabled
