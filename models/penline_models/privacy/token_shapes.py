"""Detects the credentials that need no label: known token formats and high-entropy values."""

import functools
import math
import re
import string
from collections.abc import Iterator

_RUN_CHARACTERS = string.ascii_letters + string.digits + "+/_=.:~!#$%^&*@?-"
_RUN_CLASS = f"[{re.escape(_RUN_CHARACTERS)}]"
_MIN_RUN_CHARACTERS = 12
_RUN = re.compile(rf"{_RUN_CLASS}{{{_MIN_RUN_CHARACTERS},}}")
_MAX_PARTIAL_RUN_CHARACTERS = 200

_TOKEN_PREFIX = r"""
    gh[pousr]_ | github_pat_ | gl(?:pat|dt|ft|soat|rt|cbt|imt|ptt|agent|oas)- | GR1348941
    | xox[abeoprs]- | xapp- | [rs]k_(?:live|test)_ | whsec_ | sq0(?:csp|atp)- | shp(?:at|ca|pa|ss)_
    | AIza | ya29\. | GOCSPX- | pypi-AgE | do[opr]_v1_ | dckr_pat_ | lin_api_ | AGE-SECRET-KEY-
    | eyJ | (?:A3T[A-Z0-9]|ABIA|ACCA|AKIA|ASIA)(?=[A-Z0-9]{16}|[A-Z]{0,15}\d|(?<=AKIA))
    | hooks\.slack\.com/(?:services|workflows|triggers)/
    # These prefixes also start ordinary names, so a digit or a change of case must follow.
    | (?:sk-|npm_|hf_|gsk_|xai-|pplx-|hv[bs]\.|SG\.|PMAK-|dapi|AKC)
      (?=(?:[a-z]{2,8}[_-])?[A-Za-z]{0,40}?(?:\d|[a-z][A-Z]))
"""
_TOKEN_CHARACTER = r"[\w+/=.-]"
_KNOWN_TOKEN = re.compile(
    rf"""(?<![A-Za-z0-9])(?:
        (?:{_TOKEN_PREFIX}) {_TOKEN_CHARACTER}{{12,}}+
        | (?:AC|SK|key-)[a-z0-9]{{32}}\b | [0-9a-z]{{32}}-us\d{{1,2}}\b
        | (?:bot)?\d{{8,10}}:[\w-]{{35}}(?![\w-])
    )""",
    re.VERBOSE,
)
_PARTIAL_TOKEN = re.compile(rf"(?<![A-Za-z0-9])(?:{_TOKEN_PREFIX}){_TOKEN_CHARACTER}*+", re.VERBOSE)
_PUBLIC_IDENTIFIER = re.compile(
    r"""(?<![A-Za-z0-9])(?:
        (?:sha(?:1|256|384|512)[-:=]|SHA256:|h1:)[\w+/=-]++  # a Base64 digest
        | 01[0-9A-HJKMNP-TV-Z]{24}\b  # a ULID
        | _[RZ][A-Z\d][\w$.]*+  # a mangled Rust or C++ symbol
    )""",
    re.VERBOSE,
)

_SEGMENT = re.compile(r"[A-Za-z0-9]+")
_SUBWORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_INNER_NUMBER = re.compile(r"\d[A-Za-z]")
_HEXADECIMAL = re.compile(r"(?:0x|[gv])?(?:[0-9a-f]+|[0-9A-F]+)")
_PASSWORD_SYMBOL = re.compile(r"[!$^*]")
_MIN_RANDOM_CHARACTERS = 16
_MAX_WORD_CHARACTERS = 19
_MIN_RANDOM_CHARACTERS_WITH_SYMBOLS = 12
_MIN_PARTIAL_RANDOM_CHARACTERS = 8
_MIN_WORD_CHARACTERS = 3

# Each score is a log-likelihood ratio, in nats, of random characters against English identifiers.
_ENGLISH_LETTER_PERCENTAGES = (
    "7.8 1.7 3.5 3.9 12 2.1 2.1 3.5 7.3 0.3 0.9 4.3 2.8 6.8 7.2 2.7 0.2 6.4 6.6 8.7 3 1.2 1.6 0.6 "
    "1.8 0.3"
)
_CHARACTER_SCORES = dict.fromkeys(string.digits, 0.0) | {
    letter: math.log(100 / len(string.ascii_lowercase) / float(percentage))
    for letter, percentage in zip(
        string.ascii_lowercase, _ENGLISH_LETTER_PERCENTAGES.split(), strict=True
    )
}
_SUBWORD_BOUNDARY_SCORE = 1.0
_SUBWORD_CONTINUATION_SCORE = -0.45
_INNER_NUMBER_SCORE = 1.2
_SEGMENT_SCORE = -1.0
_MIN_RANDOM_SCORE = 6.0
_SCORE_ALLOWANCE_PER_CHARACTER = 0.15
"""Few identifiers have a long segment, so each character of the longest lowers the threshold."""


def iter_token_ranges(text: str) -> Iterator[tuple[int, int]]:
    """Yield the range of each known token and each high-entropy value. Ranges can overlap."""
    for run in _RUN.finditer(text):
        for start, end in _find_run_ranges(run[0], is_partial=False):
            yield run.start() + start, run.start() + end


def iter_partial_token_ranges(text: str, cursor: int) -> Iterator[tuple[int, int]]:
    """Yield the ranges that touch `cursor` and are the start of a token or of a random value."""
    prefix = text[max(cursor - _MAX_PARTIAL_RUN_CHARACTERS, 0) : cursor]
    suffix = text[cursor : cursor + _MAX_PARTIAL_RUN_CHARACTERS]
    run_start = cursor - len(prefix) + len(prefix.rstrip(_RUN_CHARACTERS))
    run_end = cursor + len(suffix) - len(suffix.lstrip(_RUN_CHARACTERS))
    for start, end in _find_run_ranges(text[run_start:run_end], is_partial=True):
        # A separator that was just typed is not in the range yet.
        if run_start + start < cursor <= run_start + end + 1:
            yield run_start + start, max(run_start + end, cursor)


def is_random_value(value: str) -> bool:
    """Return whether `value` is random, by the lower length limit of a partly typed value."""
    return _find_random_range(value, _MIN_PARTIAL_RANDOM_CHARACTERS) is not None


@functools.lru_cache(maxsize=1024)
def _find_run_ranges(run: str, is_partial: bool) -> tuple[tuple[int, int], ...]:
    token_pattern = _PARTIAL_TOKEN if is_partial else _KNOWN_TOKEN
    ranges = [
        (match.start(), match.start() + len(match[0].rstrip(".")))
        for match in token_pattern.finditer(run)
    ]
    min_length = _MIN_RANDOM_CHARACTERS
    if is_partial:
        min_length = _MIN_PARTIAL_RANDOM_CHARACTERS
    elif _PASSWORD_SYMBOL.search(run.strip("!$^*.")):
        min_length = _MIN_RANDOM_CHARACTERS_WITH_SYMBOLS
    unknown_text = token_pattern.sub(_replace_with_spaces, run)
    unknown_text = _PUBLIC_IDENTIFIER.sub(_replace_with_spaces, unknown_text)
    # A value contains none of these delimiters, so the parts of a URL are scored separately.
    for field in re.finditer(r"[^ :=]+=*", unknown_text):
        if random_range := _find_random_range(field[0], min_length):
            ranges.append((field.start() + random_range[0], field.start() + random_range[1]))
    return tuple(ranges)


def _replace_with_spaces(match: re.Match[str]) -> str:
    return " " * len(match[0])


def _find_random_range(field: str, min_length: int) -> tuple[int, int] | None:
    """Return the range of `field` without its outer words, if it is random for `min_length`.

    Hexadecimal segments do not count, because hashes and UUIDs are not credentials.
    """
    if len(field) < min_length:
        return None
    segments = list(_SEGMENT.finditer(field))
    non_word_indices = [index for index, match in enumerate(segments) if not _is_word(match[0])]
    if not non_word_indices:
        return None
    segments = segments[non_word_indices[0] : non_word_indices[-1] + 1]
    start, end = segments[0].start(), segments[-1].end()
    texts = [match[0] for match in segments if not _HEXADECIMAL.fullmatch(match[0])]
    if end - start < min_length or 2 * sum(map(len, texts)) < end - start:
        return None
    allowance = _SCORE_ALLOWANCE_PER_CHARACTER * max(map(len, texts))
    if sum(map(_compute_randomness_score, texts)) < _MIN_RANDOM_SCORE - allowance:
        return None
    return start, len(field) if set(field[end:]) == {"="} else end


def _is_word(segment: str) -> bool:
    has_word_case = segment.islower() or segment.isupper() or segment.istitle()
    if len(segment) < _MIN_WORD_CHARACTERS or not segment.isalpha() or not has_word_case:
        return False
    return len(segment) <= _MAX_WORD_CHARACTERS


def _compute_randomness_score(segment: str) -> float:
    """Return a score that is positive for rare letters and frequent changes of character class."""
    boundary_count = len(_SUBWORD.findall(segment)) - 1
    return (
        _SEGMENT_SCORE
        + sum(map(_CHARACTER_SCORES.__getitem__, segment.lower()))
        + _INNER_NUMBER_SCORE * len(_INNER_NUMBER.findall(segment))
        + _SUBWORD_BOUNDARY_SCORE * boundary_count
        + _SUBWORD_CONTINUATION_SCORE * (len(segment) - 1 - boundary_count)
    )
