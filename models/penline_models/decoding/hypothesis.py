"""A partial output, and the interface between the decoding loop and its strategies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from penline_models.decoding.distributions import MIN_PROBABILITY
from penline_models.engine.token_tree import Node, Probabilities


@dataclass(frozen=True, slots=True)
class Hypothesis:
    node: Node
    alternative_index: int = 0
    token_ids: tuple[int, ...] = ()
    """The generated tokens, without the prompt."""
    log_probability: float = 0.0

    def append_token(self, token_id: int, probability: float) -> Hypothesis:
        return Hypothesis(
            self.node.get_child(token_id),
            self.alternative_index,
            (*self.token_ids, token_id),
            self.log_probability + math.log(max(probability, MIN_PROBABILITY)),
        )


class SearchState(Protocol):
    def get_probabilities(self, hypothesis: Hypothesis) -> Probabilities:
        """Return the next-token distribution of `hypothesis`, after all logits processors."""

    def compute_max_cosine_similarity(self, candidates: Sequence[Hypothesis]) -> list[float]:
        """Evaluate `candidates`, and return each one's maximum similarity to an earlier token."""

    def is_finished(self, hypothesis: Hypothesis) -> bool: ...


class DecodingStrategy(Protocol):
    @property
    def candidate_count(self) -> int:
        """The number of children that the strategy evaluates. Zero disables speculation."""

    def advance_hypotheses(
        self, hypotheses: list[Hypothesis], search: SearchState
    ) -> list[Hypothesis]:
        """Return the successors of `hypotheses`. A finished successor is a final result."""
