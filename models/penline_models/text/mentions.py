"""Extracts `@name` mentions and URLs. Completions may contain only the extracted ones."""

import re
from collections import Counter
from collections.abc import Iterable

from penline_models.packs.manifest import MAX_NAMES, MAX_URLS
from penline_models.text.writing_systems import SPACED_WORD_CHARACTER

MENTION_OPENER_PATTERN = rf"(?<!{SPACED_WORD_CHARACTER})(?<![\\@/`.{{])@"
"""An `@` outside an email address or code. In an unspaced script, it can follow a letter."""
MENTION_PATTERN = rf"{MENTION_OPENER_PATTERN}(\w[\w-]{{0,99}}+)(?![{{(])"
URL_PATTERN = r"https?://[^\s()<>`\"]*[\w/]"
_MAX_URL_LENGTH = 200


def extract_mentions(texts: Iterable[str]) -> list[str]:
    return _find_most_frequent_matches(MENTION_PATTERN, texts, MAX_NAMES)


def extract_urls(texts: Iterable[str]) -> list[str]:
    urls = _find_most_frequent_matches(URL_PATTERN, texts, MAX_URLS)
    return [url for url in urls if len(url) <= _MAX_URL_LENGTH]


def _find_most_frequent_matches(pattern: str, texts: Iterable[str], max_count: int) -> list[str]:
    match_counts = Counter(match for text in texts for match in re.findall(pattern, text))
    return [match for match, _ in match_counts.most_common(max_count)]
