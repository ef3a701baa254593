"""Tests that the drafting packs of format 1 still load, and that their weights take effect."""

import pytest

from penline_models.api import CursorContext, DraftRequest, Passage
from penline_models.drafting import prompts
from penline_models.drafting.drafting_pack import DraftingPack
from penline_models.engine.adapters import BASE_MODEL_CONFIG
from penline_models.packs import archive, store
from tests.models.packs.test_store import FIXTURES

TITLE = "The ship"
POINTS_BY_PACK = {"plan": ["saw: ship"], "context": []}
TRAINING_SENTENCE = " We saw a lovely ship."


@pytest.fixture(scope="module")
def real_model(load_model, get_hub_model_directory, real_model_name):
    return load_model(get_hub_model_directory(real_model_name), "auto")


@pytest.fixture(params=list(POINTS_BY_PACK))
def pack_name(request, real_model, tmp_path, monkeypatch):
    monkeypatch.setenv("PENLINE_HOME", str(tmp_path))
    archive.import_pack(FIXTURES / request.param, request.param)
    return request.param


def join_chunks(chunks):
    """Return the text of the top-ranked draft in `chunks`."""
    return " ".join(chunk.text for chunk in chunks if chunk.alternative_index == 0)


def test_format_1_pack_changes_the_draft(pack_name, real_model, create_engine):
    points = [Passage(text=point) for point in POINTS_BY_PACK[pack_name]]
    context = CursorContext(before="")
    request = DraftRequest(context=context, title=TITLE, points=points, candidate_count=2)
    pack_request = request.model_copy(update={"pack": pack_name})

    pack_chunks = list(create_engine(real_model).stream_output(pack_request))
    pack_draft = join_chunks(pack_chunks)
    assert "ship" in pack_draft
    if points:
        assert all(chunk.token_ids for chunk in pack_chunks), "a point was copied, not decoded"
    assert pack_draft != join_chunks(create_engine(real_model).stream_output(request))

    # A pack also changes the prompt layout, so compare with the same layout and no adapter.
    ablated_drafter = create_engine(real_model).create_drafter(pack_request)
    ablated_drafter.pack.branch_config = BASE_MODEL_CONFIG
    assert pack_draft != join_chunks(ablated_drafter.generate_chunks())


def test_format_1_pack_raises_the_probability_of_its_training_sentence(
    pack_name, real_model, create_engine
):
    pack = DraftingPack(store.open_pack(pack_name), real_model)
    vocabulary = real_model.vocabulary
    if points := POINTS_BY_PACK[pack_name]:
        prompt_ids, _ = prompts.encode_trained_item(vocabulary, TITLE, "", points[0])
    else:
        prompt_ids = prompts.encode_trained_heading(vocabulary, TITLE)
    sentence_ids = vocabulary.encode_continuation(TRAINING_SENTENCE)
    tree = create_engine(real_model).tree_pool.acquire_tree([], 2 * len(prompt_ids + sentence_ids))

    def compute_probability(branch_config):
        prompt_node = tree.get_branch_root(branch_config).get_descendant(prompt_ids)
        return tree.compute_sequence_probabilities(prompt_node, [sentence_ids])[0]

    assert compute_probability(pack.branch_config) > 100 * compute_probability(BASE_MODEL_CONFIG)
