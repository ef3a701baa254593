"""The logits processors and stopping criteria of one sequence."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from penline_models.decoding.hypothesis import Hypothesis
from penline_models.engine.token_tree import Node, Probabilities

StoppingCriterion = Callable[[Hypothesis], bool]


class LogitsProcessor(ABC):
    """Changes a next-token distribution. It works on probabilities, which is what nodes store."""

    @abstractmethod
    def __call__(self, hypothesis: Hypothesis, probabilities: Probabilities) -> Probabilities:
        """Return the new distribution. `probabilities` may be cached, so it must not be mutated."""

    def get_auxiliary_nodes(self, hypothesis: Hypothesis) -> list[Node]:
        """Return the other nodes that the call reads, which then share the forward pass."""
        return []


@dataclass(frozen=True)
class DecodingPipeline:
    processors: Sequence[LogitsProcessor]
    """The processors are applied in list order."""
    stopping_criteria: Sequence[StoppingCriterion]

    def compute_probabilities(self, hypothesis: Hypothesis) -> Probabilities:
        probabilities = hypothesis.node.get_probabilities()
        for processor in self.processors:
            probabilities = processor(hypothesis, probabilities)
        return probabilities

    def get_auxiliary_nodes(self, hypothesis: Hypothesis) -> list[Node]:
        return [*processor.get_auxiliary_nodes(hypothesis) for processor in self.processors]

    def is_finished(self, hypothesis: Hypothesis) -> bool:
        return any(criterion(hypothesis) for criterion in self.stopping_criteria)
