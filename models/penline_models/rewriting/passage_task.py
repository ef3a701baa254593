"""The prompts, source tokens and constraints of one passage's rewrite."""

import numpy as np

from penline_models.api import Passage, RewriteRequest
from penline_models.decoding.hypothesis import Hypothesis
from penline_models.engine.model_loader import LoadedModel
from penline_models.errors import ErrorCode, ModelError
from penline_models.rewriting.error_candidates import ErrorCandidate
from penline_models.rewriting.source_alignment import SourceAligner, SourcePosition
from penline_models.text.prompts import build_rewrite_turns, get_passage_term_rules
from penline_models.text.sampling_defaults import get_rewrite_token_limit

_UNCONDITIONAL_INSTRUCTION = "Rewrite this"
_MAX_EVIDENCE_PER_ERROR = 4.0
# A passage is rewritten freely if its total evidence, in units of `min_evidence`, reaches
# `_FREE_REWRITE_BASE + _FREE_REWRITE_PER_TOKEN * token_count`.
_FREE_REWRITE_BASE = 0.45
_FREE_REWRITE_PER_TOKEN = 0.045


class PassageTask:
    def __init__(self, model: LoadedModel, request: RewriteRequest, passage: Passage) -> None:
        self.vocabulary, self.passage = model.vocabulary, passage
        answer_prefix = "" if model.chat_template else " "
        self.source_ids = self.vocabulary.encode_continuation(answer_prefix + passage.text)
        self.max_tokens = get_rewrite_token_limit(len(self.source_ids), request.max_length_ratio)
        self.term_rules = get_passage_term_rules(request, passage)
        self.protected_positions = self._find_protected_positions(answer_prefix)
        """Maps each protected source position to whether it starts a span."""
        self.is_correct = self.requires_evidence = False
        self._aligner = SourceAligner(self.source_ids)

        def encode_prompt(instruction: str) -> list[int]:
            turns = build_rewrite_turns(request, instruction, passage.text)
            return model.encode_conversation(turns)

        self.prompt_ids = encode_prompt(request.instruction)
        self.unconditional_prompt_ids = []
        if request.guidance_scale:
            self.unconditional_prompt_ids = encode_prompt(_UNCONDITIONAL_INSTRUCTION)
        if (token_count := len(self.prompt_ids) + self.max_tokens) > model.runner.max_positions:
            raise ModelError(
                ErrorCode.CONTEXT_LENGTH_EXCEEDED,
                "A passage and its examples need {token_count} tokens, and this model's limit is "
                "{max_positions}. Set another `rewrite_model`.",
                token_count=token_count,
                max_positions=model.runner.max_positions,
            )

    def get_source_position(self, hypothesis: Hypothesis) -> SourcePosition:
        return self._aligner.get_position(hypothesis.token_ids)

    def get_copy_token(self, hypothesis: Hypothesis) -> int | None:
        """Return the next source token, unless `hypothesis` is inside an edit or at the end."""
        position, run_length = self.get_source_position(hypothesis)
        return self.source_ids[position] if run_length and position < len(self.source_ids) else None

    def is_word_start(self, position: int) -> bool:
        token_bytes = self.vocabulary.decode_tokens(self.source_ids[position : position + 1])
        return position == 0 or token_bytes.startswith(b" ")

    def continues_protected_span(self, position: int) -> bool:
        return position in self.protected_positions and not self.protected_positions[position]

    def assess_errors(self, candidates: list[ErrorCandidate], min_evidence: float) -> None:
        """Set `requires_evidence` and `is_correct` from the candidates outside protected spans."""
        scores = [
            candidate.evidence * candidate.weight
            for candidate in candidates
            if candidate.position not in self.protected_positions
        ]
        total_score = sum(min(score, _MAX_EVIDENCE_PER_ERROR) for score in scores)
        threshold = _FREE_REWRITE_BASE + _FREE_REWRITE_PER_TOKEN * len(self.source_ids)
        self.requires_evidence = total_score < min_evidence * threshold
        self.is_correct = self.requires_evidence and all(score < min_evidence for score in scores)

    def apply_term_rules(self, text: str) -> str:
        """Return `text` with the preferred terms, or "" if it contains a banned one."""
        return self.term_rules.apply_replacements_outside(text, self.passage.protected_texts) or ""

    def _find_protected_positions(self, answer_prefix: str) -> dict[int, bool]:
        token_bytes, text = self.vocabulary.token_bytes, self.passage.text
        token_ends = np.cumsum([len(token_bytes[token_id]) for token_id in self.source_ids])
        positions: dict[int, bool] = {}
        for span in self.passage.protected_ranges:
            start, end = (len((answer_prefix + text[:offset]).encode()) for offset in span)
            first_position = int(token_ends.searchsorted(start, "right"))
            for position in range(first_position, int(token_ends.searchsorted(end)) + 1):
                positions.setdefault(position, position == first_position)
        return positions
