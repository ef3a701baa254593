"""The privacy gate: a backend that redacts each request, and checks the output for placeholders."""

import contextlib
from collections import defaultdict
from collections.abc import AsyncGenerator

from penline_models.api import (
    Backend,
    CursorContext,
    DraftRequest,
    OutputChunk,
    Passage,
    RankRequest,
    Request,
    RewriteRequest,
    SuggestRequest,
)
from penline_models.errors import ErrorCode, ModelError
from penline_models.privacy.aliases import CredentialAliases
from penline_models.privacy.fields import redact_fields
from penline_models.privacy.output_guard import OutputGuard
from penline_models.privacy.redaction import contains_credential, find_credentials, redact_range


class PrivacyGate:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def stream_output(self, request: Request) -> AsyncGenerator[OutputChunk]:
        if isinstance(request, RewriteRequest):
            return self._stream_rewrite(request)
        if isinstance(request, DraftRequest):
            return self._stream_draft(request)
        return self._stream_completion(request)

    async def _stream_completion(self, request: Request) -> AsyncGenerator[OutputChunk]:
        assert not isinstance(request, RewriteRequest)
        if isinstance(request, RankRequest):
            candidates = [text for text in request.candidates if not contains_credential(text)]
            if not candidates:
                return
            request = request.model_copy(update={"candidates": candidates})
        text_before = ""
        request = redact_fields(request, skipped_fields={"context"})
        if request.context:
            context, is_typing_credential = _redact_context(request.context)
            if is_typing_credential and isinstance(request, SuggestRequest | RankRequest):
                return
            request = request.model_copy(update={"context": context})
            text_before = context.before

        guards: dict[int, OutputGuard] = defaultdict(lambda: OutputGuard(text_before))
        async with contextlib.aclosing(self._backend.stream_output(request)) as stream:
            async for chunk in stream:
                for safe_chunk in guards[chunk.alternative_index].add_chunk(chunk):
                    yield safe_chunk
        for guard in guards.values():
            for safe_chunk in guard.flush_chunks():
                yield safe_chunk

    async def _stream_rewrite(self, request: RewriteRequest) -> AsyncGenerator[OutputChunk]:
        """Yield one chunk per passage, except for a passage whose placeholder was altered."""
        aliases = CredentialAliases(request.passages)
        request = redact_fields(request, skipped_fields={"passages"})
        request = request.model_copy(update={"passages": aliases.passages})
        async with contextlib.aclosing(self._backend.stream_output(request)) as stream:
            async for chunk in stream:
                passage = aliases.passages[chunk.alternative_index]
                if (text := aliases.restore_credentials(chunk.text, [passage])) is not None:
                    yield chunk.model_copy(update={"text": text})

    async def _stream_draft(self, request: DraftRequest) -> AsyncGenerator[OutputChunk]:
        aliases = CredentialAliases([Passage.model_construct(text=request.title), *request.points])
        title, *points = aliases.passages
        request = redact_fields(request, skipped_fields={"title", "points"})
        request = request.model_copy(update={"title": title.text, "points": points})
        async with contextlib.aclosing(self._backend.stream_output(request)) as stream:
            async for chunk in stream:
                covered_points = [points[index] for index in chunk.point_indices]
                if (text := aliases.restore_credentials(chunk.text, covered_points)) is not None:
                    yield chunk.model_copy(update={"text": text})
                elif points:
                    raise ModelError(
                        ErrorCode.CREDENTIAL_NOT_PRESERVED,
                        "The model altered the placeholder of a credential, so the draft was "
                        "discarded. Retry, or add the credential after drafting.",
                    )


def _redact_context(context: CursorContext) -> tuple[CursorContext, bool]:
    """Return the redacted `context`, and whether its cursor is in a credential or at its end."""
    # The two sides are searched together, because the cursor can split a credential.
    text = context.before + context.after
    cursor = len(context.before)
    credentials = find_credentials(text, cursor)
    context = redact_fields(context, skipped_fields={"before", "after"})
    if credentials:
        before = redact_range(text, credentials, 0, cursor)
        after = redact_range(text, credentials, cursor, len(text))
        context = context.model_copy(update={"before": before, "after": after})
    return context, any(start < cursor <= end for start, end in credentials)
