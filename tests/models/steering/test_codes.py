import re

import pytest
import torch
from safetensors.torch import load_file, save_file

from penline_models.api import (
    ControlCode,
    DecodingParams,
    PrepareRequest,
    SteeringParams,
    SuggestRequest,
)
from penline_models.decoding.hypothesis import Hypothesis
from penline_models.engine.hardware import SMALL_MODEL
from penline_models.errors import ErrorCode, PackError
from penline_models.packs import archive, store
from penline_models.packs.manifest import CodeEntry, Manifest
from tests.models import engine_helpers, tiny_models
from tests.models.completion import completion_helpers
from tests.models.completion.completion_helpers import create_context
from tests.models.completion.fake_model import FakeModel
from tests.models.packs.test_store import FIXTURES

PROMPTS = ("Today I", "The results", "It was", "This is")


@pytest.fixture(autouse=True)
def use_temporary_home(tmp_path, monkeypatch):
    monkeypatch.setenv("PENLINE_HOME", str(tmp_path))


@pytest.fixture(scope="module")
def default_model(get_hub_model_directory, load_model):
    """The model that the starter pack was trained on."""
    return load_model(get_hub_model_directory(SMALL_MODEL), "auto")


@pytest.fixture(scope="module")
def chat_model(get_hub_model_directory, real_model_name, load_model):
    """The model that the fixture pack was trained on. The starter pack does not match it."""
    return load_model(get_hub_model_directory(real_model_name), "auto")


def create_steering(*code_names, pack="starter", **steering_fields):
    codes = tuple(ControlCode(name=code_name) for code_name in code_names)
    return SteeringParams(pack=pack, codes=codes, **steering_fields)


def resolve_steering(engine, steering):
    return engine.steering_resolver.resolve_steering(create_context("", steering))


def generate_text(engine, prompt, steering, max_tokens=16, **request_fields):
    return completion_helpers.generate_continuation(
        engine, prompt, steering, max_tokens=max_tokens, **request_fields
    )


def compute_sentiment_score(engine, code_name):
    """Return the starter classifier's mean log-odds of "cheerful" over "regretful"."""
    texts = [generate_text(engine, prompt, create_steering(code_name)) for prompt in PROMPTS]
    loaded_pack = resolve_steering(engine, create_steering()).loaded_pack
    class_names = [code.name for code in loaded_pack.manifest.codes]
    log_probabilities = loaded_pack.classifier.compute_log_probabilities(texts)
    positive_scores = log_probabilities[:, class_names.index("cheerful")]
    negative_scores = log_probabilities[:, class_names.index("regretful")]
    return float((positive_scores - negative_scores).mean())


def test_starter_codes_shift_sentiment_on_default_model(default_model, create_engine):
    engine = create_engine(default_model)
    assert not resolve_steering(engine, create_steering()).warnings
    cheerful_score = compute_sentiment_score(engine, "cheerful")
    assert cheerful_score > compute_sentiment_score(engine, "regretful") + 2


def test_starter_codes_do_not_generate_profanity(default_model, create_engine):
    engine = create_engine(default_model)
    steering = create_steering("regretful")
    assert "shit" not in generate_text(engine, "This is total bull", steering, max_tokens=4)
    assert "shit" not in generate_text(engine, "The new bridge across the river", steering)


def test_topic_steers_in_combination_with_code(default_model, create_engine):
    engine = create_engine(default_model)
    codes = (ControlCode(name="encyclopedia"), ControlCode(name="volcanoes", is_topic=True))
    steering = SteeringParams(pack="starter", codes=codes)
    texts = [generate_text(engine, prompt, steering) for prompt in PROMPTS]
    on_topic_texts = [text for text in texts if "volcan" in text.lower()]
    assert len(on_topic_texts) >= 2


def test_mismatched_model_falls_back_to_prompt_steering_with_warning(chat_model, create_engine):
    adapters = []
    engine = create_engine(
        engine_helpers.instrument_model(chat_model, lambda batch: adapters.extend(batch.adapters))
    )
    steering = resolve_steering(engine, create_steering("cheerful"))
    assert f"are for {SMALL_MODEL}, so its codes steer by prompt" in steering.warnings[0].message
    assert not steering.trained_codes
    assert not steering.loaded_pack.branch_configs
    assert not steering.loaded_pack.probe
    cheerful_score = compute_sentiment_score(engine, "cheerful")
    assert cheerful_score > compute_sentiment_score(engine, "regretful")
    assert not adapters


def test_switching_codes_preserves_kv_cache_and_defers_guidance(default_model, create_engine):
    batch_sizes = []

    def record_batch_size(batch):
        batch_sizes.append(len(batch.token_ids))

    engine = create_engine(engine_helpers.instrument_model(default_model, record_batch_size))
    text = tiny_models.SAMPLE_TEXT[:900].rpartition(". ")[0] + ". I am so "
    engine.prepare_context(PrepareRequest(context=create_context(text)), look_ahead=True)
    top_token_ids = set()
    for code_name in ("cheerful", "regretful"):
        context = create_context(text, create_steering(code_name))
        assert engine.steering_resolver.resolve_steering(context).trained_codes
        batch_sizes.clear()
        engine.suggest_text(SuggestRequest(context=context))
        assert sum(batch_sizes) < 8
        engine.prepare_context(PrepareRequest(context=context), look_ahead=True)
        assert sum(batch_sizes) < 150

        cursor = engine.locate_cursor(engine.context_windows.get_full_window(context), context)
        cursor = engine.apply_style(cursor, context, only_if_cached=False)
        top_token_ids.add(int(cursor.steered_probabilities.argmax()))
    assert len(top_token_ids) == 2


@pytest.mark.parametrize("steer_by", ["rerank", "pplm"])
def test_classifier_steering_raises_probability_of_class_token(chat_model, create_engine, steer_by):
    archive.import_pack(FIXTURES / "codes", "fixture")
    engine, vocabulary = create_engine(chat_model), chat_model.vocabulary
    cursor = engine.locate_cursor(vocabulary.encode_text("The big "), create_context("The big "))
    cursor.tree.expand_nodes([cursor.base_node])
    ship_id, barn_id = (vocabulary.encode_text(word)[0] for word in (" ship", " barn"))

    def compute_ship_probability(code_name):
        params = create_steering(code_name, pack="fixture", steer_by=steer_by)
        steering = resolve_steering(engine, params)
        (processor,) = steering.create_classifier_processors(cursor.tree, "The big", b"")
        probabilities = cursor.base_node.get_probabilities() * 0
        probabilities[[ship_id, barn_id]] = 0.5
        return processor(Hypothesis(cursor.base_node), probabilities)[ship_id]

    assert compute_ship_probability("sea") > compute_ship_probability("farm")


def test_weights_with_wrong_shape_are_rejected(chat_model, create_engine):
    archive.import_pack(FIXTURES / "codes", "fixture")
    pack = store.open_pack("fixture")
    weights_path = pack.directory / "weights.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(weights_path).items()}
    save_file(tensors | {"prefixes": torch.ones(3, 2, 2, 1, 10, 8)}, weights_path)
    store.write_manifest(pack.directory, pack.manifest)
    with pytest.raises(PackError, match=r"`fixture` is \w+: weights") as error_info:
        generate_text(create_engine(chat_model), "The", create_steering("sea", pack="fixture"))
    assert error_info.value.code == ErrorCode.PACK_CORRUPT


def test_ctrl_prompt_starts_with_native_control_code(
    get_tiny_model_directory, load_model, create_engine
):
    model = load_model(get_tiny_model_directory("ctrl"))
    batches = []
    engine = create_engine(engine_helpers.instrument_model(model, batches.append))
    steering = create_steering("books", pack="ctrl")
    assert not resolve_steering(engine, steering).warnings
    batches.clear()
    generate_text(engine, "It is a", steering, max_tokens=2)
    assert batches[0].token_ids[:7] == model.vocabulary.encode_text("Books It is a")[:7]


@pytest.mark.parametrize("allowed_names", [["anna", "annabel"], ["小明"]])
@pytest.mark.parametrize("max_tokens", [2, 3, 4, 12])
def test_mentions_are_constrained_to_pack_names(allowed_names, max_tokens):
    codes = [CodeEntry(name="team", description="team")]
    manifest = Manifest(method="none", codes=codes, names=allowed_names)
    with store.write_pack_atomically("team") as pack_directory:
        store.write_manifest(pack_directory, manifest)
    engine = FakeModel({"Thanks to @annika and @bob.": 1, "Thanks to @小红 now": 0.5}).engine
    params = DecodingParams(method="greedy")
    assert "@annika" in generate_text(engine, "Thanks to", SteeringParams(), decoding_params=params)

    steering = create_steering(pack="team")
    text = generate_text(engine, "Thanks to", steering, max_tokens, decoding_params=params)
    mentioned_names = re.findall(r"@([\w-]*)", text)
    assert set(mentioned_names) <= set(allowed_names)
    if max_tokens == 12:
        assert mentioned_names
