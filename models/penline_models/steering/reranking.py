"""Reranks the most probable next tokens by a pack's classifiers, as FUDGE does."""

from dataclasses import dataclass

import torch
from torch import Tensor

from penline_models.decoding import distributions
from penline_models.decoding.hypothesis import Hypothesis
from penline_models.decoding.pipeline import LogitsProcessor
from penline_models.engine.token_tree import Probabilities, TokenTree
from penline_models.engine.vocabulary import Vocabulary
from penline_models.steering.classifier import IntentClassifier

LinearProbe = tuple[Tensor, Tensor]
"""The weight and the bias of a classifier on the mean hidden state."""

_CANDIDATE_COUNT = 16
_CLASSIFIER_SCALE = 24.0
_EPSILON = 1e-6


@dataclass(frozen=True)
class RerankingProcessor(LogitsProcessor):
    vocabulary: Vocabulary
    tree: TokenTree
    classifier: IntentClassifier | None
    probe: LinearProbe | None
    class_weights: dict[int, float]
    context_text: str

    def __call__(self, hypothesis: Hypothesis, probabilities: Probabilities) -> Probabilities:
        token_ids = distributions.get_top_k_tokens(probabilities, _CANDIDATE_COUNT)
        predictions = []
        if self.classifier:
            texts = [self._build_text((*hypothesis.token_ids, token_id)) for token_id in token_ids]
            predictions.append(self.classifier.compute_log_probabilities(texts))
        if self.probe:
            states = self._compute_mean_states(hypothesis, token_ids)
            predictions.append(torch.nn.functional.linear(states, *self.probe).log_softmax(1))
        scores = score_class_targets(torch.stack(predictions).mean(0), self.class_weights)
        shifts = _CLASSIFIER_SCALE * scores.numpy()
        return distributions.apply_logit_shifts(probabilities, token_ids, shifts)

    def _build_text(self, output_ids: tuple[int, ...]) -> str:
        return self.context_text + self.vocabulary.decode_tokens(output_ids).decode(errors="ignore")

    def _compute_mean_states(self, hypothesis: Hypothesis, token_ids: list[int]) -> Tensor:
        """Return the mean hidden state after each of `token_ids`, as [candidates, hidden_size]."""
        nodes = [hypothesis.node.get_child(token_id) for token_id in token_ids]
        self.tree.expand_nodes(nodes)
        # As in training, the mean omits the first token, whose hidden state is an outlier.
        context_length = len(self.vocabulary.encode_window(self.context_text))
        token_count = max(context_length + len(hypothesis.token_ids), 1)
        states = [self.tree.compute_mean_hidden_state(node, token_count) for node in nodes]
        return torch.stack(states).cpu()


def score_class_targets(log_probabilities: Tensor, class_weights: dict[int, float]) -> Tensor:
    """Return each row's weighted log-probability. A negative weight scores all other classes."""
    scores = torch.zeros_like(log_probabilities[..., 0])
    for class_index, weight in class_weights.items():
        log_probability = log_probabilities[..., class_index]
        if weight <= 0:
            log_probability = (1 + _EPSILON - log_probability.exp()).log()
        scores = scores + abs(weight) * log_probability
    return scores
