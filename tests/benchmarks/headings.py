"""Scores drafts from held-out story titles, with and without inverse prompting.

    python -m tests.benchmarks.headings DATA MODEL PACK... [--titles N] [--tuning]

The pack `none` is the untuned prompt. Train the packs on the rows that `drafting_data` writes.
Relevance is the cosine similarity of title and draft, under an encoder that Penline does not use.
"""

import argparse
import functools
import math
import operator
import statistics
import time

import torch
from transformers import AutoModel, AutoTokenizer

from penline_models.api import CursorContext, DraftRequest
from tests.benchmarks import common, scores
from tests.benchmarks.drafting_data import split_dataset

ENCODER_NAME = "sentence-transformers/all-MiniLM-L6-v2"
TUNING_INVERSE_WEIGHTS = (0.1, 0.3, 3)
PRINTED_DRAFT_COUNT = 3


@torch.inference_mode()
def compute_embeddings(texts):
    """Return the mean-pooled, normalized embeddings [texts, hidden size]."""
    inputs = AutoTokenizer.from_pretrained(ENCODER_NAME)(texts, padding=True, return_tensors="pt")
    hidden_states = AutoModel.from_pretrained(ENCODER_NAME)(**inputs).last_hidden_state
    masked_states = hidden_states * inputs["attention_mask"][..., None]
    return torch.nn.functional.normalize(masked_states.sum(1))


def compute_weighted_score(inverse_weight, candidate):
    return candidate.forward_log_probability + inverse_weight * candidate.inverse_log_probability


def print_metrics(label, titles, references, drafts):
    similarities = (compute_embeddings(titles) * compute_embeddings(drafts)).sum(1)
    standard_error = similarities.std() / math.sqrt(len(drafts))
    mean_word_count = statistics.fmean(len(draft.split()) for draft in drafts)
    columns = [f"{label:28}"]
    for order in (1, 2):
        columns.append(f"BLEU-{order} {scores.compute_bleu(references, drafts, order):.1f}")
    for order in (1, 4):
        columns.append(f"Distinct-{order} {scores.compute_distinct_n(drafts, order):.1f}")
    columns.append(f"relevance {similarities.mean():.3f} ± {standard_error:.3f}")
    columns.append(f"words {mean_word_count:.0f}")
    print(*columns, flush=True)


def generate_candidate_lists(engine, pack_name, titles):
    """Return the draft candidates for each of `titles`, whose index is the random seed."""
    pack = "" if pack_name == common.NO_PACK else pack_name
    candidate_lists = []
    for seed, title in enumerate(titles):
        request = DraftRequest(context=CursorContext(before=""), title=title, seed=seed, pack=pack)
        candidate_lists.append(engine.create_drafter(request).generate_candidates())
    return candidate_lists


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory")
    parser.add_argument("model")
    parser.add_argument("packs", nargs="+")
    parser.add_argument("--titles", dest="title_count", type=int, default=50)
    parser.add_argument(
        "--tuning", action="store_true", help="use the validation titles, and sweep the weight"
    )
    options = parser.parse_args()

    _, examples = split_dataset(options.data_directory, "stories")
    score_functions = {
        "inverse": operator.attrgetter("score"),
        "no inverse": operator.attrgetter("forward_log_probability"),
    }
    if options.tuning:
        examples.reverse()
        for weight in TUNING_INVERSE_WEIGHTS:
            score_functions[f"weight {weight}"] = functools.partial(compute_weighted_score, weight)
    examples = examples[: options.title_count]
    titles = [title for (title,), _ in examples]
    references = [reference_texts for _, reference_texts in examples]

    for pack_name in options.packs:
        model_name = common.find_fine_tuned_model(pack_name) or options.model
        engine = common.create_engine(common.load_model(model_name))
        start_time = time.perf_counter()
        candidate_lists = generate_candidate_lists(engine, pack_name, titles)
        print(f"{pack_name}: {(time.perf_counter() - start_time) / len(titles):.1f} s per title")
        drafts_by_ranking = {}
        for ranking_name, compute_score in score_functions.items():
            drafts = [max(candidates, key=compute_score).text for candidates in candidate_lists]
            print_metrics(f"{pack_name}, {ranking_name}", titles, references, drafts)
            drafts_by_ranking[ranking_name] = drafts
        sample_drafts = drafts_by_ranking["inverse"][:PRINTED_DRAFT_COUNT]
        for title, draft in zip(titles, sample_drafts, strict=False):
            print(f"  {title}: {draft}")


if __name__ == "__main__":
    main()
