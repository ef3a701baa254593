"""The messages that read or change the settings of an editor session."""

import dataclasses
from collections.abc import Awaitable

from lsprotocol import types

from penline.config.pack_settings import resolve_pack_name, split_code_entries
from penline.config.settings import Settings
from penline.features.status_summary import summarize_status
from penline.features.workspace import BufferConfig, Workspace
from penline.lsp.params import get_document_uri, get_param
from penline.lsp.status import StatusNotifier
from penline.lsp.transport import Connection
from penline.rewriting.actions import get_action_titles
lazy from penline.lsp import packs


class SettingsHandlers:
    def __init__(
        self, connection: Connection, workspace: Workspace, notifier: StatusNotifier
    ) -> None:
        self._connection = connection
        self._workspace = workspace
        self._notifier = notifier

    def on_did_change_configuration(self, params: types.DidChangeConfigurationParams) -> None:
        if isinstance(params.settings, dict) and params.settings.get("penline") is not None:
            self._workspace.settings_resolver.set_editor_settings(params.settings["penline"])

    def set_overrides(self, params: object) -> None:
        self._workspace.settings_resolver.set_overrides(get_param(params, "settings", dict))

    def snooze_suggestions(self, params: object) -> None:
        self._workspace.snooze_suggestions(get_param(params, "minutes", int | float))

    def list_packs(self, params: object) -> dict[str, object]:
        buffer = self._workspace.buffers.get(get_document_uri(params))
        buffer_config = self._workspace.get_buffer_config(buffer) if buffer else None
        return packs.list_packs_and_voices(self._get_settings(buffer_config))

    def learn_voice(self, params: object) -> Awaitable[dict[str, object]]:
        settings = self._workspace.settings_resolver.resolve_settings()
        return packs.learn_voice(self._connection, settings, params)

    def get_state(self, params: object) -> dict[str, object]:
        """Return the result of `penline/state`, which clients show in status items and menus."""
        buffer = self._workspace.buffers.get(get_document_uri(params))
        buffer_config = self._workspace.get_buffer_config(buffer) if buffer else None
        settings = self._get_settings(buffer_config)
        status = self._notifier.model_status
        language = buffer.language if buffer else ""
        is_snoozed = self._workspace.is_snoozed
        summary = summarize_status(settings, buffer_config, language, is_snoozed, status)
        return {
            "enabled": settings.enabled,
            "language_enabled": bool(buffer_config and buffer_config.language_enabled),
            "snoozed": is_snoozed,
            "excluded": bool(buffer_config and buffer_config.is_excluded),
            "eagerness": settings.eagerness,
            "style": settings.style,
            "styles": [[name, style.description] for name, style in settings.named_styles.items()],
            "pack": resolve_pack_name(settings.pack, settings.model),
            "codes": split_code_entries(settings.codes),
            "voice": settings.voice,
            "actions": list(get_action_titles(settings).items()),
            "status": status.model_dump() if status else None,
            "summary": dataclasses.asdict(summary),
        }

    def _get_settings(self, buffer_config: BufferConfig | None) -> Settings:
        """Return the settings of `buffer_config`, or the global settings if it is `None`."""
        if buffer_config:
            return buffer_config.settings
        return self._workspace.settings_resolver.resolve_settings()
