"""Encodes text and decodes tokens to bytes. Document text is never encoded as a control token."""

import bisect
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

_CONTROL_TOKEN_PATTERN = re.compile(r"<.+>|\[.+\]")
_INFILL_TOKEN_SETS = (
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),  # Qwen2.5-Coder, CodeGemma
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),  # StarCoder2
    ("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"),  # DeepSeek-Coder
)
_CLAUSE_BOUNDARY_PATTERN = re.compile(r"(?<=[.,:;)])(?= \w)")
"""Tokenizers split before a space that follows punctuation, so clauses encode independently."""
_MAX_CLAUSE_CHARACTERS = 300
_CLAUSE_CONTEXT = "a."
"""Prepended to text that starts with a space, so that the text begins at a clause boundary."""
_BYTE_TOKEN_PATTERN = re.compile(r"<0x([0-9A-F]{2})>")
_UPPER_BOUND_SUFFIX = b"\xff" * 4
_CTRL_CONTINUATION_SUFFIX = "@@"
"""CTRL's tokenizer appends this to tokens that do not end a word."""


@dataclass(frozen=True)
class SpecialTokens:
    control_ids: list[int]
    start_ids: list[int]
    """The tokens that the tokenizer prepends to every text."""
    end_ids: list[int]
    empty_document_id: int
    """The token that represents an empty document."""
    infill_ids: list[int]
    """The fill-in-the-middle prefix, suffix and middle tokens, or an empty list."""
    vocabulary_size: int
    """The size of the model's output layer, which is often padded."""


class Vocabulary:
    def __init__(
        self,
        tokenize_text: Callable[[str], list[int]],
        raw_token_bytes: list[bytes],
        special_tokens: SpecialTokens,
    ) -> None:
        self.special_tokens = special_tokens
        self._tokenize_text = tokenize_text
        self._control_ids = frozenset(special_tokens.control_ids)
        self.control_ids_by_text = _index_control_tokens(raw_token_bytes, self._control_ids)
        vocabulary_size = special_tokens.vocabulary_size
        padding = [b""] * (vocabulary_size - len(raw_token_bytes))
        self.token_bytes = [
            b"" if token_id in self._control_ids else token_bytes
            for token_id, token_bytes in enumerate(raw_token_bytes[:vocabulary_size] + padding)
        ]
        """The bytes of each token ID, which are empty for control tokens and padding."""
        sorted_ids = [token_id for token_id, encoded in enumerate(self.token_bytes) if encoded]
        sorted_ids.sort(key=self.token_bytes.__getitem__)
        self._sorted_token_ids = np.array(sorted_ids)
        self._sorted_token_bytes = [self.token_bytes[token_id] for token_id in sorted_ids]
        self.token_ids_by_bytes = dict(zip(self._sorted_token_bytes, sorted_ids, strict=True))
        self._encode_first_clause = functools.lru_cache(maxsize=16)(self.encode_text)
        self._encode_later_clause = functools.lru_cache(maxsize=2048)(self.encode_continuation)
        self._encode_stable_prefix = functools.lru_cache(maxsize=8)(self._encode_clauses)

    def encode_text(self, text: str) -> list[int]:
        token_ids = self._tokenize_text(text)
        if self._control_ids.isdisjoint(token_ids):
            return token_ids
        control_tokens = [token for token in self.control_ids_by_text if token in text]
        if not control_tokens:
            return token_ids  # The control IDs represent characters outside the vocabulary.
        # Some tokenizers match control tokens regardless of their options, so each occurrence is
        # split after its first character.
        split_pattern = "|".join(
            f"(?<={re.escape(token[0])})(?={re.escape(token[1:])})" for token in control_tokens
        )
        first_segment, *later_segments = re.split(split_pattern, text)
        token_ids = list(self.encode_text(first_segment))
        for segment in later_segments:
            token_ids += self.encode_continuation(segment)
        return token_ids

    def encode_continuation(self, text: str) -> list[int]:
        """Encode `text` as if mid-document, without the space that some tokenizers prepend."""
        context = _CLAUSE_CONTEXT if text.startswith(" ") else "\n"
        context_ids = self.encode_text(context)
        token_ids = self.encode_text(context + text)
        if token_ids[: len(context_ids)] == context_ids:
            return token_ids[len(context_ids) :]
        return self.encode_text(text)

    def encode_window(self, text: str) -> list[int]:
        """Return `encode_text(text)`, with caching so that a keystroke re-encodes one clause."""
        search_start = max(len(text) - _MAX_CLAUSE_CHARACTERS, 0)
        if boundaries := list(_CLAUSE_BOUNDARY_PATTERN.finditer(text, search_start)):
            split_index = boundaries[-1].start()
            prefix_ids = self._encode_stable_prefix(text[:split_index])
            return prefix_ids + self._encode_later_clause(text[split_index:])
        return self._encode_clauses(text)

    def _encode_clauses(self, text: str) -> list[int]:
        first_clause, *later_clauses = _CLAUSE_BOUNDARY_PATTERN.split(text)
        token_ids = list(self._encode_first_clause(first_clause))
        for clause in later_clauses:
            token_ids += self._encode_later_clause(clause)
        return token_ids

    def decode_tokens(self, token_ids: list[int] | tuple[int, ...]) -> bytes:
        return b"".join(self.token_bytes[token_id] for token_id in token_ids)

    def find_tokens_with_prefix(self, prefix: bytes) -> NDArray[np.int64]:
        start_index = bisect.bisect_left(self._sorted_token_bytes, prefix)
        upper_bound = prefix + _UPPER_BOUND_SUFFIX
        end_index = bisect.bisect_left(self._sorted_token_bytes, upper_bound, start_index)
        return self._sorted_token_ids[start_index:end_index]


def _index_control_tokens(token_bytes: list[bytes], control_ids: frozenset[int]) -> dict[str, int]:
    """Map each control token's text to its ID, omitting texts that are too short to split."""
    control_ids_by_text = {}
    for token_id in control_ids:
        if token_id < len(token_bytes):
            text = token_bytes[token_id].decode(errors="ignore").strip()
            if len(text) > 1:
                control_ids_by_text[text] = token_id
    return control_ids_by_text


def extract_special_tokens(tokenizer: Any, model: Any) -> SpecialTokens:
    """Read the special tokens from a transformers `tokenizer` and `model`."""
    added_tokens = tokenizer.added_tokens_decoder
    return _build_special_tokens(
        added_ids_by_text={str(token): token_id for token_id, token in added_tokens.items()},
        special_ids=tokenizer.all_special_ids,
        probe_ids=tokenizer.encode("a"),
        first_text_id=tokenizer.encode("a", add_special_tokens=False)[0],
        bos_id=tokenizer.bos_token_id,
        eos_id=tokenizer.eos_token_id,
        generation_eos_ids=model.generation_config.eos_token_id,
        vocabulary_size=model.config.get_text_config().vocab_size,
    )


def parse_special_tokens(
    tokenizer_json: str,
    tokenizer_config: dict[str, Any],
    generation_eos_ids: int | list[int] | None,
    vocabulary_size: int,
) -> SpecialTokens | None:
    """Read the special tokens from `tokenizer_json`, without importing transformers.

    Return `None` if it is invalid, or if transformers might modify this tokenizer when loading it.
    """
    try:
        tokenizer = _parse_tokenizer(tokenizer_json)
    except Exception:  # tokenizers raises no narrower type.
        return None
    has_overrides = tokenizer_config.get("add_bos_token") or tokenizer_config.get(
        "add_prefix_space"
    )
    if has_overrides or not _is_byte_level(tokenizer):
        return None
    added_tokens = tokenizer.get_added_tokens_decoder()
    added_ids_by_text = {token.content: token_id for token_id, token in added_tokens.items()}
    bos_token = tokenizer_config.get("bos_token")
    eos_token = tokenizer_config.get("eos_token")
    return _build_special_tokens(
        added_ids_by_text=added_ids_by_text,
        special_ids=[token_id for token_id, token in added_tokens.items() if token.special],
        probe_ids=tokenizer.encode("a").ids,
        first_text_id=tokenizer.encode("a", add_special_tokens=False).ids[0],
        bos_id=bos_token and added_ids_by_text[bos_token],
        eos_id=eos_token and added_ids_by_text[eos_token],
        generation_eos_ids=generation_eos_ids,
        vocabulary_size=vocabulary_size,
    )


def _build_special_tokens(
    *,
    added_ids_by_text: dict[str, int],
    special_ids: list[int],
    probe_ids: list[int],
    first_text_id: int,
    bos_id: int | None,
    eos_id: int | None,
    generation_eos_ids: int | list[int] | None,
    vocabulary_size: int,
) -> SpecialTokens:
    """Combine the tokenizer's and the model's special token settings.

    `probe_ids` encodes a text with special tokens, and `first_text_id` is its first regular token.
    """
    control_ids = set(special_ids)
    for text, token_id in added_ids_by_text.items():
        if _CONTROL_TOKEN_PATTERN.fullmatch(text):
            control_ids.add(token_id)
    start_ids = probe_ids[: probe_ids.index(first_text_id)] if first_text_id in probe_ids else []
    if isinstance(generation_eos_ids, list):
        end_ids = {*generation_eos_ids, eos_id}
    else:
        end_ids = {generation_eos_ids, eos_id}
    empty_document_id = next(
        token_id for token_id in (bos_id, eos_id, first_text_id) if token_id is not None
    )
    return SpecialTokens(
        control_ids=sorted(control_ids),
        start_ids=start_ids,
        end_ids=sorted(token_id for token_id in end_ids if token_id is not None),
        empty_document_id=empty_document_id,
        infill_ids=_find_infill_ids(added_ids_by_text),
        vocabulary_size=vocabulary_size,
    )


def _find_infill_ids(added_ids_by_text: dict[str, int]) -> list[int]:
    for infill_tokens in _INFILL_TOKEN_SETS:
        if all(token in added_ids_by_text for token in infill_tokens):
            return [added_ids_by_text[token] for token in infill_tokens]
    return []


def _parse_tokenizer(tokenizer_json: str) -> Any:
    tokenizer = Tokenizer.from_str(tokenizer_json)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _is_byte_level(tokenizer: Any) -> bool:
    return "ByteLevel" in repr(tokenizer.decoder)


def load_vocabulary_from_json(tokenizer_json: str, special_tokens: SpecialTokens) -> Vocabulary:
    """Build a vocabulary from a serialized `tokenizers` tokenizer, without transformers."""
    tokenizer = _parse_tokenizer(tokenizer_json)
    added_tokens = tokenizer.get_added_tokens_decoder()
    # `encode_special_tokens` affects only tokens flagged as special, and Qwen's infill tokens lack
    # that flag.
    control_tokens = [
        added_tokens[token_id].content
        for token_id in special_tokens.control_ids
        if token_id in added_tokens
    ]
    tokenizer.add_special_tokens(control_tokens)
    tokenizer.encode_special_tokens = True
    tokens = [
        tokenizer.id_to_token(token_id) or "" for token_id in range(special_tokens.vocabulary_size)
    ]
    if _is_byte_level(tokenizer):
        byte_table = _build_byte_level_table()
        token_bytes = [token.translate(byte_table).encode("latin-1", "ignore") for token in tokens]
        for token_id, added_token in added_tokens.items():
            # Slice assignment also accepts a `token_id` beyond `vocabulary_size`.
            token_bytes[token_id : token_id + 1] = [added_token.content.encode()]
    else:
        token_bytes = [_decode_sentencepiece_token(token) for token in tokens]

    def tokenize_text(text: str) -> list[int]:
        token_ids: list[int] = tokenizer.encode(text, add_special_tokens=False).ids
        return token_ids

    return Vocabulary(tokenize_text, token_bytes, special_tokens)


def load_vocabulary_from_tokenizer(tokenizer: Any, special_tokens: SpecialTokens) -> Vocabulary:
    """Build a vocabulary from a transformers `tokenizer`."""
    if tokenizer.is_fast:
        return load_vocabulary_from_json(tokenizer.backend_tokenizer.to_str(), special_tokens)
    tokens = [token or "" for token in tokenizer.convert_ids_to_tokens(range(len(tokenizer)))]
    if any(token.endswith(_CTRL_CONTINUATION_SUFFIX) for token in tokens):
        token_bytes = [_decode_ctrl_token(token) for token in tokens]
    else:
        token_bytes = [_decode_sentencepiece_token(token) for token in tokens]
    tokenize_text = functools.partial(
        tokenizer.encode, add_special_tokens=False, split_special_tokens=True
    )
    return Vocabulary(tokenize_text, token_bytes, special_tokens)


def _decode_ctrl_token(token: str) -> bytes:
    if token.endswith(_CTRL_CONTINUATION_SUFFIX):
        return token.removesuffix(_CTRL_CONTINUATION_SUFFIX).encode()
    return f"{token} ".encode()


def _decode_sentencepiece_token(token: str) -> bytes:
    if byte_match := _BYTE_TOKEN_PATTERN.fullmatch(token):
        return bytes.fromhex(byte_match[1])
    return token.replace("▁", " ").encode()


def _build_byte_level_table() -> dict[int, int]:
    """Map code points from U+0100 on to the unprintable bytes they encode in byte-level BPE."""
    unprintable_bytes = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    return dict(enumerate(unprintable_bytes, start=0x100))
