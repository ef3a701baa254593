"""Converts next-token distributions to probabilities of complete words and phrases.

A text's probability is summed over its tokenizations, and includes the probability that its last
word ends there.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from penline_models.completion.token_healing import CursorState, Tokenization, find_tokenizations
from penline_models.engine.token_tree import Node
from penline_models.engine.vocabulary import Vocabulary
from penline_models.text.word_boundaries import WORD_CONTINUATION_PATTERN, ends_in_word

_LINE_END = re.compile(rb"[\r\n]")
_MAX_INSERTION_BYTES = 80
_ALPHABET_LEAD_BYTES = range(0xC3, 0xE2)
"""The first UTF-8 bytes of the letters of alphabetic scripts."""


@dataclass(frozen=True, slots=True)
class CandidatePath:
    """A probable insertion, `text`, and its last token."""

    parent: Node
    token_id: int
    text: bytes
    probability: float

    @property
    def node(self) -> Node:
        return self.parent.get_child(self.token_id)


@dataclass
class CandidateSet:
    tokenizations: list[Tokenization]
    required_nodes: list[Node]
    """Until these are expanded, even the first word's probability is unknown."""
    phrases: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    expanded_paths: list[CandidatePath] = field(default_factory=list)
    unexpanded_paths: list[CandidatePath] = field(default_factory=list)


class WordProbabilityModel:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._continues_word_mask = np.array(
            [_continues_word(token_bytes) for token_bytes in vocabulary.token_bytes], np.float32
        )

    def get_word_end_probability(self, node: Node) -> float:
        return 1 - float(np.einsum("i,i", node.get_probabilities(), self._continues_word_mask))

    def collect_candidates(
        self,
        cursor: CursorState,
        min_probability: float,
        allowed_nodes: Collection[Node] | None = None,
    ) -> CandidateSet:
        """Return the insertions with at least `min_probability`, without a forward pass."""
        candidates = CandidateSet(*find_tokenizations(self.vocabulary, cursor))
        token_bytes = self.vocabulary.token_bytes
        # Each entry: a parent, a token, the text before the token, its new bytes, the probability.
        stack = [
            (split.node, token_id, b"", token_bytes[token_id][len(split.remaining_bytes) :], mass)
            for split in candidates.tokenizations
            for token_id, mass in select_above_threshold(
                min_probability, split.probabilities, split.token_ids
            )
        ]
        while stack:
            parent, token_id, prefix, new_bytes, probability = stack.pop()
            node = parent.children.get(token_id)
            if allowed_nodes is not None and node not in allowed_nodes:
                continue
            line_bytes, *next_lines = _LINE_END.split(new_bytes)
            text_bytes = prefix + line_bytes
            text = decode_complete_characters(text_bytes) if line_bytes.strip() else ""
            is_inside_word = ends_in_word(text) and not next_lines
            if text and not is_inside_word:
                candidates.phrases[text.rstrip()] += probability
            if next_lines or len(text_bytes) > _MAX_INSERTION_BYTES:
                continue
            path = CandidatePath(parent, token_id, text_bytes, probability)
            if node is None or node.probabilities is None:
                candidates.unexpanded_paths.append(path)
                continue
            cursor.tree.mark_used(node)
            candidates.expanded_paths.append(path)
            if is_inside_word:
                candidates.phrases[text] += probability * self.get_word_end_probability(node)
            successors = select_above_threshold(min_probability / probability, node.probabilities)
            stack += [
                (node, next_id, text_bytes, token_bytes[next_id], probability * next_probability)
                for next_id, next_probability in successors
                if token_bytes[next_id]
            ]
        return candidates


def select_above_threshold(
    threshold: float, probabilities: np.ndarray, token_ids: np.ndarray | None = None
) -> list[tuple[int, float]]:
    """Return token ids with their probabilities. Without `token_ids`, an index is the id."""
    indices = np.flatnonzero(probabilities >= threshold)
    selected_ids = indices if token_ids is None else token_ids[indices]
    return list(zip(selected_ids.tolist(), probabilities[indices].tolist(), strict=True))


def decode_complete_characters(text_bytes: bytes) -> str:
    """Return the text of `text_bytes`, or "" if it contains a partial character."""
    try:
        return text_bytes.decode()
    except UnicodeDecodeError:
        return ""


def _continues_word(token_bytes: bytes) -> bool:
    if token_bytes.startswith(b" "):
        return False
    prefix = token_bytes[:6].decode(errors="replace")
    if prefix.startswith("\ufffd"):  # a partial character
        return token_bytes[0] in _ALPHABET_LEAD_BYTES
    return bool(WORD_CONTINUATION_PATTERN.match(prefix))
