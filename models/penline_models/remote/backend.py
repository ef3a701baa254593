"""Executes the requests of `api.py` on a remote server."""

import asyncio
import contextlib
import itertools
from collections import OrderedDict
from collections.abc import AsyncGenerator, Callable

from penline_models.api import (
    ContinueRequest,
    CursorContext,
    DraftRequest,
    ModelStatus,
    OutputChunk,
    Passage,
    RankRequest,
    Request,
    RewriteRequest,
    SteeringParams,
    SuggestRequest,
    get_request_context,
)
from penline_models.errors import ErrorCode, ModelError, Problem, create_problem
from penline_models.packs import store
from penline_models.remote import inline
from penline_models.remote.completions import CompletionsClient, remove_escape_marks
from penline_models.remote.token_predictor import DistributionCache, RemoteTokenPredictor
from penline_models.text import sampling_defaults, style_prompts
from penline_models.text.output_filter import OutputFilter
from penline_models.text.phrase_filter import PhraseFilter
from penline_models.text.prompts import (
    build_rewrite_turns,
    format_plain_conversation,
    get_passage_term_rules,
)
from penline_models.text.term_rules import TermRules
from penline_models.text.thresholds import THRESHOLDS_BY_EAGERNESS

_WINDOW_CHARACTERS = 8000
_MAX_CONCURRENT_PASSAGES = 4
_MAX_STYLE_EXAMPLES = 4
_MIN_BYTES_PER_TOKEN = 2
_SEED_MODULUS = 2**31


class RemoteBackend:
    def __init__(self, url: str, on_status: Callable[[ModelStatus], None]) -> None:
        self._client, self._on_status = CompletionsClient(url), on_status
        self._distribution_cache: DistributionCache = OrderedDict()
        self._status: ModelStatus | None = None

    async def stream_output(self, request: Request) -> AsyncGenerator[OutputChunk]:
        _reject_local_only_request(request)
        try:
            model_name = await self._client.resolve_model_name(request.model)
            if isinstance(request, RewriteRequest):
                chunks = self._rewrite_passages(request)
            else:
                chunks = self._complete_text(request)
            async with contextlib.aclosing(chunks):
                async for chunk in chunks:
                    yield chunk
        except ModelError as error:
            status = ModelStatus(state="error", model=request.model.name)
            self._publish_status(status.with_problems([error.problem]))
            raise
        context = get_request_context(request)
        warnings = _list_unsupported_steering(context.steering) if context else []
        self._publish_status(ModelStatus(state="ready", model=model_name).with_problems(warnings))

    def _publish_status(self, status: ModelStatus) -> None:
        status = status.model_copy(update={"device": self._client.address})
        if status != self._status:
            self._status = status
            self._on_status(status)

    async def _complete_text(self, request: Request) -> AsyncGenerator[OutputChunk]:
        context = get_request_context(request)
        if not context or not (context.before or context.preamble):
            return
        text, term_rules = _build_prompt(context, is_invoked=isinstance(request, ContinueRequest))
        predictor = RemoteTokenPredictor(self._client, request.model, self._distribution_cache)
        async with contextlib.aclosing(predictor):
            if isinstance(request, SuggestRequest):
                phrase_filter = PhraseFilter(term_rules, context.before, context.after)
                thresholds = THRESHOLDS_BY_EAGERNESS[request.eagerness]
                for chunk in await inline.suggest_text(predictor, text, thresholds, phrase_filter):
                    yield chunk
            elif isinstance(request, RankRequest):
                for chunk in await inline.rank_candidates(predictor, text, request.candidates):
                    yield chunk
            elif isinstance(request, ContinueRequest):
                prompt, healed_text, _ = await predictor.heal_prompt(text)
                await predictor.aclose()
                for index in range(request.alternative_count):
                    chunks = self._continue_prompt(request, index, prompt, healed_text, term_rules)
                    async with contextlib.aclosing(chunks):
                        async for chunk in chunks:
                            yield chunk

    async def _continue_prompt(
        self,
        request: ContinueRequest,
        alternative_index: int,
        prompt: str,
        healed_text: str,
        term_rules: TermRules,
    ) -> AsyncGenerator[OutputChunk]:
        """`healed_text` is the end of `prompt` that the document does not have yet."""
        params, context = request.decoding_params, request.context
        sampling = sampling_defaults.resolve_sampling_params(params)
        is_greedy = params.method != "sample" and alternative_index == 0
        deltas = self._client.stream_completion(
            request.model,
            prompt,
            max_tokens=request.max_tokens,
            temperature=0 if is_greedy else sampling.temperature,
            top_p=sampling.top_p,
            top_k=sampling.top_k,
            seed=None if params.seed is None else (params.seed + alternative_index) % _SEED_MODULUS,
            repetition_penalty=params.repeat_penalty,  # vLLM's name
            repeat_penalty=params.repeat_penalty,  # llama.cpp's name
        )
        output_filter = OutputFilter(context.before, context.after, request.extent, term_rules)
        text, sent_length = healed_text, 0
        async with contextlib.aclosing(deltas):
            async for delta in deltas:
                text = remove_escape_marks(text + delta.text).replace("\r", "")
                visible_text = output_filter.get_visible_text(text, delta.finish_reason)
                if new_text := visible_text[sent_length:]:
                    sent_length = len(visible_text)
                    yield OutputChunk(
                        text=new_text, probability=1, alternative_index=alternative_index
                    )
                if output_filter.find_end(text) is not None:
                    return

    async def _rewrite_passages(self, request: RewriteRequest) -> AsyncGenerator[OutputChunk]:
        indexed_passages = enumerate(request.passages)
        for batch in itertools.batched(indexed_passages, _MAX_CONCURRENT_PASSAGES, strict=False):
            tasks = [
                asyncio.create_task(self._rewrite_passage(request, passage)) for _, passage in batch
            ]
            try:
                texts = await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()
            for (index, _), text in zip(batch, texts, strict=True):
                yield OutputChunk(text=text, probability=1, alternative_index=index)

    async def _rewrite_passage(self, request: RewriteRequest, passage: Passage) -> str:
        """A server applies no logits processor, so the caller's validation must catch errors."""
        turns = build_rewrite_turns(request, request.instruction, passage.text)
        token_count = len(passage.text.encode()) / _MIN_BYTES_PER_TOKEN
        sampling = sampling_defaults.REWRITE_SAMPLING
        stream = self._client.stream_completion(
            request.model,
            format_plain_conversation(turns),
            max_tokens=sampling_defaults.get_rewrite_token_limit(
                token_count, request.max_length_ratio
            ),
            temperature=0 if request.seed is None else sampling.temperature,
            top_p=sampling.top_p,
            seed=request.seed,
            stop=["\n"],
        )
        deltas = [delta async for delta in stream]
        if deltas[-1].finish_reason != "stop":
            return ""
        text = remove_escape_marks("".join(delta.text for delta in deltas)).strip()
        term_rules = get_passage_term_rules(request, passage)
        return term_rules.apply_replacements_outside(text, passage.protected_texts) or ""


def _reject_local_only_request(request: Request) -> None:
    params = None
    if isinstance(request, ContinueRequest | SuggestRequest):
        params = request.decoding_params
    if isinstance(request, DraftRequest):
        feature = "A draft"
    elif isinstance(request, ContinueRequest) and request.is_raw:
        feature = "--raw"
    elif params and params.method in ("contrastive", "beam"):
        feature = f"{params.method.capitalize()} search"
    else:
        return
    raise ModelError(
        ErrorCode.LOCAL_MODEL_REQUIRED,
        "{feature} needs the local model. Leave `server_url` empty to use it.",
        feature=feature,
    )


def _list_unsupported_steering(steering: SteeringParams) -> list[Problem]:
    features = []
    if steering.voice:
        features.append("A voice")
    if any(code.weight < 0 for code in steering.codes):
        features.append("A code with a negative weight")
    if steering.codes and steering.steer_by not in ("auto", "prompt"):
        features.append(f'`steer_by = "{steering.steer_by}"`')
    return [
        create_problem(
            ErrorCode.LOCAL_MODEL_REQUIRED, "{feature} needs the local model.", feature=feature
        )
        for feature in features
    ]


def _build_prompt(context: CursorContext, is_invoked: bool) -> tuple[str, TermRules]:
    """Return the document after one style prompt for the style and all codes, with its rules."""
    steering = context.steering
    styles = [steering] if steering.has_style else []
    manifest = None
    if codes := [code for code in steering.codes if code.weight > 0]:
        manifest = store.open_pack(steering.pack).manifest
        styles += [style_prompts.get_code_style(code, manifest) for code in codes]
    style_prompt = ""
    if styles:
        combined_style = SteeringParams(
            description=", and ".join(map(style_prompts.describe_style, styles)),
            examples=tuple(*style.examples for style in styles)[:_MAX_STYLE_EXAMPLES],
        )
        style_prompt = style_prompts.build_base_prompt(combined_style)
    prompt = style_prompt + context.preamble + context.before[-_WINDOW_CHARACTERS:]
    rules = style_prompts.build_term_rules(steering, styles, manifest, context.before, is_invoked)
    return prompt, rules
