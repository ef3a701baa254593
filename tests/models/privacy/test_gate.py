import asyncio
import typing

import pytest
from pydantic import BaseModel

from penline_models.api import (
    ContinueRequest,
    CursorContext,
    DraftRequest,
    ModelConfig,
    OutputChunk,
    Passage,
    RankRequest,
    Request,
    RewriteRequest,
    SuggestRequest,
)
from penline_models.errors import ErrorCode, ModelError
from penline_models.privacy.fields import IDENTIFIER_FIELDS, redact_fields
from penline_models.privacy.gate import PrivacyGate
from penline_models.privacy.redaction import PLACEHOLDER
from penline_models.training.jobs import TrainingJob
from tests.credentials import create_credentials
from tests.models.completion.completion_helpers import create_context

CREDENTIALS = create_credentials(count_per_shape=1)
TOKEN = CREDENTIALS[0].value
PASSWORD = CREDENTIALS[6].value


class RecordingBackend:
    """Streams `texts` as the chunks of one alternative, which covers every point."""

    def __init__(self, *texts):
        self.texts = texts
        self.requests = []

    async def stream_output(self, request):
        self.requests.append(request)
        point_indices = list(range(len(getattr(request, "points", ()))))
        for text in self.texts:
            yield OutputChunk(text=text, probability=1, point_indices=point_indices)


def collect_texts(backend, request):
    async def read_stream():
        return [chunk.text async for chunk in PrivacyGate(backend).stream_output(request)]

    return asyncio.run(read_stream())


def fill_text_fields(annotation, text):
    """Return a value of the type `annotation` with `text` in each text field, or `None`."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is str:
        return text
    if origin in (list, tuple):
        items = [fill_text_fields(argument, text) for argument in arguments]
        return origin(item for item in items if item)
    if origin in (typing.Annotated, typing.Union):
        return fill_text_fields(arguments[0], text)
    is_model = isinstance(annotation, type) and issubclass(annotation, BaseModel)
    if not is_model or annotation is ModelConfig:
        return None
    values = {
        name: fill_text_fields(field.annotation, text)
        for name, field in annotation.model_fields.items()
        if name not in IDENTIFIER_FIELDS
    }
    return annotation.model_construct(**{name: value for name, value in values.items() if value})


@pytest.mark.parametrize("request_type", typing.get_args(Request))
def test_no_text_field_of_a_request_bypasses_the_gate(request_type):
    request = fill_text_fields(request_type, f"We use {TOKEN} today. ")
    if request_type is RankRequest:
        request.candidates.append("ordinary")
    backend = RecordingBackend()
    collect_texts(backend, request)
    assert TOKEN in request.model_dump_json()
    assert TOKEN not in backend.requests[0].model_dump_json()


@pytest.mark.parametrize("job_type", typing.get_args(TrainingJob))
def test_no_text_field_of_a_job_bypasses_the_gate(job_type):
    job = fill_text_fields(job_type, f"We use {TOKEN} today.")
    assert TOKEN in repr(job)
    assert TOKEN not in repr(redact_fields(job))


def test_request_without_credentials_is_unchanged():
    request = SuggestRequest(context=create_context("The password is required‸ here."))
    backend = RecordingBackend(" by", " default")
    assert collect_texts(backend, request) == [" by", " default"]
    assert backend.requests == [request]


@pytest.mark.parametrize(
    "marked_text",
    [
        "the password is Z‸",
        f"the password is {PASSWORD[:6]}‸",
        f"the password is {PASSWORD[:6]}‸{PASSWORD[6:]}.",
        f"Use {TOKEN[:5]}‸",
        "postgres://app:hun‸",
        "I changed the password to Zebra-Qu‸",
        "the password is swo‸ until Friday",
    ],
)
def test_no_suggestion_is_requested_inside_a_credential(marked_text):
    backend = RecordingBackend("x")
    assert collect_texts(backend, SuggestRequest(context=create_context(marked_text))) == []
    assert backend.requests == []


def test_both_parts_of_a_credential_at_the_cursor_are_redacted():
    backend = RecordingBackend()
    context = create_context(f"Use {TOKEN[:9]}‸{TOKEN[9:]} now")
    collect_texts(backend, ContinueRequest(context=context))
    context = backend.requests[0].context
    assert (context.before, context.after) == (f"Use {PLACEHOLDER}", f"{PLACEHOLDER} now")


def test_typing_after_a_credential_only_appends_to_the_prompt():
    backend = RecordingBackend()
    text = " ".join(credential.sentence for credential in CREDENTIALS)
    typed_text = " We then log in, and wait."
    for length in range(len(typed_text)):
        context = CursorContext(before=text + typed_text[:length])
        collect_texts(backend, ContinueRequest(context=context))
    first_prompt, *prompts = (request.context.before for request in backend.requests)
    assert prompts == [first_prompt + typed_text[:length] for length in range(1, len(typed_text))]


@pytest.mark.parametrize(
    ("model_output", "expected"),
    [
        ([" is", f" {PLACEHOLDER}", " now"], " is"),
        ([f" is {PLACEHOLDER} now"], " is"),
        ([" is", " ", *PASSWORD, " now"], " is"),
        ([" needs ", *TOKEN], " needs"),
        ([" is", " requ", "ired", "."], " is required."),
    ],
)
def test_completion_ends_before_a_placeholder_or_a_credential(model_output, expected):
    request = ContinueRequest(context=CursorContext(before="The password"))
    assert "".join(collect_texts(RecordingBackend(*model_output), request)).rstrip() == expected


@pytest.mark.parametrize(
    ("model_output", "expected"),
    [
        ("Our password is REDACTED1, in `a`.", [f"Our password is {PASSWORD}, in `a`."]),
        ("Our password is in `a`.", []),
        ("Our password is REDACTED2.", []),
        ("Our password is REDACTED1 (redacted).", []),
        ("Our password is REDACTED1 or REDACTED1.", []),
    ],
)
def test_rewrite_restores_the_credential_or_is_dropped(model_output, expected):
    text = f"The password is {PASSWORD}, in `a`."
    ranges = [(text.index(PASSWORD[-4:]), text.index(",")), (text.index("`"), len(text) - 1)]
    passage = Passage(text=text, protected_ranges=ranges)
    backend = RecordingBackend(model_output)
    assert collect_texts(backend, RewriteRequest(instruction="Fix", passages=[passage])) == expected
    assert backend.requests[0].passages[0].protected_texts == ["REDACTED1", "`a`"]


def test_draft_restores_the_credential_or_fails():
    request = DraftRequest(
        context=CursorContext(before=""), title="Password:", points=[Passage(text=PASSWORD)]
    )
    assert collect_texts(RecordingBackend("It is REDACTED1."), request) == [f"It is {PASSWORD}."]
    with pytest.raises(ModelError) as error_info:
        collect_texts(RecordingBackend("It is Redacted 1."), request)
    assert error_info.value.code == ErrorCode.CREDENTIAL_NOT_PRESERVED
