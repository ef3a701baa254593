"""The backend requests for one cursor position, and the post-processing of their output."""

import contextlib
import functools
import itertools
from dataclasses import dataclass

from penline.completion.indentation import opens_block
from penline.completion.postprocess import postprocess_suggestion
from penline.completion.result import CompletionResult, Reason
from penline.config import pack_settings
from penline.config.settings import Settings
from penline.context.references import PartialReference, get_known_url_prefix, is_url
from penline.context.window import CursorView
from penline_models.api import (
    MAX_RANK_CANDIDATES,
    Backend,
    CompletionExtent,
    ContinueRequest,
    CursorContext,
    OutputChunk,
    PrepareRequest,
    RankRequest,
    Request,
    SuggestRequest,
)
from penline_models.text.sentences import ends_with_sentence
lazy from penline_models.privacy import redaction

_MAX_TOKENS: dict[CompletionExtent, int] = {
    "sentence": 48,
    "paragraph": 128,
    "line": 48,
    "block": 128,
}
_MAX_PACK_NAME_COUNT = 200
_MIN_REFERENCE_PROBABILITY = {"cautious": 0.7, "balanced": 0.45, "eager": 0.2}


@dataclass(frozen=True)
class CompletionRequests:
    backend: Backend
    settings: Settings
    language: str
    view: CursorView
    context: CursorContext

    async def prefill_context(self) -> None:
        request = PrepareRequest(
            model=self.settings.completion_model_config,
            context=self.context,
            eagerness=self.settings.eagerness,
            look_ahead=self.settings.look_ahead,
        )
        await collect_alternatives(self.backend, request)

    async def suggest_next_words(self, low_latency: bool) -> CompletionResult:
        texts = await self._request_next_words(low_latency)
        if not texts and self._is_cursor_in_credential():
            return CompletionResult(Reason.CREDENTIAL)
        return self._build_result(texts, Reason.UNSURE)

    async def suggest_continuations(self, ghost_text: str) -> CompletionResult:
        """Return the alternatives of an invoked completion.

        The first one starts with the visible `ghost_text`, if there is any, because VS Code
        also invokes completion when the pointer hovers over ghost text.
        """
        alternative_count = self.settings.alternatives
        if not ghost_text:
            texts = await self._request_continuations("", alternative_count)
            return self._build_result(texts, Reason.ENDED)
        first_text = await self._extend_ghost_text(ghost_text)
        other_texts = []
        if alternative_count > 1:
            texts = await self._request_continuations("", alternative_count - 1)
            other_texts = self._build_result(texts, Reason.ENDED).texts
        return CompletionResult.from_texts([first_text, *other_texts], Reason.ENDED)

    async def complete_reference(
        self, reference: PartialReference, names: list[str], is_invoked: bool, low_latency: bool
    ) -> CompletionResult:
        """Complete `reference` to one of `names`, or to a name stored in the pack or voice."""
        names = self._add_pack_names(reference, names)
        if is_invoked:
            return await self._rank_names(reference, names, is_invoked)

        # A new URL often shares a prefix with a known URL but rarely equals it, so URLs are
        # not ranked. The model's suggestion is truncated to a known prefix instead.
        urls = [name for name in names if is_url(name)]
        other_names = [name for name in names if not is_url(name)]
        result = await self._rank_names(reference, other_names, is_invoked)
        typed_text = reference.prefix
        is_url_prefix = is_url(typed_text) or any(url.startswith(typed_text) for url in urls)
        if result.texts or not is_url_prefix or self.view.after[:1].isalnum():
            return result
        suggestion = "".join(await self._request_next_words(low_latency))
        url_prefix = get_known_url_prefix(typed_text, suggestion, urls, self.view.line_prefix)
        return CompletionResult.from_texts([url_prefix], Reason.NO_NAME)

    def _add_pack_names(self, reference: PartialReference, names: list[str]) -> list[str]:
        """Return `names`, then the mentions or URLs of the pack or voice that match `reference`."""
        if reference.kind == "mention":
            pack_names = pack_settings.get_pack_mentions(self.context.steering)
        elif reference.kind == "link":
            pack_names = pack_settings.get_voice_urls(self.context.steering)
        else:
            return names
        matches = (name for name in pack_names if name.startswith(reference.prefix))
        safe_names = filter(_is_safe_pack_name, itertools.islice(matches, _MAX_PACK_NAME_COUNT))
        return list(dict.fromkeys([*names, *safe_names]))

    async def _rank_names(
        self, reference: PartialReference, names: list[str], is_invoked: bool
    ) -> CompletionResult:
        """Return the untyped suffixes of the most probable `names` that complete `reference`."""
        prefix = reference.prefix
        if reference.kind == "link":
            prefix = prefix.removeprefix("./")  # `./a.md` and `a.md` are the same target
        suffixes = [
            name[len(prefix) :] for name in names if name.startswith(prefix) and name != prefix
        ]
        is_complete = not is_invoked and prefix in names
        if not suffixes or is_complete or self.view.after[:1].isalnum():
            return CompletionResult(Reason.NO_NAME)
        if len(suffixes) == 1:
            return CompletionResult(Reason.SHOWN, suffixes)

        request = RankRequest(
            model=self.settings.completion_model_config,
            context=self.context,
            candidates=suffixes[:MAX_RANK_CANDIDATES],
        )
        ranked_chunks = await collect_alternatives(self.backend, request)
        if is_invoked:
            texts = [chunk.text for chunk in ranked_chunks[: self.settings.alternatives]]
        else:
            threshold = _MIN_REFERENCE_PROBABILITY[self.settings.eagerness]
            texts = [chunk.text for chunk in ranked_chunks[:1] if chunk.probability >= threshold]
        return CompletionResult.from_texts(texts, Reason.UNSURE)

    async def _extend_ghost_text(self, ghost_text: str) -> str:
        """Append a continuation to `ghost_text`, unless it is mid-line or ends a sentence."""
        line_suffix = self.view.after.partition("\n")[0]
        if line_suffix.strip() or ends_with_sentence(ghost_text):
            return ghost_text
        prefix = self._unwrap_ghost_text(ghost_text)
        continuation = "".join(await self._request_continuations(prefix, 1))
        extended_text = self._postprocess_text(prefix + continuation)
        return extended_text if extended_text.startswith(ghost_text) else ghost_text

    async def _request_next_words(self, low_latency: bool) -> list[str]:
        request = SuggestRequest(
            model=self.settings.completion_model_config,
            context=self.context,
            eagerness=self.settings.eagerness,
            decoding_params=self.settings.typing_decoding_params,
            low_latency=low_latency,
            look_ahead=self.settings.look_ahead if low_latency else "never",
        )
        return [chunk.text for chunk in await collect_alternatives(self.backend, request)]

    async def _request_continuations(self, prefix: str, alternative_count: int) -> list[str]:
        """Return continuations of the context with `prefix` inserted at the cursor."""
        extent: CompletionExtent = self.settings.continuation
        if self.context.is_code:
            extent = "block" if opens_block(self.view.line_prefix) else "line"
        request = ContinueRequest(
            model=self.settings.completion_model_config,
            context=self.context.model_copy(update={"before": self.context.before + prefix}),
            decoding_params=self.settings.invoked_decoding_params,
            max_tokens=_MAX_TOKENS[extent],
            extent=extent,
            alternative_count=alternative_count,
        )
        return [chunk.text for chunk in await collect_alternatives(self.backend, request)]

    def _is_cursor_in_credential(self) -> bool:
        before = self.view.before[-redaction.CUT_MARGIN_CHARACTERS :]
        text = before + self.view.after[: redaction.CUT_MARGIN_CHARACTERS]
        credentials = redaction.find_credentials(text, len(before))
        return any(start < len(before) <= end for start, end in credentials)

    def _unwrap_ghost_text(self, ghost_text: str) -> str:
        """Remove the line leaders and hard line breaks that post-processing inserted."""
        text = ghost_text.removeprefix(self.view.missing_leader)
        return (
            text.replace(f"\n{self.view.wrap_state.leader}", " ") if self.view.wrap_state else text
        )

    def _build_result(self, texts: list[str], reason_if_no_output: Reason) -> CompletionResult:
        reason_if_empty = Reason.FILTERED if any(texts) else reason_if_no_output
        if not self.view.before.strip():
            # In an empty document, a small model tends to copy a line of the preamble, such as
            # the subject of the last commit.
            preamble_lines = self.context.preamble.split("\n")
            texts = [text for text in texts if text.strip() not in preamble_lines]
        return CompletionResult.from_texts(map(self._postprocess_text, texts), reason_if_empty)

    def _postprocess_text(self, text: str) -> str:
        mentions = pack_settings.get_pack_mentions(self.context.steering) if "@" in text else ()
        return postprocess_suggestion(text, self.view, self.language, mentions)


@functools.lru_cache(maxsize=8 * _MAX_PACK_NAME_COUNT)
def _is_safe_pack_name(name: str) -> bool:
    """An imported pack, or one from an earlier release, has not passed the privacy gate."""
    return not redaction.contains_credential(name)


async def collect_alternatives(backend: Backend, request: Request) -> list[OutputChunk]:
    """Run `request` and return one merged chunk per alternative, best first."""
    chunks_by_index: dict[int, OutputChunk] = {}
    async with contextlib.aclosing(backend.stream_output(request)) as stream:
        async for chunk in stream:
            if previous_chunk := chunks_by_index.get(chunk.alternative_index):
                chunk = OutputChunk(
                    text=previous_chunk.text + chunk.text,
                    probability=previous_chunk.probability * chunk.probability,
                    alternative_index=chunk.alternative_index,
                    token_ids=previous_chunk.token_ids + chunk.token_ids,
                )
            chunks_by_index[chunk.alternative_index] = chunk
    return [chunks_by_index[index] for index in sorted(chunks_by_index)]
