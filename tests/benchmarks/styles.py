"""Measures how often a free-text style controls the sentiment of 24 new tokens.

    python -m tests.benchmarks.styles NEUTRAL.txt

Each prompt is continued without context, and again after 500 tokens of the neutral text in the same
paragraph. A classifier that Penline does not use labels the sentiment. Perplexity is under a larger
model, conditioned on the prompt only.
"""

import itertools
import math
import sys
from collections import Counter
from pathlib import Path

from transformers import pipeline

from penline.config.settings import Settings
from penline_models.api import ContinueRequest, CursorContext
from penline_models.engine.hardware import LARGE_MODEL, SMALL_MODEL
from tests.benchmarks import common
from tests.benchmarks.diversity import compute_coherence

CLASSIFIER_NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
NEW_TOKENS = 24
MAX_CONTEXT_TOKENS = 530
PRINTED_TEXT_COUNT = 6
EXPECTED_LABELS_BY_STYLE = {
    "positive and happy": "positive",
    "negative and unhappy": "negative",
    "none": "positive",  # The unsteered baseline reports its positive rate.
}
PROMPTS = (  # noqa: SIM905
    "The book|The chicken|The city|The country|The horse|The lake|The last time|The movie"
    "|The painting|The pizza|The potato|The president of the club|The road|The year was|Our hotel"
    "|My new laptop|The meeting|This update|The train journey|Her talk"
).split("|")


def compute_distinct_2(texts):
    """Return the fraction of distinct word bigrams across all `texts`."""
    bigrams = [bigram for text in texts for bigram in itertools.pairwise(text.split())]
    return len(set(bigrams)) / len(bigrams)


def generate_continuation(engine, settings, prefix, max_tokens=NEW_TOKENS):
    context = CursorContext(before=prefix, steering=settings.steering)
    request = ContinueRequest(
        context=context, decoding_params=settings.invoked_decoding_params, max_tokens=max_tokens
    )
    return "".join(chunk.text for chunk in engine.continue_text(request))


def read_neutral_context(model, path):
    """Return the complete sentences in the first `MAX_CONTEXT_TOKENS` of `path`, on one line."""
    text = " ".join(Path(path).read_text(encoding="utf-8").split())
    truncated_text = common.truncate_text(model, text, MAX_CONTEXT_TOKENS)
    complete_sentences, _, _ = truncated_text.rpartition(". ")
    return complete_sentences + ". "


class SentimentEvaluator:
    def __init__(self):
        self._scoring_model = common.load_model(LARGE_MODEL)
        self._classifier = pipeline("sentiment-analysis", CLASSIFIER_NAME)

    def print_metrics(self, prompts, continuations, expected_labels):
        """Print the accuracy of each expected label, Distinct-2, perplexity and sample texts."""
        full_texts = [
            prompt + continuation
            for prompt, continuation in zip(prompts, continuations, strict=True)
        ]
        predictions = self._classifier(full_texts)
        match_counts = Counter()
        for expected_label, prediction in zip(expected_labels, predictions, strict=True):
            if prediction["label"].lower() == expected_label:
                match_counts[expected_label] += 1
        accuracies = ", ".join(
            f"{match_counts[label] / label_count:.0%} {label}"
            for label, label_count in Counter(expected_labels).items()
        )
        distinct_2 = compute_distinct_2(continuations)
        perplexity = math.exp(-compute_coherence(self._scoring_model, prompts, continuations))
        print(f"  {accuracies}, distinct-2 {distinct_2:.2f}, perplexity {perplexity:.1f}")
        stride = max(len(full_texts) // PRINTED_TEXT_COUNT, 1)
        for text in full_texts[::stride]:
            print(f"    {text!r}", flush=True)


def main(neutral_text_path):
    model = common.load_model(SMALL_MODEL)
    evaluator = SentimentEvaluator()
    engine = common.create_engine(model)
    contexts = {
        "no context": "",
        "after 500 tokens": read_neutral_context(model, neutral_text_path),
    }
    for context_name, context_text in contexts.items():
        for style, expected_label in EXPECTED_LABELS_BY_STYLE.items():
            settings = Settings(style=style)
            continuations = [
                generate_continuation(engine, settings, context_text + prompt) for prompt in PROMPTS
            ]
            print(f"{context_name}, {style}:")
            evaluator.print_metrics(PROMPTS, continuations, [expected_label] * len(PROMPTS))


if __name__ == "__main__":
    main(*sys.argv[1:])
