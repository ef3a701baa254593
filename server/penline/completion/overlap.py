"""Trimming of model output so that it joins the text before and after the cursor."""

import re

from penline_models.text.writing_systems import SPACED_WORD_CHARACTER

_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}", "“": "”", "«": "»"}
_SYMMETRIC_DELIMITERS = '"`$'
_STRING_QUOTES = "\"'`"
_WORD_CHARACTER_PAIR = re.compile(SPACED_WORD_CHARACTER * 2)
_UNSPACED_PROSE_PAIR = re.compile(rf"(?:{SPACED_WORD_CHARACTER}|[.,;:!?)]){SPACED_WORD_CHARACTER}")
_SPECIAL_TOKEN_OR_CONTROL = re.compile(
    r"<\|[^\s|]*\|>|<(?:/?s|unk|pad|eos|bos|fim_\w+|(?:start|end)_of_turn)>"
    r"|[\x00-\x08\x0b-\x1f\x7f\ufffd\u202a-\u202e\u2066-\u2069]"
)
_BLANK_OR_ELLIPSIS = re.compile(r"\s*(?:(?:\.\s?){2,}|…+|[\[(](?:\.\.\.|…)[\])])?\s*")
_TOKEN = re.compile(rf"{SPACED_WORD_CHARACTER}+|\S")
_OVERLAP_TOKEN_COUNT = 3
"""This many consecutive tokens that equal the text after the cursor count as an overlap."""


def is_inside_word(before: str, after: str) -> bool:
    return bool(_WORD_CHARACTER_PAIR.fullmatch(before[-1:] + after[:1]))


def fit_suggestion(text: str, before: str, after: str, is_code: bool) -> str:
    """Return the part of `text` to insert between `before` and `after`, which can be empty."""
    if match := _SPECIAL_TOKEN_OR_CONTROL.search(text):
        text = text[: match.start()]
    line_prefix = before[before.rfind("\n") + 1 :]
    is_code_indent = is_code and not line_prefix.strip()
    if line_prefix[-1:].isspace() and not is_code_indent:
        text = text.lstrip(" ")

    line_suffix, _, text_below = after.partition("\n")
    if line_suffix.strip():
        text = _truncate_at_overlap(text.partition("\n")[0], line_suffix, is_code)
    else:
        text = _truncate_at_repeated_line(text, text_below)
    if _BLANK_OR_ELLIPSIS.fullmatch(text):
        return ""

    text = text.rstrip()
    boundary_pattern = _WORD_CHARACTER_PAIR if is_code else _UNSPACED_PROSE_PAIR
    needs_space = boundary_pattern.fullmatch(text[-1] + line_suffix[:1])
    return text + " " if needs_space else text


def _truncate_at_overlap(text: str, line_suffix: str, is_code: bool) -> str:
    """Truncate `text` where it starts to repeat `line_suffix`, outside brackets that it opens."""
    suffix_tokens = _TOKEN.findall(line_suffix)
    matches = list(_TOKEN.finditer(text))
    tokens = [match[0] for match in matches]
    expected_closers: list[str] = []
    for index, token in enumerate(tokens):
        if expected_closers and token == expected_closers[-1]:
            expected_closers.pop()
            continue
        if not expected_closers and token == suffix_tokens[0]:
            token_count = min(len(tokens) - index, len(suffix_tokens), _OVERLAP_TOKEN_COUNT)
            is_closer = token in _CLOSING_BRACKETS.values() or token in _SYMMETRIC_DELIMITERS
            if is_closer or tokens[index : index + token_count] == suffix_tokens[:token_count]:
                return text[: matches[index].start()]
        if token in _CLOSING_BRACKETS:
            expected_closers.append(_CLOSING_BRACKETS[token])
        elif is_code and token in _STRING_QUOTES and token != suffix_tokens[0]:
            expected_closers.append(token)
    return text


def _truncate_at_repeated_line(text: str, text_below: str) -> str:
    """Truncate `text` before the line that repeats the first non-blank line of `text_below`."""
    next_line = next((line.rstrip() for line in text_below.split("\n") if line.strip()), None)
    first_line, *later_lines = text.split("\n")
    if next_line in later_lines:
        return "\n".join([first_line, *later_lines[: later_lines.index(next_line)]])
    if next_line and first_line.strip() == next_line.strip():
        return ""
    return text
