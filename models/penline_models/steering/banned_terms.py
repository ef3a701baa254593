"""The logits processor that keeps banned terms out of an output."""

import functools
from collections import defaultdict
from dataclasses import dataclass

from penline_models.decoding import distributions
from penline_models.decoding.detokenizer import Detokenizer
from penline_models.decoding.hypothesis import Hypothesis
from penline_models.decoding.pipeline import LogitsProcessor
from penline_models.engine.token_tree import Node, Probabilities, TokenTree
from penline_models.engine.vocabulary import Vocabulary
from penline_models.text.term_rules import TermRules

_CANDIDATE_COUNT = 40
_MIN_LOOKAHEAD_RELATIVE_PROBABILITY = 0.1
_MAX_LOOKAHEAD_TOKENS = 4
_MAX_LOOKAHEAD_TERMS = 6
_MIN_LOOKAHEAD_FACTOR = 1e-4


@dataclass(frozen=True)
class BannedTermsProcessor(LogitsProcessor):
    """Keep the most probable tokens that violate none of `term_rules`.

    Masking only a term's last token would misspell the term. So the first token of each of
    `lookahead_terms` loses the probability with which the rest of that term would follow.
    """

    detokenizer: Detokenizer
    tree: TokenTree
    term_rules: TermRules
    lookahead_terms: tuple[str, ...]

    def __call__(self, hypothesis: Hypothesis, probabilities: Probabilities) -> Probabilities:
        token_ids = self._select_allowed_tokens(hypothesis, probabilities)
        weights = probabilities[token_ids] + distributions.MIN_CANDIDATE_WEIGHT
        is_probable = weights >= _MIN_LOOKAHEAD_RELATIVE_PROBABILITY * weights.max()
        suffixes = _index_term_suffixes(self.detokenizer.vocabulary, self.lookahead_terms)
        for index, token_id in enumerate(token_ids):
            if is_probable[index] and token_id in suffixes:
                node = hypothesis.node.get_child(token_id)
                weights[index] *= self._compute_lookahead_factor(node, suffixes[token_id])
        return distributions.scatter_weights(token_ids, weights, len(probabilities))

    def _select_allowed_tokens(
        self, hypothesis: Hypothesis, probabilities: Probabilities
    ) -> list[int]:
        """Return the allowed candidates, or the end tokens if there are none."""
        vocabulary, before = self.detokenizer.vocabulary, self.detokenizer.before
        output_bytes = vocabulary.decode_tokens(hypothesis.token_ids)

        def build_full_text(token_bytes: bytes) -> str:
            new_bytes = (output_bytes + token_bytes)[len(self.detokenizer.typed_bytes) :]
            return before + new_bytes.decode(errors="ignore")

        checked_length = len(build_full_text(b""))
        token_ids = [
            token_id
            for token_id in distributions.get_top_k_tokens(probabilities, _CANDIDATE_COUNT)
            if not self.term_rules.has_violation(
                build_full_text(vocabulary.token_bytes[token_id]), checked_length, len(before)
            )
        ]
        special_tokens = vocabulary.special_tokens
        return token_ids or special_tokens.end_ids or [special_tokens.empty_document_id]

    def _compute_lookahead_factor(self, node: Node, suffixes: list[list[int]]) -> float:
        """Return the probability that none of `suffixes` follows `node`."""
        suffixes = suffixes[:_MAX_LOOKAHEAD_TERMS]
        banned_probability = sum(self.tree.compute_sequence_probabilities(node, suffixes))
        return max(1 - banned_probability, _MIN_LOOKAHEAD_FACTOR)


@functools.lru_cache(4)
def _index_term_suffixes(
    vocabulary: Vocabulary, terms: tuple[str, ...]
) -> dict[int, list[list[int]]]:
    """Map the first token of each term's common spellings to the tokens that complete it."""
    suffixes = defaultdict(list)
    for term in terms:
        for spelling in dict.fromkeys([f" {term}", f" {term.capitalize()}", term.capitalize()]):
            token_ids = vocabulary.encode_continuation(spelling)
            if len(token_ids) > 1:
                suffixes[token_ids[0]].append(token_ids[1 : 1 + _MAX_LOOKAHEAD_TOKENS])
    return dict(suffixes)
