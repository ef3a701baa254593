"""Finds a document's `penline:` settings, and rejects an opt-out that cannot apply."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from penline.errors import UnreadableOptOutError
from penline.files.settings_tables import OPT_OUT_FLAGS

MAX_COMMENT_OFFSET = 2000
"""A `penline:` comment must start within this many characters of the start of its document."""
HEADER_CHARACTERS = 2 * MAX_COMMENT_OFFSET
"""The length of the text that `find_settings_comments` reads."""
MAX_OPT_OUT_MATCH_LENGTH = 1000
"""The maximum number of characters that `mentions_opt_out` needs to detect an opt-out."""

_COMMENT = re.compile(
    r"""^\ufeff?[^\S\n]*+(?:
        <!--\s*+penline:((?s:(?!<!--).)*?)-->
      | /\*[\s*]*+penline:((?s:(?!/\*).)*?)\*/
      | (?:<!--|\#|%++|//|--|\.\.|/\*|;++)[^\S\n]*+penline:(.*)
    )""",
    re.MULTILINE | re.VERBOSE,
)
_FRONT_MATTER = re.compile(r"\ufeff?---[ \t]*\n(?:(?!---).*\n)*?penline:(.*(?:\n+[ \t]+\S.*)*)")
_SETTINGS_TOKEN = re.compile(
    rf"""
      (?<![^\s,{{"'])(?P<key>{"|".join(OPT_OUT_FLAGS)})["']?[ \t]*[=:][ \t]*
      (?P<quote>["']?)(?P<value>(?i:true|false))(?P=quote)(?=[\s,}}]|-->|\Z)
    | (?P<invalid>(?i:
          (?<![a-z])(?:(?:en|dis)abled?|other.?files?)\b
        | \b(?:comments?|languages?)\W{{0,2}}[=:]
        | (?<![\w-])(?!menu\b)[\w-]++\W{{0,2}}[=:]\W{{0,2}}(?:false|no|off)\b(?![ -]\w++(?!\s*[=:]))
        | \A\W*+(?:off|false|no|ignored?|excluded?|skip|private)\W*+\Z
      ))
    | [=:][ \t]*(?:"[^"\n]*"|'[^'\n]*')
    """,
    re.VERBOSE,
)
# `penline`, then only punctuation and other settings, and then an opt-out: in any comment syntax.
_OPT_OUT_MENTION = re.compile(
    r"""(?<![\w.])(?<!\w/)penline\b(?!')
    (?:\W{1,40}+[\w-]++["']?[ \t]*[=:][ \t]*(?:"[^"\n]*"|[^\s,;]++)){0,12}?
    \W{1,40}+(?P<key>enabled?|other.?files)\W{1,6}+(?:false|no|off|0)\b""",
    re.IGNORECASE | re.VERBOSE,
)
_CODE_FENCE = re.compile(r"^[ \t]*(?:```|~~~)", re.MULTILINE)


@dataclass(frozen=True)
class SettingsComment:
    start: int
    """The offset of `text` in the document."""
    text: str
    """The settings that follow `penline:`."""

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def find_settings_comments(text: str) -> list[SettingsComment]:
    """Return the `penline:` entry of the front matter of `text`, and its `penline:` comments."""
    header = text[:HEADER_CHARACTERS]
    if "penline:" not in header:
        return []
    matches = filter(None, [_FRONT_MATTER.match(header), *_COMMENT.finditer(header)])
    comments = (
        SettingsComment(match.start(match.lastindex or 0), match[match.lastindex or 0])
        for match in matches
    )
    return [comment for comment in comments if comment.start <= MAX_COMMENT_OFFSET]


def join_settings(comments: list[SettingsComment]) -> str:
    return "\n".join(comment.text for comment in comments)


def list_disabled_flags(settings_text: str) -> list[str]:
    """Return each of `OPT_OUT_FLAGS` that `settings_text` sets to false."""
    tokens = _SETTINGS_TOKEN.finditer(settings_text)
    return [token["key"] for token in tokens if token["key"] and token["value"].lower() == "false"]


def mentions_opt_out(text: str) -> bool:
    """Return whether `text`, which can be any part of a document, has a `penline` opt-out."""
    return any(_iter_opt_out_mentions(text))


def check_document_opt_outs(text: str, source: object) -> None:
    """Raise `UnreadableOptOutError` if `text` has an opt-out that is invalid or misplaced."""

    def create_error(offset: int, reason: str) -> UnreadableOptOutError:
        return UnreadableOptOutError.create(source, reason, text.count("\n", 0, offset) + 1)

    comments = find_settings_comments(text)
    flag_values: dict[str, str] = {}
    for comment in comments:
        for token in _SETTINGS_TOKEN.finditer(comment.text):
            offset = comment.start + token.start()
            if token["invalid"]:
                reason = "the `penline:` settings have an invalid opt-out. Write `enabled=false`"
                raise create_error(offset, reason)
            if key := token["key"]:
                value = token["value"].lower()
                if flag_values.setdefault(key, value) != value:
                    raise create_error(offset, f"`{key}` is set to both true and false")
    for mention in _iter_opt_out_mentions(text):
        offset = mention.start("key")
        is_parsed = any(comment.start <= offset < comment.end for comment in comments)
        if not is_parsed and not _is_quoted_code(text, mention.start()):
            reason = (
                "an opt-out must be in a comment that starts a line, begins with `penline:` and "
                f"is in the first {MAX_COMMENT_OFFSET:,} characters"
            )
            raise create_error(offset, reason)


def _iter_opt_out_mentions(text: str) -> Iterator[re.Match[str]]:
    # A substring search is many times faster than a case-insensitive regular expression.
    for suffix in ("enline", "ENLINE"):
        offset = 0
        while (offset := text.find(suffix, offset + 1)) > 0:
            end = offset + MAX_OPT_OUT_MATCH_LENGTH
            if mention := _OPT_OUT_MENTION.match(text, offset - 1, end):
                yield mention


def _is_quoted_code(text: str, offset: int) -> bool:
    """Return whether `offset` is in a code span, a string or a fenced block, as an example is."""
    line_prefix = text[text.rfind("\n", 0, offset) + 1 : offset]
    if line_prefix.count("`") % 2 == 1 or line_prefix.replace('"""', "").count('"') % 2 == 1:
        return True
    return len(_CODE_FENCE.findall(text, 0, offset)) % 2 == 1
