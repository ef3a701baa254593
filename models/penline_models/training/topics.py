"""Keyword statistics: TF-IDF topics for rows, and a ranking of texts by word rarity."""

import math
import re
import statistics
from collections import Counter

from penline_models.text.term_rules import split_atoms
from penline_models.text.writing_systems import UNSPACED_CHARACTER, UNSPACED_RANGES
from penline_models.training.jobs import LabelledRow

# In scripts without spaces, overlapping character bigrams substitute for words.
_TERM_PATTERN = re.compile(
    rf"(?=({UNSPACED_CHARACTER}{{2}}))"
    rf"|(?<![\w@'’])([^\W\d_{UNSPACED_RANGES}]{{4,24}})(?![\w'’])"
)
_TOPIC_TERM_COUNT = 2
_MAX_DOCUMENT_FRACTION = 0.05
_SINGLETON_TERM_WEIGHT = 0.1
"""A term that occurs in only one row is more often a typo or a fragment than a topic."""


def assign_topics(rows: list[LabelledRow]) -> list[LabelledRow]:
    """Return `rows`, with each empty `topic` replaced by the row's top TF-IDF terms."""
    term_counts_by_row = [_count_terms(row.text) for row in rows]
    document_frequencies = Counter(term for counts in term_counts_by_row for term in counts)
    max_document_frequency = max(_MAX_DOCUMENT_FRACTION * len(rows), 2)

    def extract_topic(term_counts: Counter[str]) -> str:
        scores = {}
        for term, term_count in term_counts.items():
            document_frequency = document_frequencies[term]
            if document_frequency > max_document_frequency:
                continue
            scores[term] = term_count * math.log(1 + len(rows) / document_frequency)
            if document_frequency == 1:
                scores[term] *= _SINGLETON_TERM_WEIGHT
        ranked_terms = sorted(scores, key=scores.__getitem__, reverse=True)
        return " ".join(ranked_terms[:_TOPIC_TERM_COUNT])

    return [
        row if row.topic else row.model_copy(update={"topic": extract_topic(term_counts)})
        for row, term_counts in zip(rows, term_counts_by_row, strict=True)
    ]


def sort_by_word_rarity(texts: list[str], corpus: list[str]) -> list[str]:
    """Return `texts` in ascending order of their words' mean inverse frequency in `corpus`.

    `corpus` must include `texts`. Rare words in a few-shot example leak its topic into the prompt.
    """
    word_counts = Counter(word for text in corpus for word in split_atoms(text))

    def compute_mean_rarity(text: str) -> float:
        return statistics.fmean(1 / word_counts[word] for word in split_atoms(text))

    return sorted(texts, key=compute_mean_rarity)


def _count_terms(text: str) -> Counter[str]:
    return Counter((bigram or word).lower() for bigram, word in _TERM_PATTERN.findall(text))
