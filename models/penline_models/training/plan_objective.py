"""DYPLOC losses (Hua et al. 2021): each token given its outline item, and the choice of item."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from penline_models.drafting import prompts
from penline_models.drafting.outline import MAX_ITEMS_PER_PART
from penline_models.drafting.outline_item import OutlineItem, get_word_key, parse_outline_item
from penline_models.drafting.plan_scorer import PlanNetwork
from penline_models.engine.vocabulary import Vocabulary
from penline_models.text import morphology
from penline_models.text.sentences import iter_sentence_spans
from penline_models.text.stop_words import GRAMMAR_WORDS
from penline_models.training.batches import Example, pad_examples
from penline_models.training.jobs import DraftRow
from penline_models.training.objectives import compute_cross_entropy
from penline_models.training.weight_tuning import TuningModule

_MAX_SENTENCE_TOKENS = 80
_MIN_FILLER_ROW_FRACTION = 0.02
_MIN_FILLER_ROW_COUNT = 5
_MAX_FILLER_WORD_COUNT = 500
_LOWERCASE_WORD_PATTERN = re.compile(r"\b[a-z]{2,30}\b")


class PlanExample(NamedTuple):
    """One target sentence, with a prompt for each outline item that is not yet covered."""

    item_prompt_ids: list[list[int]]
    item_lengths: list[int]
    """For each prompt, the count of trailing tokens that represent its item."""
    target_ids: list[int]
    item_indices: list[int]
    """For each token in `target_ids`, the index of the item that it is aligned to."""

    @property
    def length(self) -> int:
        return sum(len(prompt_ids) + len(self.target_ids) for prompt_ids in self.item_prompt_ids)


class _KeyMatch(NamedTuple):
    """An occurrence of an outline item's key in a sentence."""

    end_byte_offset: int
    item_index: int


def iter_plan_examples(vocabulary: Vocabulary, row: DraftRow) -> Iterator[PlanExample]:
    """Yield an example for each sentence of `row.text` that covers one of `row.points`."""
    uncovered_items = [parse_outline_item(point) for point in row.points]
    text = " ".join(row.text.split())
    for sentence_start, sentence_end in iter_sentence_spans(text):
        sentence = text[sentence_start:sentence_end]
        candidate_items = uncovered_items[:MAX_ITEMS_PER_PART]
        key_matches = sorted(
            _KeyMatch(end_offset, item_index)
            for item_index, item in enumerate(candidate_items)
            for end_offset in _find_key_end_offsets(item, sentence)
        )
        target_ids = vocabulary.encode_continuation(f" {sentence}")
        if key_matches and len(target_ids) <= _MAX_SENTENCE_TOKENS:
            preceding_text = text[:sentence_start].rstrip()
            encoded_items = [
                prompts.encode_trained_item(vocabulary, row.title, preceding_text, item.text)
                for item in candidate_items
            ]
            yield PlanExample(
                item_prompt_ids=[prompt_ids for prompt_ids, _ in encoded_items],
                item_lengths=[item_length for _, item_length in encoded_items],
                target_ids=target_ids,
                item_indices=_align_tokens_to_items(vocabulary, target_ids, key_matches),
            )
        covered_indices = {match.item_index for match in key_matches}
        uncovered_items = [
            item for index, item in enumerate(uncovered_items) if index not in covered_indices
        ]


def _align_tokens_to_items(
    vocabulary: Vocabulary, target_ids: list[int], key_matches: list[_KeyMatch]
) -> list[int]:
    """Return each token's item index: that of the next key match, or else of the last match."""
    token_lengths = [len(vocabulary.token_bytes[token_id]) for token_id in target_ids]
    # The first offset is -1, because `target_ids` encodes a space before the sentence.
    token_start_offsets = np.cumsum([-1, *token_lengths[:-1]])
    key_end_offsets = [match.end_byte_offset for match in key_matches]
    match_indices = np.searchsorted(key_end_offsets, token_start_offsets, "right")
    last_match_index = len(key_matches) - 1
    return [key_matches[min(index, last_match_index)].item_index for index in match_indices]


def _find_key_end_offsets(item: OutlineItem, sentence: str) -> list[int]:
    """Return the byte offset at which each key of `item` ends in `sentence`.

    The result is empty unless `sentence` contains at least half of `item.required_keys`.
    """
    end_positions = {
        get_word_key(match[0]): match.end() for match in morphology.WORD_PATTERN.finditer(sentence)
    }
    for span in item.verbatim_spans:
        if span in sentence:
            end_positions[span] = sentence.find(span) + len(span)
    matched_key_count = len(item.required_keys.intersection(end_positions))
    if 2 * matched_key_count < max(len(item.required_keys), 1):
        return []
    return [
        len(sentence[: end_positions[key]].encode()) for key in item.keys if key in end_positions
    ]


def find_filler_words(rows: Sequence[DraftRow]) -> list[str]:
    """Return the content words that are frequent in the texts of `rows` but occur in no point.

    A word that states a fact occurs in some point, so these words add no facts to a draft.
    """
    items = [parse_outline_item(point) for row in rows for point in row.points]
    point_keys = {key for item in items for key in item.keys}
    point_keys |= {
        get_word_key(word) for key in point_keys for word in morphology.WORD_PATTERN.findall(key)
    }
    document_frequencies = Counter(
        word for row in rows for word in set(_LOWERCASE_WORD_PATTERN.findall(row.text))
    )
    min_frequency = max(_MIN_FILLER_ROW_FRACTION * len(rows), _MIN_FILLER_ROW_COUNT)
    return [
        word
        for word, frequency in document_frequencies.most_common(_MAX_FILLER_WORD_COUNT)
        if frequency >= min_frequency
        and get_word_key(word) not in point_keys
        and word not in GRAMMAR_WORDS
    ]


class PlanObjective(nn.Module):
    def __init__(self, tuning_module: TuningModule) -> None:
        super().__init__()
        self.tuning_module = tuning_module
        hidden_size = tuning_module.model.get_input_embeddings().weight.shape[1]
        self.plan_network = PlanNetwork(hidden_size)

    def forward(self, batch: list[PlanExample]) -> Tensor:
        losses = self.compute_losses(batch)
        return losses["generation"] + losses["plan"]

    def compute_losses(self, batch: list[PlanExample]) -> dict[str, Tensor]:
        """Return the `generation` and `plan` losses of `batch`, from one sequence per item."""
        device = self.tuning_module.trainable_model.device
        sequences = [
            Example(prompt_ids, example.target_ids)
            for example in batch
            for prompt_ids in example.item_prompt_ids
        ]
        padded_batch = pad_examples(sequences, device)
        logits, hidden_states = self.tuning_module(
            padded_batch.token_ids, padded_batch.code_indices
        )
        normalized_states = F.normalize(hidden_states.float(), dim=2)

        plan_losses = []
        row_index = 0
        for example in batch:
            item_labels = torch.tensor(example.item_indices, device=device)
            item_scores = []
            for item_index, prompt_ids in enumerate(example.item_prompt_ids):
                target_start = len(prompt_ids)
                target_end = target_start + len(example.target_ids)
                item_start = target_start - example.item_lengths[item_index]
                # The true mixture weights are one-hot, so only the aligned item's row has a loss.
                is_aligned = item_labels == item_index
                padded_batch.loss_mask[row_index, target_start:target_end] = is_aligned
                item_state = normalized_states[row_index, item_start:target_start].mean(0)
                decoder_states = normalized_states[row_index, target_start - 1 : target_end - 1]
                item_scores.append(self.plan_network(item_state, decoder_states))
                row_index += 1
            plan_logits = torch.stack(item_scores, 1)  # [target_length, item_count]
            plan_losses.append(F.cross_entropy(plan_logits, item_labels, reduction="none"))
        return {
            "generation": compute_cross_entropy(logits, padded_batch),
            "plan": torch.cat(plan_losses).mean(),
        }

    def get_drafting_tensors(self) -> dict[str, Tensor]:
        """Return the tensors for the pack's `DRAFTING_FILE`."""
        return dict(self.plan_network.state_dict())
