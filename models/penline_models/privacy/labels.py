"""Detects the credentials that a label, such as "password" or `api_key`, identifies.

Each pattern reads a bounded number of characters from a label, so the cost is linear.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from penline_models.privacy import label_values

_MAX_VALUE_CHARACTERS = 256
_MAX_QUALIFIER_CHARACTERS = 80
_PASSWORD_DISTANCE_CHARACTERS = 100
_ACCOUNT_DISTANCE_CHARACTERS = 24
_LOOKBEHIND_CHARACTERS = 60
_PREFIX_CHARACTERS = 16
_MIN_KEY_CHARACTERS = 8
_MIN_UNQUALIFIED_KEY_CHARACTERS = 12
_MIN_NEARBY_PASSWORD_CHARACTERS = 6
_MIN_PARTIAL_CHARACTERS = 2
_MIN_PIN_CHARACTERS = 4

_PASSWORD_LABEL = (
    "pass(?:words?|phrase|code|wd|wort)|pass phrase|pwd|kennwort|mot de passe|contraseña|senha"
    "|wachtwoord|пароль|密码|密碼|パスワード|비밀번호"
)
_KEY_LABEL = (
    "secret|token|keys?|credentials?|creds|bearer|authorization|auth|pass|psk|pw|pin|cookie"
    "|session_?id|signature|sig|codes?|login"
)
# Without groups or assertions at its start, `re` can skip to the first letter of a label.
_LABEL = re.compile(f"{_PASSWORD_LABEL}|{_KEY_LABEL}")
_IS_PASSWORD_LABEL = re.compile(_PASSWORD_LABEL)
_LABEL_SUFFIX = re.compile(r"(?:[_-][a-z]{1,12}){0,2}?_?\d{0,3}(?![a-z\d_-])")
_KEY_QUALIFIER = re.compile(
    r"(?:api|access|secret|private|licen[cs]e|product|encryption|signing|master|auth|client|app"
    r"|account|recovery|backup|deploy|admin|subscription|wi-?fi|door|alarm|security)[ _.-]?\Z"
)
_PUBLIC_QUALIFIER = re.compile(
    r"(?:cache|primary|foreign|public|pub|sort|partition|citation|cite|idempotency|row|object"
    r"|hash|lookup|unique|gpg|pgp|hot|mon|tur)[ _.-]?\Z"
)
_QUERY_NAME_START = re.compile(r"[?&#](?:amp;)?(?:[\w.-]{0,40}[_.-]|api|access|auth)?\Z")

_ACCOUNT_LABELS = ("login", "credentials", "creds", "pass", "pw")
_SHORT_PASSWORD_LABELS = ("pass", "pw", "psk")
_WEAK_SEPARATORS = ("to", "as", "are", "-", "–", "—")
"""Ordinary words often follow these, as in "send the password to Anna"."""

_GAP = r"[ \t\xa0]{0,40}+(?:\r?\n[ \t>#/*+|-]{0,20}+){0,2}"
_CLOSING_MARKUP = r"""(?:\\?["'`*\]})]){0,3}+"""
_ASSIGNMENT = r"(?::\s?(?:str|string|&str)\s?=|:=|=>|->|={1,3}|[:：＝→]|[–—-](?= ))(?:\*\*(?= ))?"
_COPULA = (
    r"(?:is|was|are|'s|’s|be|to|as|becomes|remains|reads|ist|lautet|est|es|é)(?![a-z])"
    r"(?: (?:now|still|just|simply|currently|always|set to|changed to|reset to))?:?"
)
_SCHEME = r"(?:(?:bearer|basic|token) )?"
_DIRECT_SEPARATOR = re.compile(
    rf"{_CLOSING_MARKUP}(?:[ \t\xa0]{{0,40}}+(?P<assignment>{_ASSIGNMENT})"
    rf"|{_GAP}(?P<copula>{_COPULA}|是|为|は|는)){_GAP}{_SCHEME}"
)
_ADJACENT_SEPARATOR = re.compile(
    rf"{_CLOSING_MARKUP}(?: value=|>(?=[^<]{{1,256}}+</)|[ \t]{{0,40}}+[|,(]?){_GAP}"
)
_DISTANT_SEPARATOR = re.compile(rf"(?:\s{_COPULA}|:(?=\s)|\s=){_GAP}")
_SENTENCE_END = re.compile(r"[.!?;](?:\s|\Z)|\n\s?\n")
_ATTRIBUTE_NOUN = re.compile(r" (?:hash|digest|checksum|fingerprint|id|name|file|path|version)\b")
_WORD = re.compile(r"""[^\s"'`“”‘’<>{}|,=]+""")
_PREPOSITION = re.compile(r"\s(?:for|of|to|on|at)\s")
_PRECEDING_COPULA = re.compile(r" (?:is|was|as) (?:the|my|our|your|a|its|their) (?:[\w-]+ ){0,2}\Z")

_VALUE_LENGTH = f"{{1,{_MAX_VALUE_CHARACTERS}}}"
_VALUE = re.compile(
    rf"""(?:\\(?:texttt|verb)\{{|<code>|\*\*|(?:[bur](?=["']))?\\?(?P<quote>["'`“‘«「])`?)?
    (?P<value>(?(quote)(?:(?!\\?(?P=quote))[^\n”’»」]){_VALUE_LENGTH}+
      |[^\s\u3000-\u30ff\u4e00-\u9fff\uff00-\uffef]{_VALUE_LENGTH}+))""",
    re.VERBOSE,
)
_VALUE_END = re.compile(r"""</|["'`][,;)}>\]]|[;&,]\w+=""")
_QUERY_VALUE = re.compile(rf"""[^\s&#"'`<>()\]]{_VALUE_LENGTH}+""")
_CLAUSE_END = re.compile(r"""[.,;!?)"'`*|。]|[ \t]*+(?:\r?\n|\Z|[(#|])| (?:and|but|so|if|for)\b""")
_TRAILING_PUNCTUATION = ".,;:?)}\"'`*”’|"


class _Value(NamedTuple):
    start: int
    text: str
    is_quoted: bool

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def iter_labelled_ranges(text: str, cursor: int | None) -> Iterator[tuple[int, int]]:
    """Yield the values that are labelled as a password or a key. One at `cursor` can be partial."""
    # U+0130 is the only character whose lower case has a different length.
    lowercase_text = text.replace("\u0130", "I").lower()
    value_end = 0
    searched_end = 0
    for match in _LABEL.finditer(lowercase_text):
        suffix = _LABEL_SUFFIX.match(lowercase_text, match.end())
        if not suffix or match.start() < value_end:
            continue
        label = _Label(text, lowercase_text, match, suffix.end(), cursor)
        if value_range := label.find_value_range():
            start, value_end = value_range
            if value_end - start == _MAX_VALUE_CHARACTERS and (
                rest := _WORD.match(text, value_end)
            ):
                value_end = rest.end()
            yield start, value_end
        if distance := label.get_nearby_distance():
            search_end = max(suffix.end() + distance, searched_end)
            search_start = max(suffix.end(), value_end, searched_end)
            yield from _iter_strong_password_ranges(text, search_start, search_end)
            searched_end = search_end


def _iter_strong_password_ranges(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield the strong passwords that start in `start:end`, as in a table or a code block."""
    for match in _WORD.finditer(text, start, end + _MAX_VALUE_CHARACTERS):
        if match.start() >= end:
            return
        word = match[0].lstrip("([*")
        value = word.rstrip(_TRAILING_PUNCTUATION)
        if label_values.is_strong_password(value):
            value_start = match.end() - len(word)
            yield value_start, value_start + len(value)


class _Label:
    """One occurrence of a label, and the search for its value."""

    def __init__(
        self, text: str, lowercase_text: str, match: re.Match[str], end: int, cursor: int | None
    ) -> None:
        self._text = text
        self._lowercase_text = lowercase_text
        self._cursor = cursor
        self._name = match[0]
        self._start = match.start()
        self._end = end
        self._prefix = lowercase_text[max(self._start - _PREFIX_CHARACTERS, 0) : self._start]
        self._has_suffix = end > match.end() and not text[end - 1].isdigit()
        self._is_password = bool(_IS_PASSWORD_LABEL.fullmatch(self._name))

    def get_nearby_distance(self) -> int:
        """Return the number of characters after the label in which a strong password can start."""
        if self._is_password:
            return _PASSWORD_DISTANCE_CHARACTERS
        has_inline_text = self._text.startswith((" ", ":"), self._end)
        if self._name in _ACCOUNT_LABELS and has_inline_text and self._is_credential_label():
            return _ACCOUNT_DISTANCE_CHARACTERS
        return 0

    def find_value_range(self) -> tuple[int, int] | None:
        if query_range := self._find_query_value_range():
            return query_range
        if not self._is_credential_label():
            return None
        if separator := _DIRECT_SEPARATOR.match(self._lowercase_text, self._end):
            if direct_range := self._find_direct_value_range(separator):
                return direct_range
            if separator["assignment"] and separator["assignment"] != ":":
                return None
        if self._has_suffix or self._name in ("pass", "auth", "sig", "signature", "login"):
            return None
        if _ATTRIBUTE_NOUN.match(self._lowercase_text, self._end):
            return None
        return self._find_distant_value_range() or self._find_preceding_value_range()

    def _is_credential_label(self) -> bool:
        if self._is_password:
            return True
        if self._name in ("code", "codes", "sig", "signature"):
            return bool(_KEY_QUALIFIER.search(self._prefix))
        is_inside_word = self._prefix[-1:].isalpha() and not self._text[self._start].isupper()
        if is_inside_word and not _KEY_QUALIFIER.search(self._prefix):
            return False
        return not _PUBLIC_QUALIFIER.search(self._prefix)

    def _find_query_value_range(self) -> tuple[int, int] | None:
        if not self._text.startswith("=", self._end) or self._has_suffix:
            return None
        search_start = max(self._start - _LOOKBEHIND_CHARACTERS, 0)
        name_start = _QUERY_NAME_START.search(self._lowercase_text, search_start, self._start)
        match = _QUERY_VALUE.match(self._text, self._end + 1)
        if not name_start or not match:
            return None
        value = _Value(match.start(), match[0].rstrip(".,;"), is_quoted=False)
        if self._name in ("key", "keys", "code", "codes", "login"):
            is_credential = self._is_key(value)
        else:
            is_credential = bool(value.text) and label_values.is_literal_value(value.text)
        return (value.start, value.end) if is_credential else None

    def _find_direct_value_range(self, separator: re.Match[str]) -> tuple[int, int] | None:
        """Find the value in "password: VALUE", or in "the password is VALUE"."""
        if not (value := self._read_value(separator.end())):
            return None
        operator = separator["assignment"]
        is_weak_separator = (operator or separator["copula"]) in _WEAK_SEPARATORS
        is_next_line = bool(operator) and "\n" in separator[0]
        is_password = self._is_password or (bool(operator) and self._name in _SHORT_PASSWORD_LABELS)
        if self._has_suffix or is_next_line or (is_weak_separator and not value.is_quoted):
            is_credential = self._is_key(value)
        elif is_password:
            if passphrase_end := label_values.find_passphrase_end(self._text, value.start):
                return value.start, max(passphrase_end, value.end)
            is_credential = self._is_password_value(value, separator[0])
        elif operator:
            is_credential = self._is_key(value) or self._is_secret_literal(value, separator[0])
        else:
            is_credential = self._is_key(value) or self._is_partial_value(value)
        return (value.start, value.end) if is_credential else None

    def _find_distant_value_range(self) -> tuple[int, int] | None:
        """Find the value in "password VALUE", or in "the password for the server is VALUE"."""
        text = self._lowercase_text
        separator = _ADJACENT_SEPARATOR.match(text, self._end)
        if separator and separator[0]:
            value = self._read_value(separator.end())
            if value and self._is_key(value):
                return value.start, value.end
        search_end = self._end + _MAX_QUALIFIER_CHARACTERS
        if sentence_end := _SENTENCE_END.search(text, self._end, search_end):
            search_end = sentence_end.start()
        has_preposition = bool(_PREPOSITION.match(text, self._end))
        if not (has_preposition or self._is_password or self._is_secret_name()):
            return None
        for separator in _DISTANT_SEPARATOR.finditer(text, self._end, search_end):
            if not (value := self._read_value(separator.end())):
                continue
            is_definition = has_preposition and separator[0].split()[0] in ("is", "was", ":")
            is_password = self._is_password and is_definition and self._is_password_value(value, "")
            if is_password or self._is_key(value):
                return value.start, value.end
        return None

    def _find_preceding_value_range(self) -> tuple[int, int] | None:
        """Find the value in "VALUE is the password"."""
        search_start = max(self._start - _LOOKBEHIND_CHARACTERS, 0)
        copula = _PRECEDING_COPULA.search(self._lowercase_text, search_start, self._start)
        if not copula:
            return None
        end = copula.start()
        preceding_text = self._text[max(end - _MAX_VALUE_CHARACTERS, 0) : end]
        word = re.split(r"\s", preceding_text)[-1].lstrip("\"'`*(“‘")
        value = _Value(end - len(word), word.rstrip(_TRAILING_PUNCTUATION), is_quoted=False)
        return (value.start, value.end) if self._is_key(value) else None

    def _is_secret_name(self) -> bool:
        """Return whether the label means a credential, unlike a dictionary key or a lexer token."""
        if self._name in ("secret", "bearer", "authorization"):
            return True
        return bool(_KEY_QUALIFIER.search(self._prefix))

    def _is_password_value(self, value: _Value, separator: str) -> bool:
        if value.is_quoted:
            return label_values.is_literal_value(value.text)
        is_spaced_assignment = "=" in separator and " " in separator
        is_argument = (
            separator.strip() in (":", "=")
            and self._text[self._start].islower()
            and self._text.startswith((",", ")", ";"), value.end)
        )
        ends_clause = value.end == self._cursor or bool(_CLAUSE_END.match(self._text, value.end))
        is_code = is_spaced_assignment or is_argument
        return label_values.is_password_value(value.text, is_code, ends_clause)

    def _is_secret_literal(self, value: _Value, separator: str) -> bool:
        """Return whether `value` is a string or an environment value assigned to a secret."""
        is_literal = value.is_quoted or self._text[self._start : self._end].isupper()
        is_long = len(value.text) >= self._get_min_length(value)
        if not (is_literal and is_long and self._is_secret_name()):
            return False
        return self._is_password_value(value, separator)

    def _is_partial_value(self, value: _Value) -> bool:
        """Return whether `value` is being typed, and does not start like an ordinary word."""
        is_at_cursor = value.end == self._cursor
        return (
            is_at_cursor and not value.text.islower() and label_values.is_literal_value(value.text)
        )

    def _is_key(self, value: _Value) -> bool:
        if self._is_password and not self._has_suffix and self._is_partial_value(value):
            return True
        if value.text.isdigit() and self._name in ("pin", "code", "passcode"):
            return len(value.text) >= _MIN_PIN_CHARACTERS or value.end == self._cursor
        return label_values.is_key_value(value.text, self._get_min_length(value))

    def _get_min_length(self, value: _Value) -> int:
        if value.end == self._cursor:
            return _MIN_PARTIAL_CHARACTERS
        if self._is_password:
            return _MIN_NEARBY_PASSWORD_CHARACTERS
        return _MIN_KEY_CHARACTERS if self._is_secret_name() else _MIN_UNQUALIFIED_KEY_CHARACTERS

    def _read_value(self, start: int) -> _Value | None:
        if not (match := _VALUE.match(self._text, start)):
            return None
        text = match["value"]
        if not match["quote"]:
            text = _VALUE_END.split(text, maxsplit=1)[0].rstrip(_TRAILING_PUNCTUATION)
            if text.removesuffix("!").isalpha() and text.islower():
                text = text.removesuffix("!")
        has_placeholder = label_values.PLACEHOLDER in text
        if not text.strip() or has_placeholder:
            return None
        return _Value(match.start("value"), text, bool(match["quote"]))
