"""Corpus-level text metrics, from 0 to 100. Each row has a source `text` and its `references`."""

import math
import random
import re
import statistics
from collections import Counter

NGRAM_ORDERS = (1, 2, 3, 4)
TOKEN_PATTERN = re.compile(r"\w+(?=n't)|n't|'\w+|\w+(?:[-.,]\d+|-\w+)*|\S")
GLEU_SAMPLE_COUNT = 200
BLEU_MIN_MATCH_COUNT = 0.1
"""This smoothing keeps BLEU positive when an n-gram order has no matches."""


def tokenize_text(text):
    return TOKEN_PATTERN.findall(text)


def count_ngrams(tokens, order):
    shifted_tokens = [tokens[shift:] for shift in range(order)]
    return Counter(zip(*shifted_tokens, strict=False))


def compute_brevity_penalty(output_length, reference_length):
    return math.exp(min(1 - reference_length / output_length, 0))


def compute_gleu_counts(source, output, reference):
    """Return the sufficient statistics of GLEU for one sentence and one of its references."""
    source_tokens = tokenize_text(source)
    output_tokens = tokenize_text(output)
    reference_tokens = tokenize_text(reference)
    counts = Counter(output_length=len(output_tokens), reference_length=len(reference_tokens))
    for order in NGRAM_ORDERS:
        output_ngrams = count_ngrams(output_tokens, order)
        reference_ngrams = count_ngrams(reference_tokens, order)
        source_only_ngrams = count_ngrams(source_tokens, order)
        for ngram in reference_ngrams:
            source_only_ngrams.pop(ngram, None)
        match_count = (output_ngrams & reference_ngrams).total()
        penalty_count = (output_ngrams & source_only_ngrams).total()
        counts["matches", order] = max(match_count - penalty_count, 0)
        counts["ngrams", order] = output_ngrams.total()
    return counts


def compute_gleu(rows, outputs):
    """Return GLEU (Napoles et al. 2016): BLEU with a penalty for uncorrected source n-grams.

    The result is the mean of `GLEU_SAMPLE_COUNT` scores, each with one random reference per row.
    """
    counts_by_row = [
        [compute_gleu_counts(row["text"], output, reference) for reference in row["references"]]
        for row, output in zip(rows, outputs, strict=True)
    ]
    rng = random.Random(0)
    sample_scores = []
    for _ in range(GLEU_SAMPLE_COUNT):
        totals = Counter()
        for counts_by_reference in counts_by_row:
            totals.update(rng.choice(counts_by_reference))
        precisions = [totals["matches", order] / totals["ngrams", order] for order in NGRAM_ORDERS]
        penalty = compute_brevity_penalty(totals["output_length"], totals["reference_length"])
        sample_scores.append(penalty * statistics.geometric_mean(precisions))
    return 100 * statistics.fmean(sample_scores)


def compute_sari_operations(source_tokens, output_tokens, tokenized_references, order):
    """Return the `(actual, expected)` n-gram counts of the add, keep and delete operations."""
    source_ngrams = Counter()
    output_ngrams = Counter()
    reference_ngrams = Counter()
    # The source and the output are counted once per reference, so that all have the same scale.
    for reference_tokens in tokenized_references:
        source_ngrams += count_ngrams(source_tokens, order)
        output_ngrams += count_ngrams(output_tokens, order)
        reference_ngrams += count_ngrams(reference_tokens, order)
    actual_additions = Counter(output_ngrams.keys() - source_ngrams.keys())
    expected_additions = Counter(reference_ngrams.keys() - source_ngrams.keys())
    return {
        "add": (actual_additions, expected_additions),
        "keep": (source_ngrams & output_ngrams, source_ngrams & reference_ngrams),
        "delete": (source_ngrams - output_ngrams, source_ngrams - reference_ngrams),
    }


def compute_sari(rows, outputs):
    """Return case-insensitive SARI (Xu et al. 2016): the mean F1 of each operation and order."""
    match_counts = Counter()
    total_counts = Counter()
    for row, output in zip(rows, outputs, strict=True):
        source_tokens = tokenize_text(row["text"].lower())
        output_tokens = tokenize_text(output.lower())
        references = [tokenize_text(reference.lower()) for reference in row["references"]]
        for order in NGRAM_ORDERS:
            operations = compute_sari_operations(source_tokens, output_tokens, references, order)
            for operation, (actual, expected) in operations.items():
                match_counts[operation, order] += (actual & expected).total()
                total_counts[operation, order] += actual.total() + expected.total()
    f1_scores = [2 * match_counts[key] / max(total, 1) for key, total in total_counts.items()]
    return 100 * statistics.fmean(f1_scores)


def find_closest_length(tokenized_references, output_length):
    """Return the reference length closest to `output_length`, or the shorter one in a tie."""
    reference_lengths = sorted(map(len, tokenized_references))
    return min(reference_lengths, key=lambda length: abs(length - output_length))


def compute_bleu(reference_lists, outputs, max_order=4):
    """Return case-insensitive BLEU (Papineni et al. 2002). Each output has a list of references."""
    orders = NGRAM_ORDERS[:max_order]
    match_counts = Counter()
    ngram_counts = Counter()
    output_length = 0
    reference_length = 0
    for references, output in zip(reference_lists, outputs, strict=True):
        output_tokens = tokenize_text(output.lower())
        tokenized_references = [tokenize_text(reference.lower()) for reference in references]
        output_length += len(output_tokens)
        reference_length += find_closest_length(tokenized_references, len(output_tokens))
        for order in orders:
            max_reference_counts = Counter()
            for reference_tokens in tokenized_references:
                max_reference_counts |= count_ngrams(reference_tokens, order)
            output_ngrams = count_ngrams(output_tokens, order)
            match_counts[order] += (output_ngrams & max_reference_counts).total()
            ngram_counts[order] += output_ngrams.total()
    precision = statistics.geometric_mean(
        max(match_counts[order], BLEU_MIN_MATCH_COUNT) / ngram_counts[order] for order in orders
    )
    return 100 * compute_brevity_penalty(output_length, reference_length) * precision


def compute_distinct_n(outputs, order):
    """Return the percentage of distinct n-grams across all `outputs`, ignoring case."""
    ngram_counts = Counter()
    for output in outputs:
        ngram_counts.update(count_ngrams(tokenize_text(output.lower()), order))
    return 100 * len(ngram_counts) / ngram_counts.total()
