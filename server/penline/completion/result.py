"""The result of a completion request: suggestions, or the reason that there are none."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum

from penline.errors import DOCUMENT_NOT_OPEN_MESSAGE, EXCLUDED_FILE_MESSAGE
from penline_models.errors import Problem


class Reason(Enum):
    """`penline/why` reports a member's name in lower case, and its value as the message."""

    SHOWN = "A suggestion is available at the cursor."
    NOT_OPEN = DOCUMENT_NOT_OPEN_MESSAGE
    EXCLUDED = EXCLUDED_FILE_MESSAGE
    DISABLED = "Suggestions are disabled by `enabled`. Invoked completion still works."
    LANGUAGE = "`languages` disables suggestions for this language. Invoked completion still works."
    SNOOZED = "Suggestions are snoozed. Invoked completion still works."
    COMMENT = "`comments` disables suggestions in comments. Invoked completion still works."
    GIT_COMMENT = "Git removes this line from the commit message."
    DISMISSED = "A suggestion was dismissed. Suggestions resume at the next word."
    PASTED = "Text was just pasted. Suggestions resume at the next keystroke."
    MID_WORD = "The cursor is inside a word."
    CREDENTIAL = "The text at the cursor looks like a credential, so the model does not read it."
    EMPTY = "There is no text before the cursor to continue."
    NO_NAME = "No existing citation key, label, file or name matches at the cursor."
    UNSURE = "The model's confidence is too low. Invoke completion, or raise `eagerness`."
    ENDED = "The model generated no continuation."
    FILTERED = "The model generated only filler, or text that already follows the cursor."
    SUPERSEDED = "The text or the cursor position changed before the model responded."
    LOADING = "The model is still loading."
    ERROR = "The model failed."


@dataclass(frozen=True)
class CompletionResult:
    reason: Reason
    texts: list[str] = field(default_factory=list)
    """Alternatives to insert at the cursor, best first."""
    problem: Problem | None = None

    @classmethod
    def from_texts(cls, texts: Iterable[str], reason_if_empty: Reason) -> CompletionResult:
        """Return a result with the unique, non-empty `texts`, in their original order."""
        unique_texts = list(dict.fromkeys(text for text in texts if text))
        return cls(Reason.SHOWN if unique_texts else reason_if_empty, unique_texts)

    @property
    def message(self) -> str:
        return self.problem.message if self.problem else self.reason.value
