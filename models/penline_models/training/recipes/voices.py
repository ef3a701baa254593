"""`penline learn`: an n-gram model, a gate fitted on held-out text, and an optional LoRA."""

import json
import random
from typing import NamedTuple

import numpy as np
from safetensors.torch import save_file
from torch import Tensor

from penline_models.engine.adapters import BASE_MODEL_CONFIG, BranchConfig, parse_module_adapters
from penline_models.engine.forward_batch import AdapterRunner
from penline_models.engine.vocabulary import Vocabulary
from penline_models.errors import ErrorCode, ModelError
from penline_models.packs import manifest as manifests
from penline_models.packs import store
from penline_models.packs.manifest import Manifest, VoiceEntry
from penline_models.steering.ngram_model import NgramModel
from penline_models.text.mentions import extract_mentions, extract_urls
from penline_models.training.gate_fitting import fit_gate
from penline_models.training.jobs import VoiceJob
from penline_models.training.keystroke_estimator import KeystrokeEstimator, TokenizedPassage
from penline_models.training.trainable_model import TrainableModel
from penline_models.training.trainer import Stage, Trainer
lazy from penline_models.training import batches
lazy from penline_models.training.objectives import LanguageModelObjective
lazy from penline_models.training.weight_tuning import Lora

_MIN_SEGMENT_COUNT = 8
_MIN_SPLIT_THRESHOLD_CHARACTERS = 200
_HELD_OUT_FRACTION = 0.15
_CHARACTERS_PER_TOKEN = 4
_PASSAGE_TOKENS = 640
_PASSAGE_CONTEXT_TOKENS = 160
_PASSAGE_OVERHEAD_TOKENS = 30
_EVALUATION_BUDGET_TOKENS = 6 * _PASSAGE_TOKENS
_POSITION_MARGIN_TOKENS = 8

_LORA_EPOCH_COUNT = 3
_LORA_CHUNK_TOKENS = 384
_LORA_OUTPUT_SCALE = 0.6
"""At a scale of 1, the LoRA saves no more keystrokes and is overconfident in wrong suggestions."""
_EVALUATION_RESERVE_SECONDS = 30
_MAX_EVALUATION_BUDGET_FRACTION = 0.3


class _VoiceCandidate(NamedTuple):
    keystroke_savings: float
    """The fraction of keystrokes saved on the test passages."""
    gate: list[float]
    lora_tensors: dict[str, Tensor]
    """Empty if the candidate uses only the n-gram model."""


def train_voice_pack(job: VoiceJob, trainable_model: TrainableModel, trainer: Trainer) -> list[str]:
    """Train and write the voice. Return the summary lines, or `[]` on a non-main process.

    A LoRA is trained if `job.minutes` is positive, and is stored only if it saves more keystrokes.
    """
    training_texts, held_out_texts = _split_texts(job.texts)
    lora_variants: list[dict[str, Tensor]] = [{}]
    if job.minutes > 0:
        lora_variants.append(_train_lora(training_texts, trainable_model, trainer))
    if not trainer.is_main_process:
        return []

    trainer.report_progress("Loading the model")
    model = trainable_model.inference_model
    passages = _sample_passages(model.vocabulary, held_out_texts, model.runner.max_positions)
    test_passages = passages[::2]
    gate_passages = passages[1::2]
    total_pass_count = len(test_passages) + len(passages) * len(lora_variants)
    completed_pass_count = 0

    def on_passage_done() -> None:
        nonlocal completed_pass_count
        completed_pass_count += 1
        # With a time budget, the trainer derives the progress from the elapsed time.
        fraction_done = 0 if job.minutes > 0 else completed_pass_count / total_pass_count
        trainer.report_progress("Retyping held-out text", fraction_done)

    estimator = KeystrokeEstimator(model, on_passage_done)
    ngram_model = NgramModel(model.vocabulary, training_texts)

    def evaluate_candidate(lora_tensors: dict[str, Tensor]) -> _VoiceCandidate:
        adapter = None
        if lora_tensors and isinstance(model.runner, AdapterRunner):
            adapter = model.runner.create_adapter(parse_module_adapters(lora_tensors))
        ngram_model.gate = fit_gate(ngram_model, estimator, gate_passages, BranchConfig(adapter))
        voice_config = BranchConfig(adapter, adjust_probabilities=ngram_model.adjust_probabilities)
        keystroke_savings, _ = estimator.estimate_savings(test_passages, voice_config)
        return _VoiceCandidate(keystroke_savings, ngram_model.gate.round(3).tolist(), lora_tensors)

    baseline_savings, character_count = estimator.estimate_savings(test_passages, BASE_MODEL_CONFIG)
    candidates = [evaluate_candidate(lora_tensors) for lora_tensors in lora_variants]
    best_candidate = max(candidates, key=lambda candidate: candidate.keystroke_savings)
    _write_pack(job, trainable_model, best_candidate)

    summary_lines = [f"Learned `{job.name}` from {sum(map(len, job.texts)):,} characters."]
    if character_count == 0:
        return [*summary_lines, "That is too little to hold some out and measure the gain."]
    summary_lines.append(
        f"Keystrokes saved on {character_count:,} held-out characters: "
        f"{baseline_savings:.1%} before, {best_candidate.keystroke_savings:.1%} after."
    )
    if best_candidate.lora_tensors:
        summary_lines.append(f"Without the tuning, {candidates[0].keystroke_savings:.1%}.")
    elif job.minutes > 0:
        summary_lines.append("Tuning added nothing on this text, so it was left out.")
    return summary_lines


def _split_texts(texts: list[str]) -> tuple[list[str], list[str]]:
    """Return the training texts and the held-out texts.

    Entire files are held out, because new writing is a new file. A file that is too long to hold
    out is first split into segments.
    """
    character_count = sum(map(len, texts))
    split_threshold = max(character_count // _MIN_SEGMENT_COUNT, _MIN_SPLIT_THRESHOLD_CHARACTERS)
    segments = []
    for text in texts:
        segment_length = split_threshold // 2 if len(text) > split_threshold else split_threshold
        for start in range(0, len(text), segment_length):
            segments.append(text[start : start + segment_length])

    training_texts = []
    held_out_texts = []
    available_characters = _HELD_OUT_FRACTION * character_count
    required_characters = _EVALUATION_BUDGET_TOKENS * _CHARACTERS_PER_TOKEN
    for segment in random.Random(0).sample(segments, len(segments)):
        if required_characters > 0 and len(segment) <= available_characters:
            held_out_texts.append(segment)
            available_characters -= len(segment)
            required_characters -= min(len(segment), _PASSAGE_TOKENS * _CHARACTERS_PER_TOKEN)
        else:
            training_texts.append(segment)
    return training_texts, held_out_texts


def _sample_passages(
    vocabulary: Vocabulary, texts: list[str], max_positions: int
) -> list[TokenizedPassage]:
    """Return random passages of `texts` that total about `_EVALUATION_BUDGET_TOKENS`.

    A short text, such as a commit message, is a single passage.
    """
    passage_length = min(_PASSAGE_TOKENS, max_positions - _POSITION_MARGIN_TOKENS)
    mid_text_context_length = min(_PASSAGE_CONTEXT_TOKENS, passage_length // 4)
    start_ids = vocabulary.special_tokens.start_ids
    passages = []
    for text in texts:
        text_ids = vocabulary.encode_text(text)
        for start in range(0, len(text_ids), passage_length):
            token_ids = start_ids + text_ids[start : start + passage_length]
            context_length = 1 if start == 0 else mid_text_context_length
            scored_token_count = len(token_ids) - context_length
            if scored_token_count > 2:
                passages.append(TokenizedPassage(token_ids, context_length))
    random.Random(0).shuffle(passages)
    token_costs = [len(passage.token_ids) + _PASSAGE_OVERHEAD_TOKENS for passage in passages]
    passage_count = np.cumsum(token_costs).searchsorted(_EVALUATION_BUDGET_TOKENS) + 1
    return passages[:passage_count]


def _train_lora(
    texts: list[str], trainable_model: TrainableModel, trainer: Trainer
) -> dict[str, Tensor]:
    """Train a LoRA on `texts`, and return its tensors, scaled by `_LORA_OUTPUT_SCALE`."""
    trainer.report_progress("Loading the model")
    trainable_model.load_weights()
    vocabulary = trainable_model.vocabulary
    lora = Lora(trainable_model)
    max_chunk_tokens = min(
        _LORA_CHUNK_TOKENS, trainable_model.max_positions - _POSITION_MARGIN_TOKENS
    )
    examples = [
        batches.Example(vocabulary.special_tokens.start_ids, chunk_ids)
        for text in texts
        for chunk_ids in batches.split_into_chunks(vocabulary.encode_text(text), max_chunk_tokens)
        if len(chunk_ids) > 1
    ]
    if not examples:
        raise ModelError(
            ErrorCode.TRAINING_DATA_INSUFFICIENT,
            "Tuning requires a text of at least 2 tokens, but every training text is shorter. "
            "Add more text, or omit `--minutes`.",
        )
    evaluation_fraction = _EVALUATION_RESERVE_SECONDS / trainer.budget_seconds
    stage = Stage(
        name="Tuning",
        objective=LanguageModelObjective(lora),
        batches=batches.create_shuffled_batches(
            examples, trainable_model.max_batch_tokens, _LORA_EPOCH_COUNT
        ),
        learning_rate=lora.learning_rate,
        deadline_fraction=1 - min(evaluation_fraction, _MAX_EVALUATION_BUDGET_FRACTION),
    )
    trainer.run_stage(stage)
    lora_tensors = {
        name: tensor * _LORA_OUTPUT_SCALE if name.endswith("/up") else tensor
        for name, tensor in lora.export_float16_tensors().items()
    }
    trainable_model.unload_weights(lora)
    return lora_tensors


def _write_pack(job: VoiceJob, trainable_model: TrainableModel, candidate: _VoiceCandidate) -> None:
    manifest = Manifest(
        method="lora" if candidate.lora_tensors else "none",
        model=trainable_model.base_model_info if candidate.lora_tensors else None,
        voice=VoiceEntry(
            gate=candidate.gate,
            prose=job.covers_prose,
            code=job.covers_code,
            addresses=extract_urls(job.texts),
        ),
        names=extract_mentions(job.texts) if job.covers_prose else [],
    )
    with store.write_pack_atomically(job.name) as pack_directory:
        texts_json = json.dumps(job.texts, ensure_ascii=False, indent=0)
        (pack_directory / manifests.PHRASES_FILE).write_text(texts_json, encoding="utf-8")
        if candidate.lora_tensors:
            save_file(candidate.lora_tensors, pack_directory / manifests.WEIGHTS_FILE)
        store.write_manifest(pack_directory, manifest)
