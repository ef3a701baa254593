"""The suggestion for a keystroke, and the look-ahead that prepares the next one."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from penline_models.api import OutputChunk
from penline_models.completion.infill import InfillScorer
from penline_models.completion.token_healing import CursorState
from penline_models.completion.word_probabilities import (
    CandidateSet,
    WordProbabilityModel,
    select_above_threshold,
)
from penline_models.decoding.ngram_proposer import NgramProposer
from penline_models.engine.token_tree import Node
from penline_models.text.phrase_filter import PhraseFilter
from penline_models.text.thresholds import Thresholds, select_phrase_chain

_MAX_PASSES = 24
_MAX_LOW_LATENCY_PASSES = 3
_MAX_LOW_LATENCY_INFILL_PASSES = 5
_MAX_LOOK_AHEAD_PASSES = 3
_MAX_LOOK_AHEAD_ROWS = 12
_MIN_TOKEN_PROBABILITY = 0.002
_MIN_KEYSTROKE_PROBABILITY = 0.006
_MIN_PASS_UTILITY = 0.04
_EXTENSION_UTILITY = 0.4
"""The utility of a node that lengthens a suggestion, relative to one that a keystroke awaits."""


@dataclass(frozen=True)
class Suggestion:
    candidate_set: CandidateSet
    phrase_chain: dict[str, float]
    """The suggestion and its shorter forms, shortest first, with their probabilities."""
    infill_candidates: dict[str, float]
    required_nodes: list[Node]
    """The nodes whose expansion can change the first word."""
    extension_nodes: list[Node]
    """The nodes whose expansion can lengthen the suggestion."""

    def to_chunks(self) -> list[OutputChunk]:
        steps = itertools.pairwise([("", 1.0), *self.phrase_chain.items()])
        return [
            OutputChunk(
                text=text[len(prefix) :], probability=min(joint_probability / prefix_probability, 1)
            )
            for (prefix, prefix_probability), (text, joint_probability) in steps
        ]


@dataclass(frozen=True)
class InlineSuggester:
    word_model: WordProbabilityModel
    thresholds: Thresholds
    infill_scorer: InfillScorer | None = None
    phrase_filter: PhraseFilter | None = None
    allowed_nodes: Collection[Node] | None = None
    """A decoded path, if the suggestion must follow one."""

    def compute_suggestion(self, cursor: CursorState, low_latency: bool) -> Suggestion:
        """With `low_latency`, no pass is made only to lengthen the suggestion."""
        suggestion = self.suggest_from_cache(cursor)
        for _ in range(self._get_max_passes(low_latency)):
            can_extend = suggestion.extension_nodes and not low_latency
            if not (suggestion.required_nodes or can_extend):
                break
            nodes = suggestion.required_nodes + suggestion.extension_nodes
            # Without speculation, a repeated name or URL would take a pass for each token.
            proposer = NgramProposer(nodes[0].get_token_ids())
            cursor.tree.expand_nodes(nodes + proposer.propose_nodes_after_prompt(nodes[0]))
            suggestion = self.suggest_from_cache(cursor)
        return suggestion

    def precompute_next_keystrokes(
        self, cursor: CursorState, max_passes: int = _MAX_LOOK_AHEAD_PASSES
    ) -> None:
        """Expand the nodes that the most probable next keystrokes will need."""
        suggestion = self.compute_suggestion(cursor, low_latency=True)
        keystrokes = list(self._predict_keystrokes(suggestion))
        # `phrase_filter` is valid only for the current text.
        unfiltered_suggester = replace(self, phrase_filter=None)
        for _ in range(max_passes):
            utilities: defaultdict[Node, float] = defaultdict(float)
            unresolved_keystrokes = []
            for inserted_bytes, probability in keystrokes:
                cursor.tree.preemption_hook.on_layer_boundary()
                next_cursor = replace(cursor, typed_bytes=cursor.typed_bytes + inserted_bytes)
                suggestion = unfiltered_suggester.suggest_from_cache(next_cursor)
                for node in suggestion.required_nodes:
                    utilities[node] += probability
                for node in suggestion.extension_nodes:
                    utilities[node] += probability * _EXTENSION_UTILITY
                if suggestion.required_nodes or suggestion.extension_nodes:
                    unresolved_keystrokes.append((inserted_bytes, probability))
            keystrokes = unresolved_keystrokes
            ranked_nodes = sorted(utilities, key=utilities.__getitem__, reverse=True)
            nodes = [node for node in ranked_nodes if utilities[node] >= _MIN_KEYSTROKE_PROBABILITY]
            nodes = nodes[:_MAX_LOOK_AHEAD_ROWS]
            if sum(utilities[node] for node in nodes) < _MIN_PASS_UTILITY:
                return
            cursor.tree.expand_nodes(nodes)

    def suggest_from_cache(self, cursor: CursorState) -> Suggestion:
        """Return the best suggestion without a forward pass, and the nodes that could change it."""
        thresholds, scorer = self.thresholds, self.infill_scorer
        min_probability = thresholds.min_token_probability
        if scorer:
            min_probability = min(min_probability, scorer.budget.min_probability)
        candidates = self.word_model.collect_candidates(cursor, min_probability, self.allowed_nodes)
        infill_candidates: dict[str, float] = {}
        required_nodes: list[Node] = []
        if scorer:
            infill_candidates, required_nodes = scorer.score_candidates(candidates)
        required_nodes += candidates.required_nodes
        phrases: dict[str, float] = candidates.phrases
        if self.phrase_filter:
            phrases = self.phrase_filter.filter_phrases(phrases)
            infill_candidates = self.phrase_filter.filter_phrases(infill_candidates)
        if infill_candidates:
            text, probability = next(iter(infill_candidates.items()))
            if probability >= thresholds.get_first_word_threshold(len(text)):
                phrase_chain = {text: probability} if text else {}
                return Suggestion(candidates, phrase_chain, infill_candidates, required_nodes, [])

        phrase_chain = select_phrase_chain(phrases, thresholds)
        longest_phrase = max(phrase_chain, key=len, default="")
        best_probability = max(phrase_chain.values(), default=thresholds.long_word_probability)
        extension_nodes = []
        for path in candidates.unexpanded_paths:
            if phrase_chain and path.text.startswith(longest_phrase.encode()):
                threshold = thresholds.get_next_word_threshold(phrase_chain[longest_phrase])
                if path.probability >= threshold:
                    extension_nodes.append(path.node)
            elif path.probability >= best_probability:
                required_nodes.append(path.node)
        return Suggestion(
            candidates, phrase_chain, infill_candidates, required_nodes, extension_nodes
        )

    def _get_max_passes(self, low_latency: bool) -> int:
        if not low_latency:
            return _MAX_PASSES
        return _MAX_LOW_LATENCY_INFILL_PASSES if self.infill_scorer else _MAX_LOW_LATENCY_PASSES

    def _predict_keystrokes(self, suggestion: Suggestion) -> Iterator[tuple[bytes, float]]:
        """Yield what the next key may insert, with its probability: ghost text or one byte."""
        phrases = list(suggestion.phrase_chain)
        for phrase in {*phrases[:1], *phrases[-1:]}:
            yield phrase.encode(), suggestion.phrase_chain[phrase]
        for next_byte, probability in self._predict_next_bytes(suggestion.candidate_set).items():
            if next_byte and probability >= _MIN_KEYSTROKE_PROBABILITY:
                yield next_byte, probability

    def _predict_next_bytes(self, candidates: CandidateSet) -> dict[bytes, float]:
        byte_probabilities: defaultdict[bytes, float] = defaultdict(float)
        token_bytes = self.word_model.vocabulary.token_bytes
        for tokenization in candidates.tokenizations:
            typed_length = len(tokenization.remaining_bytes)
            for token_id, probability in select_above_threshold(
                _MIN_TOKEN_PROBABILITY, tokenization.probabilities, tokenization.token_ids
            ):
                node = tokenization.node.children.get(token_id)
                if next_byte := token_bytes[token_id][typed_length : typed_length + 1]:
                    byte_probabilities[next_byte] += probability
                elif node is None or node.probabilities is None:
                    byte_probabilities[b" "] += probability  # the word is probably complete
                else:
                    threshold = _MIN_TOKEN_PROBABILITY / probability
                    successors = select_above_threshold(threshold, node.probabilities)
                    for next_id, next_probability in successors:
                        first_byte = token_bytes[next_id][:1]
                        byte_probabilities[first_byte] += probability * next_probability
        return byte_probabilities
