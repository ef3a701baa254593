"""Generates sample continuations from a trained pack, for the training report."""

import re
from typing import NamedTuple

from penline_models.api import ContinueRequest, ControlCode, CursorContext, SteeringParams
from penline_models.engine.token_tree import NoPreemption
from penline_models.inference.engine import InferenceEngine
from penline_models.packs.store import Pack
from penline_models.steering.loaded_pack import LoadedPack
from penline_models.steering.resolver import SteeringResolver
from penline_models.text.writing_systems import UNSPACED_CHARACTER
from penline_models.training.trainable_model import TrainableModel
from penline_models.training.trainer import Trainer

_STAGE_NAME = "Writing samples"
_PACK_WRITE_RESERVE_SECONDS = 4
_MAX_SAMPLE_TOKENS = 24
_MAX_PROMPT_COUNT = 10
_PROMPT_PATTERN = re.compile(rf"{UNSPACED_CHARACTER}{{2}}|\S{{1,20}}(?: \S{{1,20}})?")
"""Matches two characters of an unspaced script, or up to two words."""


class Sample(NamedTuple):
    code_name: str
    prompt: str
    continuation: str
    predicted_code_name: str
    """The class that the pack's classifier assigns, or `""` if the pack has no classifier."""


def generate_samples(
    pack: Pack, trainable_model: TrainableModel, trainer: Trainer, texts: list[str]
) -> list[Sample]:
    """Continue the first words of `texts` under each code, on the engine that editors use.

    The first prompt is always used. Further prompts are used while the time budget allows.
    """
    trainer.report_progress(_STAGE_NAME)
    if pack.model_directory:
        model = trainable_model.load_finetuned_model(pack.model_directory)
    else:
        model = trainable_model.inference_model
    engine = InferenceEngine(model, 0, NoPreemption())
    # The pack is not in the store yet, so the resolver cannot open it by name.
    engine.steering_resolver = SteeringResolver(model, lambda pack_name: pack)
    pack_context = CursorContext(before="", steering=SteeringParams(pack=pack.name))
    loaded_pack = engine.steering_resolver.resolve_steering(pack_context).loaded_pack
    code_names = [code.name for code in pack.manifest.codes]

    samples = []
    for prompt in _extract_prompts(texts):
        start_seconds = trainer.elapsed_seconds
        continuations = []
        for code_name in code_names:
            trainer.report_progress(_STAGE_NAME)
            continuations.append(_generate_continuation(engine, pack.name, code_name, prompt))
        predictions = _predict_code_names(loaded_pack, code_names, continuations)
        for code_name, continuation, prediction in zip(
            code_names, continuations, predictions, strict=True
        ):
            samples.append(Sample(code_name, prompt, continuation, prediction))
        seconds_per_prompt = trainer.elapsed_seconds - start_seconds
        remaining_seconds = trainer.budget_seconds - trainer.elapsed_seconds
        if seconds_per_prompt > remaining_seconds - _PACK_WRITE_RESERVE_SECONDS:
            break
    return samples


def _extract_prompts(texts: list[str]) -> list[str]:
    prompts = (match[0] for text in texts if (match := _PROMPT_PATTERN.match(text)))
    unique_prompts = list(dict.fromkeys(prompts))
    return unique_prompts[:_MAX_PROMPT_COUNT]


def _generate_continuation(
    engine: InferenceEngine, pack_name: str, code_name: str, prompt: str
) -> str:
    steering = SteeringParams(pack=pack_name, codes=(ControlCode(name=code_name),))
    context = CursorContext(before=prompt, steering=steering)
    request = ContinueRequest(context=context, max_tokens=_MAX_SAMPLE_TOKENS, alternative_count=1)
    return "".join(chunk.text for chunk in engine.continue_text(request))


def _predict_code_names(
    loaded_pack: LoadedPack | None, code_names: list[str], continuations: list[str]
) -> list[str]:
    """Classify `continuations`, which must all continue the same prompt."""
    if not (loaded_pack and loaded_pack.classifier):
        return [""] * len(continuations)
    log_probabilities = loaded_pack.classifier.compute_log_probabilities(continuations)
    # The prompt biases all its continuations toward one class, and centering removes that bias.
    centered_scores = log_probabilities - log_probabilities.mean(0)
    return [code_names[class_index] for class_index in centered_scores.argmax(1).tolist()]
