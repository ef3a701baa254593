"""PPLM (Dathathri et al. 2020): perturbs the KV cache along a classifier's gradient."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from penline_models.api import ModelConfig
from penline_models.decoding import distributions
from penline_models.decoding.hypothesis import Hypothesis
from penline_models.decoding.pipeline import LogitsProcessor
from penline_models.engine import hardware
from penline_models.engine.token_tree import PreemptionHook, Probabilities
from penline_models.engine.transformers_compat import get_cache_argument_name
from penline_models.engine.vocabulary import Vocabulary
from penline_models.steering.reranking import LinearProbe, score_class_targets
lazy from penline_models.engine import transformers_loader

_STEP_SIZE = 0.02
_ITERATION_COUNT = 3
_GRADIENT_NORM_EXPONENT = 1.5
_EPSILON = 1e-12
_KL_WEIGHT = 0.01
_FUSION_WEIGHT = 0.9
_CANDIDATE_COUNT = 16
_MIN_CONTEXT_TOKENS = 2
_MAX_CONTEXT_TOKENS = 64


@dataclass
class DifferentiableModel:
    """The runners compute no gradients, so transformers' own model is loaded on first use."""

    directory: Path

    @functools.cached_property
    def model(self) -> Any:
        config = ModelConfig(name=str(self.directory), device="cpu", precision="float32")
        model, _ = transformers_loader.load_model_and_tokenizer(
            self.directory, hardware.create_load_plan(config), fits_on_device=True
        )
        return model.float()


@dataclass(frozen=True)
class PplmProcessor(LogitsProcessor):
    """Computes the logit shift on `context_text` alone, and applies it to the document's tokens."""

    vocabulary: Vocabulary
    preemption_hook: PreemptionHook
    differentiable_model: DifferentiableModel
    probe: LinearProbe
    class_weights: dict[int, float]
    context_text: str

    def __call__(self, hypothesis: Hypothesis, probabilities: Probabilities) -> Probabilities:
        special_tokens = self.vocabulary.special_tokens
        context_ids = [*self.vocabulary.encode_window(self.context_text), *hypothesis.token_ids]
        context_ids = context_ids[-_MAX_CONTEXT_TOKENS:]
        padding = [special_tokens.empty_document_id] * (_MIN_CONTEXT_TOKENS - len(context_ids))
        shifts = self._compute_logit_shifts(special_tokens.start_ids + padding + context_ids)
        token_ids = distributions.get_top_k_tokens(probabilities, _CANDIDATE_COUNT)
        candidate_shifts = _FUSION_WEIGHT * shifts[token_ids].numpy()
        return distributions.apply_logit_shifts(probabilities, token_ids, candidate_shifts)

    def _compute_logit_shifts(self, input_ids: list[int]) -> Tensor:
        """Return the perturbed next-token log-probabilities minus the unperturbed ones."""
        model = self.differentiable_model.model
        last_input = torch.tensor([input_ids[-1:]])
        output = model(torch.tensor([input_ids]), output_hidden_states=True, logits_to_keep=1)
        base_log_probs = output.logits[0, -1].log_softmax(0)
        past_state_sum = F.normalize(output.hidden_states[-1][0, 1:-1], dim=1).sum(0)
        past_key_values = transformers_loader.stack_cache_tensors(output)[..., :-1, :]

        perturbation = torch.zeros_like(past_key_values, requires_grad=True)
        for _ in range(_ITERATION_COUNT):
            self.preemption_hook.on_step_boundary()
            cache = _build_cache_argument(model, past_key_values + perturbation)
            output = model(last_input, **cache, output_hidden_states=True)
            new_log_probs = output.logits[0, -1].log_softmax(0)
            # The probe also reads the expected next embedding, so the gradient reaches the logits.
            embeddings = model.get_input_embeddings().weight
            next_embedding = (new_log_probs.exp() @ embeddings)[None, None]
            next_output = model.base_model(inputs_embeds=next_embedding, **cache)
            states = torch.cat([output.hidden_states[-1][0], next_output.last_hidden_state[0]])
            mean_state = (past_state_sum + F.normalize(states, dim=1).sum(0)) / len(input_ids)
            class_log_probabilities = F.linear(mean_state, *self.probe).log_softmax(0)
            class_score = score_class_targets(class_log_probabilities, self.class_weights)
            kl_divergence = (new_log_probs.exp() * (new_log_probs - base_log_probs)).sum()
            loss = _KL_WEIGHT * kl_divergence - class_score
            (gradient,) = torch.autograd.grad(loss, perturbation)
            norms = gradient.flatten(3).norm(dim=3)[..., None, None, None] + _EPSILON
            update = _STEP_SIZE * gradient / norms**_GRADIENT_NORM_EXPONENT
            perturbation = (perturbation - update).detach().requires_grad_()

        with torch.no_grad():
            cache = _build_cache_argument(model, past_key_values + perturbation)
            output = model(last_input, **cache)
        shifts: Tensor = output.logits[0, -1].log_softmax(0) - base_log_probs
        return shifts


def _build_cache_argument(model: Any, cache_tensors: Tensor) -> dict[str, Any]:
    return {get_cache_argument_name(model): transformers_loader.build_dynamic_cache(cache_tensors)}
