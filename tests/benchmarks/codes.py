"""Measures how often a sentiment pack's codes control the sentiment of 24 new tokens.

    python -m tests.benchmarks.codes [--model NAME] [--deep NEUTRAL.txt] PACK[:STEER_BY]...

Train each pack first, on rows labelled `positive` and `negative`. The pack `none` is the unsteered
baseline. The metrics are those of the `styles` benchmark.
"""

import argparse
import time
from pathlib import Path

from penline.config.settings import Settings
from penline_models.engine.hardware import SMALL_MODEL
from tests.benchmarks import common, styles

WARM_UP_TOKENS = 2


def evaluate_pack(pack_argument, base_model, evaluator, context_text, prompts):
    """Print the latency and the metrics of `pack_argument`, which is `PACK[:STEER_BY]`."""
    pack_name, _, steer_by = pack_argument.partition(":")
    model_directory = common.find_fine_tuned_model(pack_name)
    model = common.load_model(model_directory) if model_directory else base_model
    engine = common.create_engine(model)
    is_baseline = pack_name == common.NO_PACK
    labels = ["positive"] if is_baseline else ["positive", "negative"]
    continuations = []
    expected_labels = []
    total_seconds = 0.0
    for label in labels:
        pack_settings = {} if is_baseline else {"pack": pack_name, "codes": label}
        settings = Settings(**pack_settings, steer_by=steer_by or "auto")
        # The first request loads the pack, so it is excluded from the timing.
        styles.generate_continuation(engine, settings, context_text + "It", WARM_UP_TOKENS)
        start_time = time.perf_counter()
        for prompt in prompts:
            continuation = styles.generate_continuation(engine, settings, context_text + prompt)
            continuations.append(continuation)
            expected_labels.append(label)
        total_seconds += time.perf_counter() - start_time
    token_count = styles.NEW_TOKENS * len(continuations)
    print(f"{pack_argument}: {1000 * total_seconds / token_count:.0f} ms per token")
    evaluator.print_metrics(prompts * len(labels), continuations, expected_labels)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packs", nargs="+")
    parser.add_argument("--model", default=SMALL_MODEL)
    parser.add_argument("--deep", dest="context_path", type=Path, help="text before each prompt")
    parser.add_argument("--openings", dest="prompts_path", type=Path, help="one prompt per line")
    parser.add_argument("--most", dest="max_prompts", type=int, help="maximum number of prompts")
    options = parser.parse_args()

    base_model = common.load_model(options.model)
    evaluator = styles.SentimentEvaluator()
    context_text = ""
    if options.context_path:
        context_text = styles.read_neutral_context(base_model, options.context_path)
    prompts = styles.PROMPTS
    if options.prompts_path:
        prompts = options.prompts_path.read_text().splitlines()
    prompts = prompts[: options.max_prompts]
    for pack_argument in options.packs:
        evaluate_pack(pack_argument, base_model, evaluator, context_text, prompts)


if __name__ == "__main__":
    main()
