"""The output of the inference engine with a pretrained chat model, at the default precision."""

import re

import pytest

from tests.models.completion.completion_helpers import generate_continuation, generate_suggestion


@pytest.fixture(scope="module")
def engine(load_model, get_hub_model_directory, real_model_name, create_engine):
    return create_engine(load_model(get_hub_model_directory(real_model_name), precision="auto"))


def generate_ghost_text(engine, marked_text):
    return generate_suggestion(engine, marked_text, low_latency=False)


def generate_sentence(engine, marked_text):
    return generate_continuation(engine, marked_text, extent="sentence", max_tokens=24)


@pytest.mark.parametrize(
    ("marked_text", "expected_prefix"),
    [
        ("If you have any questions, please do not hes‸", "itate"),
        ("She moved to the United States of‸", " America"),
        ("She moved to the United States of ‸", "America"),
        ("She moved to the United States of Am‸", "erica"),
        ("Спасибо за письмо. Спасибо за книгу. Спасибо за чай. Спас‸", "ибо"),
        ("我们使用语言模型。他们使用语言模型。你们使用语‸", "言模型"),
    ],
)
def test_ghost_text_and_continuation_complete_same_word(engine, marked_text, expected_prefix):
    assert generate_ghost_text(engine, marked_text).startswith(expected_prefix)
    assert generate_sentence(engine, marked_text).startswith(expected_prefix)


def test_contrastive_search_completes_partial_word(engine):
    assert re.match(r"(sistent|clusive)\b", generate_sentence(engine, "The results were incon‸"))


def test_ghost_text_infills_missing_word(engine):
    assert generate_ghost_text(engine, "Thank you for taking the ‸ to read this report.") == "time"


def test_chat_model_continues_question_without_answering(engine):
    assert generate_sentence(engine, "Why does the build fail on ‸").endswith("?")


@pytest.mark.parametrize(
    ("marked_text", "expected_prefix"), [("Thank ‸", "you"), ("Once up‸", "on")]
)
def test_ghost_text_predicts_second_word_of_document(engine, marked_text, expected_prefix):
    assert generate_ghost_text(engine, marked_text).startswith(expected_prefix)
