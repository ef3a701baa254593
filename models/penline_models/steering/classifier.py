"""The intent classifier of Gao et al.: a BiLSTM with self-attention, usable with any model."""

import functools
import itertools
import re
import zlib
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

# Stored classifiers depend on this word pattern, these sizes, and `_hash_word_features`.
_WORD_PATTERN = re.compile(r"[^\W_\u2e80-\u9fff]+|\S")
_HASH_BUCKET_COUNT = 2**15
_EMBEDDING_SIZE = 48
_HIDDEN_SIZE = 64
_MAX_WORD_CHARACTERS = 24
_NGRAM_CHARACTERS = 4
_MAX_WORD_COUNT = 96

_INFERENCE_BATCH_SIZE = 256
_DROPOUT_PROBABILITY = 0.4
_WORD_DROPOUT_PROBABILITY = 0.25


class IntentClassifier(nn.Module):
    """The names of this module's attributes are tensor keys in stored packs."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.words = nn.EmbeddingBag(_HASH_BUCKET_COUNT, _EMBEDDING_SIZE, mode="sum")
        # Small initial weights keep unseen words from affecting the prediction.
        nn.init.normal_(self.words.weight, std=0.02)
        # A bidirectional LSTM would need packed sequences, which torch runs several times slower.
        self.forwards = nn.LSTM(_EMBEDDING_SIZE, _HIDDEN_SIZE, batch_first=True)
        self.backwards = nn.LSTM(_EMBEDDING_SIZE, _HIDDEN_SIZE, batch_first=True)
        self.attention = nn.Sequential(
            nn.Linear(2 * _HIDDEN_SIZE, _HIDDEN_SIZE), nn.Tanh(), nn.Linear(_HIDDEN_SIZE, 1)
        )
        self.word_scores = nn.Linear(2 * _HIDDEN_SIZE, class_count)
        self.text_scores = nn.Linear(2 * _HIDDEN_SIZE, class_count)
        self.dropout = nn.Dropout(_DROPOUT_PROBABILITY)

    def forward(self, texts: Sequence[str]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the text logits, the word logits, and a word mask that is false at padding.

        The shapes are [texts, classes], [texts, words, classes] and [texts, words].
        """
        words_by_text = [_split_words(text)[:_MAX_WORD_COUNT] or ("",) for text in texts]
        word_counts = [len(words) for words in words_by_text]
        word_embeddings = self._embed_words([word for words in words_by_text for word in words])
        embeddings = pad_sequence(list(word_embeddings.split(word_counts)), batch_first=True)

        lengths = torch.tensor(word_counts, device=embeddings.device)[:, None]
        positions = torch.arange(embeddings.shape[1], device=embeddings.device)
        word_mask = positions < lengths
        # These indices reverse each text and leave its padding at the end.
        reversed_indices = torch.where(word_mask, lengths - 1 - positions, positions)[..., None]
        reversed_states, _ = self.backwards(embeddings.take_along_dim(reversed_indices, 1))
        backward_states = reversed_states.take_along_dim(reversed_indices, 1)
        forward_states, _ = self.forwards(embeddings)
        hidden_states = self.dropout(torch.cat([forward_states, backward_states], 2))

        attention_logits = self.attention(hidden_states)
        attention_logits = attention_logits.masked_fill(~word_mask[..., None], -torch.inf)
        pooled_states = (attention_logits.softmax(1) * hidden_states).sum(1)
        return self.text_scores(pooled_states), self.word_scores(hidden_states), word_mask

    @torch.no_grad()
    def compute_log_probabilities(self, texts: Sequence[str]) -> Tensor:
        """Return the class log probabilities of `texts` on the CPU: [texts, classes]."""
        self.eval()
        batch_logits = []
        for start in range(0, len(texts), _INFERENCE_BATCH_SIZE):
            text_logits, _, _ = self(texts[start : start + _INFERENCE_BATCH_SIZE])
            batch_logits.append(text_logits)
        return torch.cat(batch_logits).log_softmax(1).cpu()

    def _embed_words(self, words: list[str]) -> Tensor:
        """Return the sum of each word's feature embeddings: [words, embedding_size]."""
        device = self.words.weight.device
        feature_ids_by_word = [_hash_word_features(word) for word in words]
        feature_ids = list(itertools.chain.from_iterable(feature_ids_by_word))
        offsets = list(itertools.accumulate(map(len, feature_ids_by_word[:-1]), initial=0))
        embeddings: Tensor = self.words(
            torch.tensor(feature_ids, device=device), torch.tensor(offsets, device=device)
        )
        if self.training:
            # Word dropout keeps the classifier from memorizing rare words.
            is_dropped = torch.rand_like(embeddings[:, :1]) <= _WORD_DROPOUT_PROBABILITY
            embeddings = self.dropout(embeddings.masked_fill(is_dropped, 0))
        return embeddings


def _split_words(text: str) -> tuple[str, ...]:
    return tuple(word.lower().replace("’", "'") for word in _WORD_PATTERN.findall(text))


@functools.lru_cache(2**16)
def _hash_word_features(word: str) -> tuple[int, ...]:
    """Return the hash buckets of `word` and its character 4-grams, so packs need no word list."""
    delimited_word = f"<{word[:_MAX_WORD_CHARACTERS]}>"
    features = [delimited_word]
    if len(delimited_word) > _NGRAM_CHARACTERS:
        for start in range(len(delimited_word) - _NGRAM_CHARACTERS + 1):
            features.append(delimited_word[start : start + _NGRAM_CHARACTERS])
    return tuple(zlib.crc32(feature.encode()) % _HASH_BUCKET_COUNT for feature in features)
