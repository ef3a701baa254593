"""Estimates the keystrokes that ghost text saves, from one teacher-forced pass over a text.

An incorrect suggestion saves as little as no suggestion, so only the token tree's ground-truth
branch is evaluated. That is tens of times faster than simulating the typing.
"""

import bisect
import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from penline_models.completion.inline import InlineSuggester, Suggestion
from penline_models.completion.token_healing import CursorState
from penline_models.completion.word_probabilities import WordProbabilityModel
from penline_models.engine.adapters import BranchConfig
from penline_models.engine.model_loader import LoadedModel
from penline_models.engine.token_tree import Node, NoPreemption, TokenTree
from penline_models.engine.tree_pool import TreePool
from penline_models.text.mentions import URL_PATTERN
from penline_models.text.thresholds import THRESHOLDS_BY_EAGERNESS
from penline_models.text.word_boundaries import get_trailing_run

_STRIDE_TOKENS = 120
_LOOKBEHIND_TOKENS = 8
_LOOKAHEAD_TOKENS = 24
_MAX_PARTIAL_WORD_BYTES = 200
_MAX_PARTIAL_WORD_TOKENS = 4


class TokenizedPassage(NamedTuple):
    token_ids: list[int]
    context_length: int
    """The count of leading tokens that are input only and are not scored."""


class KeystrokeEstimator:
    def __init__(self, model: LoadedModel, on_passage_done: Callable[[], None]) -> None:
        self._vocabulary = model.vocabulary
        self._on_passage_done = on_passage_done
        self._tree_pool = TreePool(model.runner, 0, NoPreemption())
        self._suggester = InlineSuggester(
            WordProbabilityModel(model.vocabulary), THRESHOLDS_BY_EAGERNESS["balanced"]
        )

    def iter_predictions(
        self, passage: TokenizedPassage, branch_config: BranchConfig
    ) -> Iterator[tuple[Node, int]]:
        """Yield `(node, token_id)` for each scored token, where the expanded `node` predicts it."""
        tree, nodes = self._create_token_path(passage, branch_config)
        for start in range(passage.context_length, len(nodes), _STRIDE_TOKENS):
            preceding_nodes = nodes[start - 1 : start - 1 + _STRIDE_TOKENS]
            tree.expand_nodes(preceding_nodes)
            yield from zip(preceding_nodes, passage.token_ids[start:], strict=False)
        self._on_passage_done()

    def estimate_savings(
        self, passages: list[TokenizedPassage], branch_config: BranchConfig
    ) -> tuple[float, int]:
        """Return the fraction of keystrokes saved on `passages`, and their character count."""
        total_keystrokes = 0
        total_characters = 0
        for passage in passages:
            keystroke_count, character_count = self._count_keystrokes(passage, branch_config)
            total_keystrokes += keystroke_count
            total_characters += character_count
        return 1 - total_keystrokes / max(total_characters, 1), total_characters

    def _create_token_path(
        self, passage: TokenizedPassage, branch_config: BranchConfig
    ) -> tuple[TokenTree, list[Node]]:
        tree = self._tree_pool.acquire_tree(passage.token_ids, 0, branch_config)
        return tree, tree.root.get_path_nodes(passage.token_ids)

    def _count_keystrokes(
        self, passage: TokenizedPassage, branch_config: BranchConfig
    ) -> tuple[int, int]:
        """Return the count of keystrokes that type `passage`, and of the characters they enter."""
        tree, nodes = self._create_token_path(passage, branch_config)
        token_bytes = self._vocabulary.token_bytes
        token_lengths = (len(token_bytes[token_id]) for token_id in passage.token_ids)
        token_end_offsets = list(itertools.accumulate(token_lengths))
        passage_bytes = self._vocabulary.decode_tokens(passage.token_ids)
        text_offset = token_end_offsets[passage.context_length - 1]
        text = passage_bytes[text_offset:].decode(errors="ignore")
        # Editors show only the known prefix of a URL, so URLs are excluded from both counts.
        url_positions = _find_url_positions(text)

        cursor = 0
        keystroke_count = 0
        expanded_token_count = 0
        while cursor < len(text):
            if cursor in url_positions:
                cursor += 1
                continue
            cursor_offset = text_offset + len(text[:cursor].encode())
            typed_token_count = bisect.bisect_right(token_end_offsets, cursor_offset)
            if typed_token_count + _LOOKAHEAD_TOKENS > expanded_token_count:
                window_start = max(typed_token_count - _LOOKBEHIND_TOKENS, 0)
                expanded_token_count = typed_token_count + _STRIDE_TOKENS
                tree.expand_nodes(nodes[window_start:expanded_token_count])

            # Token healing starts from the last token that ends before the partial word.
            word_offset = _find_partial_word_offset(passage_bytes, cursor_offset)
            prefix_token_count = max(
                bisect.bisect_right(token_end_offsets, word_offset),
                typed_token_count - _MAX_PARTIAL_WORD_TOKENS,
                1,
            )
            anchor_index = prefix_token_count - 1
            pending_bytes = passage_bytes[token_end_offsets[anchor_index] : cursor_offset]
            cursor_state = CursorState(tree, nodes[anchor_index], pending_bytes)
            suggestion = self._suggester.suggest_from_cache(cursor_state)
            cursor += _count_entered_characters(suggestion, text, cursor)
            keystroke_count += 1
        self._on_passage_done()
        return keystroke_count, len(text) - len(url_positions)


def _find_url_positions(text: str) -> set[int]:
    return {
        position for match in re.finditer(URL_PATTERN, text) for position in range(*match.span())
    }


def _find_partial_word_offset(passage_bytes: bytes, cursor_offset: int) -> int:
    """Return the byte offset at which the partial word before `cursor_offset` starts."""
    window_start = max(cursor_offset - _MAX_PARTIAL_WORD_BYTES, 0)
    preceding_text = passage_bytes[window_start:cursor_offset].decode(errors="ignore")
    return cursor_offset - len(get_trailing_run(preceding_text).encode())


def _count_entered_characters(suggestion: Suggestion, text: str, cursor: int) -> int:
    """Return how many characters of `text` one keystroke at `cursor` enters, given `suggestion`."""
    correct_phrases = [
        phrase for phrase in suggestion.phrase_chain if text.startswith(phrase, cursor)
    ]
    if not correct_phrases:
        return 1
    # A probable extension off the ground-truth branch would leave only the first word acceptable.
    is_exact_match = (
        len(correct_phrases) == len(suggestion.phrase_chain) and not suggestion.extension_nodes
    )
    return len(correct_phrases[-1] if is_exact_match else correct_phrases[0])
