"""Executes the requests of `api.py` on one loaded model."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from penline_models.api import (
    ContinueRequest,
    CursorContext,
    DraftRequest,
    OutputChunk,
    PrepareRequest,
    RankRequest,
    RewriteRequest,
    SuggestRequest,
)
from penline_models.completion import continuation, infill, token_healing
from penline_models.completion.context_window import ContextWindowManager
from penline_models.completion.inline import InlineSuggester
from penline_models.completion.token_healing import CursorState
from penline_models.completion.word_probabilities import WordProbabilityModel
from penline_models.decoding.limits import check_context_length, estimate_slot_count
from penline_models.drafting.drafting_pack import DraftingPack
from penline_models.drafting.heading import HeadingDrafter, attenuate_steering
from penline_models.drafting.outline import OutlineDrafter
from penline_models.engine.model_loader import LoadedModel
from penline_models.engine.token_tree import Node, PreemptionHook
from penline_models.engine.tree_pool import TreePool
from penline_models.inference.prefill import ChunkedPrefill
from penline_models.rewriting.rewriter import rewrite_passages
from penline_models.steering.resolved_steering import ResolvedSteering
from penline_models.steering.resolver import SteeringResolver
from penline_models.text.phrase_filter import PhraseFilter
from penline_models.text.thresholds import THRESHOLDS_BY_EAGERNESS, Thresholds

_INLINE_SEARCH_SLOTS = 128
_MAX_RANKED_TOKENS = 16
_MIN_RANKED_PROBABILITY = 1e-300
_MIN_INFILL_PROBABILITY = 0.01


class InferenceEngine:
    def __init__(
        self, model: LoadedModel, cache_bytes: int, preemption_hook: PreemptionHook
    ) -> None:
        self._model, self.vocabulary = model, model.vocabulary
        self._max_positions = model.runner.max_positions
        self._prefill = ChunkedPrefill(model.runner.max_batch_rows)
        self.tree_pool = TreePool(model.runner, cache_bytes, preemption_hook)
        self.steering_resolver = SteeringResolver(model)
        self.context_windows = ContextWindowManager(
            self.vocabulary, self._max_positions, self._count_cached_tokens
        )
        self.word_model = WordProbabilityModel(self.vocabulary)
        self._load_drafting_pack = functools.lru_cache(2)(lambda pack: DraftingPack(pack, model))

    def suggest_text(self, request: SuggestRequest) -> list[OutputChunk]:
        context, params = self._add_code_prefix(request.context), request.decoding_params
        thresholds = THRESHOLDS_BY_EAGERNESS[request.eagerness]
        if request.low_latency:
            token_ids = self.context_windows.get_low_latency_window(context)
        else:
            token_ids = self.context_windows.get_full_window(context)
        extra_slots = 0
        if params:
            extra_slots = estimate_slot_count(params, continuation.MAX_INLINE_TOKENS, 1)
        cursor = self.locate_cursor(token_ids, context, extra_slots)
        cursor = self.apply_style(cursor, context, only_if_cached=request.low_latency)
        allowed_nodes = None
        if params:
            tokenization = token_healing.find_best_tokenization(self.vocabulary, cursor)
            min_probability = thresholds.min_token_probability
            allowed_nodes = continuation.decode_inline_path(
                self.vocabulary, cursor.tree, tokenization, context, params, min_probability
            )
        suggester = self._create_suggester(context, thresholds, infill.TYPING_BUDGET, allowed_nodes)
        low_latency = request.low_latency and not params
        return suggester.compute_suggestion(cursor, low_latency).to_chunks()

    def prepare_context(self, request: PrepareRequest | SuggestRequest, look_ahead: bool) -> None:
        """Prefill the full window and, with `look_ahead`, the most probable next words."""
        if not request.context:
            return
        context = self._add_code_prefix(request.context)
        token_ids = self.context_windows.get_full_window(context)
        thresholds = THRESHOLDS_BY_EAGERNESS[request.eagerness]
        suggester = self._create_suggester(context, thresholds, infill.TYPING_BUDGET)
        if look_ahead and isinstance(request, SuggestRequest):
            # Prefill lasts several keystrokes, which the low-latency window answers meanwhile.
            interim_ids = self.context_windows.get_low_latency_window(context)
            if interim_ids != token_ids:
                interim_cursor = self.locate_cursor(interim_ids, context)
                suggester.precompute_next_keystrokes(interim_cursor, max_passes=1)
        cursor = self.locate_cursor(token_ids, context)
        self._prefill.prefill_path(cursor.tree, cursor.base_node)
        if look_ahead:
            styled_cursor = self.apply_style(cursor, context, only_if_cached=True)
            suggester.precompute_next_keystrokes(styled_cursor)
        else:
            cursor.tree.expand_nodes([cursor.base_node])
        self._prefill_style_branches(cursor, context)

    def rank_candidates(self, request: RankRequest) -> list[OutputChunk]:
        context, candidates = self._add_code_prefix(request.context), request.candidates
        token_ids = self.context_windows.get_low_latency_window(context)
        cursor = self.locate_cursor(token_ids, context, _MAX_RANKED_TOKENS * len(candidates))
        typed_text = cursor.typed_bytes.decode(errors="ignore")
        sequences = [
            self.vocabulary.encode_continuation(typed_text + candidate)[:_MAX_RANKED_TOKENS]
            for candidate in candidates
        ]
        probabilities = cursor.tree.compute_sequence_probabilities(cursor.base_node, sequences)
        weights = [probability + _MIN_RANKED_PROBABILITY for probability in probabilities]
        ranked_candidates = sorted(zip(weights, candidates, strict=True), reverse=True)
        return [
            OutputChunk(text=candidate, probability=weight / sum(weights), alternative_index=rank)
            for rank, (weight, candidate) in enumerate(ranked_candidates)
        ]

    def continue_text(self, request: ContinueRequest) -> Iterator[OutputChunk]:
        context, max_tokens = self._add_code_prefix(request.context), request.max_tokens
        if request.extent:  # the extent ends the output, so a small model may lower the limit
            max_tokens = min(max_tokens, self._max_positions // 2)
        request = request.model_copy(update={"context": context, "max_tokens": max_tokens})
        extra_slots = estimate_slot_count(
            request.decoding_params, max_tokens, request.alternative_count
        )
        if request.is_raw:
            return self._continue_raw_text(request, extra_slots)
        return self._continue_document(request, extra_slots)

    def create_drafter(self, request: DraftRequest) -> OutlineDrafter | HeadingDrafter:
        pack = None
        if request.pack:
            pack = self._load_drafting_pack(self.steering_resolver.open_pack(request.pack))
        context = request.context
        if request.points:
            steering = self._resolve_steering(context)
            return OutlineDrafter(self._model, self.tree_pool, steering, request, pack)
        context = context.model_copy(update={"steering": attenuate_steering(context.steering)})
        steering = self._resolve_steering(context)
        return HeadingDrafter(self._model, self.tree_pool, steering, request, pack)

    def stream_output(
        self, request: ContinueRequest | RewriteRequest | DraftRequest
    ) -> Iterator[OutputChunk]:
        if isinstance(request, ContinueRequest):
            return self.continue_text(request)
        if isinstance(request, DraftRequest):
            return self.create_drafter(request).generate_chunks()
        return rewrite_passages(self._model, self.tree_pool, request)

    def locate_cursor(
        self, token_ids: list[int], context: CursorContext, extra_slots: int = 0
    ) -> CursorState:
        """Apply token healing to the window `token_ids`, and find its node in a token tree."""
        stable_ids, typed_bytes = token_healing.split_stable_tokens(
            self.vocabulary, token_ids, context.before
        )
        if len(stable_ids) == 1 and not context.preamble:
            stable_ids = self._pad_single_token(stable_ids[0])
        steering = self._resolve_steering(context)
        if guidance := steering.get_guidance(context.before, typed_bytes):
            extra_slots += guidance.slot_count
        extra_slots += _INLINE_SEARCH_SLOTS
        tree = self.tree_pool.acquire_tree(stable_ids, extra_slots, steering.branch_config)
        return CursorState(tree, tree.root.get_descendant(stable_ids), typed_bytes)

    def apply_style(
        self, cursor: CursorState, context: CursorContext, only_if_cached: bool
    ) -> CursorState:
        """Condition the next token at `cursor` on the style and codes of `context`."""
        guidance = self._resolve_steering(context).get_guidance(context.before, cursor.typed_bytes)
        if not guidance:
            return cursor
        nodes = cursor.tree.pinned_nodes = guidance.get_branch_nodes(cursor.tree)
        if only_if_cached and not all(node.is_expanded for node in nodes):
            return cursor
        cursor.tree.expand_nodes([cursor.base_node, *nodes])
        steered_probabilities = guidance.condition_probabilities(
            nodes, cursor.base_node.get_probabilities()
        )
        return replace(cursor, steered_probabilities=steered_probabilities)

    def _continue_raw_text(
        self, request: ContinueRequest, extra_slots: int
    ) -> Iterator[OutputChunk]:
        special_tokens = self.vocabulary.special_tokens
        token_ids = special_tokens.start_ids + self.vocabulary.encode_text(request.context.before)
        token_ids = token_ids or [special_tokens.empty_document_id]
        check_context_length(len(token_ids), request.max_tokens, self._max_positions)
        branch_config = self._resolve_steering(request.context).branch_config
        tree = self.tree_pool.acquire_tree(token_ids, extra_slots, branch_config)
        start_node = tree.root.get_descendant(token_ids)
        return continuation.stream_raw_continuation(self.vocabulary, tree, start_node, request)

    def _continue_document(
        self, request: ContinueRequest, extra_slots: int
    ) -> Iterator[OutputChunk]:
        context, max_tokens = request.context, request.max_tokens
        check_context_length(1, max_tokens, self._max_positions)
        steering = self._resolve_steering(context)
        if guidance := steering.get_guidance(context.before, b"", is_invoked=True):
            output_slots = len(guidance.branches) * request.alternative_count * max_tokens
            extra_slots += guidance.slot_count + output_slots
        max_prompt_length = self._max_positions - max_tokens
        token_ids = self.context_windows.get_limited_window(context, max_prompt_length)
        cursor = self.locate_cursor(token_ids, context, extra_slots)
        if chunks := self._fill_gap(cursor, request):
            return iter(chunks)
        return continuation.stream_continuation(
            self.vocabulary,
            cursor.tree,
            token_healing.find_best_tokenization(self.vocabulary, cursor),
            request,
            steering,
            self.context_windows.uses_fill_in_the_middle(context),
        )

    def _fill_gap(self, cursor: CursorState, request: ContinueRequest) -> list[OutputChunk]:
        """Return the insertions that join the cursor to the words after it, if any is missing."""
        thresholds = THRESHOLDS_BY_EAGERNESS["balanced"]
        suggester = self._create_suggester(request.context, thresholds, infill.INVOKED_BUDGET)
        if not suggester.infill_scorer:
            return []
        candidates = suggester.compute_suggestion(cursor, low_latency=True).infill_candidates
        best_insertion = next(iter(candidates), "")
        if not best_insertion:  # nothing is missing, so the request is for a continuation
            return []
        texts = [
            text for text in candidates if text and candidates[text] >= _MIN_INFILL_PROBABILITY
        ]
        return [
            OutputChunk(text=text, probability=candidates[text], alternative_index=rank)
            for rank, text in enumerate(texts[: request.alternative_count])
        ]

    def _pad_single_token(self, token_id: int) -> list[int]:
        """Keep a text `token_id` out of position 0, the attention sink, where int8 is inexact."""
        newline_ids = self.vocabulary.encode_continuation("\n")
        if self.vocabulary.token_bytes[token_id]:
            return [*newline_ids, token_id]
        # A chat model's empty-document token can open a turn, so that a role name would follow.
        opens_turn = self._model.chat_template and not self.vocabulary.special_tokens.start_ids
        return 2 * newline_ids if opens_turn else [token_id]

    def _prefill_style_branches(self, cursor: CursorState, context: CursorContext) -> None:
        """Prefill the guidance branches for the typed word, and the next if it is one token."""
        steering, tree = self._resolve_steering(context), cursor.tree
        typed_variants = [cursor.typed_bytes]
        if cursor.typed_bytes in self.vocabulary.token_ids_by_bytes:
            typed_variants.append(b"")
        guidances = (
            steering.get_guidance(context.before, typed_bytes) for typed_bytes in typed_variants
        )
        nodes = [*guidance.get_branch_nodes(tree) for guidance in guidances if guidance]
        tree.pinned_nodes = nodes
        for node in nodes:
            self._prefill.prefill_path(tree, node)
        tree.expand_nodes([cursor.base_node, *nodes])

    def _create_suggester(
        self,
        context: CursorContext,
        thresholds: Thresholds,
        infill_budget: infill.InfillBudget,
        allowed_nodes: set[Node] | None = None,
    ) -> InlineSuggester:
        infill_scorer = phrase_filter = None
        model_reads_suffix = self.context_windows.uses_fill_in_the_middle(context)
        if infill.has_gap(context.after) and not model_reads_suffix:
            infill_scorer = infill.InfillScorer(self.vocabulary, context.after, infill_budget)
        if term_rules := self._resolve_steering(context).get_term_rules(context.before):
            phrase_filter = PhraseFilter(term_rules, context.before, context.after)
        return InlineSuggester(
            self.word_model, thresholds, infill_scorer, phrase_filter, allowed_nodes
        )

    def _add_code_prefix(self, context: CursorContext) -> CursorContext:
        prefix = self._resolve_steering(context).control_code_prefix
        return context.model_copy(update={"preamble": prefix}) if prefix else context

    def _count_cached_tokens(self, context: CursorContext, token_ids: Sequence[int]) -> int:
        branch_config = self._resolve_steering(context).branch_config
        return self.tree_pool.count_cached_tokens(token_ids, branch_config)

    def _resolve_steering(self, context: CursorContext) -> ResolvedSteering:
        return self.steering_resolver.resolve_steering(context)
