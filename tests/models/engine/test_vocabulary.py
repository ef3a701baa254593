"""Encoding, decoding and special tokens for byte-level, SentencePiece and CTRL tokenizers."""

import json

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

from penline_models.engine.llama_loader import load_llama_checkpoint
from penline_models.engine.vocabulary import (
    SpecialTokens,
    Vocabulary,
    extract_special_tokens,
    load_vocabulary_from_json,
)
from tests.models import engine_helpers, tiny_models

WORD_FRAGMENTS = ["the", "We", "x", "42", "é", "数", "🙂", "'s"]
SEPARATORS = "      \n\n\t.,:;)(-_"
CONTROL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<s>", "</s>", "<unk>"]
TEXT_FRAGMENTS = [*WORD_FRAGMENTS, *SEPARATORS, *CONTROL_TOKENS, *tiny_models.INFILL_TOKENS]
text_strategy = st.lists(st.sampled_from(TEXT_FRAGMENTS), max_size=25).map("".join)


@pytest.fixture(scope="module", params=["byte-level", "sentencepiece", "real"])
def vocabulary(
    request, get_tiny_model_directory, load_model, get_hub_model_directory, real_model_name
):
    if request.param == "real":
        model_directory = get_hub_model_directory(real_model_name)
        _, tokenizer_json, special_tokens = load_llama_checkpoint(model_directory)
        return load_vocabulary_from_json(tokenizer_json, special_tokens)
    options = {"infill": True} if request.param == "byte-level" else {"sentencepiece": True}
    return load_model(get_tiny_model_directory(**options)).vocabulary


@given(text=text_strategy)
def test_text_round_trips_without_control_tokens(vocabulary, text):
    token_ids = vocabulary.encode_continuation(text)
    assert vocabulary.decode_tokens(token_ids).decode() == text
    control_ids = set(vocabulary.special_tokens.control_ids)
    assert control_ids.isdisjoint(token_ids + vocabulary.encode_text(text))


@given(text=text_strategy)
def test_encode_window_matches_encode_text(vocabulary, text):
    assert vocabulary.encode_window(text) == vocabulary.encode_text(text)


def test_encode_window_matches_encode_text_for_long_document(vocabulary):
    text = tiny_models.SAMPLE_TEXT
    assert vocabulary.encode_window(text) == vocabulary.encode_text(text)


@pytest.mark.parametrize("prefix", [b"th", b" t", b"\xe6", b"", b"<|"])
def test_prefix_search_matches_linear_scan(vocabulary, prefix):
    expected_ids = {
        token_id
        for token_id, token_bytes in enumerate(vocabulary.token_bytes)
        if token_bytes and token_bytes.startswith(prefix)
    }
    assert set(vocabulary.find_tokens_with_prefix(prefix).tolist()) == expected_ids


def test_sentencepiece_prefix_space_is_omitted_in_continuations(
    get_tiny_model_directory, load_model
):
    vocabulary = load_model(get_tiny_model_directory(sentencepiece=True)).vocabulary
    assert vocabulary.special_tokens.start_ids == [1]
    assert vocabulary.special_tokens.end_ids == [2]
    assert vocabulary.decode_tokens(vocabulary.encode_text("We moved")) == b" We moved"
    assert vocabulary.decode_tokens(vocabulary.encode_continuation("We moved")) == b"We moved"


def test_infill_tokens_without_special_flag_are_detected_and_encoded_as_text(tmp_path, load_model):
    model_directory = tiny_models.build_tiny_model(tmp_path, infill=True)
    text = f"Last spring we moved {tiny_models.INFILL_TOKENS[0]} forty years of survey records"
    expected_ids = load_model(model_directory).vocabulary.encode_text(text)
    tokenizer_file = model_directory / "tokenizer.json"
    tokenizer_definition = json.loads(tokenizer_file.read_bytes())
    for infill_token in tokenizer_definition["added_tokens"][1:]:
        infill_token["special"] = False
    tokenizer_file.write_text(json.dumps(tokenizer_definition))
    vocabulary = load_model(model_directory).vocabulary
    assert vocabulary.special_tokens.infill_ids == [1, 2, 3]
    assert vocabulary.encode_text(text) == expected_ids


def test_ctrl_tokenization_is_preserved_around_unknown_character(
    get_tiny_model_directory, load_model
):
    model_directory = get_tiny_model_directory("ctrl")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_directory)
    assert type(tokenizer) is transformers.CTRLTokenizer
    assert not tokenizer.is_fast
    vocabulary = load_model(model_directory).vocabulary
    assert vocabulary.decode_tokens(vocabulary.encode_text("we moved it")) == b"we moved it "
    assert vocabulary.encode_text("we moved ☃ to it") == tokenizer.encode("we moved ☃ to it")


def test_text_round_trips_when_tokenizer_always_matches_control_tokens():
    def tokenize_text(text):
        return list(text.replace("<s>", "\0").encode())

    ascii_tokens = [bytes([byte]) for byte in range(1, 128)]
    special_tokens = SpecialTokens(
        control_ids=[0],
        start_ids=[],
        end_ids=[],
        empty_document_id=0,
        infill_ids=[],
        vocabulary_size=128,
    )
    vocabulary = Vocabulary(tokenize_text, [b"<s>", *ascii_tokens], special_tokens)
    text = "a <s><s> b" * 2000
    assert vocabulary.decode_tokens(vocabulary.encode_text(text)).decode() == text


def test_llama_loader_special_tokens_match_transformers(
    get_tiny_model_directory, get_hub_model_directory, real_model_name
):
    model_directories = [
        get_tiny_model_directory(infill=True),
        get_hub_model_directory(real_model_name),
    ]
    for model_directory in model_directories:
        tokenizer = transformers.AutoTokenizer.from_pretrained(model_directory)
        reference_model = engine_helpers.load_reference_model(model_directory)
        _, _, special_tokens = load_llama_checkpoint(model_directory)
        assert special_tokens == extract_special_tokens(tokenizer, reference_model)


def test_padding_tokens_of_output_layer_have_empty_bytes(get_tiny_model_directory, load_model):
    vocabulary = load_model(get_tiny_model_directory(vocab_size=704)).vocabulary
    assert len(vocabulary.token_bytes) == 704
    assert not any(vocabulary.token_bytes[640:])
