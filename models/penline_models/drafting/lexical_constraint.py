"""A byte-level parser that limits a sentence to its items' words and to function words.

Decoding is constrained because small models add facts that the outline does not contain.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from penline_models.drafting.coverage_state import (
    FUNCTION_WORD_INDEX,
    MENTION_INDEX,
    CoverageState,
    Terminal,
)
from penline_models.drafting.outline_item import NEGATION_KEY, OutlineItem, get_word_key
from penline_models.text import morphology

_SPACE_REQUIRED_MARKER = b"\0"
_SENTENCE_END_MARKER = b"\1"
_WORD_DELIMITERS = b" -,.?!"
_SENTENCE_TERMINATORS = b".?!"
_WORD_BYTES = re.compile(rb"[A-Za-z\x80-\xff][a-z'\x80-\xff]*")
_WILDCARD_TERMINAL = Terminal(FUNCTION_WORD_INDEX, "")
_COMMA_TERMINAL = Terminal(FUNCTION_WORD_INDEX, ",")


class ParserState(NamedTuple):
    """One parse of a partial sentence."""

    prefix: bytes
    """The start of a lexicon entry. It is empty after a space, and a marker after punctuation."""
    coverage: CoverageState = CoverageState()

    @property
    def is_final(self) -> bool:
        return self.prefix == _SENTENCE_END_MARKER


ParserStates = frozenset[ParserState]
TEXT_START_STATES: ParserStates = frozenset([ParserState(b"")])
AFTER_SENTENCE_STATES: ParserStates = frozenset([ParserState(_SPACE_REQUIRED_MARKER)])


class LexicalConstraint:
    def __init__(
        self,
        pending_items: Mapping[int, OutlineItem],
        mentionable_items: Iterable[OutlineItem],
        function_words: Iterable[str] | None,
        is_allowed_inflection: Callable[[str], bool] = bool,
    ) -> None:
        """Build the lexicon for a sentence that covers some of `pending_items`.

        The sentence may use each word of `mentionable_items` once. If `function_words` is `None`,
        any word is accepted as a function word.
        """
        self.pending_items = pending_items
        self._is_open_vocabulary = function_words is None
        self._is_allowed_inflection = is_allowed_inflection
        self._terminals_by_entry: defaultdict[bytes, set[Terminal]] = defaultdict(set)
        self._terminals_by_prefix: defaultdict[bytes, set[Terminal]] = defaultdict(set)
        for word in function_words or ():
            self._add_words([_lowercase_word(word)], Terminal(FUNCTION_WORD_INDEX, word))
        for item_index, item in pending_items.items():
            self._add_item(item_index, item)
        for item in mentionable_items:
            self._add_item(MENTION_INDEX, item)
        self._consume_terminal = functools.cache(
            lambda coverage, terminal: coverage.consume_terminal(terminal, pending_items)
        )

    def consume_bytes(self, states: ParserStates, text_bytes: bytes) -> ParserStates:
        """Return the states after `text_bytes`. The set is empty if the parser rejects them."""
        for byte in text_bytes:
            states = frozenset(
                next_state
                for state in states
                for next_state in self._consume_byte(state, bytes([byte]))
            )
            if not states:
                break
        return frozenset(state for state in states if self._get_reachable_coverages(state))

    def get_best_coverage(self, states: ParserStates) -> CoverageState:
        """Return the coverage with the highest reward in `states`.

        A partial word has the lowest reward of its possible completions.
        """
        lower_bounds = (
            min(self._get_reachable_coverages(state), key=_get_sort_key) for state in states
        )
        return max(lower_bounds, key=_get_sort_key)

    def _add_item(self, item_index: int, item: OutlineItem) -> None:
        for span in item.verbatim_spans:
            self._add_entries([span, f"{span}'s"], Terminal(item_index, span))
        for word in item.words:
            terminal = Terminal(item_index, get_word_key(word))
            if terminal.key != NEGATION_KEY:
                inflections = filter(self._is_allowed_inflection, morphology.get_inflections(word))
                self._add_words([_lowercase_word(word), *inflections], terminal)
                self._add_entries([word], terminal)
            elif item_index != MENTION_INDEX:
                self._add_words([word.lower(), *morphology.NON_MODAL_NEGATIONS], terminal)

    def _add_words(self, words: list[str], terminal: Terminal) -> None:
        """Add `words`, and their capitalised forms for the start of the sentence."""
        self._add_entries(words, terminal)
        capitalised_words = [word[0].upper() + word[1:] for word in words]
        self._add_entries(capitalised_words, terminal._replace(is_sentence_initial=True))

    def _add_entries(self, entries: Iterable[str], terminal: Terminal) -> None:
        for entry in map(str.encode, entries):
            self._terminals_by_entry[entry].add(terminal)
            for prefix_length in range(1, len(entry) + 1):
                self._terminals_by_prefix[entry[:prefix_length]].add(terminal)

    def _consume_byte(self, state: ParserState, byte: bytes) -> Iterator[ParserState]:
        prefix, coverage = state
        if self._find_terminals(self._terminals_by_prefix, prefix + byte):
            yield ParserState(prefix + byte, coverage)
        if prefix == _SPACE_REQUIRED_MARKER and byte == b" ":
            yield ParserState(b"", coverage)
        if byte not in _WORD_DELIMITERS:
            return
        for next_coverage in self._get_next_coverages(state, self._terminals_by_entry):
            if byte == b" " or (byte == b"-" and self._can_hyphenate(prefix, next_coverage)):
                yield ParserState(b"", next_coverage)
            elif byte == b",":
                if comma_coverage := self._consume_terminal(next_coverage, _COMMA_TERMINAL):
                    yield ParserState(_SPACE_REQUIRED_MARKER, comma_coverage)
            elif byte in _SENTENCE_TERMINATORS and self._can_terminate(byte, next_coverage):
                yield ParserState(_SENTENCE_END_MARKER, next_coverage)

    def _can_hyphenate(self, word: bytes, coverage: CoverageState) -> bool:
        """Allow a hyphen only between two keys of one item, or a model joins arbitrary words."""
        if coverage.gap_word_count or not coverage.item_indices or not word.isalpha():
            return False
        current_item = self.pending_items[coverage.item_indices[-1]]
        return len(coverage.consumed_keys) < len(current_item.keys)

    def _can_terminate(self, terminator: bytes, coverage: CoverageState) -> bool:
        if not coverage.can_end_sentence:
            return False
        is_question_mark = terminator == b"?"
        return self.pending_items[coverage.item_indices[-1]].is_question == is_question_mark

    def _get_reachable_coverages(self, state: ParserState) -> list[CoverageState]:
        """Return the coverages that can result when the word in `state.prefix` is complete."""
        if state.prefix in (b"", _SPACE_REQUIRED_MARKER, _SENTENCE_END_MARKER):
            return [state.coverage]
        if exact_match_coverages := self._get_next_coverages(state, self._terminals_by_entry):
            return [max(exact_match_coverages, key=_get_sort_key)]
        return self._get_next_coverages(state, self._terminals_by_prefix)

    def _get_next_coverages(
        self, state: ParserState, lexicon: Mapping[bytes, set[Terminal]]
    ) -> list[CoverageState]:
        """Return the coverage after each allowed terminal that `lexicon` has for `state.prefix`."""
        return [
            next_coverage
            for terminal in self._find_terminals(lexicon, state.prefix)
            if (next_coverage := self._consume_terminal(state.coverage, terminal))
        ]

    def _find_terminals(
        self, lexicon: Mapping[bytes, set[Terminal]], prefix: bytes
    ) -> list[Terminal]:
        terminals = list(lexicon.get(prefix, ()))
        if self._is_open_vocabulary and _WORD_BYTES.fullmatch(prefix):
            terminals.append(_WILDCARD_TERMINAL)
        return terminals


def _lowercase_word(word: str) -> str:
    """Return `word` in lower case, except for the pronoun "I"."""
    return re.sub(r"^i\b", "I", word.lower())


def _get_sort_key(coverage: CoverageState) -> tuple[float, bool, CoverageState]:
    return coverage.reward, coverage.is_item_complete, coverage
