"""Decodes a continuation, and streams its text as output chunks."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from penline_models.api import (
    CompletionExtent,
    ContinueRequest,
    CursorContext,
    DecodingParams,
    OutputChunk,
)
from penline_models.completion.infill import has_gap
from penline_models.completion.token_healing import Tokenization
from penline_models.decoding import contrastive, stopping
from penline_models.decoding.contrastive import ContrastiveSearch
from penline_models.decoding.detokenizer import Detokenizer, decode_partial_utf8
from penline_models.decoding.hypothesis import Hypothesis
from penline_models.decoding.loop import decode_alternatives
from penline_models.decoding.pipeline import DecodingPipeline, StoppingCriterion
from penline_models.decoding.processors import NoRepeatNgramProcessor, create_text_processors
from penline_models.engine.token_tree import Node, TokenTree
from penline_models.engine.vocabulary import Vocabulary
from penline_models.steering.resolved_steering import ResolvedSteering
from penline_models.text.output_filter import FinishReason

MAX_INLINE_TOKENS = 12
_NO_REPEAT_NGRAM_SIZE = 9


class _StreamPosition(NamedTuple):
    """How much of one alternative has been yielded."""

    character_count: int = 0
    token_count: int = 0
    log_probability: float = 0.0


def stream_raw_continuation(
    vocabulary: Vocabulary,
    tree: TokenTree,
    start_node: Node,
    request: ContinueRequest,
) -> Iterator[OutputChunk]:
    """Yield the model's own tokens, with no token healing and no filter."""
    criteria: list[StoppingCriterion] = [
        stopping.MaxTokensCriterion(request.max_tokens),
        stopping.EndTokenCriterion(vocabulary.special_tokens.end_ids),
    ]
    pipeline = DecodingPipeline([], criteria)
    hypotheses = decode_alternatives(
        tree,
        start_node,
        request.decoding_params,
        pipeline,
        contrastive.PUBLISHED_DEFAULTS,
        request.alternative_count,
    )

    def get_visible_text(hypothesis: Hypothesis) -> str:
        return decode_partial_utf8(vocabulary.decode_tokens(hypothesis.token_ids))

    return _stream_chunks(hypotheses, pipeline, get_visible_text)


def stream_continuation(
    vocabulary: Vocabulary,
    tree: TokenTree,
    tokenization: Tokenization,
    request: ContinueRequest,
    steering: ResolvedSteering,
    uses_fill_in_the_middle: bool,
) -> Iterator[OutputChunk]:
    """Yield steered text that completes the typed word, and stops at the end of its extent."""
    context, params = request.context, request.decoding_params
    extent = "line" if context.is_code and has_gap(context.after) else request.extent
    detokenizer = Detokenizer(vocabulary, context.before, tokenization.remaining_bytes)
    processors = create_text_processors(
        detokenizer,
        is_prose=extent not in ("line", "block"),
        allows_empty_output=uses_fill_in_the_middle,
    )
    if params.method == "contrastive" and not context.is_code:
        # Once a loop is nearly certain, contrastive search has no other candidate.
        processors.append(NoRepeatNgramProcessor(vocabulary, _NO_REPEAT_NGRAM_SIZE))
    pipeline = DecodingPipeline(
        steering.create_processors(tree, detokenizer, processors, request.max_tokens),
        _create_stopping_criteria(detokenizer, request.max_tokens, extent),
    )
    output_filter = steering.create_output_filter(context.before, context.after, extent)
    ends_in_control_token = stopping.ControlTokenCriterion(vocabulary)

    def get_visible_text(hypothesis: Hypothesis) -> str:
        finish_reason: FinishReason | None = None
        if pipeline.is_finished(hypothesis):
            finish_reason = "stop" if ends_in_control_token(hypothesis) else "length"
        return output_filter.get_visible_text(detokenizer.get_new_text(hypothesis), finish_reason)

    defaults = _get_contrastive_defaults(context)
    hypotheses = decode_alternatives(
        tree, tokenization.node, params, pipeline, defaults, request.alternative_count
    )
    return _stream_chunks(hypotheses, pipeline, get_visible_text)


def decode_inline_path(
    vocabulary: Vocabulary,
    tree: TokenTree,
    tokenization: Tokenization,
    context: CursorContext,
    params: DecodingParams,
    min_probability: float,
) -> set[Node]:
    """Return the nodes that `params` decodes on the cursor's line, down to `min_probability`."""
    detokenizer = Detokenizer(vocabulary, context.before, tokenization.remaining_bytes)
    criteria = _create_stopping_criteria(detokenizer, MAX_INLINE_TOKENS, "line")
    criteria.append(stopping.MinProbabilityCriterion(min_probability))
    pipeline = DecodingPipeline(create_text_processors(detokenizer, is_prose=False), criteria)
    defaults = _get_contrastive_defaults(context)
    *_, hypothesis = decode_alternatives(tree, tokenization.node, params, pipeline, defaults)
    return set(tokenization.node.get_path_nodes(hypothesis.token_ids))


def _create_stopping_criteria(
    detokenizer: Detokenizer, max_tokens: int, extent: CompletionExtent | None
) -> list[StoppingCriterion]:
    criteria: list[StoppingCriterion] = [
        stopping.MaxTokensCriterion(max_tokens),
        stopping.ControlTokenCriterion(detokenizer.vocabulary),
    ]
    if extent:
        criteria.append(stopping.ExtentCriterion(detokenizer, extent))
    return criteria


def _get_contrastive_defaults(context: CursorContext) -> ContrastiveSearch:
    return contrastive.CODE_DEFAULTS if context.is_code else contrastive.PROSE_DEFAULTS


def _stream_chunks(
    hypotheses: Iterable[Hypothesis],
    pipeline: DecodingPipeline,
    get_visible_text: Callable[[Hypothesis], str],
) -> Iterator[OutputChunk]:
    """Yield a chunk whenever an alternative's visible text grows, and when it finishes."""
    positions: dict[int, _StreamPosition] = {}
    for hypothesis in hypotheses:
        index, text = hypothesis.alternative_index, get_visible_text(hypothesis)
        position = positions.get(index, _StreamPosition())
        if len(text) > position.character_count or pipeline.is_finished(hypothesis):
            token_ids, log_probability = hypothesis.token_ids, hypothesis.log_probability
            positions[index] = _StreamPosition(len(text), len(token_ids), log_probability)
            yield OutputChunk(
                text=text[position.character_count :],
                probability=math.exp(log_probability - position.log_probability),
                alternative_index=index,
                token_ids=list(token_ids[position.token_count :]),
            )
