"""Runs the inline rules of markdown-it-py, and records the source range of what each consumes."""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt, rules_inline
from markdown_it.parser_inline import RuleFuncInlineType
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from penline.markup.protected_spans import ProtectedSpan

BRACES = r"\{(?:[^{}]|\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\})*+\}"
"""A shortcode, a template tag, an attribute list or a JSX expression."""
TAG = rf"""</?(?:[A-Za-z][\w.-]*+(?:\s(?:[^<>"'{{]|"[^"]*+"|'[^']*+'|{BRACES})*+)?)?/?>"""
"""An HTML or JSX tag."""

_EXTENSION = re.compile(
    rf"""
    (?P<code><(?P<element>code|kbd|samp|tt|var|pre|math|script|style)\b.{{0,2000}}?</(?P=element)>
        | \{{[\w:-]+\}}`[^`]++` | \+\+[\w+-]{{1,60}}\+\+)
    | (?P<math>\$\$[^$]++\$\$ | \$(?=\S)(?:[^$\\`]|\\.)++(?<=\S)\$(?!\d)
        | \\\((?:[^\\]|\\[^()])*+\\\))
    | (?P<citation>\[\^[^\[\]\s]++\] | \[(?:[^\[\]@]*[\s-])?@[^\[\]]++\](?![(\[])
        | \[[\d,\s–-]++\](?![(\[]) | (?<!\w)@\w(?:[\w:.-]*\w)?)
    | (?P<break><br\s?/?> | \\(?=\n))
    | (?P<command>{TAG} | {BRACES} | !?\[\[[^\[\]]++\]\] | \\[a-zA-Z]++(?:{BRACES})*
        | :[a-z][\w-]{{0,40}}\[[^\[\]]*+\] | (?<=\])\((?:\{{\{{[^()]*+)\))
    """,
    re.VERBOSE | re.DOTALL,
)
_QUOTE_MARKERS = re.compile(r"(?<=\n)[ \t>]+")
_TRAILING_SPACES_BREAK = re.compile(r"(?<=\S)  +(?=\n)")
_DELIMITER_TOKEN_NAMES = ("em", "strong")


class _AnyReference(dict[str, dict[str, str]]):
    """Resolves every link label, since its definition may be outside the parsed range."""

    def get(self, label: str, default: object = None, /) -> dict[str, str]:
        return {"href": "", "title": ""}


def parse_markup(text: str, start: int, end: int) -> tuple[ProtectedSpan, ...]:
    """Return the inline markup of `text[start:end]`, at offsets in `text`."""
    source = _QUOTE_MARKERS.sub(lambda match: " " * len(match[0]), text[start:end])
    spans = [
        ProtectedSpan("break", *match.span()) for match in _TRAILING_SPACES_BREAK.finditer(source)
    ]
    environment = {"references": _AnyReference(), "source": source, "spans": spans}
    tokens = _PARSER.inline.parse(source, _PARSER, environment, [])
    spans += _iter_emphasis_spans(tokens)
    return tuple(span.shift(start) for span in spans)


def _iter_emphasis_spans(tokens: list[Token]) -> Iterator[ProtectedSpan]:
    inner_starts = []
    for token in tokens:
        if token.tag not in _DELIMITER_TOKEN_NAMES:
            continue
        # Each token is the delimiter character that is nearest to the emphasized text.
        offset, length = token.meta["offset"], len(token.markup)
        if token.nesting > 0:
            inner_starts.append(offset + 1)
        else:
            inner_start = inner_starts.pop()
            yield ProtectedSpan(
                "emphasis", inner_start - length, offset + length, (inner_start, offset)
            )


def _record_span(state: StateInline, span: ProtectedSpan) -> None:
    # The description of an image is parsed as a separate source.
    if state.src is state.env["source"]:
        state.env["spans"].append(span)


def _parse_extension(state: StateInline, is_silent: bool) -> bool:
    if is_silent and state.src[state.pos] == "[":
        return False  # Brackets inside a link's text must not count as a nested link.
    match = _EXTENSION.match(state.src, state.pos, state.posMax)
    if match:
        if not is_silent:
            _record_span(state, ProtectedSpan(match.lastgroup or "", *match.span()))
        state.pos = match.end()
    return bool(match)


def _parse_emphasis(state: StateInline, is_silent: bool) -> bool:
    start = state.pos
    if not rules_inline.emphasis.tokenize(state, is_silent):
        return False
    for offset, token in enumerate(state.tokens[start - state.pos :], start):
        token.meta["offset"] = offset
    return True


def _parse_link(state: StateInline, is_silent: bool) -> bool:
    start = state.pos
    if not rules_inline.link(state, is_silent):
        return False
    if is_silent and state.src[state.pos - 1] == "]":
        state.pos = start
        return False  # Inside a link's text, an assumed reference is only a pair of brackets.
    if not is_silent:
        end = state.pos
        inner_range = (start + 1, state.md.helpers.parseLinkLabel(state, start))
        if state.src[start - 1 : start] == "^":
            _record_span(state, ProtectedSpan("footnote", start - 1, end, inner_range))
        else:
            _record_span(state, ProtectedSpan("link", start, end, inner_range))
    return True


def _create_recording_rule(kind: str, rule: RuleFuncInlineType) -> RuleFuncInlineType:
    def run_rule(state: StateInline, is_silent: bool) -> bool:
        start = state.pos
        has_matched = rule(state, is_silent)
        if has_matched and not is_silent:
            _record_span(state, ProtectedSpan(kind, start, state.pos))
        return has_matched

    return run_rule


def _create_parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark")
    ruler = parser.inline.ruler
    ruler.before("escape", "extension", _parse_extension)
    ruler.at("emphasis", _parse_emphasis)
    ruler.at("link", _parse_link)
    ruler.at("backticks", _create_recording_rule("code", rules_inline.backtick))
    for name in ("escape", "image", "autolink", "html_inline", "entity"):
        ruler.at(name, _create_recording_rule("command", getattr(rules_inline, name)))
    # The rule caches are built lazily, which is not thread-safe.
    ruler.getRules("")
    parser.inline.ruler2.getRules("")
    return parser


_PARSER = _create_parser()
