"""Applies stop conditions and term rules to a streamed continuation, local or remote."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from penline_models.api import CompletionExtent
from penline_models.text.stop_conditions import find_extent_end
from penline_models.text.term_rules import TermRules
from penline_models.text.word_boundaries import strip_partial_word

FinishReason = Literal["stop", "length"]
"""Whether the model ended the text, or a limit cut it off."""


@dataclass(frozen=True)
class OutputFilter:
    before: str
    after: str
    extent: CompletionExtent | None
    term_rules: TermRules
    truncate_text: Callable[[str, str], str] | None = None
    """Takes `before` and the new text, and returns the valid prefix of the new text."""

    def find_end(self, text: str) -> int | None:
        """Return the offset in `text` at which `extent` ends, once that is known."""
        return find_extent_end(self.extent, self.before, text) if self.extent else None

    def get_visible_text(self, text: str, finish_reason: FinishReason | None) -> str:
        """Return the prefix of `text` that no further token can change, with terms replaced.

        `finish_reason` is `None` while the model still generates.
        """
        if (end := self.find_end(text)) is not None:
            text, finish_reason = text[:end], "stop"
        if self.extent:
            text = (text if finish_reason == "stop" else strip_partial_word(text)).rstrip()
        if self.truncate_text:
            text = self.truncate_text(self.before, text)
        if not self.term_rules:
            return text
        if finish_reason:
            return self.term_rules.get_allowed_prefix(self.before, text, self.after)
        stable_text = self.term_rules.get_stable_prefix(self.before, text)
        return self.term_rules.get_allowed_prefix(self.before, stable_text)
