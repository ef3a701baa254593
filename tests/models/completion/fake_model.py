"""A language model over a few weighted sentences, so that tests can state exact probabilities."""

import re

import numpy as np
import torch

from penline_models.api import DecodingParams
from penline_models.engine.model_loader import LoadedModel
from penline_models.engine.token_tree import NoPreemption
from penline_models.engine.vocabulary import SpecialTokens, Vocabulary
from penline_models.inference.engine import InferenceEngine
from tests.models.completion.completion_helpers import generate_alternatives, generate_suggestion

_END_ID = 0
_END_TOKEN_WEIGHT = 1e-4
_UNSEEN_TOKEN_WEIGHT = 1e-9
_HIDDEN_SIZE = 512
_CACHE_BYTES = 2**20
_TOKEN_PATTERN = re.compile(rb" ?[\w\x80-\xff]+|[^|]")


class FakeModel:
    """A model runner, with an `InferenceEngine` that uses it."""

    max_positions = 2048
    max_batch_rows = 128
    slot_bytes = 1

    def __init__(self, weights_by_sentence):
        """A token is a word with its leading space. A `|` in a sentence adds a token boundary."""
        weights_by_tokens = {
            _tokenize_sentence(sentence): weight for sentence, weight in weights_by_sentence.items()
        }
        byte_tokens = {bytes([byte]) for byte in range(256)}
        text_tokens = sorted(byte_tokens.union(*weights_by_tokens))
        token_bytes = [b"<end>", *text_tokens]
        self._token_ids = {token: token_id for token_id, token in enumerate(token_bytes)}
        # In reverse order, a token precedes its prefixes, so the longest token matches.
        self._encoder_pattern = re.compile(b"|".join(map(re.escape, reversed(text_tokens))))
        self._weights_by_sequence = {
            (*map(self._token_ids.get, tokens), _END_ID): weight
            for tokens, weight in weights_by_tokens.items()
        }
        special_tokens = SpecialTokens([_END_ID], [], [_END_ID], _END_ID, [], len(token_bytes))
        vocabulary = Vocabulary(self._encode_text, token_bytes, special_tokens)
        model = LoadedModel(self, vocabulary, "float32")
        self.engine = InferenceEngine(model, _CACHE_BYTES, NoPreemption())
        self.forward_pass_count = 0

    def get_suggestion(self, marked_text, low_latency=False, **request_fields):
        return generate_suggestion(
            self.engine, marked_text, low_latency=low_latency, **request_fields
        )

    def get_continuations(self, marked_text, method="greedy", **request_fields):
        params = DecodingParams(method=method)
        return generate_alternatives(
            self.engine, marked_text, decoding_params=params, **request_fields
        )

    def create_cache(self, slot_count):
        return _FakeCache(self, slot_count)

    def compute_logits(self, token_ids):
        """Return the next-token logits, from the sentences that start with `token_ids`."""
        weights = torch.full((len(self._token_ids),), _UNSEEN_TOKEN_WEIGHT)
        weights[_END_ID] = _END_TOKEN_WEIGHT
        prefix = tuple(token_id for token_id in token_ids if token_id != _END_ID)
        # The engine pads a prompt of one token with a leading newline.
        if len(prefix) > 1 and prefix[0] == self._token_ids[b"\n"]:
            prefix = prefix[1:]
        for sequence, weight in self._weights_by_sequence.items():
            if sequence[: len(prefix)] == prefix:
                weights[sequence[len(prefix)]] += weight
        return weights.log()

    def _encode_text(self, text):
        return [self._token_ids[token] for token in self._encoder_pattern.findall(text.encode())]


class _FakeCache:
    """Each slot stores a position and a token id instead of keys and values."""

    def __init__(self, model, slot_count):
        self._model = model
        self._slots = np.zeros((slot_count, 2), dtype=int)

    def run_batch(self, batch):
        self._model.forward_pass_count += 1
        self._slots[batch.slots] = [*zip(batch.positions, batch.token_ids, strict=True)]
        logits = [
            self._model.compute_logits(self._get_attended_tokens(batch.attention_mask[row_index]))
            for row_index in batch.logits_indices
        ]
        hidden_states = torch.eye(_HIDDEN_SIZE)[batch.token_ids]
        return hidden_states, torch.stack(logits) if logits else hidden_states[:0]

    def _get_attended_tokens(self, mask_row):
        """Return the token ids of the slots that `mask_row` selects, in the order of position."""
        entries = self._slots[np.flatnonzero(mask_row)].tolist()
        return [token_id for _, token_id in sorted(entries)]


def _tokenize_sentence(sentence):
    sentence_bytes = sentence if isinstance(sentence, bytes) else sentence.encode()
    return tuple(_TOKEN_PATTERN.findall(sentence_bytes))
