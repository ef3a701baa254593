"""`penline train`: pseudo-labeling, domain adaptation, then conditioning on codes and topics."""

import functools
import json
import random
import re
from collections import Counter
from pathlib import Path

from safetensors.torch import save_file

from penline_models.packs import headers, store
from penline_models.packs import manifest as manifests
from penline_models.packs.manifest import CodeEntry, Manifest
from penline_models.text.mentions import extract_mentions
from penline_models.training import batches, topics
from penline_models.training.batches import NO_CODE_INDEX, Example
from penline_models.training.dataset_split import DatasetSplit, split_dataset
from penline_models.training.jobs import CodesJob, LabelledRow
from penline_models.training.methods import create_tuning_module
from penline_models.training.objectives import LanguageModelObjective
from penline_models.training.pseudo_labeling import PseudoLabelingResult, generate_pseudo_labels
from penline_models.training.report import TrainingReport, measure_token_similarity
from penline_models.training.sample_generation import generate_samples
from penline_models.training.trainable_model import TrainableModel
from penline_models.training.trainer import Stage, Trainer
from penline_models.training.weight_tuning import TuningModule, convert_to_float16

_MAX_TRAINING_ROWS = 60_000
_ADAPTATION_EPOCH_COUNT = 1
_CONDITIONING_EPOCH_COUNT = 3
_TOPIC_PROBABILITY = 0.25
_CODE_DROPOUT_PROBABILITY = 0.1
_GUIDANCE_CHUNK_TOKENS = 64
"""A guidance branch has only a few sentences of context."""
_DOCUMENT_CHUNK_TOKENS = 96
"""The tuned weights of a single-code pack mostly process the document itself."""

_PSEUDO_LABELING_BUDGET_FRACTION = 0.2
_ADAPTATION_BUDGET_FRACTION = 0.1
_REPORT_RESERVE_SECONDS = 30
_MAX_REPORT_BUDGET_FRACTION = 0.2

_FEW_SHOT_EXAMPLE_COUNT = 2
_MAX_FEW_SHOT_CANDIDATE_COUNT = 1000
_MIN_FEW_SHOT_CHARACTERS = 50
_MAX_FEW_SHOT_CHARACTERS = 240
_WORD_SEPARATOR_PATTERN = re.compile(r"[_-]+|(?<=[a-z])(?=[A-Z])")


def train_codes_pack(job: CodesJob, trainable_model: TrainableModel, trainer: Trainer) -> list[str]:
    """Train and write the pack. Return the summary lines, or `[]` on a non-main process."""
    trainer.report_progress("Loading the model")
    should_tune = job.method != "none"
    trainable_model.load_weights(
        is_full_finetune=job.method == "full", requires_adapters=should_tune
    )
    dataset = split_dataset(job)
    report_fraction = _REPORT_RESERVE_SECONDS / trainer.budget_seconds
    deadline_fraction = 1 - min(report_fraction, _MAX_REPORT_BUDGET_FRACTION)

    labeling = None
    rows = dataset.training_rows
    if len(dataset.code_names) > 1:
        labeling_deadline = _PSEUDO_LABELING_BUDGET_FRACTION if should_tune else deadline_fraction
        labeling = generate_pseudo_labels(dataset, trainable_model, trainer, labeling_deadline)
        rows = rows + labeling.pseudo_labelled_rows
    rows = topics.assign_topics(rows[:_MAX_TRAINING_ROWS])

    tuning_module = create_tuning_module(job.method, trainable_model, dataset.code_names)
    evaluation_texts = [row.text for row in dataset.held_out_rows or rows]
    initial_similarity = trainer.load_or_compute_tensors(
        "initial similarity", lambda: measure_token_similarity(tuning_module, evaluation_texts)
    )
    if should_tune:
        _tune_model(job, tuning_module, dataset.code_names, rows, trainer, deadline_fraction)
    if not trainer.is_main_process:
        return []
    final_similarity = measure_token_similarity(tuning_module, evaluation_texts)

    manifest = Manifest(
        method=job.method,
        model=trainable_model.base_model_info,
        codes=[_create_code_entry(job, name, dataset, labeling) for name in dataset.code_names],
        names=extract_mentions(row.text for row in job.rows),
        credit=job.credit,
    )
    with store.write_pack_atomically(job.name) as pack_directory:
        _write_pack_files(pack_directory, tuning_module, labeling)
        store.write_manifest(pack_directory, manifest)
        trainable_model.unload_weights(tuning_module)
        pack = store.read_pack(job.name, pack_directory)
        samples = generate_samples(pack, trainable_model, trainer, evaluation_texts)
        report = TrainingReport(
            pack_name=job.name,
            manifest=manifest,
            losses_by_stage=trainer.losses_by_stage,
            initial_similarity=initial_similarity,
            final_similarity=final_similarity,
            f1_scores=labeling.f1_scores if labeling else {},
            samples=samples,
            elapsed_seconds=trainer.elapsed_seconds,
            process_count=trainer.accelerator.num_processes,
        )
        (pack_directory / manifests.REPORT_FILE).write_text(report.render_html(), encoding="utf-8")
        # Rewrite the manifest, so that its file list includes the report.
        store.write_manifest(pack_directory, manifest)
    return report.format_summary()


def _tune_model(
    job: CodesJob,
    tuning_module: TuningModule,
    code_names: list[str],
    rows: list[LabelledRow],
    trainer: Trainer,
    deadline_fraction: float,
) -> None:
    """Run the domain adaptation stage, then the conditioning stage until `deadline_fraction`."""
    trainable_model = tuning_module.trainable_model
    adaptation_examples, conditioning_examples = _create_examples(
        job.method, trainable_model, code_names, rows
    )
    objective = LanguageModelObjective(tuning_module, job.simctg)

    def train_on_examples(
        stage_name: str, examples: list[Example], epoch_count: int, stage_deadline: float
    ) -> None:
        stage = Stage(
            name=stage_name,
            objective=objective,
            batches=batches.create_shuffled_batches(
                examples, trainable_model.max_batch_tokens, epoch_count
            ),
            learning_rate=tuning_module.learning_rate,
            deadline_fraction=stage_deadline,
            run_search_step=tuning_module.run_search_step,
        )
        trainer.run_stage(stage)

    adaptation_deadline = _ADAPTATION_BUDGET_FRACTION
    if len(code_names) > 1:
        adaptation_deadline += _PSEUDO_LABELING_BUDGET_FRACTION
    train_on_examples(
        "Adapting to the text", adaptation_examples, _ADAPTATION_EPOCH_COUNT, adaptation_deadline
    )
    train_on_examples(
        "Learning the codes", conditioning_examples, _CONDITIONING_EPOCH_COUNT, deadline_fraction
    )


def _create_examples(
    method: str, trainable_model: TrainableModel, code_names: list[str], rows: list[LabelledRow]
) -> tuple[list[Example], list[Example]]:
    """Return the examples of the adaptation stage and of the conditioning stage.

    The conditioning stage oversamples each label by the square root of its imbalance ratio.
    """
    vocabulary = trainable_model.vocabulary
    start_ids = vocabulary.special_tokens.start_ids
    is_prefix_method = method in headers.PREFIX_METHODS
    indexed_code_names = [headers.NO_CODE, *code_names]
    encode_header = functools.cache(vocabulary.encode_text)

    def create_example(target_ids: list[int], code_index: int, topic: str) -> Example:
        header = headers.format_header(method, indexed_code_names[code_index], topic)
        header_ids = encode_header(header)
        # Virtual tokens already include the start tokens.
        prompt_ids = header_ids if is_prefix_method else start_ids + header_ids
        return Example(prompt_ids, target_ids, code_index)

    is_document_adapter = not is_prefix_method and len(code_names) == 1
    max_chunk_tokens = _DOCUMENT_CHUNK_TOKENS if is_document_adapter else _GUIDANCE_CHUNK_TOKENS
    max_chunk_tokens = min(max_chunk_tokens, trainable_model.max_positions // 2)
    label_counts = Counter(row.label for row in rows)
    max_label_count = max(label_counts.values())
    rng = random.Random(0)
    adaptation_examples = []
    conditioning_examples = []
    for row in rows:
        row_code_index = code_names.index(row.label) + 1
        repeat_count = round((max_label_count / label_counts[row.label]) ** 0.5)
        token_ids = vocabulary.encode_continuation(row.text)
        for chunk_ids in batches.split_into_chunks(token_ids, max_chunk_tokens):
            if is_prefix_method:
                unconditional_example = create_example(chunk_ids, NO_CODE_INDEX, topic="")
            else:
                unconditional_example = Example(start_ids, chunk_ids)
            adaptation_examples.append(unconditional_example)
            if is_document_adapter:
                conditioning_examples.append(unconditional_example)
            for _ in range(repeat_count):
                topic = row.topic if rng.random() < _TOPIC_PROBABILITY else ""
                is_code_dropped = rng.random() < _CODE_DROPOUT_PROBABILITY
                code_index = NO_CODE_INDEX if is_code_dropped else row_code_index
                conditioning_examples.append(create_example(chunk_ids, code_index, topic))
    return adaptation_examples, conditioning_examples


def _create_code_entry(
    job: CodesJob, code_name: str, dataset: DatasetSplit, labeling: PseudoLabelingResult | None
) -> CodeEntry:
    """Return the manifest entry of `code_name`, preferring the text given in `job.framings`."""
    label_counts = Counter(row.label for row in dataset.training_rows + dataset.held_out_rows)
    pseudo_labelled_rows = labeling.pseudo_labelled_rows if labeling else []
    pseudo_label_counts = Counter(row.label for row in pseudo_labelled_rows)
    matching_framings = (
        framing for framing in job.framings if framing.name.casefold() == code_name.casefold()
    )
    user_framing = next(matching_framings, None)
    if user_framing:
        description = user_framing.description
    else:
        description = _WORD_SEPARATOR_PATTERN.sub(" ", code_name).lower()
    if user_framing and user_framing.examples:
        examples = user_framing.examples
    else:
        examples = _select_few_shot_examples(code_name, dataset, labeling)
    return CodeEntry(
        name=code_name,
        description=description,
        examples=examples,
        rows=label_counts[code_name],
        model_labelled=pseudo_label_counts[code_name],
    )


def _select_few_shot_examples(
    code_name: str, dataset: DatasetSplit, labeling: PseudoLabelingResult | None
) -> list[str]:
    """Return training texts that are typical of `code_name` and have few rare words."""
    texts = [row.text for row in dataset.training_rows if row.label == code_name]
    medium_length_texts = [
        text for text in texts if _MIN_FEW_SHOT_CHARACTERS <= len(text) <= _MAX_FEW_SHOT_CHARACTERS
    ]
    candidates = (medium_length_texts or texts)[:_MAX_FEW_SHOT_CANDIDATE_COUNT]
    if labeling:
        # Retain about the top quartile by the classifier's confidence in `code_name`.
        class_index = dataset.code_names.index(code_name)
        confidences = labeling.classifier.compute_log_probabilities(candidates)[:, class_index]
        retained_count = len(candidates) // 4 + _FEW_SHOT_EXAMPLE_COUNT
        top_indices = confidences.argsort(descending=True)[:retained_count].tolist()
        candidates = [candidates[index] for index in top_indices]
    selected_texts = topics.sort_by_word_rarity(candidates, texts)[:_FEW_SHOT_EXAMPLE_COUNT]
    return [" ".join(text.split())[:_MAX_FEW_SHOT_CHARACTERS] for text in selected_texts]


def _write_pack_files(
    pack_directory: Path, tuning_module: TuningModule, labeling: PseudoLabelingResult | None
) -> None:
    tensors = tuning_module.export_float16_tensors()
    if labeling:
        tensors |= labeling.probe_tensors
        classifier_tensors = convert_to_float16(labeling.classifier.state_dict())
        save_file(classifier_tensors, pack_directory / manifests.CLASSIFIER_FILE)
    if tensors:
        save_file(tensors, pack_directory / manifests.WEIGHTS_FILE)
    if labeling and labeling.pseudo_labelled_rows:
        _write_pseudo_labels(pack_directory / manifests.LABELS_FILE, labeling.pseudo_labelled_rows)
    tuning_module.save_model(pack_directory)


def _write_pseudo_labels(path: Path, rows: list[LabelledRow]) -> None:
    records = ({"text": row.text, "label": row.label, "model_labelled": True} for row in rows)
    lines = (f"{json.dumps(record, ensure_ascii=False)}\n" for record in records)
    path.write_text("".join(lines), encoding="utf-8")
