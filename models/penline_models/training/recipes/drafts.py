"""`penline train --method plan` and `--method context`: the recipe for drafting packs."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from penline_models.engine.vocabulary import Vocabulary
from penline_models.errors import ErrorCode, ModelError
from penline_models.packs import headers, store
from penline_models.packs import manifest as manifests
from penline_models.packs.manifest import DraftingEntry, Manifest
from penline_models.training.batches import create_shuffled_batches, iter_batches
from penline_models.training.context_objective import ContextObjective, create_context_examples
from penline_models.training.jobs import DraftingJob, DraftRow
from penline_models.training.methods import create_tuning_module
from penline_models.training.plan_objective import (
    PlanObjective,
    find_filler_words,
    iter_plan_examples,
)
from penline_models.training.trainable_model import TrainableModel
from penline_models.training.trainer import Stage, Trainer
from penline_models.training.weight_tuning import TuningModule, convert_to_float16

_MAX_ROW_COUNT = 20_000
_PROMPTS_PER_HELD_OUT_PROMPT = 10
_MAX_HELD_OUT_ROWS = 24
_MAX_VALIDATION_BATCH_COUNT = 4
_EPOCH_COUNT = 3
_PLAN_BATCH_TOKENS_MULTIPLIER = 2
_FINALIZATION_RESERVE_SECONDS = 12
_MAX_FINALIZATION_BUDGET_FRACTION = 0.2

type _DraftingObjective = PlanObjective | ContextObjective


def train_drafting_pack(
    job: DraftingJob, trainable_model: TrainableModel, trainer: Trainer
) -> list[str]:
    """Train and write the pack. Return the summary lines, or `[]` on a non-main process."""
    trainer.report_progress("Loading the model")
    is_full_finetune = job.tune == "full"
    trainable_model.load_weights(is_full_finetune)
    tuning_module = create_tuning_module(job.tune, trainable_model, [job.name])
    max_batch_tokens = trainable_model.max_batch_tokens
    objective: _DraftingObjective
    create_examples: Callable[[Vocabulary, DraftRow], Iterable[Any]]
    if job.method == "plan":
        objective = PlanObjective(tuning_module)
        create_examples = iter_plan_examples
        max_batch_tokens *= _PLAN_BATCH_TOKENS_MULTIPLIER
    else:
        encoder_directory = None
        if _has_encoder(job):
            encoder_directory = trainable_model.ensure_model_downloaded(job.encoder)
        objective = ContextObjective(tuning_module, encoder_directory, is_full_finetune)
        create_examples = create_context_examples
    objective.to(trainable_model.device)

    def encode_rows(rows: list[DraftRow]) -> list[Any]:
        vocabulary = trainable_model.vocabulary
        return [example for row in rows for example in create_examples(vocabulary, row)]

    training_rows, held_out_rows = _split_rows(job.rows)
    training_examples = encode_rows(training_rows)
    if not training_examples:
        raise ModelError(
            ErrorCode.TRAINING_DATA_INSUFFICIENT,
            "The {row_count} training rows give no examples. A row's `text` must have a sentence "
            "that contains the words of one of its `points`.",
            row_count=len(training_rows),
        )
    held_out_batches = list(iter_batches(encode_rows(held_out_rows), max_batch_tokens))
    validation_batches = held_out_batches[:_MAX_VALIDATION_BATCH_COUNT]
    initial_losses = trainer.load_or_compute_tensors(
        "initial losses", lambda: _compute_mean_losses(objective, validation_batches)
    )
    finalization_fraction = _FINALIZATION_RESERVE_SECONDS / trainer.budget_seconds
    stage = Stage(
        name="Learning to draft",
        objective=objective,
        batches=create_shuffled_batches(training_examples, max_batch_tokens, _EPOCH_COUNT),
        learning_rate=tuning_module.learning_rate,
        deadline_fraction=1 - min(finalization_fraction, _MAX_FINALIZATION_BUDGET_FRACTION),
    )
    trainer.run_stage(stage)
    if not trainer.is_main_process:
        return []

    final_losses = _compute_mean_losses(objective, validation_batches)
    trainable_fraction = _compute_trainable_fraction(objective)
    manifest = _create_manifest(job, trainable_model)
    _write_pack(job.name, manifest, tuning_module, objective)
    model_name = trainable_model.base_model_info.name
    summary_lines = [
        f"Trained `{job.name}` in {trainer.elapsed_seconds / 60:.1f} minutes, {manifest.summary}.",
        f"It runs on {model_name}. Training updated {trainable_fraction:.2%} of the weights.",
    ]
    for loss_name, final_loss in final_losses.items():
        initial_loss = initial_losses[loss_name]
        summary_lines.append(
            f"Held-out {loss_name} loss: {initial_loss:.2f} before, {final_loss:.2f} after"
        )
    return summary_lines


def _has_encoder(job: DraftingJob) -> bool:
    return job.method == "context" and job.tune not in headers.PREFIX_METHODS


def _split_rows(rows: list[DraftRow]) -> tuple[list[DraftRow], list[DraftRow]]:
    """Return the training rows and the held-out rows, which share no prompt (title and points)."""
    rows = random.Random(0).sample(rows, min(len(rows), _MAX_ROW_COUNT))
    last_row_by_prompt = {(row.title, *row.points): row for row in rows}
    prompts = list(last_row_by_prompt)
    held_out_count = min(len(prompts) // _PROMPTS_PER_HELD_OUT_PROMPT, _MAX_HELD_OUT_ROWS)
    held_out_prompts = prompts[:held_out_count]
    training_rows = [row for row in rows if (row.title, *row.points) not in held_out_prompts]
    return training_rows, [last_row_by_prompt[prompt] for prompt in held_out_prompts]


@torch.no_grad()
def _compute_mean_losses(
    objective: _DraftingObjective, batches: Sequence[Any]
) -> dict[str, Tensor]:
    """Return each of the named losses of `objective`, averaged over `batches`."""
    objective.eval()
    losses_by_name: defaultdict[str, list[Tensor]] = defaultdict(list)
    for batch in batches:
        for loss_name, loss in objective.compute_losses(batch).items():
            losses_by_name[loss_name].append(loss)
    return {loss_name: torch.stack(losses).mean() for loss_name, losses in losses_by_name.items()}


def _compute_trainable_fraction(module: nn.Module) -> float:
    parameters = list(module.parameters())
    trainable_count = sum(parameter.numel() for parameter in parameters if parameter.requires_grad)
    return trainable_count / sum(parameter.numel() for parameter in parameters)


def _create_manifest(job: DraftingJob, trainable_model: TrainableModel) -> Manifest:
    encoder_name = job.encoder.rpartition("/")[2] if _has_encoder(job) else ""
    filler_words = find_filler_words(job.rows[:_MAX_ROW_COUNT]) if job.method == "plan" else []
    return Manifest(
        method=job.method,
        model=trainable_model.base_model_info,
        drafting=DraftingEntry(tune=job.tune, encoder=encoder_name, words=filler_words),
        credit=job.credit,
    )


def _write_pack(
    pack_name: str, manifest: Manifest, tuning_module: TuningModule, objective: _DraftingObjective
) -> None:
    with store.write_pack_atomically(pack_name) as pack_directory:
        if drafting_tensors := convert_to_float16(objective.get_drafting_tensors()):
            save_file(drafting_tensors, pack_directory / manifests.DRAFTING_FILE)
        if tuned_tensors := tuning_module.export_float16_tensors():
            if "prefixes" in tuned_tensors:
                # A drafting pack has no codes, so it stores only the no-code prefix.
                tuned_tensors["prefixes"] = tuned_tensors["prefixes"][:1].contiguous()
            save_file(tuned_tensors, pack_directory / manifests.WEIGHTS_FILE)
        if isinstance(objective, ContextObjective) and objective.contextual_prompts:
            encoder_directory = pack_directory / manifests.ENCODER_DIRECTORY
            objective.contextual_prompts.encoder.half().save_pretrained(encoder_directory)
            objective.contextual_prompts.tokenizer.save_pretrained(encoder_directory)
        tuning_module.save_model(pack_directory)
        store.write_manifest(pack_directory, manifest)
