"""The language server, which creates the handlers and routes each protocol method to one."""

import asyncio
import functools
from collections.abc import Callable
from typing import Any

from lsprotocol import types

from penline.config.resolver import SettingsResolver
from penline.features.completer import Completer
from penline.features.workspace import Workspace
from penline.lsp.code_actions import CODE_ACTION_KIND, REWRITE_COMMAND, get_code_actions
from penline.lsp.completions import CompletionHandlers
from penline.lsp.documents import DocumentHandlers
from penline.lsp.settings import SettingsHandlers
from penline.lsp.status import BackendFactory, StatusNotifier
from penline.lsp.transport import Connection
from penline_models.router import BackendRouter
lazy from penline.lsp.rewrites import RewriteHandlers

_CODE_ACTION_LITERAL_CAPABILITY = "text_document.code_action.code_action_literal_support"


class PenlineServer:
    def __init__(self, create_backend: BackendFactory = BackendRouter) -> None:
        self._create_backend = create_backend
        self._connection = Connection(self._on_oversized_message)
        notifier = StatusNotifier(self._connection)
        self._workspace = Workspace(SettingsResolver(notifier.show_problem))
        backend = create_backend(notifier.on_model_status)
        completer = Completer(self._workspace, backend, notifier.show_problem)
        self._document_handlers = DocumentHandlers(
            self._connection, self._workspace, completer, notifier.show_problem
        )
        self._completion_handlers = CompletionHandlers(
            self._connection, self._workspace, completer, notifier
        )
        self._settings_handlers = SettingsHandlers(self._connection, self._workspace, notifier)
        self._register_handler(types.INITIALIZE, self._on_initialize)
        self._register_document_handlers()
        self._register_completion_handlers()
        self._register_settings_handlers()
        self._register_rewrite_handlers()

    def serve_stdio(self) -> int:
        """Serve until the session ends, and return the process's exit code."""
        return asyncio.run(self._connection.serve_stdio())

    @functools.cached_property
    def _rewrite_handlers(self) -> RewriteHandlers:
        """The handlers are created on first use, so that their imports do not delay start-up."""
        handlers = RewriteHandlers(self._connection, self._workspace, self._create_backend)
        self._document_handlers.edit_listener = handlers.proposal_store.on_before_edit
        return handlers

    def _register_handler(
        self, method: str, handler: Callable[[Any], Any], options: object = None
    ) -> None:
        # pygls sets attributes on its handlers, which bound methods do not allow.
        self._connection.feature(method, options)(lambda params: handler(params))

    def _register_document_handlers(self) -> None:
        handlers = self._document_handlers
        self._register_handler(types.TEXT_DOCUMENT_DID_OPEN, handlers.on_did_open)
        self._register_handler(types.TEXT_DOCUMENT_DID_CHANGE, handlers.on_did_change)
        self._register_handler(types.TEXT_DOCUMENT_DID_CLOSE, handlers.on_did_close)

    def _register_completion_handlers(self) -> None:
        handlers = self._completion_handlers
        self._register_handler(
            types.TEXT_DOCUMENT_INLINE_COMPLETION,
            handlers.on_inline_completion,
            types.InlineCompletionOptions(),
        )
        self._register_handler("penline/cursor", handlers.on_cursor_moved)
        self._register_handler("penline/dismissed", handlers.on_suggestion_dismissed)
        self._register_handler("penline/why", handlers.explain_completion)

    def _register_settings_handlers(self) -> None:
        handlers = self._settings_handlers
        self._register_handler(
            types.WORKSPACE_DID_CHANGE_CONFIGURATION, handlers.on_did_change_configuration
        )
        self._register_handler("penline/choose", handlers.set_overrides)
        self._register_handler("penline/snooze", handlers.snooze_suggestions)
        self._register_handler("penline/state", handlers.get_state)
        self._register_handler("penline/packs", handlers.list_packs)
        self._register_handler("penline/learn", handlers.learn_voice)

    def _register_rewrite_handlers(self) -> None:
        # The lambdas defer the creation of `_rewrite_handlers` until the first request.
        handlers_by_method: dict[str, Callable[[object], object]] = {
            "penline/rewrite": lambda params: self._rewrite_handlers.on_rewrite(params),
            "penline/draft": lambda params: self._rewrite_handlers.on_draft(params),
            "penline/retry": lambda params: self._rewrite_handlers.on_retry(params),
            "penline/accept": lambda params: self._rewrite_handlers.on_accept(params),
        }
        for method, handler in handlers_by_method.items():
            self._register_handler(method, handler)
        self._register_handler(
            types.TEXT_DOCUMENT_CODE_ACTION,
            self._on_code_action,
            types.CodeActionOptions(code_action_kinds=[CODE_ACTION_KIND]),
        )

        @self._connection.command(REWRITE_COMMAND)
        def execute_rewrite_command(*arguments: Any) -> None:
            self._rewrite_handlers.execute_command(arguments[0] if arguments else None)

    def _on_initialize(self, params: types.InitializeParams) -> None:
        self._connection.monitor_client_process()
        resolver = self._workspace.settings_resolver
        resolver.set_editor_settings(params.initialization_options)
        capabilities = params.capabilities.text_document
        supports_inline_completion = bool(capabilities and capabilities.inline_completion)
        if resolver.resolve_settings().menu or not supports_inline_completion:
            self._register_handler(
                types.TEXT_DOCUMENT_COMPLETION,
                self._completion_handlers.on_menu_completion,
                types.CompletionOptions(),
            )

    def _on_code_action(self, params: types.CodeActionParams) -> list[Any]:
        code_actions = get_code_actions(self._workspace, params)
        if self._connection.has_client_capability(_CODE_ACTION_LITERAL_CAPABILITY):
            return code_actions
        return [code_action.command for code_action in code_actions]

    def _on_oversized_message(self, uri: str) -> None:
        self._document_handlers.close_oversized_document(uri)
