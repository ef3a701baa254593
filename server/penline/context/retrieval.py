"""Retrieves passages from other open files by IDF-weighted word overlap with a query."""

import math
import re
from collections import Counter
from typing import NamedTuple

from penline_models.text.sentences import iter_sentence_ends
from penline_models.text.stop_words import STOP_WORDS, parse_word_list
lazy from penline_models.privacy.redaction import redact_text

_MAX_TOTAL_CHARACTERS = 800
_MAX_PASSAGE_CHARACTERS = 400
_PARAGRAPH_SEPARATOR = "\n\n"
_MIN_SHARED_TERM_COUNT = 4
_MIN_SIMILARITY = 0.18
_TERM = re.compile(r"\w{4,}")
_CODE_KEYWORDS = parse_word_list("import none return self true false")


class RetrievedPassage(NamedTuple):
    source: str
    text: str


def retrieve_passages(
    query: str, context_text: str, texts_by_source: dict[str, str]
) -> list[RetrievedPassage]:
    """Return the passages most similar to `query`, except those already in `context_text`.

    The texts are redacted first, because a passage boundary can separate a value from its label.
    """
    context_text = redact_text(context_text)
    passages = [
        RetrievedPassage(source, passage_text)
        for source, text in texts_by_source.items()
        for passage_text in _split_into_passages(redact_text(text))
    ]
    term_sets = [_extract_terms(passage.text) for passage in passages]
    query_terms = _extract_terms(query)
    document_frequencies = Counter(term for terms in term_sets for term in terms)

    def sum_idf(terms: frozenset[str]) -> float:
        frequencies = (max(document_frequencies[term], 1) for term in terms)
        return sum(math.log(1 + len(passages) / frequency) for frequency in frequencies)

    scored_passages = []
    for passage, terms in zip(passages, term_sets, strict=True):
        shared_terms = terms & query_terms
        if len(shared_terms) < _MIN_SHARED_TERM_COUNT or passage.text in context_text:
            continue
        similarity = sum_idf(shared_terms) / math.sqrt(sum_idf(terms) * sum_idf(query_terms))
        if similarity >= _MIN_SIMILARITY:
            scored_passages.append((similarity, passage))
    return _select_passages([passage for _, passage in sorted(scored_passages, reverse=True)])


def _select_passages(ranked_passages: list[RetrievedPassage]) -> list[RetrievedPassage]:
    """Greedily select distinct passages whose total length fits `_MAX_TOTAL_CHARACTERS`."""
    selected_by_text: dict[str, RetrievedPassage] = {}
    remaining_characters = _MAX_TOTAL_CHARACTERS
    for passage in ranked_passages:
        length = len(passage.text) + len(_PARAGRAPH_SEPARATOR)
        if length <= remaining_characters and passage.text not in selected_by_text:
            selected_by_text[passage.text] = passage
            remaining_characters -= length
    return list(selected_by_text.values())


def _split_into_passages(text: str) -> list[str]:
    passages = []
    for paragraph in text.split(_PARAGRAPH_SEPARATOR):
        while len(paragraph) > _MAX_PASSAGE_CHARACTERS:
            end = _find_passage_end(paragraph)
            passages.append(paragraph[:end])
            paragraph = paragraph[end:]
        passages.append(paragraph)
    return [passage.strip() for passage in passages if passage.strip()]


def _find_passage_end(paragraph: str) -> int:
    """Return the last sentence, line or word boundary in the second half of a full passage."""
    max_end = _MAX_PASSAGE_CHARACTERS
    min_end = max_end // 2
    # Sentence detection looks ahead by a space and the first letter of the next word.
    sentence_ends = list(iter_sentence_ends(paragraph[: max_end + 2], min_end, max_end))
    if sentence_ends:
        return sentence_ends[-1]
    separator_indices = (paragraph.rfind(separator, min_end, max_end) for separator in "\n ")
    return next((index + 1 for index in separator_indices if index > 0), max_end)


def _extract_terms(text: str) -> frozenset[str]:
    return frozenset(_TERM.findall(text.lower())) - STOP_WORDS - _CODE_KEYWORDS
