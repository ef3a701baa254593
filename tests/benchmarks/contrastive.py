"""Compares contrastive search's latency per token with the last transformers release that has it.

    python -m venv OLD && OLD/bin/pip install torch transformers==4.55.4
    python -m tests.benchmarks.contrastive OLD/bin/python FILE...

The first 512 tokens of each file are continued with k = 4 and alpha = 0.6. Prefill is not timed.
"""

# The legacy interpreter also runs this file, and has no Penline, so functions do their own imports.
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

MODEL_NAME = "HuggingFaceTB/SmolLM2-360M"
PROMPT_TOKENS = 512
NEW_TOKENS = 65
TOP_K = 4
ALPHA = 0.6


def compute_inter_token_latency_ms(token_timestamps):
    return 1000 * (token_timestamps[-1] - token_timestamps[0]) / (len(token_timestamps) - 1)


def measure_transformers(model_name, prompts, device):
    """Return the milliseconds per token for each of `prompts`. This needs transformers 4.55."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    model = AutoModelForCausalLM.from_pretrained(model_name, torch_dtype=dtype).to(device)
    tokenizer = AutoTokenizer.from_pretrained(model_name)
    token_timestamps = []

    def record_timestamp(token_ids, scores):
        """Act as a stopping criterion that never stops, because it runs once per token."""
        int(token_ids[0, -1])  # Reading a value synchronizes with the GPU.
        token_timestamps.append(time.perf_counter())
        return torch.tensor([False], device=device)

    latencies_ms = []
    for prompt in prompts:
        token_timestamps.clear()
        model.generate(
            **tokenizer(prompt, return_tensors="pt").to(device),
            top_k=TOP_K,
            penalty_alpha=ALPHA,
            max_new_tokens=NEW_TOKENS,
            stopping_criteria=[record_timestamp],
        )
        latencies_ms.append(compute_inter_token_latency_ms(token_timestamps))
    return latencies_ms


def measure_in_subprocess(legacy_python, model_name, prompts, device="cpu"):
    """Run `measure_transformers` in the interpreter `legacy_python`, and return its result."""
    arguments_json = json.dumps([model_name, prompts, device]).encode()
    output = subprocess.check_output([legacy_python, "-P", __file__], input=arguments_json)
    return json.loads(output)


def record_token_timestamps(engine, prompt, **decoding_options):
    """Return the time at which the request starts, followed by the arrival time of each token."""
    from penline_models.api import ContinueRequest, CursorContext, DecodingParams

    request = ContinueRequest(
        context=CursorContext(before=prompt),
        decoding_params=DecodingParams(**decoding_options),
        max_tokens=NEW_TOKENS,
        is_raw=True,
    )
    timestamps = [time.perf_counter()]
    for chunk in engine.continue_text(request):
        timestamps += [time.perf_counter() for _ in chunk.token_ids]
    return timestamps


def main(legacy_python, *file_paths):
    from tests.benchmarks import common

    model = common.load_model(MODEL_NAME)
    penline_latencies_ms = []
    baseline_latencies_ms = []
    for path in map(Path, file_paths):
        prompt = common.truncate_text(model, path.read_text(encoding="utf-8"), PROMPT_TOKENS)
        (baseline_ms,) = measure_in_subprocess(legacy_python, MODEL_NAME, [prompt])
        _, *token_timestamps = record_token_timestamps(
            common.create_engine(model), prompt, method="contrastive", top_k=TOP_K, alpha=ALPHA
        )
        penline_ms = compute_inter_token_latency_ms(token_timestamps)
        penline_latencies_ms.append(penline_ms)
        baseline_latencies_ms.append(baseline_ms)
        print(f"{path.name}: Penline {penline_ms:.1f} ms, transformers {baseline_ms:.1f} ms")
    penline_ms = statistics.fmean(penline_latencies_ms)
    baseline_ms = statistics.fmean(baseline_latencies_ms)
    speedup = baseline_ms / penline_ms
    print(f"mean: Penline {penline_ms:.1f} ms, transformers {baseline_ms:.1f} ms, {speedup:.1f}x")


if __name__ == "__main__":
    if sys.argv[1:]:
        main(*sys.argv[1:])
    else:
        print(measure_transformers(*json.load(sys.stdin)))
