"""The real language server with a fake backend, which keywords in the document control."""

import asyncio
import sys

from penline.lsp.server import PenlineServer
from penline_models.api import (
    DraftRequest,
    ModelStatus,
    OutputChunk,
    PrepareRequest,
    RewriteRequest,
)
from penline_models.errors import ErrorCode, ModelError
from tests.server.harness import FakeDrafter

REWRITE_DELAY_SECONDS = 0.1
BLOCKED_REWRITE_DELAY_SECONDS = 600
STATUS_INTERVAL_SECONDS = 0.2


class ScriptedBackend:
    def __init__(self, on_status):
        self.on_status = on_status

    async def stream_output(self, request):
        if isinstance(request, PrepareRequest):
            return
        if isinstance(request, DraftRequest):
            chunks = FakeDrafter().stream_output(request)
        elif isinstance(request, RewriteRequest):
            chunks = self._stream_rewrite(request)
        else:
            chunks = self._stream_completion(request)
        async for chunk in chunks:
            yield chunk

    async def _stream_rewrite(self, request):
        """Replace "are". The keyword "absent" requires a download, and "wait" blocks."""
        if "absent" in request.passages[0].text and not request.model.may_download:
            raise ModelError(
                ErrorCode.MODEL_NOT_DOWNLOADED,
                "{model} is not downloaded.",
                model="some/model",
                download_size="725 MB",
            )
        replacement = " was " if request.seed else " is "
        for index, passage in enumerate(request.passages):
            is_blocked = "wait" in passage.text
            await asyncio.sleep(
                BLOCKED_REWRITE_DELAY_SECONDS if is_blocked else REWRITE_DELAY_SECONDS
            )
            text = passage.text.replace(" are ", replacement)
            yield OutputChunk(text=text, probability=1, alternative_index=index)

    async def _stream_completion(self, request):
        """Echo the context, after acting on a prefix ending in wait, crash, fail or fetch."""
        prefix = request.context.before
        suffix = request.context.after
        print("This output must not corrupt the protocol stream.", flush=True)
        if prefix.endswith("wait"):
            await asyncio.Event().wait()
        if prefix.endswith("crash"):
            raise ValueError(prefix)
        if prefix.endswith("fail"):
            error = ModelError(ErrorCode.MODEL_NOT_FOUND, "No such model.")
            self.on_status(ModelStatus(state="error", model="m").with_problems([error.problem]))
            raise error
        if prefix.endswith("fetch"):
            for state in ("downloading", "downloading", "ready"):
                self.on_status(ModelStatus(state=state, model="m", progress=0.5))
                await asyncio.sleep(STATUS_INTERVAL_SECONDS)
        text = f"_{prefix.encode().hex()}_{len(suffix)}"
        # If the server imported a tensor library, the extra text fails the test's comparison.
        if forbidden_modules := {"torch", "numpy"} & set(sys.modules):
            text += str(forbidden_modules)
        yield OutputChunk(text=text, probability=1)


sys.exit(PenlineServer(ScriptedBackend).serve_stdio())
