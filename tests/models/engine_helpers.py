"""Engine instrumentation, and cache-free reference implementations."""

import dataclasses
import functools

import numpy as np
import torch
import transformers

from penline_models.api import ContinueRequest, CursorContext, DecodingParams
from penline_models.decoding import distributions
from penline_models.engine.forward_batch import AdapterRunner
from penline_models.engine.token_tree import NoPreemption, TokenTree

LOG_EPSILON = 1e-30


class InstrumentedRunner:
    """Wraps `runner`, and calls `on_batch` with each forward batch before running it."""

    def __init__(self, runner, on_batch):
        self._runner = runner
        self._on_batch = on_batch
        if isinstance(runner, AdapterRunner):  # Runtime protocol checks bypass `__getattr__`.
            self.create_adapter = runner.create_adapter

    def __getattr__(self, name):
        return getattr(self._runner, name)

    def create_cache(self, slot_count):
        cache = self._runner.create_cache(slot_count)
        original_run_batch = cache.run_batch

        def run_instrumented_batch(batch):
            self._on_batch(batch)
            return original_run_batch(batch)

        cache.run_batch = run_instrumented_batch
        return cache


def instrument_model(model, on_batch):
    return dataclasses.replace(model, runner=InstrumentedRunner(model.runner, on_batch))


@functools.lru_cache(maxsize=2)
def load_reference_model(model_directory):
    model = transformers.AutoModelForCausalLM.from_pretrained(model_directory, dtype=torch.float32)
    return model.requires_grad_(False)


def compute_reference_logits(model_directory, token_ids):
    """Return transformers' cache-free logits, of shape [len(token_ids), vocabulary_size]."""
    model = load_reference_model(model_directory)
    return model(torch.tensor([token_ids]), use_cache=False).logits[0]


def assert_matches_reference(model_directory, node):
    logits = compute_reference_logits(model_directory, node.get_token_ids())
    expected = logits[-1].softmax(0).numpy()
    np.testing.assert_allclose(node.get_probabilities(), expected, rtol=2e-3, atol=1e-7)


def compute_distributions(model, token_ids):
    """Return the next-token distributions, of shape [len(token_ids), vocabulary_size]."""
    tree = TokenTree(model.runner, len(token_ids) + 8, NoPreemption())
    nodes = tree.root.get_path_nodes(token_ids)
    tree.expand_nodes(nodes)
    return np.stack([node.get_probabilities() for node in nodes])


def compute_mean_kl(expected, actual):
    """Return the KL divergence of `actual` from `expected`, averaged over their rows."""
    log_ratios = np.log(expected + LOG_EPSILON) - np.log(actual + LOG_EPSILON)
    return float((expected * log_ratios).sum(1).mean())


def generate_token_ids(engine, prompt, max_tokens=24, **decoding_params):
    """Return the token IDs of a raw continuation of `prompt`."""
    request = ContinueRequest(
        context=CursorContext(before=prompt),
        decoding_params=DecodingParams(**decoding_params),
        max_tokens=max_tokens,
        is_raw=True,
    )
    return [token_id for chunk in engine.continue_text(request) for token_id in chunk.token_ids]


def run_reference_beam_search(model_directory, prompt_ids, max_tokens, beam_count):
    """Return the token IDs that transformers' beam search generates without a cache."""
    input_ids = torch.tensor([prompt_ids])
    output_ids = load_reference_model(model_directory).generate(
        input_ids,
        attention_mask=torch.ones_like(input_ids),
        max_new_tokens=max_tokens,
        num_beams=beam_count,
        do_sample=False,
        use_cache=False,
    )
    return output_ids[0, len(prompt_ids) :].tolist()


def run_reference_sampling(
    model_directory, prompt_ids, max_tokens, seed, top_p, repeat_penalty, end_ids=()
):
    """Sample from cache-free logits with transformers' repetition penalty, one draw per token."""
    rng = np.random.default_rng(seed)
    apply_penalty = transformers.RepetitionPenaltyLogitsProcessor(repeat_penalty)
    token_ids = list(prompt_ids)
    for _ in range(max_tokens):
        logits = compute_reference_logits(model_directory, token_ids)[-1:]
        penalized_logits = apply_penalty(torch.tensor([token_ids]), logits)[0]
        probabilities = distributions.apply_top_p(penalized_logits.softmax(0).numpy(), top_p)
        token_ids.append(distributions.sample_token(probabilities, rng))
        if token_ids[-1] in end_ids:
            break
    return token_ids[len(prompt_ids) :]


def run_reference_contrastive_search(
    model_directory, prompt_ids, max_tokens, top_k, alpha, end_ids=()
):
    """Run contrastive search as published: all `top_k` candidates, no cache and no speculation."""
    model = load_reference_model(model_directory)
    token_ids = list(prompt_ids)
    for _ in range(max_tokens):
        logits = compute_reference_logits(model_directory, token_ids)[-1]
        probabilities, candidate_ids = logits.softmax(0).topk(top_k)
        sequences = [[*token_ids, candidate_id] for candidate_id in candidate_ids.tolist()]
        output = model(torch.tensor(sequences), use_cache=False, output_hidden_states=True)
        hidden_states = output.hidden_states[-1]
        similarities = torch.cosine_similarity(hidden_states[:, :-1], hidden_states[:, -1:], dim=2)
        scores = (1 - alpha) * probabilities - alpha * similarities.amax(1)
        token_ids.append(int(candidate_ids[scores.argmax()]))
        if token_ids[-1] in end_ids:
            break
    return token_ids[len(prompt_ids) :]
