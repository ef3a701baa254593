"""Conversion of model output to the text that the editor inserts."""

from collections.abc import Collection

from penline.completion import overlap
from penline.completion.indentation import reindent_suggestion
from penline.completion.wrapping import wrap_suggestion
from penline.context import references
from penline.context.window import CursorView
from penline.markup import commit_message
from penline.text import languages


def postprocess_suggestion(
    text: str, view: CursorView, language: str, mentions: Collection[str] = ()
) -> str:
    """Return `text` as it is inserted at the cursor, or "" if all of it is filtered out."""
    is_code = language not in languages.PROSE_LANGUAGES
    if language == languages.COMMIT_LANGUAGE:
        text = commit_message.truncate_at_comment(text, view.line_prefix)
    if is_code:
        text = reindent_suggestion(text, view.line_prefix, view.before)
    else:
        text = references.truncate_at_reference(text, view.line_prefix, mentions)
    text = overlap.fit_suggestion(text, view.before, view.after, is_code)
    if text and view.wrap_state:
        text = wrap_suggestion(text, view.wrap_state, language)
    return view.missing_leader + text if text else ""
