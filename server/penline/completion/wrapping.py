"""Hard wrapping of a suggestion at the document's wrap width."""

import re

from penline.context.window import WrapState
from penline.markup.line_classifier import may_start_line

_SPACED_WORD = re.compile(r"( *)([^ ]+)")
_MAX_OVERFLOW_COLUMNS = 15
"""A line that already exceeds the wrap width by more than this is treated as unwrapped."""
_TAB_WIDTH_COLUMNS = 4


def wrap_suggestion(suggestion: str, wrap_state: WrapState, language: str) -> str:
    """Insert line breaks into the first line of `suggestion` at `wrap_state.width`.

    Typed text is never moved, so a partially typed word is completed on its current line.
    """
    column = wrap_state.column
    if column > wrap_state.width + _MAX_OVERFLOW_COLUMNS:
        return suggestion
    first_line, _, later_lines = suggestion.partition("\n")
    wrapped_text = ""
    for spaces, word in _SPACED_WORD.findall(first_line):
        end_column = column + len(spaces) + len(word)
        exceeds_width = end_column > wrap_state.width
        if spaces and exceeds_width and may_start_line(wrap_state.leader + word, language):
            wrapped_text += f"\n{wrap_state.leader}{word}"
            column = len(wrap_state.leader.expandtabs(_TAB_WIDTH_COLUMNS)) + len(word)
        else:
            wrapped_text += spaces + word
            column = end_column
    return f"{wrapped_text}\n{later_lines}" if later_lines else wrapped_text
