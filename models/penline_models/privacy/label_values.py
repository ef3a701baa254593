"""Decides whether the value after a label is a credential, or is ordinary prose or code."""

import re

from penline_models.privacy.token_shapes import is_random_value

PLACEHOLDER = "█"
"""One character, so that a model cannot output a part of it."""

_FUNCTION_WORDS_TEXT = """
    a about after all also always an and any anything are as at be because been before being both
    but by can could do does each either else even ever every for from has have here his her how i
    if in into is it its just like may me mine more most much must my neither never no nor not
    nothing now of off often on once one only or other our ours out over per should so some
    something still such than that the their theirs them then there these they this those to too
    under until up us very via was we were what whatever when where which while who why will with
    within without would yet you your yours
"""
_PREDICATE_WORDS_TEXT = """
    absent available bad below above best better blank broken case-sensitive chosen common complex
    correct critical current default different due easy empty enough enter essential fine
    forgotten found given gone good hard hidden identical important incorrect insecure invalid
    kept key known left long longer lost mandatory necessary new null obsolete ok okay old optional
    plain plaintext present private public random read ready reset right safe same secret secure
    see sensitive sent set short shown simple stolen strong stronger temporary text unique unknown
    unsafe unset valid visible weak worse written wrong yes
    bool boolean bytes char false int integer nil none number str string true undefined varchar
"""
_FUNCTION_WORDS = frozenset(_FUNCTION_WORDS_TEXT.split())
_ORDINARY_WORDS = _FUNCTION_WORDS | frozenset(_PREDICATE_WORDS_TEXT.split())
_INFLECTED_WORD = re.compile(r"[a-z-]{2,}(?:ed|ing|ly|[ai]ble|less|tion|ive|ous|ful)")
_WORD = re.compile(r"[^\W\d_]+(?:['’-][^\W\d_]+)?")
_REFERENCE = re.compile(
    r"""\$[{(].* | \$[A-Za-z_]+ | \{.*\}* | <.*> | %\(?\w*\)?[s%] | \\[a-z]+.* | [*xX.•…_█-]+
    | [a-z]+://.* | ~?\.{0,2}/[a-z][\w./-]* | (?i:your|my|the)[_ -][A-Za-z_ -]+ | [A-Z]+(?:_[A-Z]+)+
    | \(?:[\w:-]+:.* | \[\[.* | [\w-]*\]\(.*""",
    re.VERBOSE,
)
"""A variable, a template field, a mask, a path or a URL, which only refers to a credential."""
_EXPRESSION = re.compile(r"[&*@!(]?[A-Za-z_][\w.:]*(?:[(\[<].*|\.[a-z_]+)|[a-z_]+=\w+")
_IDENTIFIER = re.compile(r"[&*@]?[A-Za-z_]+(?:(?:\.|::|->)[A-Za-z_]+)*")
_LABEL_NAME = re.compile(r"[a-z_.]*(?:pass|pwd|secret|token)[a-z_]*", re.IGNORECASE)
_TECHNICAL_NAME = re.compile(
    r"""(?: [a-z]+(?:[_-][a-z]+)*(?:_\d{1,2}|[_-]v\d) | \d+-[a-z]+ | v?\d+(?:\.\d+)+\S* | [A-Z]\d+
    | \d{4}-\d\d-\d\d\S* | (?:sha|md|aes|rsa|ed|utf|base|pbkdf|argon|oauth|ecdsa|hmac|pkcs|rfc|pep
      |cve|iso|u?int|float|curve|secp|[hre]s)-?\d{1,5}(?:[a-z]{1,2}\d?)?(?:-[a-z]*\d{0,5})*
    | (?:ctrl|alt|shift|cmd)\+\S+ )""",
    re.VERBOSE | re.IGNORECASE,
)
_PASSPHRASE = re.compile(r"[a-z]{3,12}(?: [a-z]{3,12}){3,23}")
_CAPITALIZED_PASSPHRASE = re.compile(r"[A-Z][a-z]{2,12}(?: (?:[A-Z][a-z]{2,12}|\d{1,8})\b){1,23}")
_MIN_PASSPHRASE_WORD_COUNT = 4
_MIN_PASSWORD_CHARACTERS = 4
_MIN_STRONG_PASSWORD_CHARACTERS = 8


def is_reference(value: str) -> bool:
    return bool(_REFERENCE.fullmatch(value))


def is_key_value(value: str, min_length: int) -> bool:
    """Return whether `value` has `min_length` characters, and is random or has a digit."""
    if len(value) < min_length or not value.isascii() or " " in value or is_reference(value):
        return False
    if is_random_value(value) and not re.search(r"[(\[]", value):
        return True
    if _EXPRESSION.fullmatch(value) or _TECHNICAL_NAME.fullmatch(value):
        return False
    return any(map(str.isdigit, value))


def is_strong_password(value: str) -> bool:
    """Return whether `value` is a password even at a distance from its label."""
    has_mixed_case = value not in (value.lower(), value.upper())
    is_mixed = has_mixed_case and any(map(str.isdigit, value))
    return is_mixed and "/" not in value and is_key_value(value, _MIN_STRONG_PASSWORD_CHARACTERS)


def is_literal_value(value: str) -> bool:
    """Return whether the quoted `value` is neither a reference nor an ordinary word."""
    return not (is_reference(value) or _is_ordinary_word(value) or _LABEL_NAME.fullmatch(value))


def is_password_value(value: str, is_code: bool, ends_clause: bool) -> bool:
    """Return whether the unquoted `value`, which directly follows a password label, is one."""
    if not is_literal_value(value):
        return False
    if is_code and (_IDENTIFIER.fullmatch(value) or _EXPRESSION.fullmatch(value)):
        return is_random_value(value) and value.isalpha()
    if _WORD.fullmatch(value):
        return ends_clause or not value.islower()
    if _EXPRESSION.fullmatch(value) and not any(map(str.isdigit, value)):
        return False
    if _TECHNICAL_NAME.fullmatch(value) or len(value) < _MIN_PASSWORD_CHARACTERS:
        return ends_clause and any(map(str.isalnum, value))
    return any(map(str.isalnum, value))


def find_passphrase_end(text: str, start: int) -> int | None:
    """Return the end of a series of content words at `start`, if it is long enough."""
    if match := _CAPITALIZED_PASSPHRASE.match(text, start):
        return None if _is_ordinary_word(match[0].split()[0].lower()) else match.end()
    if not (match := _PASSPHRASE.match(text, start)):
        return None
    words = []
    for word in match[0].split():
        if word in _FUNCTION_WORDS:
            break
        words.append(word)
    if len(words) < _MIN_PASSPHRASE_WORD_COUNT or _INFLECTED_WORD.fullmatch(words[0]):
        return None
    return start + len(" ".join(words))


def _is_ordinary_word(value: str) -> bool:
    return value.lower() in _ORDINARY_WORDS or bool(_INFLECTED_WORD.fullmatch(value))
