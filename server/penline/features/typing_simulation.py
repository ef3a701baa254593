"""Simulated typing of a user's text, to count the keystrokes that ghost text would save."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from penline.completion.overlap import is_inside_word
from penline.features.completer import Completer
from penline.features.workspace import Workspace
from penline.text import languages
from penline.text.document import Document
from penline_models.errors import ModelError

_MIN_PASSAGE_CHARACTERS = 300
_FIRST_WORD = re.compile(r"\s*(?:\w+|[^\w\s]+)")


@dataclass(frozen=True)
class Passage:
    path: Path
    text: str
    """The full text of the file, of which `start:end` is typed."""
    start: int
    end: int


@dataclass
class TypingStats:
    character_count: int = 0
    keystroke_count: int = 0
    suggestion_count: int = 0
    exact_match_count: int = 0

    @property
    def saved_fraction(self) -> float:
        """The fraction of keystrokes saved, relative to one keystroke per character."""
        return 1 - self.keystroke_count / max(self.character_count, 1)

    @property
    def exact_match_rate(self) -> float:
        """The fraction of suggestions that matched the text exactly."""
        return self.exact_match_count / max(self.suggestion_count, 1)


def get_passage_count(character_budget: int) -> int:
    return max(character_budget // _MIN_PASSAGE_CHARACTERS, 1)


def select_passages(texts: dict[Path, str], character_budget: int) -> list[Passage]:
    """Return a passage from the middle of each text, dividing `character_budget` evenly.

    The budget that a short text does not use goes to the longer texts.
    """
    passages = []
    shortest_first = sorted(texts.items(), key=lambda item: len(item[1]))
    for index, (path, text) in enumerate(shortest_first):
        remaining_text_count = len(texts) - index
        length = min(character_budget // remaining_text_count, len(text))
        start = (len(text) - length) // 2
        passages.append(Passage(path, text, start, start + length))
        character_budget -= length
    return passages


def simulate_keystroke(ghost_text: str, text: str, offset: int) -> tuple[int, bool]:
    """Return how many characters one keystroke enters, and whether `ghost_text` is an exact match.

    The keystroke accepts `ghost_text` or its first word if that matches `text` at `offset`, and
    otherwise types one character. A match that ends inside a word is not exact.
    """
    if ghost_text and text.startswith(ghost_text, offset):
        end = offset + len(ghost_text)
        return len(ghost_text), not is_inside_word(ghost_text, text[end : end + 1])
    first_word = _FIRST_WORD.match(ghost_text)
    if first_word and text.startswith(first_word[0], offset):
        return len(first_word[0]), False
    return 1, False


async def retype_passage(
    passage: Passage,
    workspace: Workspace,
    completer: Completer,
    typing_stats: TypingStats,
    on_progress: Callable[[int], None],
) -> None:
    """Type `passage` and update `typing_stats`. `on_progress` receives each keystroke's length."""
    path = passage.path
    offset = passage.start
    document = Document(passage.text[:offset])
    buffer = workspace.open_buffer(path.as_uri(), languages.detect_language(path), document, path)
    while offset < passage.end:
        result = await completer.request_completion(buffer, offset, is_invoked=False)
        if result.problem:
            raise ModelError.from_problem(result.problem)
        ghost_text = result.texts[0] if result.texts else ""
        length, is_exact_match = simulate_keystroke(ghost_text, passage.text, offset)
        if result.texts:
            typing_stats.suggestion_count += 1
        if is_exact_match:
            typing_stats.exact_match_count += 1
        workspace.apply_edit(buffer, offset, offset, passage.text[offset : offset + length])
        on_progress(min(length, passage.end - offset))
        offset += length
        typing_stats.keystroke_count += 1
        typing_stats.character_count += length
    workspace.close_buffer(buffer.uri)
