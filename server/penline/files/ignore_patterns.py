"""Patterns in gitignore syntax, matched as git matches them, but in Unicode normal form C."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath

_CHARACTER_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}
_TOKEN = re.compile(r"\\.|\[[!^]?+\]?+(?:\[:[^\]]*:\]|\\.|[^\]\\])*+\]|.", re.DOTALL)
_BRACKET_ITEM = re.compile(
    r"\[:(?P<class_name>[^\]]*):\]|\\?(?P<first>.)(?:-\\?(?P<last>.))?", re.DOTALL
)
_SEPARATORS = ("/", "\\/")

_Segment = re.Pattern[str] | None
"""Matches one component of a path. `None` is `**`, which matches any number of components."""


class InvalidPatternError(ValueError):
    """A pattern that cannot match what its author intended. The message does not quote it."""


@dataclass(frozen=True)
class IgnorePattern:
    segments: tuple[_Segment, ...]
    is_negated: bool
    is_directory_only: bool

    def find_matching_depths(self, names: Sequence[str]) -> set[int]:
        """Return each `depth` for which the pattern matches the path `names[:depth]`."""
        depths = {0}
        for segment in self.segments:
            if segment is None:
                depths = set(range(min(depths), len(names) + 1))
            else:
                depths = {
                    depth + 1
                    for depth in depths
                    if depth < len(names) and segment.fullmatch(names[depth])
                }
            if not depths:
                break
        return depths - {len(names)} if self.is_directory_only else depths


def matches_file(patterns: Iterable[IgnorePattern], relative_path: PurePath) -> bool:
    """Return whether `patterns` select the file `relative_path` or a directory above it.

    The last matching pattern decides for each of them, so a negation cannot re-include a file
    whose directory is selected.
    """
    names = [unicodedata.normalize("NFC", name) for name in relative_path.parts]
    selected_depths: set[int] = set()
    for pattern in patterns:
        if pattern.is_negated:
            selected_depths -= pattern.find_matching_depths(names)
        else:
            selected_depths |= pattern.find_matching_depths(names)
    return bool(selected_depths)


def parse_pattern(line: str, ignore_case: bool) -> IgnorePattern | None:
    """Return the pattern in `line`, or `None` if it has none. Raise `InvalidPatternError`."""
    if line.startswith("#") or not line.strip():
        return None
    tokens = _TOKEN.findall(unicodedata.normalize("NFC", line.removeprefix("!")))
    while tokens and tokens[-1] == " ":
        tokens.pop()
    if tokens and not (tokens[0].isprintable() and tokens[-1].isprintable()):
        raise InvalidPatternError(
            "the pattern starts or ends with an invisible character, such as a no-break space"
        )
    is_directory_only = tokens[-1:] == ["/"]
    if is_directory_only:
        tokens.pop()
    if not tokens:
        return None
    if not any("/" in token for token in tokens):
        tokens = ["*", "*", "/", *tokens]
    elif tokens[0] == "/":
        del tokens[0]

    token_groups: list[list[str]] = [[]]
    for token in tokens:
        if token in _SEPARATORS:
            token_groups.append([])
        else:
            token_groups[-1].append(token)
    segments = [_compile_segment(group, ignore_case) for group in token_groups]
    if segments[-1] is None:  # A trailing `**` matches at least one component.
        segments.append(_compile_segment(["*"], ignore_case))
    return IgnorePattern(tuple(segments), line.startswith("!"), is_directory_only)


def _compile_segment(tokens: list[str], ignore_case: bool) -> _Segment:
    if len(tokens) > 1 and set(tokens) == {"*"}:
        return None
    literal_runs = [""]
    for token in tokens:
        if token == "*":
            literal_runs.append("")
        else:
            literal_runs[-1] += _translate_token(token)
    expression, *runs_after_star = literal_runs
    if runs_after_star:
        # Atomic groups prevent exponential backtracking in a pattern with many stars.
        expression += "".join(f"(?>.*?{run})" for run in runs_after_star[:-1])
        expression += f".*{runs_after_star[-1]}"
    return re.compile(expression, re.DOTALL | (re.IGNORECASE if ignore_case else re.NOFLAG))


def _translate_token(token: str) -> str:
    if token == "?":
        return "."
    if token == "[":
        raise InvalidPatternError("the pattern has a `[` with no `]`")
    if token == "\\":
        raise InvalidPatternError("the pattern ends with a backslash")
    if not token.startswith("["):
        return re.escape(token[-1])
    is_complement = token[1] in "!^"
    items = _BRACKET_ITEM.finditer(token[2:-1] if is_complement else token[1:-1])
    return f"[{'^' if is_complement else ''}{''.join(map(_translate_bracket_item, items))}]"


def _translate_bracket_item(item: re.Match[str]) -> str:
    if item["class_name"] is not None:
        if item["class_name"] not in _CHARACTER_CLASSES:
            raise InvalidPatternError("the pattern has an unknown character class")
        return _CHARACTER_CLASSES[item["class_name"]]
    first, last = item["first"], item["last"] or item["first"]
    if first > last:
        raise InvalidPatternError("the pattern has a range whose end precedes its start")
    return f"{re.escape(first)}-{re.escape(last)}"
