"""Confirmation before a rewrite or a draft downloads the default model."""

import contextlib
from collections.abc import AsyncGenerator

from penline.lsp.transport import Connection
from penline_models.api import Backend, OutputChunk, Request
from penline_models.errors import ErrorCode, ModelError, Problem

_DOWNLOAD_ACTION = "Download"


class DownloadPromptBackend:
    """Wraps a backend, and prompts the user before it downloads a model selected by `auto`."""

    def __init__(self, connection: Connection, backend: Backend) -> None:
        self._connection = connection
        self._backend = backend

    async def stream_output(self, request: Request) -> AsyncGenerator[OutputChunk]:
        if request.model.name == "auto":
            offline_model = request.model.model_copy(update={"may_download": False})
            offline_request = request.model_copy(update={"model": offline_model})
            try:
                chunks = self._backend.stream_output(offline_request)
                async with contextlib.aclosing(chunks):
                    async for chunk in chunks:
                        yield chunk
                return
            except ModelError as error:
                is_model_missing = error.code == ErrorCode.MODEL_NOT_DOWNLOADED
                if not is_model_missing or not await self._confirm_download(error.problem):
                    raise
        async with contextlib.aclosing(self._backend.stream_output(request)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def _confirm_download(self, problem: Problem) -> bool:
        model_name = problem.fields["model"]
        download_size = problem.fields["download_size"]
        description = f"{model_name} ({download_size})" if download_size else model_name
        message = f"Penline: rewrites and drafts need a second model, {description}. Download it?"
        selected_action = await self._connection.prompt_user(message, _DOWNLOAD_ACTION, "Not now")
        return selected_action == _DOWNLOAD_ACTION
