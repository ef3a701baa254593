"""Infilling for any causal model: scores an insertion by the probability of the text after it."""

import heapq
import math
import re
import statistics
from collections import defaultdict
from dataclasses import dataclass

from penline_models.completion.word_probabilities import (
    CandidatePath,
    CandidateSet,
    decode_complete_characters,
)
from penline_models.engine.token_tree import Node
from penline_models.engine.vocabulary import Vocabulary

_GAP_SEARCH_CHARACTERS = 200
_SUFFIX_CHARACTERS = 120
_SUFFIX_TOKEN_COUNT = 3
_MAX_INSERTION_WORDS = 4
_MAX_ROWS_PER_PASS = 16
_MIN_JOIN_PROBABILITY = 0.03
_LONG_INSERTION_PRIOR = 0.02
"""The prior of an insertion that is longer than every candidate. It was fitted on cut text."""


@dataclass(frozen=True)
class InfillBudget:
    min_probability: float
    """An insertion that is less probable is not evaluated."""
    rescored_path_count: int
    """The number of insertions that are scored on the full suffix."""


TYPING_BUDGET = InfillBudget(min_probability=0.08, rescored_path_count=3)
INVOKED_BUDGET = InfillBudget(min_probability=0.008, rescored_path_count=6)


def has_gap(after: str) -> bool:
    """Return whether a word follows on the cursor's line."""
    return bool(re.match(r"[^\n]*\w", after[:_GAP_SEARCH_CHARACTERS]))


class InfillScorer:
    def __init__(self, vocabulary: Vocabulary, after: str, budget: InfillBudget) -> None:
        self.budget = budget
        self._separator = " " if after[:1].isalnum() else ""
        suffix_ids = vocabulary.encode_continuation(self._separator + after[:_SUFFIX_CHARACTERS])
        self._suffix_ids = suffix_ids[:_SUFFIX_TOKEN_COUNT]
        first_token = re.escape(vocabulary.decode_tokens(suffix_ids[:1]))
        self._suffix_start = re.compile(first_token + rb"(?!\w)")

    def score_candidates(self, candidates: CandidateSet) -> tuple[dict[str, float], list[Node]]:
        """Return the insertions' posterior probabilities, best first, and the nodes to expand.

        The insertion "" means that nothing is missing.
        """
        unexpanded_paths = heapq.nlargest(
            _MAX_ROWS_PER_PASS,
            filter(self._can_fill_gap, candidates.unexpanded_paths),
            key=lambda path: path.probability,
        )
        required_nodes = [path.node for path in unexpanded_paths]
        scores: defaultdict[str, float] = defaultdict(float)
        suffix_probabilities = []
        for path, join_probability in self._select_top_paths(candidates.expanded_paths):
            suffix_nodes = path.node.get_path_nodes(self._suffix_ids[:-1])
            if any(node.probabilities is None for node in suffix_nodes):
                required_nodes += suffix_nodes
                continue
            suffix_probability = math.prod(
                float(node.get_probabilities()[token_id])
                for node, token_id in zip(suffix_nodes, self._suffix_ids[1:], strict=True)
            )
            suffix_probabilities.append(suffix_probability)
            insertion = path.text.decode() + self._separator if path.text else ""
            scores[insertion] += join_probability * suffix_probability
        long_insertion_score = _LONG_INSERTION_PRIOR * statistics.fmean(suffix_probabilities or [0])
        total_score = sum(scores.values()) + long_insertion_score
        ranked_texts = sorted(scores, key=scores.__getitem__, reverse=True)
        posteriors = {text: scores[text] / total_score for text in ranked_texts if scores[text]}
        return posteriors, required_nodes

    def _select_top_paths(self, paths: list[CandidatePath]) -> list[tuple[CandidatePath, float]]:
        """Return the best paths, each with its probability up to the suffix's first token."""
        scored_paths = [
            (path, path.probability * float(path.node.get_probabilities()[self._suffix_ids[0]]))
            for path in paths
            if self._can_fill_gap(path) and _can_end_insertion(path.text)
        ]
        top_paths = heapq.nlargest(
            self.budget.rescored_path_count, scored_paths, key=lambda pair: pair[1]
        )
        threshold = _MIN_JOIN_PROBABILITY * self.budget.min_probability
        return [(path, probability) for path, probability in top_paths if probability >= threshold]

    def _can_fill_gap(self, path: CandidatePath) -> bool:
        """Return whether `path` is short, and has not yet reached the text after the cursor."""
        is_short = len(path.text.split()) <= _MAX_INSERTION_WORDS
        return is_short and not self._suffix_start.search(path.text, 1)


def _can_end_insertion(text_bytes: bytes) -> bool:
    return not text_bytes or bool(decode_complete_characters(text_bytes)[-1:].strip())
