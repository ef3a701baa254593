"""Compares the latency of `fix` on 100 words with transformers and llama.cpp on the same model.

    python -m tests.benchmarks.fixing LLAMA_SERVER INSTRUCT.gguf ROWS.jsonl

Paragraphs are concatenated from the last rows. Those with many errors use each row's `text`. Those
with few errors use one `text`, followed by `references`. The baselines get a zero-shot instruction
and decode greedily. Each engine's first paragraph is a warm-up, and is excluded from the mean.
"""

import functools
import statistics
import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.benchmarks import common
from tests.benchmarks.llama_server import LlamaServer

MODEL_NAME = "HuggingFaceTB/SmolLM2-360M-Instruct"
PARAGRAPH_COUNT = 5
MIN_PARAGRAPH_WORDS = 95
MAX_PARAGRAPH_WORDS = 105
EXTRA_OUTPUT_TOKENS = 8
"""A baseline that does not stop is truncated this many tokens beyond the paragraph's length."""


def build_paragraphs(rows, has_many_errors):
    """Return a warm-up paragraph, followed by `PARAGRAPH_COUNT` paragraphs to time."""
    paragraphs = []
    words = []
    for row in reversed(rows):
        is_first_sentence = not words
        sentence = row["text"] if has_many_errors or is_first_sentence else row["references"][0]
        sentence_words = sentence.split()
        if len(words) + len(sentence_words) <= MAX_PARAGRAPH_WORDS:
            words += sentence_words
        if len(words) >= MIN_PARAGRAPH_WORDS:
            paragraphs.append(" ".join(words))
            words = []
    return paragraphs[: PARAGRAPH_COUNT + 1]


def measure_mean_seconds(fix_paragraph, paragraphs):
    """Return the mean latency of `fix_paragraph`, excluding the first of `paragraphs`."""
    latencies = [common.measure_seconds(fix_paragraph, paragraph) for paragraph in paragraphs]
    return statistics.fmean(latencies[1:])


def main(server_executable, weights_path, rows_path):
    rows = common.read_jsonl(rows_path)
    tokenizer = AutoTokenizer.from_pretrained(MODEL_NAME)
    model = AutoModelForCausalLM.from_pretrained(MODEL_NAME, dtype="float32")
    llama_server = LlamaServer(server_executable, weights_path)

    def build_prompt(text):
        message = {"role": "user", "content": f"Correct the grammar and spelling:\n{text}"}
        return tokenizer.apply_chat_template([message], tokenize=False, add_generation_prompt=True)

    def get_max_tokens(text):
        return len(tokenizer.encode(text)) + EXTRA_OUTPUT_TOKENS

    def fix_with_llama_server(text):
        llama_server.request_completion(build_prompt(text), get_max_tokens(text))

    def fix_with_transformers(text):
        inputs = tokenizer(build_prompt(text), return_tensors="pt")
        model.generate(**inputs, do_sample=False, max_new_tokens=get_max_tokens(text))

    baselines = {"llama-server": fix_with_llama_server, "transformers": fix_with_transformers}
    with common.use_temporary_home():
        client = common.LspClient({"enabled": False})
        fix_with_penline = functools.partial(client.request_rewrite, "fix")
        for label, has_many_errors in {"many errors": True, "few errors": False}.items():
            paragraphs = build_paragraphs(rows, has_many_errors)
            penline_seconds = measure_mean_seconds(fix_with_penline, paragraphs)
            columns = [f"Penline {penline_seconds:.2f} s"]
            for baseline_name, fix_paragraph in baselines.items():
                baseline_seconds = measure_mean_seconds(fix_paragraph, paragraphs)
                speedup = baseline_seconds / penline_seconds
                columns.append(f"{baseline_name} {baseline_seconds:.2f} s ({speedup:.1f}x)")
            print(f"{label}: {', '.join(columns)}", flush=True)
        client.close()
    llama_server.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
