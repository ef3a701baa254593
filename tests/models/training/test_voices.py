import random
import re

import numpy as np
import pytest

from penline_models.api import CursorContext, SteeringParams, SuggestRequest
from penline_models.errors import ErrorCode, PackError
from penline_models.packs import manifest, store
from penline_models.steering.ngram_model import NGRAM_ORDERS, NgramModel
from tests.models import tiny_models
from tests.models.training_helpers import VOICE_NAME, create_voice_job, run_job

TRAINING_TEXTS = [
    f"Note {index}: on {day} we reviewed the Quillmere protocol with @odalys and found no fault.\n"
    for index, day in enumerate(["Monday", "Tuesday", "Friday", "Sunday"] * 4)
]


def get_ghost_text(engine, prefix, voice=VOICE_NAME, is_code=False):
    context = CursorContext(before=prefix, steering=SteeringParams(voice=voice), is_code=is_code)
    request = SuggestRequest(context=context, low_latency=False)
    return "".join(chunk.text for chunk in engine.suggest_text(request))


def find_successor_ids(encoded_texts, context_ids):
    """Return the sorted tokens that follow `context_ids` in `encoded_texts`, by linear search."""
    return sorted(
        token_ids[index]
        for token_ids in encoded_texts
        for index in range(len(context_ids), len(token_ids))
        if token_ids[index - len(context_ids) : index] == context_ids
    )


def expand_expert_counts(expert):
    """Return each token ID of `expert`, repeated once per occurrence."""
    token_counts = (expert.probabilities * expert.context_count).round().astype(int)
    return np.repeat(expert.token_ids, token_counts).tolist()


def test_voice_completes_private_term_until_removed(
    get_hub_model_directory, real_model_name, load_model, create_engine
):
    model_directory = get_hub_model_directory(real_model_name)
    summary_lines = run_job(create_voice_job(model_directory, TRAINING_TEXTS))
    baseline_percent, voice_percent = map(float, re.findall(r"(\S+)%", summary_lines[1]))
    assert voice_percent > baseline_percent + 20
    assert store.open_pack(VOICE_NAME).manifest.names == ["odalys"]

    engine = create_engine(load_model(model_directory))
    prefix = "Today I read about the Quillm"
    assert get_ghost_text(engine, prefix).startswith("ere")
    assert not get_ghost_text(engine, prefix, voice="").startswith("ere p")
    code_ghost_text = get_ghost_text(engine, prefix, is_code=True)
    assert code_ghost_text == get_ghost_text(engine, prefix, voice="", is_code=True)

    store.remove_pack(VOICE_NAME)
    with pytest.raises(PackError, match=f"no pack or voice named `{VOICE_NAME}`") as error_info:
        get_ghost_text(engine, prefix)
    assert error_info.value.code == ErrorCode.PACK_NOT_FOUND


def test_lora_is_stored_only_if_it_saves_more_keystrokes(get_tiny_model_directory):
    job = create_voice_job(get_tiny_model_directory(), TRAINING_TEXTS, minutes=60)

    summary_lines = run_job(job)

    has_lora = manifest.WEIGHTS_FILE in store.open_pack(VOICE_NAME).manifest.files
    expected_prefix = "Without the tuning" if has_lora else "Tuning added nothing"
    assert summary_lines[-1].startswith(expected_prefix)


def test_single_sentence_voice_skips_evaluation(get_tiny_model_directory):
    job = create_voice_job(get_tiny_model_directory(), TRAINING_TEXTS[:1])
    updates = []

    summary_lines = run_job(job, on_update=updates.append)

    assert {update.description for update in updates} == {"Loading the model"}
    assert "too little" in summary_lines[1]
    assert store.open_pack(VOICE_NAME).manifest.summary == "a voice"


def test_ngram_experts_match_brute_force_counts(get_tiny_model_directory, load_model):
    vocabulary = load_model(get_tiny_model_directory()).vocabulary
    vocabulary_size = len(vocabulary.token_bytes)
    texts = [tiny_models.SAMPLE_TEXT[:900], tiny_models.SAMPLE_TEXT[300:1200], "x"]
    encoded_texts = [vocabulary.encode_text(text) for text in texts]
    ngram_model = NgramModel(vocabulary, texts)
    rng = random.Random(0)

    for _ in range(60):
        context_end = rng.randrange(1, len(encoded_texts[0]))
        context_ids = encoded_texts[0][:context_end][-16:]
        expected_successors = [
            find_successor_ids(encoded_texts, context_ids[-order:])
            for order in NGRAM_ORDERS
            if order <= len(context_ids)
        ]
        experts = ngram_model.get_experts(context_ids[::-1])
        assert [expand_expert_counts(expert) for expert in experts] == expected_successors

        probabilities = np.full(vocabulary_size, 1 / vocabulary_size, np.float32)
        ngram_model.adjust_probabilities(context_ids[::-1], probabilities)
        assert probabilities.sum() == pytest.approx(1, abs=1e-4)
