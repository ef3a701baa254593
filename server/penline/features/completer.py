"""The completion flow, from a cursor position to the ghost text that the editor shows."""

import asyncio

from penline.completion.overlap import is_inside_word
from penline.completion.result import CompletionResult, Reason
from penline.config.settings import Settings
from penline.context import references
from penline.errors import ProblemHandler
from penline.features.background_task import BackgroundTask
from penline.features.completion_requests import CompletionRequests, collect_alternatives
from penline.features.context_provider import ContextProvider
from penline.features.single_flight import SingleFlight
from penline.features.workspace import Buffer, Workspace
from penline.markup import commit_message
from penline.markup.comments import is_in_comment
from penline.text import languages
from penline_models.api import Backend, CursorContext, PrepareRequest, SteeringParams
from penline_models.errors import ModelError

REFRESH_DELAY_SECONDS = 0.6
"""The preamble is refreshed after this long without an edit."""

_PREFILL_DELAY_SECONDS = 0.002
"""The host's threads occupy every core as they start, so the editor's response is sent first."""
_MAX_PREFILL_ON_OPEN_CHARACTERS = 8000
_COMMENT_SEARCH_CHARACTERS = 4000
_NO_STEERING = SteeringParams()


class Completer:
    """Serves completion requests, and prefills the model's cache between them.

    If `is_interactive` is false, requests are not low-latency and start no background work.
    """

    def __init__(
        self,
        workspace: Workspace,
        backend: Backend,
        on_problem: ProblemHandler,
        is_interactive: bool = True,
    ) -> None:
        self._workspace = workspace
        self._backend = backend
        self._on_problem = on_problem
        self._is_interactive = is_interactive
        self._context_provider = ContextProvider(workspace)
        self._single_flight = SingleFlight()
        self._prefill_task = BackgroundTask(on_problem)
        self._refresh_task = BackgroundTask(on_problem)

    def on_document_opened(self, buffer: Buffer) -> None:
        """Load the model, and prefill the context if the cursor position is predictable."""
        if self._get_disabled_reason(buffer):
            return
        if buffer.language == languages.COMMIT_LANGUAGE:
            self.on_cursor_moved(buffer, 0)
        elif len(buffer.document) <= _MAX_PREFILL_ON_OPEN_CHARACTERS:
            self.on_cursor_moved(buffer, len(buffer.document))
        else:
            settings = self._workspace.get_buffer_config(buffer).settings
            request = PrepareRequest(model=settings.completion_model_config)
            self._prefill_task.schedule_operation(
                buffer, 0, lambda: collect_alternatives(self._backend, request)
            )

    def on_cursor_moved(self, buffer: Buffer, offset: int) -> None:
        self._schedule_prefill(buffer, offset, delay_seconds=0)
        self._schedule_refresh(buffer, offset)

    def on_document_changed(self, buffer: Buffer) -> None:
        """Cancel all work on `buffer`. Call this after an edit, and when the document closes."""
        self._single_flight.cancel_task(buffer)
        self._prefill_task.cancel_operation(buffer)
        self._refresh_task.cancel_operation(buffer)

    def dismiss_suggestion(self, buffer: Buffer, offset: int) -> None:
        self._single_flight.cancel_task(buffer)
        buffer.suggestion_state.record_dismissal(buffer.document, offset)

    def request_completion(
        self, buffer: Buffer, offset: int, is_invoked: bool
    ) -> asyncio.Future[CompletionResult]:
        """Start a completion. An edit or a different request resolves it as `SUPERSEDED`."""
        settings = self._workspace.get_buffer_config(buffer).settings
        request_key = (buffer.revision, offset, is_invoked, settings)
        return self._single_flight.submit_request(
            buffer, request_key, lambda: self._compute_completion(buffer, offset, is_invoked)
        )

    def get_skip_reason(self, buffer: Buffer, offset: int, is_invoked: bool) -> Reason | None:
        """Return why a request at `offset` would not reach the model, or `None` if it would."""
        if reason := self._get_exclusion_reason(buffer, offset):
            return reason
        if is_invoked:
            return None
        if reason := self._get_disabled_reason(buffer):
            return reason
        if buffer.suggestion_state.is_dismissed(buffer.document, offset):
            return Reason.DISMISSED
        if buffer.suggestion_state.follows_paste(buffer.document, offset):
            return Reason.PASTED
        settings = self._workspace.get_buffer_config(buffer).settings
        if not settings.comments and buffer.language not in languages.PROSE_LANGUAGES:
            text_before = buffer.document.read_text(offset - _COMMENT_SEARCH_CHARACTERS, offset)
            if is_in_comment(text_before, buffer.language):
                return Reason.COMMENT
        return None

    def _get_exclusion_reason(self, buffer: Buffer, offset: int) -> Reason | None:
        """Return why even an invoked completion is skipped at `offset`, if it is."""
        if self._workspace.get_buffer_config(buffer).is_excluded:
            return Reason.EXCLUDED
        is_commit_message = buffer.language == languages.COMMIT_LANGUAGE
        if is_commit_message and commit_message.is_discarded(buffer.document, offset):
            return Reason.GIT_COMMENT
        return None

    def _get_disabled_reason(self, buffer: Buffer) -> Reason | None:
        """Return why automatic suggestions are disabled in all of `buffer`, if they are."""
        config = self._workspace.get_buffer_config(buffer)
        if config.is_excluded:
            return Reason.EXCLUDED
        if not config.settings.enabled:
            return Reason.DISABLED
        if not config.language_enabled:
            return Reason.LANGUAGE
        return Reason.SNOOZED if self._workspace.is_snoozed else None

    async def _compute_completion(
        self, buffer: Buffer, offset: int, is_invoked: bool
    ) -> CompletionResult:
        """Return the cached suggestions if they still apply, or else query the model."""
        if reason := self.get_skip_reason(buffer, offset, is_invoked):
            return CompletionResult(reason)
        settings = self._workspace.get_buffer_config(buffer).settings
        state = buffer.suggestion_state
        self._schedule_refresh(buffer, offset)

        cached_texts = state.get_remaining_suggestions(buffer.document, offset, settings)
        if cached_texts and (not is_invoked or state.was_invoked_at(offset)):
            if self._is_interactive:
                self._schedule_prefill(buffer, offset, _PREFILL_DELAY_SECONDS)
            return CompletionResult(Reason.SHOWN, cached_texts)

        if is_invoked:
            state.clear_suppression()
        ghost_text = cached_texts[0] if cached_texts else ""
        try:
            result = await self._query_model(buffer, offset, is_invoked, ghost_text)
        except ModelError as error:
            self._on_problem(error.problem)
            return CompletionResult(Reason.ERROR, problem=error.problem)
        if result.texts:
            state.record_suggestions(buffer.document, offset, result.texts, is_invoked, settings)
        return result

    async def _query_model(
        self, buffer: Buffer, offset: int, is_invoked: bool, ghost_text: str
    ) -> CompletionResult:
        await self._context_provider.load_initial_diff(buffer, offset)
        requests = self._create_requests(buffer, offset)
        view = requests.view
        is_code = requests.context.is_code
        if not is_code and (reference := references.find_partial_reference(view.line_prefix)):
            names = await self._context_provider.get_reference_names(buffer, offset, reference)
            result = await requests.complete_reference(
                reference, names, is_invoked, low_latency=self._is_interactive
            )
            return CompletionResult.from_texts([ghost_text, *result.texts], result.reason)
        is_blank = not view.before or view.before.isspace()
        if is_blank and not requests.context.preamble:
            return CompletionResult(Reason.EMPTY)
        if is_inside_word(view.before, view.after):
            return CompletionResult(Reason.MID_WORD)
        if is_invoked:
            return await requests.suggest_continuations(ghost_text)
        return await requests.suggest_next_words(low_latency=self._is_interactive)

    def _create_requests(self, buffer: Buffer, offset: int) -> CompletionRequests:
        settings = self._workspace.get_buffer_config(buffer).settings
        view = buffer.window.get_view(buffer.document, offset, settings.wrap_width)
        context = CursorContext(
            before=view.before,
            after=view.after,
            preamble=self._context_provider.get_preamble(buffer),
            document_key=buffer.uri,
            is_code=buffer.language not in languages.PROSE_LANGUAGES,
            steering=_select_steering(settings, buffer.language, view.before),
        )
        return CompletionRequests(self._backend, settings, buffer.language, view, context)

    async def _prefill_context(self, buffer: Buffer, offset: int) -> None:
        if self._get_disabled_reason(buffer) or self._get_exclusion_reason(buffer, offset):
            return
        await self._context_provider.load_initial_diff(buffer, offset)
        await self._create_requests(buffer, offset).prefill_context()

    async def _refresh_context(self, buffer: Buffer, offset: int) -> None:
        if self._get_disabled_reason(buffer):
            return
        has_changed = await self._context_provider.refresh_preamble(buffer, offset)
        if has_changed:
            await self._prefill_context(buffer, offset)

    def _schedule_prefill(self, buffer: Buffer, offset: int, delay_seconds: float) -> None:
        self._prefill_task.schedule_operation(
            buffer, delay_seconds, lambda: self._prefill_context(buffer, offset)
        )

    def _schedule_refresh(self, buffer: Buffer, offset: int) -> None:
        if self._is_interactive:
            self._refresh_task.schedule_operation(
                buffer, REFRESH_DELAY_SECONDS, lambda: self._refresh_context(buffer, offset)
            )


def _select_steering(settings: Settings, language: str, text_before: str) -> SteeringParams:
    """Return all steering for prose. Code gets the voice, plus the term rules in comments."""
    if language in languages.PROSE_LANGUAGES:
        return settings.steering
    steering = settings.term_rules
    has_term_rules = steering != _NO_STEERING
    if has_term_rules and not is_in_comment(text_before[-_COMMENT_SEARCH_CHARACTERS:], language):
        steering = _NO_STEERING
    return steering.model_copy(update={"voice": settings.steering.voice})
