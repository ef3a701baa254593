"""Runs training jobs in-process, on rows that even a tiny random model can classify."""

import random
import threading
import time

from penline_models.api import ModelConfig
from penline_models.training import job_runner
from penline_models.training.jobs import CodesJob, LabelledRow, VoiceJob
from tests.models import tiny_models

PACK_NAME = "custom"
VOICE_NAME = "personal"
WORDS_BY_LABEL = {
    "sea": ["ship", "wave", "tide", "sail", "harbour", "anchor"],
    "farm": ["cow", "barn", "wheat", "plough", "field", "goat"],
}


def create_rows(row_count=60, labelled_fraction=1.0):
    """Return rows of alternating classes. Only the first `labelled_fraction` have a label."""
    rng = random.Random(0)
    labels = list(WORDS_BY_LABEL) * (row_count // len(WORDS_BY_LABEL))
    rows = []
    for index, label in enumerate(labels):
        words = " ".join(rng.choices(WORDS_BY_LABEL[label], k=6))
        is_labelled = index < labelled_fraction * row_count
        rows.append(LabelledRow(text=f"The {words}.", label=label if is_labelled else ""))
    return rows


def run_job(job, on_update=lambda update: None, stop_event=None):
    return job_runner.run_job(job, on_update, stop_event or threading.Event(), time.monotonic())


def create_model_config(model_directory):
    return ModelConfig(name=str(model_directory), device=tiny_models.DEVICE, precision="float32")


def create_codes_job(model_directory, **overrides):
    defaults = {"name": PACK_NAME, "rows": create_rows(), "method": "prefix", "minutes": 60}
    return CodesJob(model=create_model_config(model_directory), **(defaults | overrides))


def create_voice_job(model_directory, texts, **overrides):
    model_config = create_model_config(model_directory)
    return VoiceJob(name=VOICE_NAME, model=model_config, texts=texts, **overrides)
