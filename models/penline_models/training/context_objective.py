"""Context-Tuning losses (Tang et al. 2022): text given title, and title given text."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from penline_models.drafting import prompts
from penline_models.drafting.context_tuning import INVERSE_PROMPT_COUNT, ContextualPrompts
from penline_models.engine.adapters import enable_soft_tokens
from penline_models.engine.vocabulary import Vocabulary
from penline_models.errors import ErrorCode, ModelError
from penline_models.training.batches import Example
from penline_models.training.jobs import DraftRow
from penline_models.training.objectives import LanguageModelObjective
from penline_models.training.weight_tuning import TuningModule

_MAX_TEXT_CHARACTERS = 2000
_MAX_TEXT_TOKENS = 128
_CHARACTERS_PER_TOKEN = 4
_TEMPLATE_TOKENS = 6
_INVERSE_EXAMPLE_STRIDE = 3
"""Only every third example contributes to the title loss: the inverse prompts need little data."""
_INVERSE_LOSS_WEIGHT = 0.3
_INVERSE_PROMPT_INIT_TEXT = " Here is the text. Now its subject in brief"
_RIDGE_PENALTY = 1e-2


class ContextExample(NamedTuple):
    title: str
    target_ids: list[int]

    @property
    def length(self) -> int:
        """The estimated token count of the prompt and target, for batching."""
        return len(self.target_ids) + len(self.title) // _CHARACTERS_PER_TOKEN + _TEMPLATE_TOKENS


def create_context_examples(vocabulary: Vocabulary, row: DraftRow) -> list[ContextExample]:
    text = " ".join(row.text.split())[:_MAX_TEXT_CHARACTERS]
    target_ids = vocabulary.encode_continuation(f" {text}\n")
    return [ContextExample(row.title, target_ids[:_MAX_TEXT_TOKENS])]


class ContextObjective(nn.Module):
    """The Context-Tuning loss. Without `encoder_directory`, it trains only static prompts."""

    def __init__(
        self, tuning_module: TuningModule, encoder_directory: Path | None, is_full_finetune: bool
    ) -> None:
        super().__init__()
        self.likelihood_objective = LanguageModelObjective(tuning_module)
        self.contextual_prompts: ContextualPrompts | None = None
        if encoder_directory:
            self.contextual_prompts = _create_contextual_prompts(
                encoder_directory, tuning_module, is_full_finetune
            )

    def forward(self, batch: list[ContextExample]) -> Tensor:
        losses = self.compute_losses(batch)
        if "title" not in losses:
            return losses["text"]
        return losses["text"] + _INVERSE_LOSS_WEIGHT * losses["title"]

    def compute_losses(self, batch: list[ContextExample]) -> dict[str, Tensor]:
        """Return the `text` loss of `batch`, and the `title` loss if there is an encoder."""
        trainable_model = self.likelihood_objective.tuning_module.trainable_model
        vocabulary = trainable_model.vocabulary
        contextual_prompts = self.contextual_prompts
        if not contextual_prompts:
            examples = [
                Example(prompts.encode_trained_heading(vocabulary, title), target_ids)
                for title, target_ids in batch
            ]
            return {"text": self.likelihood_objective(examples)}

        forward_examples = []
        inverse_examples = []
        for index, (title, target_ids) in enumerate(batch):
            title_ranges, text_ranges = contextual_prompts.get_soft_token_ranges(index, len(batch))
            prompt_ids = prompts.encode_trained_heading(vocabulary, title, *title_ranges)
            forward_examples.append(Example(prompt_ids, target_ids))
            if index % _INVERSE_EXAMPLE_STRIDE == 0:
                text = vocabulary.decode_tokens(target_ids).decode(errors="ignore").strip()
                inverse_prompt_ids = prompts.encode_trained_inverse(vocabulary, text, *text_ranges)
                title_ids = vocabulary.encode_continuation(f" {title}")
                inverse_examples.append(Example(inverse_prompt_ids, title_ids))
        titles = [example.title for example in batch]
        soft_embeddings = contextual_prompts.compute_soft_embeddings(titles)
        with enable_soft_tokens(trainable_model.model, soft_embeddings):
            return {
                "text": self.likelihood_objective(forward_examples),
                "title": self.likelihood_objective(inverse_examples),
            }

    def get_drafting_tensors(self) -> dict[str, Tensor]:
        """Return the tensors for the pack's `DRAFTING_FILE`."""
        return self.contextual_prompts.get_stored_tensors() if self.contextual_prompts else {}


@torch.no_grad()
def _create_contextual_prompts(
    encoder_directory: Path, tuning_module: TuningModule, is_full_finetune: bool
) -> ContextualPrompts:
    """Load the encoder, and initialize the projection and the inverse prompts.

    Only the encoder's biases are trainable, unless `is_full_finetune` is true.
    """
    trainable_model = tuning_module.trainable_model
    token_embedding = tuning_module.model.get_input_embeddings()
    try:
        contextual_prompts = ContextualPrompts(encoder_directory, token_embedding.weight.shape[1])
    except (OSError, ValueError) as error:
        raise ModelError(
            ErrorCode.MODEL_INVALID,
            "`--encoder` must be a masked language model, such as BERT, but the model in "
            "{encoder_directory} does not load as one.",
            encoder_directory=encoder_directory,
        ) from error
    for name, parameter in contextual_prompts.encoder.named_parameters():
        parameter.requires_grad_(is_full_finetune or name.endswith("bias"))
    _initialize_projection(contextual_prompts, tuning_module)
    initial_ids = trainable_model.vocabulary.encode_continuation(_INVERSE_PROMPT_INIT_TEXT)
    inverse_ids = torch.tensor(
        initial_ids[: 2 * INVERSE_PROMPT_COUNT], device=trainable_model.device
    )
    contextual_prompts.inverse.copy_(token_embedding(inverse_ids))
    return contextual_prompts


def _initialize_projection(
    contextual_prompts: ContextualPrompts, tuning_module: TuningModule
) -> None:
    """Fit the projection by ridge regression on the tokens that both vocabularies contain."""
    trainable_model = tuning_module.trainable_model
    token_ids_by_bytes = trainable_model.vocabulary.token_ids_by_bytes
    token_id_pairs = []
    for encoder_token, encoder_id in contextual_prompts.tokenizer.get_vocab().items():
        token_bytes = f" {encoder_token.lstrip('Ġ▁')}".encode()
        if token_bytes in token_ids_by_bytes:
            token_id_pairs.append((encoder_id, token_ids_by_bytes[token_bytes]))
    if not token_id_pairs:
        return
    token_id_pairs.sort()
    encoder_ids = [encoder_id for encoder_id, _ in token_id_pairs]
    decoder_ids = [decoder_id for _, decoder_id in token_id_pairs]

    encoder_embeddings = contextual_prompts.encoder.get_input_embeddings().weight[encoder_ids]
    bias_column = torch.ones(len(encoder_embeddings), 1)
    inputs = torch.cat([encoder_embeddings, bias_column], 1)
    token_embedding = tuning_module.model.get_input_embeddings()
    targets = token_embedding(torch.tensor(decoder_ids, device=trainable_model.device))
    gram_matrix = inputs.T @ inputs + _RIDGE_PENALTY * torch.eye(inputs.shape[1])
    solution = torch.linalg.solve(gram_matrix, inputs.T @ targets.float().cpu())
    contextual_prompts.projection.weight.copy_(solution[:-1].T)
    contextual_prompts.projection.bias.copy_(solution[-1])
