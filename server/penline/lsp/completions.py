"""Completion requests, and the `penline/*` messages about the suggestion at a cursor."""

import asyncio
from collections.abc import Awaitable, Callable

from lsprotocol import types

from penline.completion.result import CompletionResult, Reason
from penline.completion.suggestion_state import get_word_prefix
from penline.errors import ServerErrorCode
from penline.features.completer import Completer
from penline.features.workspace import Buffer, Workspace
from penline.lsp.params import deserialize_value
from penline.lsp.positions import offsets_to_range, position_to_offset
from penline.lsp.status import StatusNotifier
from penline.lsp.transport import Connection
from penline.text.document import Document
from penline_models.errors import create_problem

_PositionParams = (
    types.TextDocumentPositionParams | types.InlineCompletionParams | types.CompletionParams
)
_Cursor = tuple[Buffer, int]
"""A buffer and an offset in it."""


class CompletionHandlers:
    def __init__(
        self,
        connection: Connection,
        workspace: Workspace,
        completer: Completer,
        notifier: StatusNotifier,
    ) -> None:
        self._connection = connection
        self._workspace = workspace
        self._completer = completer
        self._notifier = notifier

    def on_inline_completion(self, params: types.InlineCompletionParams) -> object:
        is_invoked = params.context.trigger_kind == types.InlineCompletionTriggerKind.Invoked
        return self._start_completion(params, is_invoked, _build_inline_items)

    def on_menu_completion(self, params: types.CompletionParams) -> object:
        # Clients report the trigger kind `Invoked` for ordinary typing too, so it is ignored.
        return self._start_completion(params, is_invoked=False, build_result=_build_completion_list)

    def on_cursor_moved(self, params: object) -> None:
        if cursor := self._parse_cursor(params):
            self._completer.on_cursor_moved(*cursor)

    def on_suggestion_dismissed(self, params: object) -> None:
        if cursor := self._parse_cursor(params):
            self._completer.dismiss_suggestion(*cursor)

    async def explain_completion(self, params: object) -> dict[str, str]:
        """Return the result of `penline/why`: the reason that ghost text is or is not shown."""
        cursor = self._parse_cursor(params)
        status = self._notifier.model_status
        if not cursor:
            result = CompletionResult(Reason.NOT_OPEN)
        elif skip_reason := self._completer.get_skip_reason(*cursor, is_invoked=False):
            opt_out_problem = self._workspace.get_buffer_config(cursor[0]).opt_out_problem
            result = CompletionResult(skip_reason, problem=opt_out_problem)
        elif status and status.state == "downloading":
            problem = create_problem(
                ServerErrorCode.MODEL_DOWNLOADING,
                "{model} is downloading: {progress:.0%} done.",
                model=status.model,
                progress=status.progress or 0,
            )
            result = CompletionResult(Reason.LOADING, problem=problem)
        elif status and status.state == "loading":
            result = CompletionResult(Reason.LOADING)
        else:
            result = await self._completer.request_completion(*cursor, is_invoked=False)
        return {"reason": result.reason.name.lower(), "message": result.message}

    def _start_completion[T](
        self,
        params: _PositionParams,
        is_invoked: bool,
        build_result: Callable[[Document, int, list[str]], T],
    ) -> T | Awaitable[T]:
        """Resolve the position synchronously, because the next edit may already be queued."""
        cursor = self._resolve_cursor(params)
        if not cursor:
            return build_result(Document(""), 0, [])
        buffer, offset = cursor
        pending_result = self._completer.request_completion(buffer, offset, is_invoked)
        request_revision = buffer.revision

        async def wait_for_result() -> T:
            result = await pending_result
            is_stale = buffer.revision != request_revision
            return build_result(buffer.document, offset, [] if is_stale else result.texts)

        task = asyncio.create_task(wait_for_result())
        # A done callback runs even if the task is cancelled before it starts.
        task.add_done_callback(lambda _: pending_result.cancel())
        return task

    def _resolve_cursor(self, params: _PositionParams) -> _Cursor | None:
        """Return the buffer and offset of `params`, or `None` if the document is not open."""
        buffer = self._workspace.buffers.get(params.text_document.uri)
        if not buffer:
            return None
        return buffer, position_to_offset(buffer.document, params.position)

    def _parse_cursor(self, params: object) -> _Cursor | None:
        position_params = deserialize_value(
            self._connection,
            params,
            types.TextDocumentPositionParams,
            "`textDocument` and `position`",
        )
        return self._resolve_cursor(position_params)


def _build_inline_items(
    document: Document, offset: int, suggestions: list[str]
) -> list[types.InlineCompletionItem]:
    if not suggestions:
        return []
    cursor_range = offsets_to_range(document, offset, offset)
    return [
        types.InlineCompletionItem(insert_text=suggestion, range=cursor_range)
        for suggestion in suggestions
    ]


def _build_completion_list(
    document: Document, offset: int, suggestions: list[str]
) -> types.CompletionList:
    """Prepend the word prefix at `offset` to each suggestion, because clients filter by it."""
    items = []
    for rank, suggestion in enumerate(suggestions):
        word_prefix = get_word_prefix(document, offset)
        new_text = word_prefix + suggestion
        prefix_range = offsets_to_range(document, offset - len(word_prefix), offset)
        item = types.CompletionItem(
            label=" ".join(new_text.split()),
            kind=types.CompletionItemKind.Text,
            filter_text=new_text,
            sort_text=str(rank),
            insert_text_format=types.InsertTextFormat.PlainText,
            insert_text_mode=types.InsertTextMode.AsIs,
            text_edit=types.TextEdit(prefix_range, new_text),
        )
        items.append(item)
    return types.CompletionList(is_incomplete=True, items=items)
