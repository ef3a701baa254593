"""Writes a randomly initialized copy of a model, for a machine that cannot download the weights.

    python -m tests.benchmarks.random_weights SOURCE OUT

SOURCE is a directory with the model's JSON files, which define its shapes and its tokenizer. A
forward pass of the model in the directory OUT costs the same as with the trained weights.
"""

import shutil
import sys
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

LOGIT_STANDARD_DEVIATION = 4.5
"""This concentrates the probability mass on a few tokens, as in a trained model."""


@torch.no_grad()
def main(source_directory, output_directory):
    config = AutoConfig.from_pretrained(source_directory)
    torch.manual_seed(0)
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    with device:
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    mean_row_norm = model.lm_head.weight.float().norm(dim=1).mean()
    model.base_model.norm.weight *= LOGIT_STANDARD_DEVIATION / mean_row_norm
    model.save_pretrained(output_directory)
    for json_path in Path(source_directory).glob("*.json"):
        shutil.copyfile(json_path, Path(output_directory, json_path.name))


if __name__ == "__main__":
    main(*sys.argv[1:])
