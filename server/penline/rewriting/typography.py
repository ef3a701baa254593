"""Restores what a model normalizes: quotes, no-break spaces and the Unicode normal form."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator

from penline.rewriting.diff import iter_diff_blocks

_NO_BREAK_SPACES = "\xa0\u2007\u2009\u202f"
_TO_SPACES = str.maketrans(dict.fromkeys(_NO_BREAK_SPACES, " "))
_TO_STRAIGHT_QUOTES = str.maketrans("‘’‚“”„«»", '\'\'\'"""""')
_TO_CLOSING_QUOTES = str.maketrans("'\"", "’”")
_TO_OPENING_QUOTES = str.maketrans("'\"", "‘“")
_OPENING_QUOTE = re.compile(r"""(?<=[\s(\[])['"]""")
_COMBINING_MARKS = r"\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u3099\u309a"
_TOKEN = re.compile(rf"\s?(?:[\w{_COMBINING_MARKS}]+|\S)|\s")


def normalize_text(text: str) -> str:
    """Return `text` in NFC and with ordinary spaces, which is the form that a model generates."""
    return unicodedata.normalize("NFC", text).translate(_TO_SPACES)


def uses_curly_quotes(texts: Iterable[str]) -> bool:
    text = "".join(texts)
    return sum(map(text.count, "’“”")) > sum(map(text.count, "'\""))


def restore_quotes(source: str, output: str, defaults_to_curly: bool) -> str:
    """Give each quote in `output` its form in `source`, or else the prevailing style."""
    has_quotes = any(quote in source for quote in "'\"’“”")
    is_curly = uses_curly_quotes([source]) if has_quotes else defaults_to_curly
    segments = []
    for is_equal, old_segment, new_segment in _iter_segments(source, output, _straighten_quotes):
        if is_equal:
            segments.append(old_segment)
        elif is_curly:
            opened_segment = _OPENING_QUOTE.sub(
                lambda match: match[0].translate(_TO_OPENING_QUOTES), new_segment
            )
            segments.append(opened_segment.translate(_TO_CLOSING_QUOTES))
        else:
            segments.append(_straighten_quotes(new_segment))
    return "".join(segments)


def restore_encoding(source: str, output: str) -> str:
    """Give `output` the no-break spaces and the normal form of `source`."""
    is_decomposed = not source.isascii() and unicodedata.is_normalized("NFD", source)
    is_decomposed = is_decomposed and not unicodedata.is_normalized("NFC", source)
    segments = []
    for is_equal, old_segment, new_segment in _iter_segments(source, output, normalize_text):
        if is_equal:
            segments.append(old_segment)
            continue
        old_words, new_words = re.split(r"(\s)", old_segment), re.split(r"(\s)", new_segment)
        # The odd elements are the spaces. Each keeps its kind if the output still has it.
        for index in range(1, min(len(old_words), len(new_words)), 2):
            new_words[index] = old_words[index]
        segment = "".join(new_words)
        segments.append(unicodedata.normalize("NFD", segment) if is_decomposed else segment)
    return "".join(segments)


def _straighten_quotes(text: str) -> str:
    return text.translate(_TO_STRAIGHT_QUOTES)


def _iter_segments(
    source: str, output: str, normalize_token: Callable[[str], str]
) -> Iterator[tuple[bool, str, str]]:
    """Yield aligned segments of `source` and `output`, and whether they normalize equally."""
    old_tokens, new_tokens = _TOKEN.findall(source), _TOKEN.findall(output)
    old_keys = [normalize_token(token) for token in old_tokens]
    new_keys = [normalize_token(token) for token in new_tokens]
    for block in iter_diff_blocks(old_keys, new_keys):
        old_segment = "".join(old_tokens[block.old_start : block.old_end])
        yield block.is_equal, old_segment, "".join(new_tokens[block.new_start : block.new_end])
