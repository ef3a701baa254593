"""The automaton that tracks which outline items a sentence covers, and which word may follow.

A sentence covers each item completely before it starts the next. A conjunction must separate two
items, so that the model cannot make one the cause or the object of the other.
"""

from collections.abc import Mapping
from typing import NamedTuple

from penline_models.drafting.outline_item import OutlineItem
from penline_models.text.morphology import ARTICLES, AUXILIARIES

FUNCTION_WORD_INDEX = -1
"""The `item_index` of a word that states no fact."""
MENTION_INDEX = -2
"""The `item_index` of a repeated mention of the title or of a name."""

_CONJUNCTIONS = frozenset(["and", "but"])
_MAX_GAP_WORDS = 5
_MAX_TRAILING_WORDS = 3
_MAX_WORDS_BEFORE_ITEM = 16
_MAX_CLAUSES = 2

# The unit of the penalties and rewards is the reward for one required key.
_SKIP_PENALTY = 5.0
"""Starting an item costs this much for each earlier item that is still pending."""
_ATTRIBUTE_SKIP_PENALTY = 0.3
_MENTION_PENALTY = 0.5
"""A title that becomes the subject of an item often makes the item false."""
_AUXILIARY_REWARD = 1.0
"""This and `_ARTICLE_REWARD` offset the higher probability of a short sentence fragment."""
_ARTICLE_REWARD = 0.5


class Terminal(NamedTuple):
    """An input symbol of the automaton: a word's key, and the item that the word belongs to."""

    item_index: int
    key: str
    is_sentence_initial: bool = False
    """Whether the word is capitalised, which would make it a name at any other position."""


class CoverageState(NamedTuple):
    item_indices: tuple[int, ...] = ()
    """The started items. The last is the current item, and all the others are complete."""
    consumed_keys: tuple[str, ...] = ()
    """The keys of the current item that the sentence contains."""
    is_item_complete: bool = True
    mentioned_keys: tuple[str, ...] = ()
    gap_word_count: int = 0
    """The number of words since the last key or item separator."""
    word_count: int = 0
    is_at_clause_start: bool = True
    is_after_comma: bool = False
    has_auxiliary: bool = False
    reward: float = 0

    @property
    def can_end_sentence(self) -> bool:
        is_after_separator = self.is_at_clause_start or self.is_after_comma
        if is_after_separator or self.gap_word_count > _MAX_TRAILING_WORDS:
            return False
        return bool(self.item_indices) and self.is_item_complete

    def consume_terminal(
        self, terminal: Terminal, pending_items: Mapping[int, OutlineItem]
    ) -> CoverageState | None:
        """Return the state after `terminal`, or `None` if `terminal` is not allowed next."""
        item_index, key, is_sentence_initial = terminal
        if is_sentence_initial and self.word_count:
            return None
        if item_index in (FUNCTION_WORD_INDEX, MENTION_INDEX):
            return self._consume_gap_word(terminal, pending_items)
        state = self
        if self.item_indices[-1:] != (item_index,):
            if not self._can_start_item(item_index, pending_items):
                return None
            state = self._start_item(item_index, pending_items)
        elif self.is_item_complete and (self.is_at_clause_start or self.is_after_comma):
            return None
        return state._consume_key(key, pending_items[item_index])

    def get_next_item_indices(self, pending_items: Mapping[int, OutlineItem]) -> list[int]:
        """Return the indices of the items that could start the next clause of this sentence."""
        state = self._replace(is_at_clause_start=True)
        return [index for index in pending_items if state._can_start_item(index, pending_items)]

    def _can_start_item(self, item_index: int, pending_items: Mapping[int, OutlineItem]) -> bool:
        if not self.item_indices:
            return True
        items = [pending_items[index] for index in (*self.item_indices, item_index)]
        return (
            self.is_item_complete
            and item_index not in self.item_indices
            and self.word_count - self.gap_word_count <= _MAX_WORDS_BEFORE_ITEM
            and len([item for item in items if not item.is_attribute]) <= _MAX_CLAUSES
            and not any(item.is_question for item in items)
            and (self.is_at_clause_start or all(item.is_attribute for item in items[-2:]))
        )

    def _start_item(
        self, item_index: int, pending_items: Mapping[int, OutlineItem]
    ) -> CoverageState:
        skipped_indices = [
            index
            for index in pending_items
            if index < item_index and index not in self.item_indices
        ]
        is_attribute = pending_items[item_index].is_attribute
        skip_penalty = _ATTRIBUTE_SKIP_PENALTY if is_attribute else _SKIP_PENALTY
        return self._replace(
            item_indices=(*self.item_indices, item_index),
            consumed_keys=(),
            reward=self.reward - len(skipped_indices) * skip_penalty,
        )

    def _consume_key(self, key: str, item: OutlineItem) -> CoverageState | None:
        consumed_keys = (*self.consumed_keys, key)
        if not item.is_valid_key_prefix(consumed_keys):
            return None
        is_new_required_key = key in item.required_keys and key not in self.consumed_keys
        return self._replace(
            consumed_keys=consumed_keys,
            is_item_complete=item.required_keys.issubset(consumed_keys),
            gap_word_count=0,
            word_count=self.word_count + 1,
            is_at_clause_start=False,
            is_after_comma=False,
            reward=self.reward + 1 if is_new_required_key else self.reward,
        )

    def _consume_gap_word(
        self, terminal: Terminal, pending_items: Mapping[int, OutlineItem]
    ) -> CoverageState | None:
        """Return the state after a mention, a comma or a function word, if it is allowed."""
        if self.gap_word_count >= _MAX_GAP_WORDS:
            return None
        key = terminal.key
        state = self._replace(
            gap_word_count=self.gap_word_count + 1, word_count=self.word_count + 1
        )
        if terminal.item_index == MENTION_INDEX:
            if not self.is_item_complete or key in self.mentioned_keys:
                return None
            return state._replace(
                mentioned_keys=(*self.mentioned_keys, key), reward=self.reward - _MENTION_PENALTY
            )
        if key == "," or key in _CONJUNCTIONS:
            if not self.is_item_complete:
                return state if pending_items[self.item_indices[-1]].has_separator else None
            is_after_conjunction = self.is_at_clause_start and bool(self.item_indices)
            if is_after_conjunction or not self.get_next_item_indices(pending_items):
                return None
            if key == ",":
                return state._replace(is_after_comma=True, gap_word_count=0)
            return state._replace(is_at_clause_start=True, has_auxiliary=False, gap_word_count=0)
        if key in AUXILIARIES and not self.has_auxiliary:
            return state._replace(has_auxiliary=True, reward=self.reward + _AUXILIARY_REWARD)
        if key in ARTICLES:
            return state._replace(reward=self.reward + _ARTICLE_REWARD)
        return state
