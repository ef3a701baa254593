"""Measures isotropy and the diversity of contrastive search, with and without a SimCTG pack.

    python -m tests.benchmarks.isotropy MODEL PACK PROMPTS.jsonl

Each row has a `prefix`. Isotropy is 1 minus the mean cosine similarity between the hidden states
of a prefix's tokens.
"""

import dataclasses
import statistics
import sys

import torch

from penline_models.api import ContinueRequest, CursorContext, DecodingParams, SteeringParams
from penline_models.engine.forward_batch import ForwardBatch
from penline_models.training.objectives import similarities
from tests.benchmarks import common
from tests.benchmarks.diversity import compute_diversity

PROMPT_COUNT = 20
NEW_TOKENS = 96
PRINTED_TEXT_COUNT = 2
PRINTED_CHARACTERS = 200


def compute_self_similarity(model, adapter, text):
    """Return the mean cosine similarity between the hidden states of the tokens of `text`."""
    batch = ForwardBatch.from_sequence(model.vocabulary.encode_text(text))
    if adapter:
        batch = dataclasses.replace(batch, adapters=[(adapter, None)])
    with torch.inference_mode():
        hidden_states, _ = model.runner.create_cache(len(batch.token_ids)).run_batch(batch)
    token_mask = torch.ones(1, len(hidden_states), dtype=torch.bool)
    return float(similarities(hidden_states[None], token_mask).mean())


def evaluate_model(label, model_name, steering, prefixes):
    model = common.load_model(model_name)
    engine = common.create_engine(model)
    self_similarities = []
    continuations = []
    for prefix in prefixes:
        context = CursorContext(before=prefix, steering=steering)
        adapter = engine.steering_resolver.resolve_steering(context).branch_config.adapter
        self_similarities.append(compute_self_similarity(model, adapter, prefix))
        request = ContinueRequest(
            context=context, decoding_params=DecodingParams(), max_tokens=NEW_TOKENS, is_raw=True
        )
        continuations.append("".join(chunk.text for chunk in engine.continue_text(request)))
    isotropy = 1 - statistics.fmean(self_similarities)
    print(f"{label}: isotropy {isotropy:.2f}, diversity {compute_diversity(continuations):.1f}")
    for continuation in continuations[:PRINTED_TEXT_COUNT]:
        print(f"  {continuation[:PRINTED_CHARACTERS]!r}", flush=True)


def main(model_name, pack_name, prompts_path):
    prefixes = [row["prefix"] for row in common.read_jsonl(prompts_path)[:PROMPT_COUNT]]
    evaluate_model(model_name, model_name, SteeringParams(), prefixes)
    pack_model_name = common.find_fine_tuned_model(pack_name) or model_name
    evaluate_model(pack_name, pack_model_name, SteeringParams(pack=pack_name), prefixes)


if __name__ == "__main__":
    main(*sys.argv[1:])
