"""The probability thresholds that select how much of an inline completion is shown."""

from collections.abc import Mapping
from dataclasses import dataclass

from penline_models.api import Eagerness

_MIN_PHRASE_LENGTH = 2
"""Accepting a single character saves no keystroke."""
_TOKEN_THRESHOLD_RATIO = 0.75


@dataclass(frozen=True)
class Thresholds:
    """Minimum probabilities. A long first word has the lowest, as it saves most keystrokes."""

    short_word_probability: float
    long_word_probability: float
    next_word_probability: float
    """The minimum probability of a later word, conditional on the words before it."""

    @property
    def min_token_probability(self) -> float:
        """The pruning threshold. A less probable token can only add to another tokenization."""
        return self.long_word_probability * _TOKEN_THRESHOLD_RATIO

    def get_first_word_threshold(self, word_length: int) -> float:
        """Move from the short word threshold toward the long one as `word_length` increases."""
        return self.long_word_probability + (
            self.short_word_probability - self.long_word_probability
        ) / max(word_length - 1, 1)

    def get_next_word_threshold(self, prefix_probability: float) -> float:
        return max(self.next_word_probability * prefix_probability, self.long_word_probability)


THRESHOLDS_BY_EAGERNESS: dict[Eagerness, Thresholds] = {
    "cautious": Thresholds(
        short_word_probability=0.7, long_word_probability=0.6, next_word_probability=0.9
    ),
    "balanced": Thresholds(
        short_word_probability=0.5, long_word_probability=0.42, next_word_probability=0.85
    ),
    "eager": Thresholds(
        short_word_probability=0.25, long_word_probability=0.15, next_word_probability=0.7
    ),
}


def select_phrase_chain(phrases: Mapping[str, float], thresholds: Thresholds) -> dict[str, float]:
    """Return the most probable first word, then the phrases that successively extend it.

    `phrases` maps each phrase to its probability. Every result satisfies `thresholds`.
    """
    candidates = sorted(
        (phrase for phrase in phrases if len(phrase) >= _MIN_PHRASE_LENGTH), key=len
    )
    first_words = [
        phrase
        for phrase in candidates
        if phrases[phrase] >= thresholds.get_first_word_threshold(len(phrase))
    ]
    if not first_words:
        return {}
    chain = [max(first_words, key=phrases.__getitem__)]
    for phrase in candidates:
        prefix = chain[-1]
        extends_prefix = len(phrase) > len(prefix) and phrase.startswith(prefix)
        if extends_prefix and phrases[phrase] >= thresholds.get_next_word_threshold(
            phrases[prefix]
        ):
            chain.append(phrase)
    return {phrase: phrases[phrase] for phrase in chain}
