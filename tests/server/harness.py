"""Fake backends, and a fake editor that drives the completer without LSP."""

import asyncio
import functools
import re
from pathlib import Path

from penline.config.resolver import SettingsResolver
from penline.features.completer import REFRESH_DELAY_SECONDS, Completer
from penline.features.workspace import Workspace
from penline.text import languages
from penline.text.document import Document
from penline_models.api import ContinueRequest, OutputChunk, PrepareRequest, RankRequest

CURSOR = "‸"
REFRESH_MARGIN_SECONDS = 0.3


class FakeBackend:
    """Streams `outputs` as alternatives, and raises any that is an exception.

    It ranks the candidates of a `RankRequest` in reverse order.
    """

    def __init__(self, *outputs):
        self.outputs = list(outputs)
        self.probability = 0.9
        self.requests = []
        self.running_count = 0
        self.cancelled_count = 0
        self.can_respond = asyncio.Event()
        self.can_respond.set()

    @property
    def completion_requests(self):
        return [request for request in self.requests if not isinstance(request, PrepareRequest)]

    @property
    def serialized_requests(self):
        return "".join(request.model_dump_json() for request in self.requests)

    async def stream_output(self, request):
        self.requests.append(request)
        if isinstance(request, PrepareRequest):
            return
        self.running_count += 1
        try:
            await self.can_respond.wait()
        except asyncio.CancelledError:
            self.cancelled_count += 1
            raise
        finally:
            self.running_count -= 1
        for index, output in enumerate(self._select_outputs(request)):
            if isinstance(output, Exception):
                raise output
            yield OutputChunk(
                text=output[:2], probability=self.probability, alternative_index=index
            )
            yield OutputChunk(text=output[2:], probability=1, alternative_index=index)

    def _select_outputs(self, request):
        if isinstance(request, RankRequest):
            return request.candidates[::-1]
        if isinstance(request, ContinueRequest):
            return self.outputs[: request.alternative_count]
        return self.outputs[:1]


class FakeRewriter:
    """Streams `rewrite_text(passage.text)` for each passage of a request."""

    def __init__(self, rewrite_text):
        self.rewrite_text = rewrite_text
        self.requests = []

    async def stream_output(self, request):
        self.requests.append(request)
        for index, passage in enumerate(getattr(request, "passages", ())):
            text = self.rewrite_text(passage.text)
            yield OutputChunk(text=text, probability=1, alternative_index=index)


class FakeFixer:
    """Replaces "are" with "is" outside the protected ranges of each passage."""

    async def stream_output(self, request):
        for index, passage in enumerate(getattr(request, "passages", ())):
            text = passage.text
            matches = list(re.finditer(r"\bare\b", text))
            for match in reversed(matches):
                is_protected = any(
                    start <= match.start() < end for start, end in passage.protected_ranges
                )
                if not is_protected:
                    text = f"{text[: match.start()]}is{text[match.end() :]}"
            yield OutputChunk(text=text, probability=1, alternative_index=index)


class FakeDrafter:
    """Streams one sentence per point that lacks the word "banned", or two drafts for a heading."""

    def __init__(self):
        self.requests = []

    async def stream_output(self, request):
        if isinstance(request, PrepareRequest):
            return
        self.requests.append(request)
        for index, point in enumerate(request.points):
            if "banned" not in point.text:
                yield OutputChunk(text=f"So {point.text}.", probability=1, point_indices=[index])
        if not request.points:
            for index, prefix in enumerate(("All about", "More on")):
                text = f"{prefix} {request.title}."
                yield OutputChunk(text=text, probability=1, alternative_index=index)


class FakeEditor:
    """Opens `marked_text` as the file `name`, with the cursor at `CURSOR`."""

    def __init__(self, marked_text, *model_outputs, name="a.md", **settings):
        self.problems = []
        self.model = FakeBackend(*model_outputs)
        self.workspace = Workspace(SettingsResolver(self._record_problem))
        self.workspace.settings_resolver.set_editor_settings(settings)
        self.completer = Completer(self.workspace, self.model, self._record_problem)
        self.cursor = marked_text.index(CURSOR)
        self.buffer = self.open_document(name, marked_text.replace(CURSOR, ""))

    def _record_problem(self, problem):
        self.problems.append(problem.message)

    def open_document(self, file_name, text):
        path = Path(file_name)
        language = languages.detect_language(path)
        return self.workspace.open_buffer(str(path), language, Document(text), path)

    def type_text(self, text):
        self.workspace.apply_edit(self.buffer, self.cursor, self.cursor, text)
        self.cursor += len(text)
        self.completer.on_document_changed(self.buffer)

    def press_backspace(self):
        self.workspace.apply_edit(self.buffer, self.cursor - 1, self.cursor, "")
        self.cursor -= 1
        self.completer.on_document_changed(self.buffer)

    def request_completion(self, is_invoked=False):
        return self.completer.request_completion(self.buffer, self.cursor, is_invoked)

    async def get_ghost_text(self, is_invoked=False):
        result = await self.request_completion(is_invoked)
        return result.texts[0] if result.texts else ""

    async def get_reason(self, is_invoked=False):
        result = await self.request_completion(is_invoked)
        return result.reason.name.lower()

    async def wait_for_refresh(self):
        """Request a completion, and wait for the preamble refresh that it schedules."""
        await self.request_completion()
        await asyncio.sleep(REFRESH_DELAY_SECONDS + REFRESH_MARGIN_SECONDS)

    async def get_request_context(self):
        """Invoke a completion, and return the context of the last request to the backend."""
        await self.request_completion(is_invoked=True)
        return self.model.completion_requests[-1].context


def check_ghost_text(marked_text, model_output, expected, is_invoked=False, **editor_options):
    """Assert that `model_output` at the cursor of `marked_text` gives the ghost text `expected`."""
    editor = FakeEditor(marked_text, model_output, **editor_options)
    assert asyncio.run(editor.get_ghost_text(is_invoked)) == expected


def run_in_event_loop(async_test):
    """Wrap `async_test` in a synchronous function that pytest can call."""

    @functools.wraps(async_test)
    def run_test(*args, **kwargs):
        asyncio.run(async_test(*args, **kwargs))

    return run_test


def create_private_key():
    """Return the start of a fake PEM key. The header is split so that this file has no key."""
    return "-----BEGIN " + "PRIVATE KEY-----\n" + "Zm9v" * 16 + "\n"
