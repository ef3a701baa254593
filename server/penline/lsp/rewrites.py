"""The `penline/*` requests for rewrites and drafts, and a command for clients without a plugin."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from lsprotocol import types

from penline.errors import DOCUMENT_NOT_OPEN_MESSAGE, RequestRejectedError, ServerErrorCode
from penline.features.proposals import GenerationTask, Proposal, ProposalRequest, ProposalStore
from penline.features.workspace import Workspace
from penline.lsp.download_prompt import DownloadPromptBackend
from penline.lsp.params import deserialize_value, format_rejection, get_document_uri, get_param
from penline.lsp.positions import offsets_to_range, range_to_offsets
from penline.lsp.progress import (
    ProgressReporter,
    ProgressToken,
    get_progress_token,
    track_progress,
)
from penline.lsp.status import BackendFactory
from penline.lsp.transport import Connection
from penline.rewriting import diff
from penline.text.document import normalize_newlines
from penline_models.api import ModelStatus
from penline_models.errors import PenlineError

Response = dict[str, Any]


class RewriteHandlers:
    def __init__(
        self, connection: Connection, workspace: Workspace, create_backend: BackendFactory
    ) -> None:
        self._connection = connection
        self._workspace = workspace
        self._review_tasks: set[asyncio.Task[None]] = set()
        self._progress_reporters: set[ProgressReporter] = set()
        # A separate backend keeps the rewrite model's status out of the editor's status item.
        backend = DownloadPromptBackend(connection, create_backend(self._on_model_status))
        self.proposal_store = ProposalStore(workspace, backend)

    def on_rewrite(self, params: object) -> Awaitable[Response]:
        request = ProposalRequest(get_param(params, "action", str))
        token = get_progress_token(params)
        return self._start_proposal(lambda: self._create_proposal(params, request), token)

    def on_draft(self, params: object) -> Awaitable[Response]:
        request = ProposalRequest(None, bool(get_param(params, "elaborate", bool | None)))
        token = get_progress_token(params)
        return self._start_proposal(lambda: self._create_proposal(params, request), token)

    def on_retry(self, params: object) -> Awaitable[Response]:
        proposal_id = get_param(params, "id", int)
        token = get_progress_token(params)
        return self._start_proposal(lambda: self.proposal_store.retry_proposal(proposal_id), token)

    def on_accept(self, params: object) -> Response:
        try:
            document_edit = self._build_document_edit(get_param(params, "id", int))
        except RequestRejectedError as error:
            return format_rejection(error)
        return {"version": document_edit.text_document.version, "edits": document_edit.edits}

    def execute_command(self, params: object) -> None:
        """Start a rewrite or a draft for a client that has no preview UI.

        The review runs in a background task, because the client would time out on the command.
        """
        is_draft = get_param(params, "action", str | None) is None
        pending_response = self.on_draft(params) if is_draft else self.on_rewrite(params)
        review_task = asyncio.create_task(self._review_proposal(pending_response))
        self._review_tasks.add(review_task)
        review_task.add_done_callback(self._review_tasks.discard)

    async def _review_proposal(self, pending_response: Awaitable[Response]) -> None:
        """Prompt the user to accept, retry or reject. Apply at once if the client cannot prompt."""
        response = await pending_response
        while "id" in response:
            notes = [*response["legend"], response["note"]]
            preview = "\n".join([diff.format_word_diff(response["segments"]), *notes]).strip()
            action = await self._connection.prompt_user(preview, "Accept", "Retry", "Reject")
            if action == "Retry":
                response = await self.on_retry({"id": response["id"]})
            elif action == "Accept":
                response = await self._apply_proposal(response["id"])
            elif action is None:
                response = await self._apply_proposal(response["id"])
                if not response:
                    self._show_info(" ".join(["One undo reverts this edit.", *notes]).strip())
            else:
                return
        if rejection_message := response.get("refused"):
            self._show_info(rejection_message)

    def _show_info(self, message: str) -> None:
        params = types.ShowMessageParams(types.MessageType.Info, f"Penline: {message}")
        self._connection.window_show_message(params)

    def _create_proposal(
        self, params: object, request: ProposalRequest
    ) -> tuple[Proposal, GenerationTask]:
        raw_range = get_param(params, "range", dict)
        selected_range = deserialize_value(self._connection, raw_range, types.Range, "a range")
        buffer = self._workspace.buffers.get(get_document_uri(params))
        if not buffer:
            raise RequestRejectedError(ServerErrorCode.DOCUMENT_NOT_OPEN, DOCUMENT_NOT_OPEN_MESSAGE)
        start, end = range_to_offsets(buffer.document, selected_range)
        return self.proposal_store.create_proposal(buffer, start, end, request)

    def _start_proposal(
        self, create_proposal: Callable[[], tuple[Proposal, GenerationTask]], token: ProgressToken
    ) -> Awaitable[Response]:
        """Call `create_proposal` synchronously, so that it reads the text before the next edit."""

        async def reject_request(error: PenlineError) -> Response:
            return format_rejection(error)

        try:
            proposal, generate_alternatives = create_proposal()
        except RequestRejectedError as error:
            return reject_request(error)
        return self._generate_response(proposal, generate_alternatives, token)

    async def _generate_response(
        self, proposal: Proposal, generate_alternatives: GenerationTask, token: ProgressToken
    ) -> Response:
        with track_progress(self._connection, token, proposal.title) as report_progress:
            self._progress_reporters.add(report_progress)
            try:
                await generate_alternatives(report_progress)
            except PenlineError as error:
                return format_rejection(error)
            finally:
                self._progress_reporters.remove(report_progress)
        alternative = proposal.alternatives[0]
        if not alternative.edits:
            rejection = RequestRejectedError(
                ServerErrorCode.NO_CHANGE_NEEDED,
                "No changes are needed.{note}",
                note=f" {alternative.note}".rstrip(),
            )
            return format_rejection(rejection)
        segments = diff.iter_segments(proposal.text, alternative.edits)
        return {
            "id": proposal.id,
            "title": alternative.title,
            "segments": [(kind, normalize_newlines(text)) for kind, text in segments],
            "note": alternative.note,
            "legend": alternative.legend,
        }

    async def _apply_proposal(self, proposal_id: int) -> Response:
        """Send `workspace/applyEdit`. Return a rejection, or an empty response on success."""
        try:
            document_edit = self._build_document_edit(proposal_id)
        except RequestRejectedError as error:
            return format_rejection(error)
        if self._connection.has_client_capability("workspace.workspace_edit.document_changes"):
            workspace_edit = types.WorkspaceEdit(document_changes=[document_edit])
        else:
            edits = [edit for edit in document_edit.edits if isinstance(edit, types.TextEdit)]
            workspace_edit = types.WorkspaceEdit(changes={document_edit.text_document.uri: edits})
        params = types.ApplyWorkspaceEditParams(workspace_edit, "Penline")
        result = await self._connection.workspace_apply_edit_async(params)
        if result.applied:
            return {}
        return format_rejection(
            RequestRejectedError(
                ServerErrorCode.EDIT_NOT_APPLIED, "The editor did not apply the edit."
            )
        )

    def _build_document_edit(self, proposal_id: int) -> types.TextDocumentEdit:
        buffer, edits = self.proposal_store.get_edits(proposal_id)
        document_id = types.OptionalVersionedTextDocumentIdentifier(buffer.uri, buffer.version)
        text_edits = [
            types.TextEdit(offsets_to_range(buffer.document, start, end), new_text)
            for start, end, new_text in edits
        ]
        return types.TextDocumentEdit(document_id, text_edits)

    def _on_model_status(self, status: ModelStatus) -> None:
        message = ""
        if status.state in ("downloading", "loading"):
            percentage = "" if status.progress is None else f" {status.progress:.0%}"
            message = f"{status.state} {status.model}{percentage}"
        for report_progress in self._progress_reporters:
            report_progress(message)
