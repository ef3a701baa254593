"""Measures the mean KL divergence of the default precision from transformers in float32.

    python -m tests.benchmarks.precision FILE...

The first 512 tokens of each file are compared.
"""

import statistics
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from penline_models.engine.hardware import SMALL_MODEL
from tests.benchmarks import common

PROMPT_TOKENS = 512


@torch.inference_mode()
def main():
    model = common.load_model(SMALL_MODEL)
    reference_model = AutoModelForCausalLM.from_pretrained(SMALL_MODEL, dtype=torch.float32)
    divergences = []
    for path in map(Path, sys.argv[1:]):
        token_ids = model.vocabulary.encode_text(path.read_text(encoding="utf-8"))[:PROMPT_TOKENS]
        expected_log_probs = reference_model(torch.tensor([token_ids])).logits[0].log_softmax(1)
        actual_log_probs = common.compute_logits(model, token_ids).float().cpu().log_softmax(1)
        log_ratios = expected_log_probs - actual_log_probs
        divergence = float((expected_log_probs.exp() * log_ratios).sum(1).mean())
        divergences.append(divergence)
        print(f"{path.name}: {divergence:.4f}")
    print(f"mean for {model.precision}: {statistics.fmean(divergences):.4f}")


if __name__ == "__main__":
    main()
