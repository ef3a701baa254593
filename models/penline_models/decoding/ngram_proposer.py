"""Speculative decoding by n-gram lookup. A proposal only fills the KV cache in advance."""

from collections.abc import Iterable

from penline_models.decoding.distributions import get_top_k_tokens
from penline_models.decoding.hypothesis import Hypothesis
from penline_models.engine.token_tree import Node

_PROPOSAL_LENGTH_BY_NGRAM_SIZE = {8: 12, 4: 6, 2: 3}
_MIN_NGRAM_SIZE = 4
_MIN_GREEDY_NGRAM_SIZE = 2
"""With one candidate a proposal costs few rows, so a weaker match is worth trying."""
_MIN_PROPOSED_PROBABILITY = 0.3


class NgramProposer:
    def __init__(self, prompt_token_ids: Iterable[int]) -> None:
        self._prompt = _encode_as_string(prompt_token_ids)

    def propose_nodes(self, hypotheses: list[Hypothesis], candidate_count: int) -> list[Node]:
        return [*self._propose_branch(hypothesis, candidate_count) for hypothesis in hypotheses]

    def propose_nodes_after_prompt(self, node: Node) -> list[Node]:
        """Return the nodes proposed after `node`, which is the prompt's last."""
        return node.get_path_nodes(self._look_up_tokens((), _MIN_NGRAM_SIZE))

    def _propose_branch(self, hypothesis: Hypothesis, candidate_count: int) -> list[Node]:
        min_ngram_size = _MIN_GREEDY_NGRAM_SIZE if candidate_count == 1 else _MIN_NGRAM_SIZE
        node = hypothesis.node
        proposed_nodes: list[Node] = []
        for token_id in self._look_up_tokens(hypothesis.token_ids, min_ngram_size):
            if node.probabilities is not None:
                if node.probabilities[token_id] < _MIN_PROPOSED_PROBABILITY:
                    break
                candidate_ids = get_top_k_tokens(node.probabilities, candidate_count)
                proposed_nodes += map(node.get_child, candidate_ids)
            node = node.get_child(token_id)
            proposed_nodes.append(node)
        return proposed_nodes

    def _look_up_tokens(self, generated_ids: tuple[int, ...], min_ngram_size: int) -> list[int]:
        """Return the tokens that followed the last earlier occurrence of the final n-gram."""
        sequence = self._prompt + _encode_as_string(generated_ids)
        for ngram_size, proposal_length in _PROPOSAL_LENGTH_BY_NGRAM_SIZE.items():
            if ngram_size < min_ngram_size:
                break
            if (index := sequence.rfind(sequence[-ngram_size:], 0, -1)) >= 0:
                start = index + ngram_size
                return [ord(character) for character in sequence[start : start + proposal_length]]
        return []


def _encode_as_string(token_ids: Iterable[int]) -> str:
    """Map each token to one character, so that `str.rfind` can search for an n-gram."""
    return "".join(map(chr, token_ids))
