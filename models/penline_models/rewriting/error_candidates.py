"""Measures the evidence for errors in a passage, before any of them is corrected.

A model that is told to correct a text alters a third of the correct sentences. So each change needs
evidence, and more of it if the change does not resemble a correction. Only a passage with many
error candidates is rewritten freely.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from penline_models.engine.token_tree import Node, TokenTree
from penline_models.engine.vocabulary import Vocabulary

_ROWS_PER_PASS = 120
_MIN_STRIDE = 8
_EPSILON = 1e-30

# The weight of the evidence for each kind of change.
_GRAMMAR_WEIGHT = 2.0
_SPELLING_WEIGHT = 1.0
_FUNCTION_WORD_WEIGHT = 0.65
_WORDING_WEIGHT = 0.45
_PUNCTUATION_WEIGHT = 0.35
_LETTER_CASE_WEIGHT = 0.175

_INFLECTION_SUFFIXES = (b"s", b"es", b"d", b"ed", b"ing")
_CONFUSION_SETS = [
    words.split()
    for words in re.split(
        rb",",
        b"""a an, am are is, was were, has have, do does, don doesn, this these, it its, you your,
        their there they, than then, to too, affect effect, lose loose, of have""",
    )
]
_OFTEN_MISUSED_WORD = re.compile(rb"an?|the|to|of|in|on|at|for|with|by|from|is|are|be|it|that|and")


class ErrorCandidate(NamedTuple):
    position: int
    evidence: float
    """The log-probability by which the model prefers another token to the source's."""
    weight: float


def find_error_candidates(
    vocabulary: Vocabulary, tree: TokenTree, start_nodes: list[Node], sources: Sequence[list[int]]
) -> list[list[ErrorCandidate]]:
    """Return, for each of `sources`, the positions at which the model would not copy it."""
    candidates: list[list[ErrorCandidate]] = [[] for _ in sources]
    pending_nodes, offset = dict(enumerate(start_nodes)), 0
    while pending_nodes:
        stride = max(_ROWS_PER_PASS // len(pending_nodes), _MIN_STRIDE)
        paths = {
            index: [node, *node.get_path_nodes(sources[index][offset : offset + stride])]
            for index, node in pending_nodes.items()
        }
        tree.expand_nodes([*start_nodes, *(*path for path in paths.values())])
        for index, path in paths.items():
            for position, node in enumerate(path[:stride], offset):
                if candidate := _check_position(vocabulary, node, sources[index], position):
                    candidates[index].append(candidate)
        offset += stride
        pending_nodes = {
            index: path[-1] for index, path in paths.items() if offset <= len(sources[index])
        }
    return candidates


def get_correction_weight(replacement: bytes, original: bytes, position: int) -> float:
    """Return how much replacing the token `original` at `position` resembles a correction."""
    is_first_token = position == 0
    if replacement.lower() == original.lower():
        needs_capital = original == b" i" or (is_first_token and original.islower())
        return _SPELLING_WEIGHT if needs_capital else _LETTER_CASE_WEIGHT
    is_mid_word = not is_first_token and original[:1].isalpha()
    replacement, original = replacement.strip().lower(), original.strip().lower()
    shorter_word, longer_word = sorted((replacement, original), key=len)
    is_in_confusion_set = any(
        replacement in words and original in words for words in _CONFUSION_SETS
    )
    is_inflection = (
        len(shorter_word) > 2 and longer_word.removeprefix(shorter_word) in _INFLECTION_SUFFIXES
    )
    if is_in_confusion_set or is_inflection:
        return _GRAMMAR_WEIGHT
    if not re.search(rb"\w", replacement):
        return _PUNCTUATION_WEIGHT
    if is_mid_word or replacement[:2] == original[:2]:
        return _SPELLING_WEIGHT
    if any(map(_OFTEN_MISUSED_WORD.fullmatch, (replacement, original))):
        return _FUNCTION_WORD_WEIGHT
    return _WORDING_WEIGHT


def _check_position(
    vocabulary: Vocabulary, node: Node, source_ids: list[int], position: int
) -> ErrorCandidate | None:
    """`position` can be the source's length, where the model should end its output."""
    probabilities, copy_ids = node.get_probabilities(), source_ids[position : position + 1]
    top_token_id = int(probabilities.argmax())
    replacement = vocabulary.token_bytes[top_token_id]
    ends_with_source = not copy_ids and not replacement.strip()
    if [top_token_id] == copy_ids or ends_with_source:
        return None
    copy_probability = probabilities[copy_ids or vocabulary.special_tokens.end_ids].sum()
    evidence = math.log(probabilities[top_token_id] / (copy_probability + _EPSILON))
    weight = get_correction_weight(replacement, vocabulary.decode_tokens(copy_ids), position)
    return ErrorCandidate(position, evidence, weight)
