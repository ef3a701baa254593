"""Parses an outline point into the keys that a draft must contain."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from penline_models.text import morphology
from penline_models.text.stop_words import GRAMMAR_WORDS

NEGATION_KEY = "¬"
"""The key that all negation words share."""

_TOKEN = re.compile(r""""[^"]+"|“[^”]+”|[^\s,;:()"“”](?:[^\s,;:()"“”]|[,:](?=\d))*(?<![.!?])""")
_ALPHABETIC_WORD = re.compile(r"[^\W\d_]+(?:[-'][^\W\d_]+)*")
_RANGE_SEPARATOR = re.compile(r" (?:out of|to|-|–) ")
_NUMBER_END = re.compile(r"\d[%x]?\Z")
_UNIT_SUFFIX = re.compile(r" (?:[a-z]{2,}[^\Wsua]s|min|hour|day|week|month|year|[ap]m)\b")
_COMPARATIVE_SUFFIX = re.compile(r" (?:[a-z]{2,}er|more|less)\b")
_LABELLED_VALUE = re.compile(r"(?P<label>[^\W\d_]+(?: [^\W\d_]+){0,2}): (?P<value>.+)")
_OPTIONAL_LABELS = frozenset(["name", "type", "kind", "category", "area", "location"])
_LABEL_PREFIX_BY_BOOLEAN = {"yes": "", "true": "", "no": "not ", "false": "not "}
_MAX_ATTRIBUTE_KEYS = 4


@dataclass(frozen=True)
class OutlineItem:
    text: str
    verbatim_spans: tuple[str, ...]
    """The names, numbers and markup in `text`. The key of a span is the span itself."""
    words: tuple[str, ...]
    """The other words in `text`, except grammar words. `get_word_key` gives their keys."""
    keys: tuple[str, ...]
    """The keys of `verbatim_spans` and `words`, in text order."""
    required_keys: frozenset[str]
    """The keys that a sentence must contain to cover this item."""
    is_attribute: bool
    """Whether this is a short `label: value` pair, which fits any clause in any key order."""

    @property
    def is_question(self) -> bool:
        return self.text.endswith("?")

    @property
    def has_separator(self) -> bool:
        return bool(re.search(r"[,;(]| and | but | [-–—] ", self.text))

    def is_valid_key_prefix(self, consumed_keys: tuple[str, ...]) -> bool:
        """Return whether a sentence may start to cover this item with `consumed_keys`.

        Keys must stay in text order, or `2 hours longer` could become `longer for 2 hours`. Only
        an initial past participle may move to the end, which forms the passive.
        """
        if self.is_attribute:
            last_key = consumed_keys[-1]
            is_repeated = consumed_keys.count(last_key) > self.keys.count(last_key)
            is_negation_last = self.required_keys.difference(consumed_keys) == {NEGATION_KEY}
            return not is_repeated and not is_negation_last
        if self._matches_key_order(consumed_keys, self.keys):
            return True
        starts_with_participle = self.text.partition(" ")[0].endswith("ed")
        passive_order = (*self.keys[1:], self.keys[0])
        return starts_with_participle and self._matches_key_order(consumed_keys, passive_order)

    def _matches_key_order(self, consumed_keys: tuple[str, ...], key_order: Sequence[str]) -> bool:
        """Return whether `consumed_keys` follow `key_order` and skip no required key."""
        match_count = 0
        for key in key_order:
            if match_count == len(consumed_keys):
                break
            if consumed_keys[match_count] == key:
                match_count += 1
            elif key in self.required_keys and key not in consumed_keys[:match_count]:
                return False
        return match_count == len(consumed_keys)


class IndexedItem(NamedTuple):
    """An item, and the index of its source in `DraftRequest.points`."""

    point_index: int
    item: OutlineItem


def get_word_key(word: str) -> str:
    return NEGATION_KEY if word.lower() in morphology.NEGATIONS else morphology.get_lemma(word)


def parse_outline_item(text: str, protected_texts: Iterable[str] = ()) -> OutlineItem:
    """Parse `text`, whose markup is listed in `protected_texts`.

    `label: yes` is parsed as `label`, and `label: no` as `not label`.
    """
    label_match = _LABELLED_VALUE.fullmatch(text)
    required_start = 0
    if label_match and label_match["value"].lower() in _LABEL_PREFIX_BY_BOOLEAN:
        text = _LABEL_PREFIX_BY_BOOLEAN[label_match["value"].lower()] + label_match["label"]
    elif label_match:
        required_start = _find_required_start(label_match)

    span_offsets = list(_iter_verbatim_offsets(text, protected_texts))
    ignored_words = GRAMMAR_WORDS if label_match else GRAMMAR_WORDS - morphology.RELATION_WORDS
    words_by_offset = {
        match.start(): match[0]
        for match in morphology.WORD_PATTERN.finditer(_mask_spans(text, span_offsets))
        if match[0].lower() not in ignored_words
    }
    span_keys = {start: text[start:end] for start, end in span_offsets}
    word_keys = {offset: get_word_key(word) for offset, word in words_by_offset.items()}
    required_keys = list(span_keys.values())
    required_keys += [key for offset, key in word_keys.items() if offset >= required_start]
    is_short = len(required_keys) <= _MAX_ATTRIBUTE_KEYS
    return OutlineItem(
        text=text,
        verbatim_spans=tuple(span_keys.values()),
        words=tuple(words_by_offset.values()),
        keys=tuple(key for _, key in sorted([*span_keys.items(), *word_keys.items()])),
        required_keys=frozenset(required_keys),
        is_attribute=bool(label_match) and is_short and text[0].islower(),
    )


def _mask_spans(text: str, span_offsets: Iterable[tuple[int, int]]) -> str:
    """Return `text` with ASCII apostrophes, and with spaces over each of `span_offsets`."""
    characters = list(text.replace("’", "'"))
    for start, end in span_offsets:
        characters[start:end] = " " * (end - start)
    return "".join(characters)


def _find_required_start(label_match: re.Match[str]) -> int:
    """Return the offset of the first required word in a `label: value` item.

    A label in `_OPTIONAL_LABELS` can be omitted. Any other lower-case label requires only its last
    word. A capitalised label may be a name, so it is required in full.
    """
    label = label_match["label"]
    head_word = label.rpartition(" ")[2]
    if head_word.lower() in _OPTIONAL_LABELS:
        return label_match.start("value")
    return label_match.end("label") - len(head_word) if label.islower() else 0


def _iter_verbatim_offsets(text: str, protected_texts: Iterable[str]) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each verbatim span. A number's span includes its unit."""
    span_offsets = [
        match.span()
        for protected_text in set(protected_texts)
        for match in re.finditer(re.escape(protected_text), text)
    ]
    span_offsets += [token.span() for token in _TOKEN.finditer(text) if _is_verbatim(token)]
    merged_offsets = _merge_spans(text, span_offsets)
    boundaries = [*(start for start, _ in merged_offsets), len(text)]
    for (start, end), next_start in zip(merged_offsets, boundaries[1:], strict=True):
        suffix_pattern = _COMPARATIVE_SUFFIX if text[end - 1] in "%x" else _UNIT_SUFFIX
        ends_with_number = _NUMBER_END.search(text, max(end - len("0%"), 0), end)
        suffix = suffix_pattern.match(text, end, next_start) if ends_with_number else None
        yield start, suffix.end() if suffix else end


def _merge_spans(text: str, span_offsets: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Merge adjacent spans, so that a draft cannot split a name or a numeric range."""
    merged_offsets: list[tuple[int, int]] = []
    for start, end in sorted(span_offsets):
        if merged_offsets and _can_merge_spans(text, merged_offsets[-1][1], start):
            previous_start, previous_end = merged_offsets.pop()
            merged_offsets.append((previous_start, max(previous_end, end)))
        elif text[:start] == "The " and text[start].isupper():
            # An initial capital does not mark a name, but "The" before a name is part of it.
            merged_offsets.append((0, end))
        else:
            merged_offsets.append((start, end))
    return merged_offsets


def _can_merge_spans(text: str, previous_end: int, next_start: int) -> bool:
    separator = text[previous_end:next_start]
    if next_start <= previous_end or separator == " ":
        return True
    is_between_digits = text[previous_end - 1].isdigit() and text[next_start].isdigit()
    return is_between_digits and bool(_RANGE_SEPARATOR.fullmatch(separator))


def _is_verbatim(token: re.Match[str]) -> bool:
    """Return whether `token` is a name, a number, a quotation or a symbol other than a dash."""
    word = token[0].replace("’", "'")
    if not _ALPHABETIC_WORD.fullmatch(word):
        return word not in ("-", "–", "—")
    is_pronoun = word.partition("'")[0] == "I"
    is_sentence_case = token.start() == 0 and (word[1:].islower() or word == "A")
    return not (word.islower() or is_pronoun or is_sentence_case)
