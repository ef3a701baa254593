import re
from typing import NamedTuple

import pytest
import torch
import transformers

from penline_models.api import CursorContext, DraftRequest, ModelConfig, Passage
from penline_models.drafting import prompts
from penline_models.engine.adapters import FIRST_SOFT_TOKEN_ID, BranchConfig, enable_soft_tokens
from penline_models.engine.token_tree import NoPreemption, TokenTree
from penline_models.errors import ErrorCode, ModelError
from penline_models.host.model_manager import ModelManager
from penline_models.packs import archive, store
from penline_models.training import plan_objective
from penline_models.training.jobs import DraftingJob, DraftRow
from tests.models import tiny_models
from tests.models.training_helpers import PACK_NAME, WORDS_BY_LABEL, create_model_config, run_job

ROWS = [
    DraftRow(
        title=f"The {sea_word}",
        points=[f"saw: {sea_word}", f"heard: {farm_word}"],
        text=f"We saw a lovely {sea_word}. Then we heard the {farm_word}.",
    )
    for sea_word in WORDS_BY_LABEL["sea"]
    for farm_word in WORDS_BY_LABEL["farm"]
]
LOSS_LINE_PATTERN = re.compile(r"Held-out (\w+) loss: (\S+) before, (\S+) after")


class HeldOutLoss(NamedTuple):
    initial: float
    final: float


@pytest.fixture(scope="module")
def encoder_directory(tmp_path_factory):
    """The directory of a tiny, randomly initialized BERT model."""
    directory = tmp_path_factory.mktemp("encoder")
    special_tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokens = special_tokens + sorted(set(tiny_models.SAMPLE_TEXT.lower().split()))
    token_ids = {token: token_id for token_id, token in enumerate(tokens)}
    transformers.BertTokenizer(token_ids).save_pretrained(directory)
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    transformers.BertForMaskedLM(config).save_pretrained(directory)
    return directory


def train_pack(model_directory, method, tuning_method, **overrides):
    """Train a drafting pack on `ROWS`, and return the held-out losses in its summary, by name."""
    job = DraftingJob(
        name=PACK_NAME,
        model=create_model_config(model_directory),
        minutes=60,
        rows=ROWS,
        method=method,
        tune=tuning_method,
        **overrides,
    )
    summary = "\n".join(run_job(job))
    return {
        loss_name: HeldOutLoss(float(initial_loss), float(final_loss))
        for loss_name, initial_loss, final_loss in LOSS_LINE_PATTERN.findall(summary)
    }


def test_plan_example_aligns_each_token_to_next_matched_item(load_model, get_tiny_model_directory):
    vocabulary = load_model(get_tiny_model_directory()).vocabulary
    row = DraftRow(points=["near: Elm Park", "name: Ada's", "absent"], text="Ada's is by Elm Park.")

    (example,) = plan_objective.iter_plan_examples(vocabulary, row)

    token_ids_by_item = {0: [], 1: []}
    for token_id, item_index in zip(example.target_ids, example.item_indices, strict=True):
        token_ids_by_item[item_index].append(token_id)
    assert vocabulary.decode_tokens(token_ids_by_item[1]) == b" Ada's"
    assert vocabulary.decode_tokens(token_ids_by_item[0]) == b" is by Elm Park."


def test_filler_words_exclude_words_in_points():
    filler_words = plan_objective.find_filler_words(ROWS)

    assert "lovely" in filler_words
    assert "saw" not in filler_words


def test_plan_pack_reduces_both_losses_and_covers_all_points(
    get_tiny_model_directory, load_model, create_engine
):
    losses = train_pack(get_tiny_model_directory(), "plan", "lora")
    assert losses["generation"].final < losses["generation"].initial
    assert losses["plan"].final < losses["plan"].initial

    points = [Passage(text=point) for point in ROWS[0].points]
    request = DraftRequest(context=CursorContext(before=""), points=points, pack=PACK_NAME)
    engine = create_engine(load_model(get_tiny_model_directory()))
    chunks = list(engine.stream_output(request))
    assert sorted(index for chunk in chunks for index in chunk.point_indices) == [0, 1]


@pytest.mark.parametrize("tuning_method", ["bitfit", "full", "prompt", "prefix"])
def test_context_pack_generates_candidates_after_export_and_import(
    tuning_method, get_tiny_model_directory, encoder_directory, load_model, create_engine, tmp_path
):
    base_directory = get_tiny_model_directory()
    losses = train_pack(base_directory, "context", tuning_method, encoder=str(encoder_directory))
    assert losses["text"].final < losses["text"].initial
    has_encoder = tuning_method in ("bitfit", "full")
    assert ("title" in losses) == has_encoder

    archive_path = tmp_path / "pack.zip"
    archive.export_pack(store.open_pack(PACK_NAME), archive_path)
    archive.import_pack(archive_path, "imported")
    model = load_model(store.open_pack("imported").model_directory or base_directory)
    request = DraftRequest(
        context=CursorContext(before=""),
        title="The [MASK] ship",
        pack="imported",
        candidate_count=8,
    )
    engine = create_engine(model)
    # A tiny random model completes only about one sample in six, so one seed may give none.
    candidates = []
    for seed in range(4):
        drafter = engine.create_drafter(request.model_copy(update={"seed": seed}))
        candidates += drafter.generate_candidates()
    assert candidates
    assert all(candidate.inverse_log_probability < 0 for candidate in candidates)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_engine_matches_transformers_on_soft_tokens(
    architecture, get_tiny_model_directory, load_model
):
    model_directory = get_tiny_model_directory(architecture)
    model = load_model(model_directory)
    soft_embeddings = torch.randn(3, 64)
    left_soft_ids = [FIRST_SOFT_TOKEN_ID + 2]
    right_soft_ids = [FIRST_SOFT_TOKEN_ID, FIRST_SOFT_TOKEN_ID + 1]
    token_ids = prompts.encode_trained_heading(
        model.vocabulary, "Tea", left_soft_ids, right_soft_ids
    )
    reference_model = transformers.AutoModelForCausalLM.from_pretrained(model_directory)
    with enable_soft_tokens(reference_model, soft_embeddings), torch.no_grad():
        reference_logits = reference_model(torch.tensor([token_ids])).logits[0, -1]
    expected_probabilities = reference_logits.softmax(0).numpy()

    tree = TokenTree(model.runner, 64, NoPreemption())
    negated_root = tree.get_branch_root(BranchConfig(soft_embeddings=-soft_embeddings))
    negated_node = negated_root.get_descendant(token_ids)
    matching_root = tree.get_branch_root(BranchConfig(soft_embeddings=soft_embeddings))
    matching_node = matching_root.get_descendant(token_ids)
    tree.expand_nodes([negated_node, matching_node])

    assert matching_node.get_probabilities() == pytest.approx(expected_probabilities, abs=1e-5)
    assert negated_node.get_probabilities() != pytest.approx(expected_probabilities, abs=1e-5)


def test_drafting_pack_requires_its_base_model_without_downloading_it(get_tiny_model_directory):
    train_pack(get_tiny_model_directory(), "plan", "bitfit")
    model_manager = ModelManager(NoPreemption(), lambda entry: None)
    base_config = ModelConfig(name=str(get_tiny_model_directory("llama")))
    other_config = ModelConfig(name=str(get_tiny_model_directory("qwen2")))
    request = DraftRequest(context=CursorContext(before=""), title="A", pack=PACK_NAME)

    assert (
        model_manager.resolve_model_config(request.model_copy(update={"model": base_config}))
        == base_config
    )
    with pytest.raises(ModelError, match="not on this machine") as error_info:
        model_manager.resolve_model_config(request.model_copy(update={"model": other_config}))
    assert error_info.value.code == ErrorCode.PACK_MODEL_MISMATCH
