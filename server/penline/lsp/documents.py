"""Text document synchronization, which mirrors the editor's documents in the workspace."""

from collections.abc import Callable

from lsprotocol import types

from penline.errors import ProblemHandler, ServerErrorCode
from penline.features.completer import Completer
from penline.features.workspace import Buffer, Workspace
from penline.lsp.positions import CODE_UNIT_COUNTERS, range_to_offsets, uri_to_path
from penline.lsp.transport import Connection
from penline.text.document import MAX_DOCUMENT_CHARACTERS, Document
from penline_models.errors import create_problem


class DocumentHandlers:
    def __init__(
        self,
        connection: Connection,
        workspace: Workspace,
        completer: Completer,
        on_problem: ProblemHandler,
    ) -> None:
        self._connection = connection
        self._workspace = workspace
        self._completer = completer
        self._on_problem = on_problem
        self.edit_listener: Callable[[Buffer, int, int, str], None] | None = None
        """Receives the buffer, start offset, end offset and new text before each edit."""

    def on_did_open(self, params: types.DidOpenTextDocumentParams) -> None:
        text_document = params.text_document
        uri = text_document.uri
        if len(text_document.text) > MAX_DOCUMENT_CHARACTERS:
            self.close_oversized_document(uri)
            return
        encoding = types.PositionEncodingKind(self._connection.workspace.position_encoding)
        document = Document(text_document.text, CODE_UNIT_COUNTERS[encoding.value])
        buffer = self._workspace.open_buffer(
            uri, text_document.language_id, document, uri_to_path(uri)
        )
        buffer.version = text_document.version
        self._completer.on_document_opened(buffer)

    def on_did_change(self, params: types.DidChangeTextDocumentParams) -> None:
        buffer = self._workspace.buffers.get(params.text_document.uri)
        if not buffer:
            return
        for change in params.content_changes:
            if isinstance(change, types.TextDocumentContentChangePartial):
                start, end = range_to_offsets(buffer.document, change.range)
            else:
                start, end = 0, len(buffer.document)
            new_length = len(buffer.document) - (end - start) + len(change.text)
            if new_length > MAX_DOCUMENT_CHARACTERS:
                self.close_oversized_document(buffer.uri)
                return
            if self.edit_listener:
                self.edit_listener(buffer, start, end, change.text)
            self._workspace.apply_edit(buffer, start, end, change.text)
        buffer.version = params.text_document.version
        self._completer.on_document_changed(buffer)

    def on_did_close(self, params: types.DidCloseTextDocumentParams) -> None:
        self._close_document(params.text_document.uri)

    def close_oversized_document(self, uri: str) -> None:
        self._close_document(uri)
        problem = create_problem(
            ServerErrorCode.INPUT_TOO_LARGE,
            "A document is over the limit of {max_document_characters:,} characters. "
            "Penline ignores it until it is reopened.",
            max_document_characters=MAX_DOCUMENT_CHARACTERS,
        )
        self._on_problem(problem)

    def _close_document(self, uri: str) -> None:
        if buffer := self._workspace.buffers.get(uri):
            self._workspace.close_buffer(uri)
            self._completer.on_document_changed(buffer)
