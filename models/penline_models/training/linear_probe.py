"""A linear classifier on the mean of the language model's normalized final hidden states."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from penline_models.engine.vocabulary import Vocabulary
from penline_models.training.batches import Example, iter_batches, pad_examples
from penline_models.training.dataset_split import DatasetSplit
from penline_models.training.jobs import LabelledRow
from penline_models.training.lbfgs import minimize_loss
from penline_models.training.trainable_model import TrainableModel
from penline_models.training.trainer import Trainer

_STAGE_NAME = "Training the probe"
_MIN_TRAINING_ROWS = 64
_MAX_TRAINING_ROWS = 1500
_CHUNK_ROWS = 64
_MAX_TEXT_CHARACTERS = 1000
_MAX_TEXT_TOKENS = 64
_MAX_BATCH_TOKENS = 768
_PREFIX_FRACTIONS = (0.4, 0.7, 1.0)
"""The probe steers incomplete texts, so it is also trained on prefixes of each text."""
_L2_PENALTY_SCALE = 0.1
_MAX_LBFGS_ITERATIONS = 60


def train_linear_probe(
    dataset: DatasetSplit,
    trainable_model: TrainableModel,
    trainer: Trainer,
    deadline_fraction: float,
) -> dict[str, Tensor]:
    """Return the probe's `weight` and `bias`, and its log probabilities for two sets of rows.

    `held_out_log_probabilities` covers every held-out row. `unlabelled_log_probabilities` covers
    the leading unlabelled rows that are encoded by `deadline_fraction` of the time budget.
    """
    start_fraction = trainer.synchronize_progress(_STAGE_NAME)
    training_deadline = deadline_fraction
    if dataset.unlabelled_rows:
        training_deadline = (start_fraction + deadline_fraction) / 2
    held_out_features = _extract_features(
        dataset.held_out_rows, trainable_model, trainer, len(dataset.held_out_rows), 0
    )
    training_rows = dataset.training_rows[:_MAX_TRAINING_ROWS]
    training_features = _extract_features(
        training_rows, trainable_model, trainer, _MIN_TRAINING_ROWS, training_deadline
    )
    row_labels = dataset.encode_labels(training_rows[: len(training_features)])
    prefix_labels = row_labels.repeat_interleave(len(_PREFIX_FRACTIONS))
    class_count = len(dataset.code_names)
    weight, bias = _fit_logistic_regression(
        training_features.flatten(0, 1), prefix_labels, class_count
    )

    def compute_log_probabilities(features: Tensor) -> Tensor:
        if len(features) == 0:
            return torch.empty(0, class_count)
        full_text_features = features[:, -1]
        return F.linear(full_text_features, weight, bias).log_softmax(1)

    unlabelled_features = _extract_features(
        dataset.unlabelled_rows, trainable_model, trainer, _CHUNK_ROWS, deadline_fraction
    )
    return {
        "weight": weight,
        "bias": bias,
        "held_out_log_probabilities": compute_log_probabilities(held_out_features),
        "unlabelled_log_probabilities": compute_log_probabilities(unlabelled_features),
    }


def _extract_features(
    rows: list[LabelledRow],
    trainable_model: TrainableModel,
    trainer: Trainer,
    min_row_count: int,
    deadline_fraction: float,
) -> Tensor:
    """Return the features of the leading `rows`: [row_count, prefix_count, hidden_size].

    Extraction stops at `deadline_fraction` of the time budget, but not before `min_row_count` rows.
    """
    features: list[Tensor] = []
    for start in range(0, len(rows), _CHUNK_ROWS):
        is_past_deadline = trainer.synchronize_progress(_STAGE_NAME) >= deadline_fraction
        if is_past_deadline and start >= min_row_count:
            break
        chunk_rows = rows[start : start + _CHUNK_ROWS]
        examples = [_encode_row(row, trainable_model.vocabulary) for row in chunk_rows]
        features += _pool_hidden_states(examples, trainable_model)
    return torch.stack(features) if features else torch.empty(0)


def _encode_row(row: LabelledRow, vocabulary: Vocabulary) -> Example:
    """Encode `row.text`. The first token is the prompt, so it is excluded from pooling."""
    text_ids = vocabulary.encode_text(row.text[:_MAX_TEXT_CHARACTERS])
    # Repeating the text leaves a token to pool even for a one-token text with no start token.
    token_ids = vocabulary.special_tokens.start_ids + text_ids + text_ids
    token_count = min(max(len(text_ids), 2), _MAX_TEXT_TOKENS)
    return Example(token_ids[:1], token_ids[1:token_count])


@torch.no_grad()
def _pool_hidden_states(examples: list[Example], trainable_model: TrainableModel) -> list[Tensor]:
    """Return each example's mean normalized hidden states: [prefix_count, hidden_size]."""
    # Batch in order of length to minimize padding, and restore the input order afterwards.
    sorted_indices = sorted(range(len(examples)), key=lambda index: examples[index].length)
    sorted_examples = [examples[index] for index in sorted_indices]
    sorted_features = []
    for batch in iter_batches(sorted_examples, _MAX_BATCH_TOKENS):
        token_ids = pad_examples(batch, trainable_model.device).token_ids
        # An empty index skips the logits. A slice would copy the output layer for every row.
        logits_indices = token_ids.new_empty(0)
        output = trainable_model.run_forward(input_ids=token_ids, logits_to_keep=logits_indices)
        normalized_states = F.normalize(output.hidden_states[-1].float(), dim=2)
        for example, target_states in zip(batch, normalized_states[:, 1:].cpu(), strict=True):
            prefix_means = []
            for fraction in _PREFIX_FRACTIONS:
                prefix_length = max(round(fraction * len(example.target_ids)), 1)
                prefix_means.append(target_states[:prefix_length].mean(0))
            sorted_features.append(torch.stack(prefix_means))
    features_by_index = dict(zip(sorted_indices, sorted_features, strict=True))
    return [features_by_index[index] for index in range(len(examples))]


def _fit_logistic_regression(
    features: Tensor, labels: Tensor, class_count: int
) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of a class-balanced, L2-regularized logistic regression.

    The fit uses standardized `features`, and the standardization is folded into the result.
    """
    sample_count, feature_count = features.shape
    mean = features.mean(0)
    standard_deviation = features.std(0) + 1e-6
    standardized_features = (features - mean) / standard_deviation
    linear_layer = nn.Linear(feature_count, class_count)
    nn.init.zeros_(linear_layer.weight)
    class_weights = 1 / labels.bincount(minlength=class_count).clamp_min(1)
    l2_penalty = _L2_PENALTY_SCALE * feature_count / sample_count

    def compute_loss() -> Tensor:
        cross_entropy = F.cross_entropy(linear_layer(standardized_features), labels, class_weights)
        return cross_entropy + l2_penalty * linear_layer.weight.square().sum()

    minimize_loss(compute_loss, linear_layer.parameters(), _MAX_LBFGS_ITERATIONS)
    weight = linear_layer.weight.detach() / standard_deviation
    return weight, linear_layer.bias.detach() - weight @ mean
