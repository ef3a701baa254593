"""Compares accuracy, latency and memory on CUDA with transformers on the same GPU.

    python -m tests.benchmarks.gpu [--compiled] [--old PYTHON] MODEL_DIRECTORY FILE...

Pass at least four files. The first 512 tokens of each are a prompt. `--compiled` adds transformers
with a static cache and torch.compile. `--old` adds its contrastive search, in the legacy
interpreter that the `contrastive` benchmark describes.
"""

import argparse
import functools
import gc
import statistics
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from penline_models.engine.forward_batch import ForwardBatch
from tests.benchmarks import common, contrastive
from tests.benchmarks.contrastive import NEW_TOKENS, PROMPT_TOKENS
from tests.models import engine_helpers

SAMPLING_TOP_K = 40
TOP_K_BY_METHOD = {"sample": SAMPLING_TOP_K, "contrastive": contrastive.TOP_K}
INITIAL_CHARACTERS = 5000
KEYSTROKES_PER_FILE = 30
KEYSTROKE_INTERVAL_SECONDS = 0.1


class TimestampStreamer:
    """A transformers streamer that records when it receives the prompt and each new token."""

    def __init__(self):
        self.timestamps = []

    def put(self, token_ids):
        self.timestamps.append(time.perf_counter())

    def end(self):
        pass


def compute_kl_divergence(expected_logits, actual_logits):
    expected_probabilities = expected_logits.float().softmax(1).cpu().numpy()
    actual_probabilities = actual_logits.float().softmax(1).cpu().numpy()
    return engine_helpers.compute_mean_kl(expected_probabilities, actual_probabilities)


def load_transformers_model(model_directory, dtype):
    return AutoModelForCausalLM.from_pretrained(model_directory, dtype=dtype, device_map="auto")


def compute_transformers_logits(model, encoded_prompts):
    """Return the logits [tokens, vocabulary] of each prompt."""
    return [
        model(torch.tensor([token_ids], device=model.device)).logits[0]
        for token_ids in encoded_prompts
    ]


def record_transformers_timestamps(model, token_ids, **generation_options):
    """Return the time at which generation starts, followed by the arrival time of each token."""
    streamer = TimestampStreamer()
    model.generate(
        torch.tensor([token_ids], device=model.device),
        do_sample=True,
        top_k=SAMPLING_TOP_K,
        min_new_tokens=NEW_TOKENS,
        max_new_tokens=NEW_TOKENS,
        streamer=streamer,
        **generation_options,
    )
    return streamer.timestamps


def print_generation_latency(label, record_timestamps, prompts):
    """Print the median latencies over `prompts`, excluding the first, which is the warm-up."""
    first_token_latencies_ms = []
    inter_token_latencies_ms = []
    for prompt in prompts:
        start_time, *timestamps = record_timestamps(prompt)
        first_token_latencies_ms.append(1000 * (timestamps[0] - start_time))
        inter_token_latencies_ms.append(contrastive.compute_inter_token_latency_ms(timestamps))
    print(
        f"{label}: time to first token {statistics.median(first_token_latencies_ms[1:]):.1f} ms, "
        f"{statistics.median(inter_token_latencies_ms[1:]):.2f} ms per token"
    )


def print_memory_usage(label):
    """Print the reserved GPU memory, and its peak since the previous call."""
    gc.collect()
    torch.cuda.empty_cache()
    reserved_gb = torch.cuda.memory_reserved() / 1e9
    peak_gb = torch.cuda.max_memory_reserved() / 1e9
    print(f"{label}: reserved {reserved_gb:.2f} GB, peak {peak_gb:.2f} GB")
    torch.cuda.reset_peak_memory_stats()


def benchmark_engine(model_directory, texts):
    """Print Penline's latency and memory. Return the prompts' token IDs, texts and logits."""
    model = common.load_model(model_directory)
    print_memory_usage("Penline, loaded")
    encoded_prompts = [model.vocabulary.encode_text(text)[:PROMPT_TOKENS] for text in texts]
    prompts = [common.truncate_text(model, text, PROMPT_TOKENS) for text in texts]
    batches = []
    engine = common.create_engine(engine_helpers.instrument_model(model, batches.append))
    for method, top_k in TOP_K_BY_METHOD.items():
        batches.clear()
        record_timestamps = functools.partial(
            contrastive.record_token_timestamps, engine, method=method, top_k=top_k, seed=0
        )
        print_generation_latency(f"Penline, {method}", record_timestamps, prompts)
        # A value below 1 means that the output is repetitive, which favours speculative decoding.
        print(f"  forward passes per token: {len(batches) / len(prompts) / NEW_TOKENS:.2f}")
    print_memory_usage("Penline, with two KV caches")
    kv_cache = model.runner.create_cache(PROMPT_TOKENS)
    prompt_logits = []
    for token_ids in encoded_prompts:
        _, logits = kv_cache.run_batch(ForwardBatch.from_sequence(token_ids))
        prompt_logits.append(logits.cpu())
    return encoded_prompts, prompts, prompt_logits


def benchmark_typing(model_directory, texts):
    """Print the latency over LSP at ten keystrokes per second, starting with a new model host."""
    keystroke_latencies_ms = []
    invoked_latencies_ms = []
    with common.use_temporary_home():
        client = common.LspClient({"model": model_directory})

        def measure_completion_ms(inserted_text, trigger_kind=common.TRIGGER_AUTOMATIC):
            return 1000 * common.measure_seconds(client.type_text, inserted_text, trigger_kind)

        client.open_document("first.md", "Thank you for")
        print(f"LSP, cold-start latency: {measure_completion_ms(' y'):.0f} ms")
        for index, text in enumerate(texts):
            client.open_document(f"{index}.md", text[:INITIAL_CHARACTERS])
            for character in text[INITIAL_CHARACTERS : INITIAL_CHARACTERS + KEYSTROKES_PER_FILE]:
                time.sleep(KEYSTROKE_INTERVAL_SECONDS)
                keystroke_latencies_ms.append(measure_completion_ms(character))
            invoked_latencies_ms.append(measure_completion_ms("", common.TRIGGER_INVOKED))
        client.close()
    assert not client.error_messages, client.error_messages
    print(
        f"LSP, latency per keystroke: median {statistics.median(keystroke_latencies_ms):.1f}, "
        f"p90 {statistics.quantiles(keystroke_latencies_ms, n=10)[-1]:.1f}, "
        f"max {max(keystroke_latencies_ms):.0f} ms"
    )
    print(f"LSP, invoked completion: median {statistics.median(invoked_latencies_ms):.0f} ms")


@torch.inference_mode()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_directory")
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--compiled", action="store_true")
    parser.add_argument("--old", dest="legacy_python", metavar="PYTHON")
    options = parser.parse_args()
    model_directory = options.model_directory
    texts = [path.read_text(encoding="utf-8") for path in options.files]

    benchmark_typing(model_directory, texts)
    encoded_prompts, prompts, penline_logits = benchmark_engine(model_directory, texts)
    print_memory_usage("Penline, unloaded")

    baseline_model = load_transformers_model(model_directory, torch.bfloat16)
    record_timestamps = functools.partial(record_transformers_timestamps, baseline_model)
    print_generation_latency("transformers", record_timestamps, encoded_prompts)
    print_memory_usage("transformers")

    expected_logits = compute_transformers_logits(
        load_transformers_model(model_directory, torch.float32), encoded_prompts
    )
    baseline_logits = compute_transformers_logits(baseline_model, encoded_prompts)
    for label, logits in {"Penline": penline_logits, "transformers": baseline_logits}.items():
        divergences = map(compute_kl_divergence, expected_logits, logits, strict=True)
        print(f"{label}: mean KL divergence from float32 {statistics.fmean(divergences):.4f}")

    if options.legacy_python:
        _, *latencies_ms = contrastive.measure_in_subprocess(
            options.legacy_python, model_directory, prompts, "cuda"
        )
        print(f"transformers, contrastive: {statistics.median(latencies_ms):.2f} ms per token")
    if options.compiled:
        record_timestamps = functools.partial(record_timestamps, cache_implementation="static")
        print_generation_latency("transformers, compiled", record_timestamps, encoded_prompts)


if __name__ == "__main__":
    main()
