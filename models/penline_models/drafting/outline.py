"""Generates a paragraph from an outline, one sentence at a time."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from penline_models.api import DraftRequest, OutputChunk
from penline_models.drafting import elaboration, lexical_constraint, plan_scorer, prompts
from penline_models.drafting.drafting_pack import DraftingPack
from penline_models.drafting.lexical_constraint import LexicalConstraint
from penline_models.drafting.outline_item import IndexedItem, OutlineItem, parse_outline_item
from penline_models.drafting.plan_scorer import ItemBranch
from penline_models.drafting.prompts import SentenceTurn
from penline_models.drafting.sentence_search import Sentence, SentenceSearch
from penline_models.engine.adapters import BASE_MODEL_CONFIG
from penline_models.engine.model_loader import LoadedModel
from penline_models.engine.tree_pool import TreePool
from penline_models.errors import ErrorCode, ModelError
from penline_models.steering.resolved_steering import ResolvedSteering
from penline_models.text import morphology
from penline_models.text.sentences import ends_with_sentence
from penline_models.text.stop_words import GRAMMAR_WORDS
from penline_models.text.term_rules import get_house_rules

MAX_ITEMS_PER_PART = 8
"""A longer outline is split into parts, which are drafted independently."""
_MAX_CHARACTERS_PER_PART = 900
_HISTORY_SLOTS = _MAX_CHARACTERS_PER_PART // 3
_SLOTS_PER_SENTENCE_TOKEN = 2
_SENTENCE_EXTRA_TOKENS = 40
_MIXTURE_LOOKAHEAD_ITEMS = 4
"""Without a trained scorer, a sentence rarely covers an item beyond this many pending items."""
_RETRY_SURPRISAL_NATS = 6.5
"""A more surprising token was forced by the constraint, so the next item is retried alone."""
_FALLBACK_SURPRISAL_NATS = 14.0
"""A sentence with a more surprising token is replaced by the item's text."""


@dataclass
class _DraftState:
    """The items of one part of an outline by index, and the sentences generated for them."""

    all_items: dict[int, OutlineItem]
    pending_items: dict[int, OutlineItem]
    history: list[SentenceTurn]

    @property
    def text(self) -> str:
        return " ".join(turn.sentence for turn in self.history)


@dataclass
class OutlineDrafter:
    model: LoadedModel
    tree_pool: TreePool
    steering: ResolvedSteering
    request: DraftRequest
    pack: DraftingPack | None = None
    scorer: plan_scorer.PlanScorer | None = None
    """Overrides the pack's plan scorer and the default one."""

    def __post_init__(self) -> None:
        request = self.request
        self._term_rules = get_house_rules(request.context.steering)
        self._title = self._term_rules.apply_replacements_outside(request.title, ()) or ""
        self._rng = None if request.seed is None else np.random.default_rng(request.seed)

    def generate_chunks(self) -> Iterator[OutputChunk]:
        """Yield one chunk for each sentence, with the indices of the points that it covers."""
        items = self._parse_points()
        if self.request.elaborate:
            items = elaboration.elaborate_items(
                self.model, self.tree_pool, self._title, items, self._term_rules
            )
        for part in _partition_items(items):
            for sentence in self._generate_sentences([item for _, item in part]):
                point_indices = {part[index].point_index for index in sentence.item_indices}
                yield OutputChunk(
                    text=sentence.text,
                    probability=1,
                    point_indices=sorted(point_indices),
                    token_ids=list(sentence.token_ids),
                )

    def _parse_points(self) -> list[IndexedItem]:
        """Parse the request's points, with preferred terms substituted.

        A point that contains a banned term is omitted, because removing only the term could change
        its meaning.
        """
        items = []
        for point_index, point in enumerate(self.request.points):
            protected_texts = point.protected_texts
            if text := self._term_rules.apply_replacements_outside(point.text, protected_texts):
                items.append(IndexedItem(point_index, parse_outline_item(text, protected_texts)))
        return items

    def _generate_sentences(self, items: list[OutlineItem]) -> Iterator[Sentence]:
        state = _DraftState(dict(enumerate(items)), dict(enumerate(items)), history=[])
        while state.pending_items:
            sentence = self._generate_next_sentence(state)
            item_texts = [state.pending_items.pop(index).text for index in sentence.item_indices]
            state.history.append(SentenceTurn(item_texts, sentence.text))
            yield sentence

    def _generate_next_sentence(self, state: _DraftState) -> Sentence:
        """Search over several pending items, then over the first alone, then use its text."""
        first_index = min(state.pending_items)
        first_item = state.pending_items[first_index]
        fallback = Sentence(
            _format_as_sentence(first_item), (first_index,), max_surprisal=_FALLBACK_SURPRISAL_NATS
        )
        if not first_item.required_keys:
            return fallback
        can_reorder = first_item.is_attribute or self.pack or self.request.method == "mixture"
        candidates = []
        for is_single_item in (False, True):
            sentence = self._create_search(state, is_single_item).find_best_sentence()
            if sentence and (can_reorder or first_index in sentence.item_indices):
                candidates.append(sentence)
                if sentence.max_surprisal <= _RETRY_SURPRISAL_NATS:
                    break
        return min([*candidates, fallback], key=lambda candidate: candidate.max_surprisal)

    def _create_search(self, state: _DraftState, is_single_item: bool) -> SentenceSearch:
        pack = self.pack
        uses_item_turns = not pack and (is_single_item or self.request.method == "mixture")
        items = self._select_items(state, is_single_item, uses_item_turns)
        encoded_prompts = self._encode_prompts(state, items, uses_item_turns)
        prompt_length = max(len(prompt_ids) for prompt_ids, _ in encoded_prompts)
        max_tokens = self._compute_token_limit(items, prompt_length)

        guidance = self.steering.get_guidance(state.text, b"", is_invoked=True)
        slots_per_branch = _SLOTS_PER_SENTENCE_TOKEN * max_tokens
        extra_slots = _HISTORY_SLOTS + len(encoded_prompts) * slots_per_branch
        if guidance:
            extra_slots += guidance.slot_count + len(guidance.branches) * slots_per_branch
        first_prompt_ids, _ = encoded_prompts[0]
        tree = self.tree_pool.acquire_tree([] if pack else first_prompt_ids, extra_slots)
        root = tree.get_branch_root(pack.branch_config if pack else BASE_MODEL_CONFIG)
        branches = [
            ItemBranch(index, root.get_descendant(prompt_ids), item_token_count)
            for index, (prompt_ids, item_token_count) in zip(items, encoded_prompts, strict=False)
        ]

        initial_states = lexical_constraint.AFTER_SENTENCE_STATES
        if self.model.chat_template and not pack and (uses_item_turns or not state.text):
            initial_states = lexical_constraint.TEXT_START_STATES
        default_scorer = pack.plan_network.score_items if pack else plan_scorer.score_by_likelihood
        return SentenceSearch(
            vocabulary=self.model.vocabulary,
            tree=tree,
            constraint=self._create_constraint(state, items, is_single_item, bool(guidance)),
            initial_states=initial_states,
            branches=branches,
            scorer=self.scorer or default_scorer,
            max_tokens=max_tokens,
            term_rules=self._term_rules,
            guidance=guidance,
            rng=self._rng,
        )

    def _select_items(
        self, state: _DraftState, is_single_item: bool, uses_item_turns: bool
    ) -> dict[int, OutlineItem]:
        """Return the pending items that the next sentence may cover."""
        if is_single_item or self.request.elaborate:
            max_item_count = 1
        else:
            max_item_count = _MIXTURE_LOOKAHEAD_ITEMS if uses_item_turns else MAX_ITEMS_PER_PART
        items = ((index, item) for index, item in state.pending_items.items() if item.required_keys)
        return dict(itertools.islice(items, max_item_count))

    def _encode_prompts(
        self, state: _DraftState, items: dict[int, OutlineItem], uses_item_turns: bool
    ) -> list[tuple[list[int], int]]:
        """Return the token IDs and the `item_token_count` of each branch's prompt."""
        model, title = self.model, self._title
        if self.pack:
            return [
                prompts.encode_trained_item(model.vocabulary, title, state.text, item.text)
                for item in items.values()
            ]
        if uses_item_turns:
            return [
                (prompts.encode_item_prompt(model, title, state.history, item.text), 1)
                for item in items.values()
            ]
        item_texts = [item.text for item in state.all_items.values()]
        return [(prompts.encode_outline_prompt(model, title, item_texts, state.text), 1)]

    def _compute_token_limit(self, items: dict[int, OutlineItem], prompt_length: int) -> int:
        """Return the sentence's token limit, or raise if it exceeds the model's context length."""
        item_lengths = [
            len(self.model.vocabulary.encode_text(item.text)) for item in items.values()
        ]
        max_tokens = _SENTENCE_EXTRA_TOKENS + 2 * max(item_lengths)
        if prompt_length + max_tokens > self.model.runner.max_positions:
            raise ModelError(
                ErrorCode.CONTEXT_LENGTH_EXCEEDED,
                "A point is too long for this model: drafting it needs {token_count} tokens, and "
                "the context length is {context_length}. Split it into several points.",
                token_count=prompt_length + max_tokens,
                context_length=self.model.runner.max_positions,
            )
        return max_tokens

    def _create_constraint(
        self,
        state: _DraftState,
        items: dict[int, OutlineItem],
        is_single_item: bool,
        has_style: bool,
    ) -> LexicalConstraint:
        mentionable_items = [
            _extract_names(item)
            for index, item in state.all_items.items()
            if index not in state.pending_items
        ]
        if not is_single_item:
            mentionable_items.append(parse_outline_item(self._title))
        function_words = self._get_function_words(items, has_style)
        return LexicalConstraint(
            items, mentionable_items, function_words, self._is_allowed_inflection
        )

    def _get_function_words(
        self, items: dict[int, OutlineItem], has_style: bool
    ) -> list[str] | None:
        """Return the words that a sentence may add to `items`, or `None` to allow any word."""
        if not self.request.is_english:
            return None
        words = GRAMMAR_WORDS | morphology.FILLER_WORDS
        if has_style:
            words |= morphology.TONE_WORDS
        if all(item.is_attribute for item in items.values()):
            words -= morphology.FIRST_PERSON_WORDS
            if self.pack:
                words = words.union(self.pack.drafting_config.words)
        return list(filter(self._is_allowed_word, words))

    def _is_allowed_inflection(self, word: str) -> bool:
        """Require `word` to be one token of the vocabulary, which excludes most non-words."""
        is_single_token = f" {word}".encode() in self.model.vocabulary.token_ids_by_bytes
        return is_single_token and self._is_allowed_word(word)

    def _is_allowed_word(self, word: str) -> bool:
        return not (self._term_rules and any(self._term_rules.find_matches(word, 0)))


def _partition_items(items: list[IndexedItem]) -> Iterator[list[IndexedItem]]:
    """Split `items` into parts within `MAX_ITEMS_PER_PART` and `_MAX_CHARACTERS_PER_PART`."""
    part: list[IndexedItem] = []
    for next_item in items:
        character_count = sum(len(item.text) for _, item in (*part, next_item))
        if part and (len(part) == MAX_ITEMS_PER_PART or character_count > _MAX_CHARACTERS_PER_PART):
            yield part
            part = []
        part.append(next_item)
    if part:
        yield part


def _extract_names(item: OutlineItem) -> OutlineItem:
    """Return an item that contains only the alphabetic verbatim spans of `item`."""
    names = tuple(span for span in item.verbatim_spans if span.replace(" ", "").isalpha())
    return OutlineItem(
        text="",
        verbatim_spans=names,
        words=(),
        keys=names,
        required_keys=frozenset(),
        is_attribute=False,
    )


def _format_as_sentence(item: OutlineItem) -> str:
    """Capitalise and terminate `item.text`. This fallback ensures that every item is covered."""
    text = item.text
    if not text.startswith(item.verbatim_spans):
        text = text[0].upper() + text[1:]
    is_terminated = item.text.endswith(".") or ends_with_sentence(item.text)
    return text if is_terminated else f"{text}."
