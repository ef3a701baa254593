"""Measures the coverage, hallucinations, BLEU and latency of each outline drafting variant.

    python -m tests.benchmarks.outlines DATA OUT.json [--pack NAME] [--ways VARIANT...] [--tuning]

Train the pack on the rows that `drafting_data` writes. OUT.json stores the drafts for inspection,
and a variant that it already contains is not run again. An NLI model evaluates the drafts.
"""

import argparse
import json
import statistics
import time
import tomllib
from pathlib import Path

import numpy as np

from penline.markup.protected_spans import iter_protected_spans
from penline_models.api import CursorContext, DraftRequest, Passage
from penline_models.decoding.loop import decode_sequence
from penline_models.decoding.pipeline import DecodingPipeline
from penline_models.decoding.sampling import GreedySearch
from penline_models.decoding.stopping import ControlTokenCriterion, MaxTokensCriterion
from penline_models.drafting import plan_scorer, prompts
from tests.benchmarks import common, entailment, scores
from tests.benchmarks.drafting_data import split_dataset

MODEL_NAME = "HuggingFaceTB/SmolLM2-360M-Instruct"
RESTAURANT_EXAMPLE_COUNT = 30
BASE_VARIANTS = ["joined", "free", "single", "mixture", "mixture/random", "mixture/top"]
PACK_ABLATIONS = ["pack/random", "pack/top"]
"""These run on the restaurant dataset only."""
PACK_VARIANTS = ["pack", *PACK_ABLATIONS]
MAX_UNCONSTRAINED_TOKENS = 150
UNCONSTRAINED_CACHE_SLOTS = 160
TOP_ITEM_SCORE_SCALE = 1e3
"""Scaling the plan scores by this makes their softmax one-hot."""


def load_datasets(data_directory, is_tuning):
    """Return each dataset's examples, as pairs of `(title, *points)` and reference texts."""
    _, restaurant_examples = split_dataset(data_directory, "restaurants")
    start = 0 if is_tuning else RESTAURANT_EXAMPLE_COUNT
    outlines_by_split = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    everyday_outlines = outlines_by_split["tuning" if is_tuning else "held_out"]
    return {
        "restaurants": restaurant_examples[start : start + RESTAURANT_EXAMPLE_COUNT],
        "everyday": [(outline, []) for outline in everyday_outlines],
    }


def decode_unconstrained(engine, model, title, points):
    """Return the token IDs of a greedy draft from one prompt that contains all of `points`."""
    prompt_ids = prompts.encode_outline_prompt(model, title, points, "")
    tree = engine.tree_pool.acquire_tree(prompt_ids, UNCONSTRAINED_CACHE_SLOTS)
    stopping_criteria = [
        ControlTokenCriterion(model.vocabulary),
        MaxTokensCriterion(MAX_UNCONSTRAINED_TOKENS),
    ]
    pipeline = DecodingPipeline([], stopping_criteria)
    start_node = tree.root.get_descendant(prompt_ids)
    *_, final_hypothesis = decode_sequence(tree, start_node, GreedySearch(), pipeline)
    return final_hypothesis.token_ids


def create_passage(point):
    protected_ranges = [(span.start, span.end) for span in iter_protected_spans(point)]
    return Passage(text=point, protected_ranges=protected_ranges)


def create_drafter(engine, variant, pack_name, title, points):
    """Return the drafter for `variant`, which is `METHOD[/ABLATION]`."""
    method, _, ablation = variant.partition("/")
    method_options = {"pack": pack_name} if method == "pack" else {"method": method}
    request = DraftRequest(
        context=CursorContext(before=""),
        title=title,
        points=[create_passage(point) for point in points],
        **method_options,
    )
    drafter = engine.create_drafter(request)
    score_items = (
        drafter.pack.plan_network.score_items if drafter.pack else plan_scorer.score_by_likelihood
    )
    rng = np.random.default_rng(0)
    if ablation == "random":
        drafter.scorer = lambda state: np.log(rng.dirichlet(np.ones(len(state.nodes))))
    elif ablation == "top":
        drafter.scorer = lambda state: TOP_ITEM_SCORE_SCALE * score_items(state)
    return drafter


def generate_draft(engine, model, variant, pack_name, title, points):
    """Return the draft, its token count, and the seconds until its first sentence.

    The baselines do not stream, so they report 0 seconds.
    """
    start_time = time.perf_counter()
    if variant == "joined":
        return " ".join(entailment.verbalize_points(points)), 0, 0
    if variant == "free":
        token_ids = decode_unconstrained(engine, model, title, points)
        draft = model.vocabulary.decode_tokens(token_ids).decode(errors="replace")
        return draft, len(token_ids), 0
    sentences = []
    sentence_latencies = []
    for chunk in create_drafter(engine, variant, pack_name, title, points).generate_chunks():
        sentence_latencies.append(time.perf_counter() - start_time)
        sentences.append(chunk.text)
    draft = " ".join(sentences)
    return draft, len(model.vocabulary.encode_text(draft)), sentence_latencies[0]


def evaluate_variant(engine, model, variant, pack_name, examples):
    """Draft each of `examples`, and return the rows to store in the output file."""
    rows = []
    for (title, *points), references in examples:
        start_time = time.perf_counter()
        draft, token_count, first_sentence_seconds = generate_draft(
            engine, model, variant, pack_name, title, points
        )
        row = {
            "title": title,
            "points": points,
            "references": references,
            "text": draft,
            "tokens": token_count,
            "seconds": time.perf_counter() - start_time,
            "first": first_sentence_seconds,
        }
        rows.append(row)
    for row in rows:
        row.update(entailment.evaluate_draft(row["title"], row["points"], row["text"]))
    return rows


def print_metrics(label, rows):
    coverage = statistics.fmean(is_covered for row in rows for is_covered in row["covered"])
    hallucinated_rows = [row for row in rows if row["invented"]]
    copy_rate = statistics.fmean(row["copied"] for row in rows)
    references = [row["references"] for row in rows]
    drafts = [row["text"] for row in rows]
    bleu = scores.compute_bleu(references, drafts) if references[0] else 0
    total_seconds = sum(row["seconds"] for row in rows)
    token_count = sum(row["tokens"] for row in rows)
    first_sentence_latencies = [row["first"] for row in rows]
    # The maximum excludes the first draft, which prefills the few-shot examples.
    print(
        f"{label:32} coverage {coverage:.1%}, "
        f"hallucinations in {len(hallucinated_rows)} of {len(rows)}, "
        f"copy rate {copy_rate:.0%}, "
        f"BLEU {bleu:.1f}, "
        f"{1000 * total_seconds / max(token_count, 1):.0f} ms per token, "
        f"time to first sentence {statistics.median(first_sentence_latencies):.2f} s "
        f"(max {max(first_sentence_latencies[1:]):.2f} s)"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory")
    parser.add_argument("output_path", type=Path)
    parser.add_argument("--pack", default="")
    parser.add_argument("--ways", dest="variants", nargs="+")
    parser.add_argument("--tuning", action="store_true", help="use the validation outlines")
    options = parser.parse_args()

    datasets = load_datasets(options.data_directory, options.tuning)
    model = common.load_model(MODEL_NAME)
    engine = common.create_engine(model)
    output_path = options.output_path
    results = json.loads(output_path.read_text()) if output_path.exists() else {}
    default_variants = BASE_VARIANTS + PACK_VARIANTS if options.pack else BASE_VARIANTS
    for variant in options.variants or default_variants:
        for dataset_name, examples in datasets.items():
            if dataset_name == "everyday" and variant in PACK_ABLATIONS:
                continue
            label = f"{dataset_name} {variant}"
            if label not in results:
                results[label] = evaluate_variant(engine, model, variant, options.pack, examples)
                output_path.write_text(json.dumps(results, indent=1))
            print_metrics(label, results[label])


if __name__ == "__main__":
    main()
