"""Constrains every `@name` in an output to the names of the active packs."""

import bisect
import re
from collections.abc import Iterable
from dataclasses import dataclass

from penline_models.decoding import distributions
from penline_models.decoding.hypothesis import Hypothesis
from penline_models.decoding.pipeline import LogitsProcessor
from penline_models.engine.token_tree import Probabilities
from penline_models.engine.vocabulary import Vocabulary
from penline_models.text.mentions import MENTION_OPENER_PATTERN

_MENTION = re.compile(rf"{MENTION_OPENER_PATTERN}([\w\ufffd-]*)")
_MAX_CONTEXT_LENGTH = 400
_CANDIDATE_COUNT = 40
_MIN_OPENER_PROBABILITY = 1e-6


class MentionConstraint:
    def __init__(self, vocabulary: Vocabulary, names: Iterable[str]) -> None:
        self.vocabulary = vocabulary
        self._names = sorted({name.encode() for name in names})
        self._opener_ids = [
            token_id
            for token_id, token_bytes in enumerate(vocabulary.token_bytes)
            if b"@" in token_bytes
        ]

    def restrict_probabilities(self, probabilities: Probabilities, text: bytes) -> Probabilities:
        """Mask the tokens that would start, continue or end an unknown name after `text`."""
        text, token_bytes = text[-_MAX_CONTEXT_LENGTH:], self.vocabulary.token_bytes
        if (name_prefix := _find_name_prefix(text)) is None:
            masked_ids = [
                token_id
                for token_id in self._opener_ids
                if probabilities[token_id] > _MIN_OPENER_PROBABILITY
                and not self._allows_token(text, token_bytes[token_id])
            ]
            if not masked_ids:
                return probabilities
            return distributions.mask_tokens(probabilities, masked_ids)
        # The tokens of a name can be far from the most probable ones.
        candidate_ids = self._find_name_tokens(name_prefix)
        candidate_ids.update(distributions.get_top_k_tokens(probabilities, _CANDIDATE_COUNT))
        allowed_ids = [
            token_id
            for token_id in candidate_ids
            if self._allows_token(text, token_bytes[token_id] or b"\n")
        ]
        if not allowed_ids:
            return probabilities
        return distributions.restrict_to_tokens(probabilities, allowed_ids)

    def truncate_at_unknown_name(self, before: str, text: str) -> str:
        """Return `text` up to its first mention that is incomplete or unknown."""
        before = before[-_MAX_CONTEXT_LENGTH:]
        for mention in _MENTION.finditer(before + text):
            if mention.end() > len(before) and not self._is_name(mention[1].encode()):
                return text[: max(mention.start() - len(before), 0)].rstrip()
        return text

    def _find_name_tokens(self, name_prefix: bytes) -> set[int]:
        """Return the tokens that continue a name after `name_prefix`, and a space to end one."""
        suffixes = {name[len(name_prefix) :] for name in self._find_names_with_prefix(name_prefix)}
        spellings = {suffix[:end] for suffix in suffixes for end in range(1, len(suffix) + 1)}
        token_ids = self.vocabulary.token_ids_by_bytes
        return {token_ids[spelling] for spelling in (*spellings, b" ") if spelling in token_ids}

    def _allows_token(self, text: bytes, token_bytes: bytes) -> bool:
        new_bytes = text + token_bytes
        new_text = new_bytes.decode(errors="replace")
        old_length = len(text.decode(errors="ignore"))
        for mention in _MENTION.finditer(new_text):
            if mention.end() == len(new_text):
                return bool(self._find_names_with_prefix(new_bytes.rpartition(b"@")[2]))
            if mention.end() >= old_length and not self._is_name(mention[1].encode()):
                return False
        return True

    def _is_name(self, name: bytes) -> bool:
        return self._find_names_with_prefix(name)[:1] == [name]

    def _find_names_with_prefix(self, prefix: bytes) -> list[bytes]:
        start = bisect.bisect_left(self._names, prefix)
        return self._names[start : bisect.bisect_left(self._names, prefix + b"\xff", start)]


@dataclass(frozen=True)
class MentionProcessor(LogitsProcessor):
    constraint: MentionConstraint
    prompt_bytes: bytes

    def __call__(self, hypothesis: Hypothesis, probabilities: Probabilities) -> Probabilities:
        output_bytes = self.constraint.vocabulary.decode_tokens(hypothesis.token_ids)
        return self.constraint.restrict_probabilities(
            probabilities, self.prompt_bytes + output_bytes
        )


def _find_name_prefix(text_bytes: bytes) -> bytes | None:
    """Return the bytes after the `@`, if `text_bytes` ends inside a mention."""
    text = text_bytes.decode(errors="replace")
    ends_in_mention = any(mention.end() == len(text) for mention in _MENTION.finditer(text))
    return text_bytes.rpartition(b"@")[2] if ends_in_mention else None
