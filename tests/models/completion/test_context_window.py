import contextlib
import random

import pytest

from penline_models.api import ContinueRequest, CursorContext, PrepareRequest, SuggestRequest
from tests.models import engine_helpers, tiny_models

LONG_TEXT = " ".join(random.Random(0).choices(tiny_models.SAMPLE_TEXT.split(), k=3000))


@pytest.fixture
def batch_sizes():
    """The number of tokens in each forward pass of the `engine` fixture."""
    return []


@pytest.fixture
def engine(load_model, get_tiny_model_directory, create_engine, batch_sizes):
    def record_batch_size(batch):
        batch_sizes.append(len(batch.token_ids))

    model = load_model(get_tiny_model_directory())
    return create_engine(engine_helpers.instrument_model(model, record_batch_size))


def prefill_context(engine, context):
    engine.prepare_context(PrepareRequest(context=context), look_ahead=False)


def test_window_slides_without_long_prefill_on_keystroke(engine, batch_sizes):
    prefill_context(engine, CursorContext(before=LONG_TEXT[:2000]))
    window_prefixes = set()
    max_keystroke_tokens = 0
    for cursor_offset in range(2000, 8000, 9):
        context = CursorContext(before=LONG_TEXT[:cursor_offset])
        batch_sizes.clear()
        engine.suggest_text(SuggestRequest(context=context))
        max_keystroke_tokens = max(max_keystroke_tokens, sum(batch_sizes))
        prefill_context(engine, context)
        window_prefixes.add(tuple(engine.context_windows.get_full_window(context)[:12]))
    assert 3 <= len(window_prefixes) <= 16
    assert max_keystroke_tokens < 30


def test_prefill_completes_despite_frequent_preemption(
    load_model, get_tiny_model_directory, create_engine
):
    token_budget = 0

    def consume_token_budget(batch):
        nonlocal token_budget
        token_budget -= len(batch.token_ids)
        if token_budget < 0:
            raise InterruptedError

    model = load_model(get_tiny_model_directory())
    engine = create_engine(engine_helpers.instrument_model(model, consume_token_budget))
    context = CursorContext(before=LONG_TEXT)
    for _ in range(60):
        token_budget = 30
        with contextlib.suppress(InterruptedError):
            prefill_context(engine, context)
    assert len(engine.context_windows.get_low_latency_window(context)) > 500


def test_cursor_jump_uses_short_window_until_prefill(engine, batch_sizes):
    context = CursorContext(before=LONG_TEXT)
    engine.suggest_text(SuggestRequest(context=context))
    assert sum(batch_sizes) < 100
    prefill_context(engine, context)
    assert len(engine.context_windows.get_low_latency_window(context)) > 500


def test_switching_documents_preserves_both_kv_caches(engine, batch_sizes):
    contexts = [
        CursorContext(before=LONG_TEXT[offset : offset + 1500], document_key=str(offset))
        for offset in (0, 5000)
    ]
    for context in contexts:
        prefill_context(engine, context)
    batch_sizes.clear()
    for context in contexts:
        prefill_context(engine, context)
    assert sum(batch_sizes) <= 2


def test_new_preamble_enters_low_latency_window_after_prefill(engine):
    text, preamble = LONG_TEXT[:1200], LONG_TEXT[5000:5400] + "\n\n"
    context = CursorContext(before=text, preamble=preamble)
    prefill_context(engine, CursorContext(before=text))
    window_ids = engine.context_windows.get_low_latency_window(context)
    assert window_ids == engine.vocabulary.encode_text(text)

    prefill_context(engine, context)
    window_ids = engine.context_windows.get_low_latency_window(context)
    assert engine.vocabulary.decode_tokens(window_ids).decode() == preamble + text


@pytest.mark.parametrize(
    ("before", "after", "expected_prompt"),
    [
        ("a = 1\nb = f(", ")\nc = 3", "<P>a = 1\n<S>)\nc = 3<M>b = f("),
        ("a = 1\nb = f(", "\n", "a = 1\nb = f("),
        ("x = '<|fim_middle|>", "'\ny", "<P><S>'\ny<M>x = '<|fim_middle|>"),
    ],
    ids=["suffix", "blank_suffix", "literal_control_token"],
)
def test_fill_in_the_middle_prompt_layout(
    before, after, expected_prompt, load_model, get_tiny_model_directory, create_engine
):
    engine = create_engine(load_model(get_tiny_model_directory("qwen2", infill=True)))
    context = CursorContext(before=before, after=after, is_code=True)
    assert list(engine.continue_text(ContinueRequest(context=context, max_tokens=4)))

    infill_ids = engine.vocabulary.special_tokens.infill_ids
    labels_by_id = dict(zip(infill_ids, (b"<P>", b"<S>", b"<M>"), strict=True))
    prompt_bytes = b"".join(
        labels_by_id.get(token_id) or engine.vocabulary.token_bytes[token_id]
        for token_id in engine.context_windows.get_full_window(context)
    )
    assert prompt_bytes.decode() == expected_prompt
