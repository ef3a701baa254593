"""Speculative decoding for rewrites: the source text is the proposal."""

from collections.abc import Sequence
from dataclasses import dataclass

from penline_models.decoding.hypothesis import Hypothesis
from penline_models.decoding.pipeline import DecodingPipeline
from penline_models.engine.token_tree import Node
from penline_models.rewriting.passage_task import PassageTask

MAX_PROPOSAL_TOKENS = 16
_MIN_PROPOSAL_TOKENS = 2
_PROPOSAL_ROWS_PER_PASS = 48


@dataclass(frozen=True)
class SourceProposer:
    tasks: Sequence[PassageTask]
    pipelines: Sequence[DecodingPipeline]
    expects_copying: bool
    """If false, a proposal is only twice as long as the run that was just copied."""

    def propose_nodes(self, hypotheses: list[Hypothesis], candidate_count: int) -> list[Node]:
        proposed_nodes = []
        for hypothesis in hypotheses:
            token_ids = self._propose_tokens(hypothesis, len(hypotheses))
            pipeline = self.pipelines[hypothesis.alternative_index]
            for node in (hypothesis.node, *pipeline.get_auxiliary_nodes(hypothesis)):
                proposed_nodes += node.get_path_nodes(token_ids)
        return proposed_nodes

    def _propose_tokens(self, hypothesis: Hypothesis, batch_size: int) -> list[int]:
        task = self.tasks[hypothesis.alternative_index]
        position, run_length = task.get_source_position(hypothesis)
        length = _PROPOSAL_ROWS_PER_PASS // batch_size if self.expects_copying else 2 * run_length
        length = min(max(length, _MIN_PROPOSAL_TOKENS), MAX_PROPOSAL_TOKENS)
        if run_length:
            return task.source_ids[position : position + length]
        # Inside an edit, assume that the new word replaced one word of the source.
        source_length = len(task.source_ids)
        start = next(filter(task.is_word_start, range(position + 1, source_length)), source_length)
        return task.source_ids[start : start + length // 3]
