"""Trains the BiLSTM classifier and the linear probe, and labels the unlabelled rows with both."""

import random
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from penline_models.steering.classifier import IntentClassifier
from penline_models.training.dataset_split import DatasetSplit
from penline_models.training.jobs import LabelledRow
from penline_models.training.linear_probe import train_linear_probe
from penline_models.training.trainable_model import TrainableModel
from penline_models.training.trainer import Stage, Trainer

_BATCH_ROWS = 64
_EPOCH_COUNT = 10
_MIN_STEP_COUNT = 120
_MAX_STEP_COUNT = 6000
_LEARNING_RATE = 6e-3
_LABEL_SMOOTHING = 0.05

# The probe's weights in the ensemble's interpolation of log probabilities.
_EQUAL_WEIGHT = 0.5
_PROBE_ONLY_WEIGHT = 1.0
_CLASSIFIER_ONLY_WEIGHT = 0.0


@dataclass(frozen=True)
class PseudoLabelingResult:
    classifier: IntentClassifier
    probe_tensors: dict[str, Tensor]
    """The probe's parameters, under their keys in the pack's weights file."""
    pseudo_labelled_rows: list[LabelledRow]
    """The dataset's unlabelled rows, with their predicted labels."""
    f1_scores: dict[str, float]
    """Macro F1 from 0 to 100, keyed by a description of the model and the evaluation set."""


class _ClassifierObjective(nn.Module):
    """Text-level cross-entropy, plus an auxiliary loss that gives each word its text's label."""

    def __init__(self, classifier: IntentClassifier, dataset: DatasetSplit) -> None:
        super().__init__()
        self.classifier = classifier
        self._dataset = dataset

    def forward(self, rows: list[LabelledRow]) -> Tensor:
        text_logits, word_logits, word_mask = self.classifier([row.text for row in rows])
        text_labels = self._dataset.encode_labels(rows).to(word_mask.device)
        word_labels = text_labels[:, None].expand_as(word_mask)
        word_loss = F.cross_entropy(word_logits[word_mask], word_labels[word_mask])
        text_loss = F.cross_entropy(text_logits, text_labels, label_smoothing=_LABEL_SMOOTHING)
        return text_loss + word_loss


def generate_pseudo_labels(
    dataset: DatasetSplit,
    trainable_model: TrainableModel,
    trainer: Trainer,
    deadline_fraction: float,
) -> PseudoLabelingResult:
    """Train both classifiers by `deadline_fraction` of the time budget, and apply their ensemble.

    The ensemble's weight is the candidate with the highest macro F1 on the held-out rows.
    """
    classifier = _train_classifier(dataset, trainer, deadline_fraction / 2)
    probe = trainer.load_or_compute_tensors(
        "probe", lambda: train_linear_probe(dataset, trainable_model, trainer, deadline_fraction)
    )

    def classify_rows(rows: list[LabelledRow]) -> Tensor:
        if not rows:
            return torch.empty(0, len(dataset.code_names))
        return classifier.compute_log_probabilities([row.text for row in rows])

    def score_predictions(rows: list[LabelledRow], log_probabilities: Tensor) -> float:
        true_labels = dataset.encode_labels(rows).tolist()
        return compute_macro_f1(true_labels, log_probabilities.argmax(1).tolist())

    f1_scores = {}
    probe_weight = _EQUAL_WEIGHT
    if dataset.held_out_rows:
        classifier_output = classify_rows(dataset.held_out_rows)
        f1_by_weight = {}
        for weight in (_EQUAL_WEIGHT, _PROBE_ONLY_WEIGHT, _CLASSIFIER_ONLY_WEIGHT):
            ensemble_output = classifier_output.lerp(probe["held_out_log_probabilities"], weight)
            f1_by_weight[weight] = score_predictions(dataset.held_out_rows, ensemble_output)
        f1_scores["BiLSTM, held-out rows"] = f1_by_weight[_CLASSIFIER_ONLY_WEIGHT]
        f1_scores["probe, held-out rows"] = f1_by_weight[_PROBE_ONLY_WEIGHT]
        probe_weight = max(f1_by_weight, key=f1_by_weight.__getitem__)
    if dataset.test_rows:
        test_output = classify_rows(dataset.test_rows)
        f1_scores["BiLSTM, test rows"] = score_predictions(dataset.test_rows, test_output)

    log_probabilities = classify_rows(dataset.unlabelled_rows)
    # The probe covers only the leading rows that it encoded before its deadline.
    probe_output = probe["unlabelled_log_probabilities"]
    log_probabilities[: len(probe_output)].lerp_(probe_output, probe_weight)
    predicted_labels = log_probabilities.argmax(1).tolist()
    pseudo_labelled_rows = [
        row.model_copy(update={"label": dataset.code_names[label]})
        for row, label in zip(dataset.unlabelled_rows, predicted_labels, strict=True)
    ]
    probe_tensors = {"probe/weight": probe["weight"], "probe/bias": probe["bias"]}
    return PseudoLabelingResult(classifier.cpu(), probe_tensors, pseudo_labelled_rows, f1_scores)


def compute_macro_f1(true_labels: list[int], predicted_labels: list[int]) -> float:
    """Return the mean F1 score, from 0 to 100, over the classes in `true_labels`."""
    label_pairs = list(zip(true_labels, predicted_labels, strict=True))
    class_scores = []
    for label in set(true_labels):
        true_positive_count = label_pairs.count((label, label))
        occurrence_count = true_labels.count(label) + predicted_labels.count(label)
        class_scores.append(2 * true_positive_count / occurrence_count)
    return 100 * sum(class_scores) / len(class_scores)


def _train_classifier(
    dataset: DatasetSplit, trainer: Trainer, deadline_fraction: float
) -> IntentClassifier:
    classifier = IntentClassifier(len(dataset.code_names))
    rows = dataset.training_rows
    batch_size = min(_BATCH_ROWS, len(rows))
    step_count = _EPOCH_COUNT * len(rows) // batch_size
    step_count = min(max(step_count, _MIN_STEP_COUNT), _MAX_STEP_COUNT)
    rng = random.Random(0)
    stage = Stage(
        name="Training the classifier",
        objective=_ClassifierObjective(classifier, dataset),
        batches=[rng.sample(rows, batch_size) for _ in range(step_count)],
        learning_rate=_LEARNING_RATE,
        deadline_fraction=deadline_fraction,
    )
    trainer.run_stage(stage)
    return classifier
