"""Builds completion requests from text with a cursor mark, and joins their output chunks."""

from collections import defaultdict

from penline_models.api import ContinueRequest, CursorContext, SteeringParams, SuggestRequest

CURSOR_MARK = "‸"
DECODING_METHODS = ["greedy", "beam", "sample", "contrastive"]


def create_context(marked_text, steering=None):
    """Without a `CURSOR_MARK` in `marked_text`, the cursor is at the end."""
    before, _, after = marked_text.partition(CURSOR_MARK)
    return CursorContext(before=before, after=after, steering=steering or SteeringParams())


def generate_suggestion(engine, marked_text, steering=None, **request_fields):
    request = SuggestRequest(context=create_context(marked_text, steering), **request_fields)
    return "".join(chunk.text for chunk in engine.suggest_text(request))


def generate_alternatives(engine, marked_text, steering=None, **request_fields):
    """Return the texts of a continuation, in the order of `alternative_index`."""
    request = ContinueRequest(context=create_context(marked_text, steering), **request_fields)
    texts_by_index = defaultdict(str)
    for chunk in engine.continue_text(request):
        texts_by_index[chunk.alternative_index] += chunk.text
    return [texts_by_index[index] for index in sorted(texts_by_index)]


def generate_continuation(engine, marked_text, steering=None, **request_fields):
    (text,) = generate_alternatives(engine, marked_text, steering, **request_fields)
    return text
