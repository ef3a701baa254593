"""Applies term rules to the candidate phrases of an inline completion."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from penline_models.text.term_rules import TermRules


@dataclass(frozen=True)
class PhraseFilter:
    term_rules: TermRules
    before: str
    after: str

    def filter_phrases(self, phrases: Mapping[str, float]) -> dict[str, float]:
        """Return the allowed `phrases` in descending order of probability.

        A phrase with a preferred term inherits the probability of the phrase that it replaces.
        """
        probabilities: defaultdict[str, float] = defaultdict(float)
        for phrase, probability in phrases.items():
            replaced_phrase: str | None = phrase
            if phrase:
                replaced_phrase = self.term_rules.apply_replacements(
                    self.before, phrase, self.after
                )
            if replaced_phrase is not None:
                probabilities[replaced_phrase] += probability
            if replaced_phrase != phrase:
                # The first words of a matched term lose the probability of the full term.
                for prefix in self._find_prefixes_inside_term(phrase, phrases):
                    probabilities[prefix] -= probability
        ranked_phrases = sorted(probabilities, key=probabilities.__getitem__, reverse=True)
        return {
            phrase: probabilities[phrase] for phrase in ranked_phrases if probabilities[phrase] > 0
        }

    def _find_prefixes_inside_term(self, phrase: str, phrases: Mapping[str, float]) -> list[str]:
        """Return the `phrases` that end at a word boundary inside the term that ends `phrase`."""
        full_text, cursor_offset = self.before + phrase, len(self.before)
        match = next(self.term_rules.find_matches(full_text, cursor_offset), None)
        if not match or match.end < len(full_text):
            return []
        term_start = max(match.start - cursor_offset, 0)
        return [
            phrase[:end]
            for end in range(term_start + 1, len(phrase))
            if phrase[:end] in phrases and not phrase[end].isalnum()
        ]
