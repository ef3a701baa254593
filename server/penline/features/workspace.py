"""The open documents, with the settings and exclusions that apply to each."""

import itertools
import math
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from penline.completion.suggestion_state import SuggestionState
from penline.config.resolver import SettingsResolver
from penline.config.settings import Settings
from penline.context.window import DocumentWindow
from penline.errors import UnreadableOptOutError
from penline.files import exclusions, settings_comments
from penline.text import languages
from penline.text.document import Document
from penline_models.errors import Problem

_CONFIG_TTL_SECONDS = 2
"""Settings files and ignore files are read again at the first use after this long."""


@dataclass(frozen=True)
class BufferConfig:
    settings: Settings
    is_excluded: bool
    language_enabled: bool
    opt_out_problem: Problem | None = None
    """The unreadable opt-out that excludes the buffer, if there is one."""


@dataclass(frozen=True)
class _CachedConfig:
    config: BufferConfig
    cache_key: object
    expiry_time: float


@dataclass(eq=False)
class Buffer:
    uri: str
    language: str
    document: Document
    path: Path | None = None
    """The file's path or, for a commit input box, that of its repository's commit message file."""
    revision: int = 0
    """Increases with each edit, and is unique across the workspace."""
    version: int | None = None
    """The document version that the editor assigns."""
    last_edit_offset: int | None = None
    contains_private_key: bool = False
    suggestion_state: SuggestionState = field(default_factory=SuggestionState)
    settings_line: str = ""
    """The text of the `penline:` comments that is in effect."""
    opt_out_revision: int = 0
    """The last revision that changed text near an opt-out, or 0 if the buffer never had one."""
    window: DocumentWindow = field(init=False)

    def __post_init__(self) -> None:
        self.window = DocumentWindow(self.language)


class Workspace:
    def __init__(self, settings_resolver: SettingsResolver) -> None:
        self.settings_resolver = settings_resolver
        self.buffers: dict[str, Buffer] = {}
        self._revision_counter = itertools.count(1)
        self._config_cache: dict[str, _CachedConfig] = {}
        self._snooze_end_time = -math.inf

    def open_buffer(
        self, uri: str, language_id: str, document: Document, path: Path | None
    ) -> Buffer:
        self.close_buffer(uri)
        buffer = Buffer(
            uri=uri,
            language=languages.normalize_language_id(language_id),
            document=document,
            path=Path(os.path.normpath(path)) if path else None,
            revision=next(self._revision_counter),
            contains_private_key=_has_private_key_near(document, 0, len(document)),
        )
        if _mentions_opt_out_near(document, 0, len(document)):
            buffer.opt_out_revision = buffer.revision
        self.buffers[uri] = buffer
        return buffer

    def close_buffer(self, uri: str) -> None:
        self.buffers.pop(uri, None)
        self._config_cache.pop(uri, None)

    def apply_edit(self, buffer: Buffer, start: int, end: int, new_text: str) -> None:
        """Replace `start:end` with `new_text`, and update the state that depends on the text."""
        document = buffer.document
        may_remove_key = buffer.contains_private_key and _has_private_key_near(document, start, end)
        may_remove_opt_out = buffer.opt_out_revision > 0 and _mentions_opt_out_near(
            document, start, end
        )
        buffer.suggestion_state.record_edit(start, document.read_text(start, end), new_text)
        document.replace_range(start, end, new_text)
        new_end = start + len(new_text)
        buffer.revision = next(self._revision_counter)
        buffer.last_edit_offset = new_end
        if may_remove_opt_out or _mentions_opt_out_near(document, start, new_end):
            buffer.opt_out_revision = buffer.revision
        if _has_private_key_near(document, start, new_end):
            buffer.contains_private_key = True
        elif may_remove_key:
            buffer.contains_private_key = _has_private_key_near(document, 0, len(document))

    def get_buffer_config(self, buffer: Buffer) -> BufferConfig:
        """Return the config of `buffer`, as the same object for as long as it is unchanged."""
        header = buffer.document.read_text(0, settings_comments.HEADER_CHARACTERS)
        comments = settings_comments.find_settings_comments(header)
        is_editing_settings = any(_is_being_edited(buffer, header, item) for item in comments)
        settings_text = settings_comments.join_settings(comments)
        if not is_editing_settings:  # A partially typed comment is neither applied nor reported.
            buffer.settings_line = settings_text
        cache_key = (
            self.settings_resolver.revision,
            settings_text,
            is_editing_settings,
            buffer.opt_out_revision,
            buffer.contains_private_key,
        )
        cached = self._config_cache.get(buffer.uri)
        if cached and cached.cache_key == cache_key and time.monotonic() <= cached.expiry_time:
            return cached.config
        config = self._load_buffer_config(buffer, settings_text)
        if config.opt_out_problem and not is_editing_settings:
            self.settings_resolver.report_problem(config.opt_out_problem)
        if cached and cached.config == config:
            config = cached.config
        expiry_time = time.monotonic() + _CONFIG_TTL_SECONDS
        self._config_cache[buffer.uri] = _CachedConfig(config, cache_key, expiry_time)
        return config

    def snooze_suggestions(self, minutes: float) -> None:
        # Unlike the monotonic clock, the wall clock advances while the system is suspended.
        self._snooze_end_time = time.time() + 60 * minutes

    @property
    def is_snoozed(self) -> bool:
        return time.time() < self._snooze_end_time

    def _load_buffer_config(self, buffer: Buffer, settings_text: str) -> BufferConfig:
        absolute_path = buffer.path if buffer.path and buffer.path.is_absolute() else None
        settings_line = buffer.settings_line
        if settings_text != settings_line:  # An opt-out applies as soon as it is typed.
            disabled_flags = settings_comments.list_disabled_flags(settings_text)
            settings_line += "".join(f"\n{flag}=false" for flag in disabled_flags)
        settings = self.settings_resolver.resolve_settings(
            absolute_path, buffer.language, settings_line
        )
        is_language_enabled = languages.is_language_enabled(buffer.language, settings.languages)
        try:
            return BufferConfig(settings, self._matches_exclusion(buffer), is_language_enabled)
        except UnreadableOptOutError as error:
            return BufferConfig(settings, True, is_language_enabled, error.problem)

    def _matches_exclusion(self, buffer: Buffer) -> bool:
        """Return whether `buffer` is secret or ignored, or raise `UnreadableOptOutError`."""
        if buffer.contains_private_key or buffer.language == "dotenv":
            return True
        if not buffer.path:
            exclusions.check_settings_files()
        elif exclusions.matches_exclusion(buffer.path):
            return True
        self.settings_resolver.check_editor_opt_outs()
        document = buffer.document
        end = len(document) if buffer.opt_out_revision > 0 else settings_comments.HEADER_CHARACTERS
        source = buffer.path or buffer.uri
        settings_comments.check_document_opt_outs(document.read_text(0, end), source)
        return False


def _has_private_key_near(document: Document, start: int, end: int) -> bool:
    """Return whether a private key's marker is in `start:end`, or close enough to overlap it."""
    margin = exclusions.MAX_KEY_MATCH_LENGTH
    return exclusions.contains_private_key(document.read_text(start - margin, end + margin))


def _mentions_opt_out_near(document: Document, start: int, end: int) -> bool:
    margin = settings_comments.MAX_OPT_OUT_MATCH_LENGTH
    return settings_comments.mentions_opt_out(document.read_text(start - margin, end + margin))


def _is_being_edited(
    buffer: Buffer, header: str, comment: settings_comments.SettingsComment
) -> bool:
    """Return whether the last edit of `buffer` was on a line of `comment`, which is in `header`."""
    if buffer.last_edit_offset is None:
        return False
    first_line = header.count("\n", 0, comment.start)
    last_line = header.count("\n", 0, comment.end)
    return first_line <= buffer.document.get_position(buffer.last_edit_offset).line <= last_line
