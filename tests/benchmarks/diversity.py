"""Measures the diversity and coherence (Su et al. 2022) of each decoding method's continuations.

    python -m tests.benchmarks.diversity PROMPTS.jsonl [DECODER...]

Each row has a `prefix` and its human-written `reference`. DECODER is `DecodingParams` as JSON.
Diversity is the product of the fractions of distinct word 2-, 3- and 4-grams. Coherence is the mean
log-probability under a larger model.
"""

import math
import statistics
import sys

import torch

from penline_models.api import ContinueRequest, CursorContext, DecodingParams
from penline_models.engine.hardware import LARGE_MODEL, SMALL_MODEL
from tests.benchmarks import common, scores

PROMPT_COUNT = 50
NEW_TOKENS = 128
NGRAM_ORDERS = (2, 3, 4)
DEFAULT_DECODING_CONFIGS = [
    '{"method": "greedy"}',
    '{"method": "sample", "top_p": 0.9, "seed": 0}',
    '{"method": "contrastive"}',
]


def compute_diversity(texts):
    """Return the diversity from 0 to 100. An n-gram is a duplicate only within the same text."""
    distinct_fractions = []
    for order in NGRAM_ORDERS:
        counts_by_text = [scores.count_ngrams(text.split(), order) for text in texts]
        distinct_count = sum(len(ngram_counts) for ngram_counts in counts_by_text)
        total_count = sum(ngram_counts.total() for ngram_counts in counts_by_text)
        distinct_fractions.append(distinct_count / total_count)
    return 100 * math.prod(distinct_fractions)


@torch.inference_mode()
def compute_coherence(scoring_model, prefixes, continuations):
    """Return the log-probability per token of `continuations`, averaged over the non-empty ones."""
    mean_log_probabilities = []
    for prefix, continuation in zip(prefixes, continuations, strict=True):
        prefix_length = len(scoring_model.vocabulary.encode_text(prefix))
        token_ids = scoring_model.vocabulary.encode_text(prefix + continuation)
        if len(token_ids) <= prefix_length:
            continue
        log_probabilities = common.compute_logits(scoring_model, token_ids).float().log_softmax(1)
        row_indices = range(prefix_length - 1, len(token_ids) - 1)
        target_log_probabilities = log_probabilities[row_indices, token_ids[prefix_length:]]
        mean_log_probabilities.append(float(target_log_probabilities.mean()))
    return statistics.fmean(mean_log_probabilities)


def generate_continuation(engine, prefix, decoding_params):
    request = ContinueRequest(
        context=CursorContext(before=prefix), decoding_params=decoding_params, max_tokens=NEW_TOKENS
    )
    return "".join(chunk.text for chunk in engine.continue_text(request))


def print_metrics(label, scoring_model, prefixes, continuations):
    diversity = compute_diversity(continuations)
    coherence = compute_coherence(scoring_model, prefixes, continuations)
    print(f"{label}: diversity {diversity:.1f}, coherence {coherence:.2f}", flush=True)


def main(prompts_path, *decoding_configs):
    rows = common.read_jsonl(prompts_path)[:PROMPT_COUNT]
    prefixes = [row["prefix"] for row in rows]
    engine = common.create_engine(common.load_model(SMALL_MODEL))
    scoring_model = common.load_model(LARGE_MODEL)

    references = [common.truncate_text(scoring_model, row["reference"], NEW_TOKENS) for row in rows]
    print_metrics("reference", scoring_model, prefixes, references)
    for config_json in decoding_configs or DEFAULT_DECODING_CONFIGS:
        params = DecodingParams.model_validate_json(config_json)
        continuations = [generate_continuation(engine, prefix, params) for prefix in prefixes]
        print_metrics(config_json, scoring_model, prefixes, continuations)


if __name__ == "__main__":
    main(*sys.argv[1:])
