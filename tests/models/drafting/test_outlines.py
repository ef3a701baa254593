import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from penline_models.api import CursorContext, DraftRequest, Passage, SteeringParams
from penline_models.decoding.hypothesis import Hypothesis
from penline_models.drafting.outline_item import parse_outline_item
from penline_models.drafting.plain_text_constraint import PlainTextProcessor

OUTAGE_POINTS = ["began 09:12 on 3 May", "Mei Tanaka restarted `db_2`", "no data lost"]
WORD_STRATEGY = st.sampled_from(["we", "run", "Zoë", "4.5", "no", "tests", "<|endoftext|>", "€7"])
POINT_STRATEGY = st.lists(WORD_STRATEGY, min_size=1, max_size=4).map(" ".join)


@pytest.fixture(scope="module")
def real_engine(load_model, get_hub_model_directory, real_model_name, create_engine):
    return create_engine(load_model(get_hub_model_directory(real_model_name), "auto"))


@pytest.fixture(scope="module")
def random_weight_engine(load_model, get_tiny_model_directory, create_engine):
    return create_engine(load_model(get_tiny_model_directory()))


def generate_draft(engine, points, title="", steering=None, **request_fields):
    """Return the output chunks of a `DraftRequest` for `points`."""
    context = CursorContext(before="", steering=steering or SteeringParams())
    passages = [Passage(text=point) for point in points]
    request = DraftRequest(context=context, title=title, points=passages, **request_fields)
    return list(engine.stream_output(request))


def join_chunks(chunks):
    return " ".join(chunk.text for chunk in chunks)


def get_covered_indices(chunks):
    return sorted(index for chunk in chunks for index in chunk.point_indices)


def contains_verbatim_spans(text, point):
    return all(span in text for span in parse_outline_item(point).verbatim_spans)


@settings(max_examples=8)
@given(st.lists(POINT_STRATEGY, min_size=1, max_size=3), st.sampled_from(["single", "mixture"]))
def test_random_model_covers_each_point_once_and_preserves_numbers(
    random_weight_engine, points, method
):
    chunks = generate_draft(random_weight_engine, points, method=method)
    text = join_chunks(chunks)
    assert get_covered_indices(chunks) == list(range(len(points)))
    assert sorted(re.findall(r"\d", text)) == sorted(re.findall(r"\d", " ".join(points)))
    assert all(contains_verbatim_spans(text, point) for point in points)


@pytest.mark.parametrize("method", ["single", "mixture"])
def test_real_model_expands_points_into_sentences(real_engine, method):
    chunks = generate_draft(real_engine, OUTAGE_POINTS, "Outage", method=method)
    for chunk in chunks:
        for point_index in chunk.point_indices:
            assert contains_verbatim_spans(chunk.text, OUTAGE_POINTS[point_index])
    text = join_chunks(chunks)
    assert re.search(r"(?i)\bno data (was|is|has been) lost|not", text)
    assert len(text.split()) > len(" ".join(OUTAGE_POINTS).split())


def test_draft_applies_house_rules_and_omits_points_with_banned_terms(real_engine):
    steering = SteeringParams(
        banned=("synergy", "was"), prefer=(("lost", "missing"),), spelling="british"
    )
    points = ["new color scheme", "more synergy", "no data lost"]
    chunks = generate_draft(real_engine, points, steering=steering)
    text = join_chunks(chunks)
    assert get_covered_indices(chunks) == [0, 2]
    assert "colour" in text
    assert not re.search(r"\b(synergy|was|lost)\b", text)


def test_elaboration_adds_words_but_no_numbers(real_engine):
    points = ["backups now run daily", "3 copies are kept"]
    default_text = join_chunks(generate_draft(real_engine, points, "Backups"))
    elaborated_text = join_chunks(generate_draft(real_engine, points, "Backups", elaborate=True))
    assert len(elaborated_text.split()) > len(default_text.split()) + 5
    assert re.findall(r"\d+", elaborated_text) == ["3"]


def test_outline_longer_than_one_part_is_fully_covered(random_weight_engine):
    points = [f"item {index}" for index in range(11)]
    chunks = generate_draft(random_weight_engine, points)
    assert get_covered_indices(chunks) == list(range(11))


def test_plain_text_processor_masks_numerals_emoji_and_markup(real_engine):
    vocabulary = real_engine.vocabulary
    uniform_weights = np.ones(len(vocabulary.token_bytes), dtype=np.float32)
    weights = PlainTextProcessor(vocabulary)(Hypothesis(None, token_ids=(0,)), uniform_weights)
    for masked_text in (" ¼", "²", " 7", "🚀", "*"):
        assert 0 in weights[vocabulary.encode_text(masked_text)]
    assert weights[vocabulary.encode_text(" café, naïve")].all()


def test_heading_drafts_are_distinct_plain_text_ranked_by_title_probability(real_engine):
    steering = SteeringParams(description="cheerful", banned=("tea",))
    chunks = generate_draft(real_engine, [], "Why we drink tea", steering)
    texts = [chunk.text for chunk in chunks]
    assert len(set(texts)) == len(texts) > 1
    assert chunks[0].probability > chunks[-1].probability
    for text in texts:
        assert re.fullmatch(r"[^\d\n*#`]+[.!?]", text)
        assert not re.search(r"(?i)\btea\b", text)
