"""Runs the real host with slow forward passes, a mock battery sensor and an event log."""

import json
import time
from types import SimpleNamespace

import psutil

from penline_models import paths
from penline_models.engine import model_loader
from penline_models.engine.vocabulary import Vocabulary
from penline_models.host.__main__ import main
from penline_models.inference.engine import InferenceEngine
from tests.models import engine_helpers

FORWARD_PASS_DELAY_SECONDS = 0.01


def record_event(**event):
    with paths.get_config_file().with_name("events.jsonl").open("a") as event_log:
        print(json.dumps(event), file=event_log)


def on_forward_pass(batch):
    record_event(token_count=len(batch.token_ids))
    time.sleep(FORWARD_PASS_DELAY_SECONDS)


def load_instrumented_model(*args, original_function=model_loader.load_model):
    record_event(model_loaded=True)
    return engine_helpers.instrument_model(original_function(*args), on_forward_pass)


def prepare_context(self, request, look_ahead, original_method=InferenceEngine.prepare_context):
    record_event(prefill={"document_key": request.context.document_key, "look_ahead": look_ahead})
    original_method(self, request, look_ahead)


def encode_text(self, text, original_method=Vocabulary.encode_text):
    if "fail here" in text:
        raise ValueError(text)  # Library errors often quote their input.
    return original_method(self, text)


if __name__ == "__main__":
    model_loader.load_model = load_instrumented_model
    InferenceEngine.prepare_context = prepare_context
    Vocabulary.encode_text = encode_text
    psutil.sensors_battery = lambda: SimpleNamespace(power_plugged=False)
    main()
