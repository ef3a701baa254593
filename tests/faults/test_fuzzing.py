"""Fuzz tests of Penline's parsers. `--hypothesis-profile=long` runs many more examples."""

import contextlib
import functools
import io
import json
import signal
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import ValidationError

from penline.config.resolver import SettingsResolver
from penline.config.settings import Settings
from penline.drafting.targets import find_draft_target
from penline.errors import RequestRejectedError, UnreadableOptOutError
from penline.files import settings_comments
from penline.markup.protected_spans import iter_protected_spans, list_protected_texts
from penline.rewriting import diff
from penline.rewriting.masking import MaskedText
from penline.rewriting.selection import MAX_PARAGRAPH_CHARACTERS, select_prose
from penline.text import languages
from penline.text.document import Document
from penline_models.api import (
    MAX_ACTIVE_CODES,
    MAX_PASSAGE_CHARACTERS,
    ContinueRequest,
    CursorContext,
    DraftRequest,
    ModelConfig,
    Passage,
    RankRequest,
    RewriteRequest,
    SuggestRequest,
)
from penline_models.drafting.outline_item import parse_outline_item
from penline_models.errors import ErrorCode, ModelError, PackError
from penline_models.host.messages import Call
from penline_models.packs import archive, store
from tests.models.conftest import create_engine, load_model  # noqa: F401

# ruff: noqa: F811

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="requires setitimer")

CPU_TIMEOUT_SECONDS = 3
"""About 100 times the expected CPU time of any input, so it detects only hangs."""
SYNTAX_TOKENS = [
    *"`*_[](){}<>\\$#|~@&%^\"':=,.-/ \t\n\ra1é中🙂",
    *["\r\n", "```", "- ", "1. ", "# ", "\\item ", "\\cite{", "\\begin{itemize}", "\\end{itemize}"],
    *["http://a", "---\n", "<!-- ", "-->", "penline:", "codes=", "topic:", "style"],
    *["9" * 20, "Ab "],
]
TEXT_FRAGMENTS = st.lists(st.sampled_from(SYNTAX_TOKENS), max_size=5).map("".join)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT_FRAGMENTS,
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(TEXT_FRAGMENTS, children, max_size=2)
    ),
    max_leaves=4,
)
VOICE_PACK_DIRECTORY = Path(__file__).parents[1] / "models" / "packs" / "format-1" / "voice"
COMPRESSION_METHODS = [
    zipfile.ZIP_STORED,
    zipfile.ZIP_DEFLATED,
    zipfile.ZIP_BZIP2,
    zipfile.ZIP_LZMA,
]


def create_text_strategy(max_length):
    """Return a strategy for texts of repeated fragments, which provoke regex backtracking."""
    repeat_counts = st.sampled_from([1, 1, 2, 30, max_length // 3])
    segments = st.builds(str.__mul__, TEXT_FRAGMENTS, repeat_counts)
    return st.lists(segments, max_size=5).map(lambda parts: "".join(parts)[:max_length])


def limit_cpu_time(test_function):
    """Decorate `test_function` to fail after `CPU_TIMEOUT_SECONDS` of CPU time."""

    def on_timeout(signal_number, frame):
        pytest.fail(f"{test_function.__name__} exceeded {CPU_TIMEOUT_SECONDS=}")

    @functools.wraps(test_function)
    def run_with_timeout(*args, **kwargs):
        previous_handler = signal.signal(signal.SIGVTALRM, on_timeout)
        signal.setitimer(signal.ITIMER_VIRTUAL, CPU_TIMEOUT_SECONDS)
        try:
            test_function(*args, **kwargs)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, previous_handler)

    return run_with_timeout


def mutate_json(json_value, data):
    """Return a copy of `json_value` in which one node is replaced by a value drawn from `data`."""
    has_children = isinstance(json_value, dict | list) and len(json_value) > 0
    # A container is itself replaced in one case of ten.
    if not has_children or data.draw(st.integers(0, 9)) == 0:
        return data.draw(JSON_VALUES)
    keys = list(json_value) if isinstance(json_value, dict) else range(len(json_value))
    key = data.draw(st.sampled_from(keys))
    mutated_value = json_value.copy()
    mutated_value[key] = mutate_json(json_value[key], data)
    return mutated_value


@given(create_text_strategy(MAX_PARAGRAPH_CHARACTERS))
@example("`" * 6000)
@example("See *the* [guide](http://a), `a_function_name_of_over_24_characters` and \\cite{a}.")
@limit_cpu_time
def test_protected_spans_are_ordered_and_survive_masking(text):
    paragraph = " ".join(text.split())
    spans = iter_protected_spans(paragraph)
    offsets = [offset for span in spans for offset in (span.start, span.end)]
    assert offsets == sorted(offsets)
    assert all(protected_text in paragraph for protected_text in list_protected_texts(paragraph))

    passage = paragraph[:MAX_PASSAGE_CHARACTERS]
    masked_text = MaskedText(passage, allows_emphasis_edits=False)
    assert masked_text.restore_markup(masked_text.plain_text) == passage
    if passage:
        outline_item = parse_outline_item(passage, list_protected_texts(passage))
        assert all(span_text in passage for span_text in outline_item.verbatim_spans)


@given(
    create_text_strategy(settings_comments.HEADER_CHARACTERS),
    st.sampled_from(["<!-- penline: ", "---\npenline:\n  ", ""]),
)
@limit_cpu_time
def test_document_settings_cannot_change_the_model_or_exceed_the_code_limit(text, prefix):
    comments = settings_comments.find_settings_comments(prefix + text)
    settings_line = settings_comments.join_settings(comments)
    with contextlib.suppress(UnreadableOptOutError):
        settings_comments.check_document_opt_outs(prefix + text, "a.md")
    resolver = SettingsResolver(lambda problem: None)
    settings = resolver.resolve_settings(None, "markdown", settings_line)
    assert settings.completion_model_config == ModelConfig()
    assert len(settings.steering.codes) <= MAX_ACTIVE_CODES


@given(
    create_text_strategy(30_000),
    st.sampled_from(sorted(languages.PROSE_LANGUAGES)),
    st.floats(0, 1),
    st.floats(0, 1),
)
@limit_cpu_time
def test_selections_and_draft_targets_preserve_document_text(
    text, language, anchor_fraction, cursor_fraction
):
    start_offset, end_offset = sorted(
        round(fraction * len(text)) for fraction in (anchor_fraction, cursor_fraction)
    )
    for offset_range in ((start_offset, end_offset), (start_offset, start_offset)):
        with contextlib.suppress(RequestRejectedError):
            selection = select_prose(Document(text), *offset_range, language, Settings())
            assert text.startswith(selection.text, selection.offset)
        with contextlib.suppress(RequestRejectedError):
            target = find_draft_target(Document(text), *offset_range, language, Settings())
            assert text.startswith(target.text, target.offset)
            item_indices = list(range(len(target.list_items)))
            edited_text = diff.apply_edits(target.text, [target.create_edit("New.", item_indices)])
            assert set(filter(str.isalpha, target.text)) <= set(edited_text)


@pytest.fixture(scope="module")
def engine(load_model, get_tiny_model_directory, create_engine):
    return create_engine(load_model(get_tiny_model_directory()))


def execute_request(engine, request):
    if isinstance(request, SuggestRequest):
        return engine.suggest_text(request)
    if isinstance(request, RankRequest):
        return engine.rank_candidates(request)
    return list(engine.stream_output(request))


def execute_message(engine, message):
    """Return the output chunks for the JSON `message`, or `None` if it is rejected."""
    try:
        request = Call.model_validate_json(json.dumps(message)).body
    except ValidationError:
        return None
    try:
        chunks = execute_request(engine, request)
    except ModelError:
        return None
    assert all(0 <= chunk.probability <= 1.001 for chunk in chunks)
    return chunks


def create_valid_requests(text):
    """Return one valid request of each kind that yields output, with `text` in its input."""
    context = CursorContext(before=f"{text}We sett", after=" it.")
    single_line = " ".join(f"It is 4. {text}".split())
    passages = [Passage(text=single_line, protected_ranges=[(6, 7)])]
    return [
        SuggestRequest(context=context),
        RankRequest(context=context, candidates=[f"a{text}"]),
        ContinueRequest(context=context, max_tokens=2),
        RewriteRequest(instruction="Fix", passages=passages),
        DraftRequest(context=context, title="A", points=passages),
    ]


@given(TEXT_FRAGMENTS, st.data())
def test_valid_host_message_is_executed_and_its_mutation_does_not_crash(engine, text, data):
    request = data.draw(st.sampled_from(create_valid_requests(text)))
    message = Call(id=1, body=request).model_dump(mode="json")
    chunks = execute_message(engine, message)
    assert chunks is not None
    if isinstance(request, RankRequest):  # A random model's other outputs can be empty.
        assert [chunk.text for chunk in chunks] == request.candidates
    execute_message(engine, mutate_json(message, data))


def create_zip_archive(contents_by_name, compression_method):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zip_file:
        for file_name, content in contents_by_name.items():
            zip_file.writestr(zipfile.ZipInfo(file_name), content, compression_method)
    return bytearray(buffer.getvalue())


@given(st.data())
@limit_cpu_time
def test_mutated_pack_is_rejected_or_imported_intact(data):
    contents_by_name = {path.name: path.read_bytes() for path in VOICE_PACK_DIRECTORY.iterdir()}
    if data.draw(st.booleans()):
        manifest = mutate_json(json.loads(contents_by_name["pack.json"]), data)
        contents_by_name["pack.json"] = json.dumps(manifest).encode()
    compression_method = data.draw(st.sampled_from(COMPRESSION_METHODS))
    archive_bytes = create_zip_archive(contents_by_name, compression_method)
    # These offsets cover the central directory at the end, and the first file header.
    for offset in data.draw(st.lists(st.integers(-250, 100), max_size=3)):
        archive_bytes[offset] = data.draw(st.integers(0, 255))

    with tempfile.TemporaryDirectory() as directory, contextlib.suppress(PackError):
        archive_path = Path(directory, "a.zip")
        archive_path.write_bytes(archive_bytes)
        archive.import_pack(archive_path, "fuzzed")
        try:
            pack = store.open_pack("fuzzed", verify_large_files=True)
            for file_name in pack.manifest.files:
                assert (pack.directory / file_name).read_bytes() == contents_by_name[file_name]
        finally:
            store.remove_pack("fuzzed")


def test_corrupt_lzma_stream_raises_pack_error(tmp_path):
    manifest_bytes = (VOICE_PACK_DIRECTORY / "pack.json").read_bytes()
    archive_bytes = create_zip_archive({"pack.json": manifest_bytes}, zipfile.ZIP_LZMA)
    lzma_stream_offset = 48  # The file header and the LZMA properties precede the stream.
    archive_bytes[lzma_stream_offset] = 1
    archive_path = tmp_path / "a.zip"
    archive_path.write_bytes(archive_bytes)
    with pytest.raises(PackError, match="or is corrupt") as error_info:
        archive.import_pack(archive_path, "fuzzed")
    assert error_info.value.code == ErrorCode.PACK_CORRUPT
