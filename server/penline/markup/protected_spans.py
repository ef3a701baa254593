"""Finds the spans that a rewrite must preserve: code, links, math, citations, numbers, emphasis."""

import bisect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

_BRACE_GROUP = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\}"
_LINK_TARGET = r"\((?:[^()]|\([^()]*+\)){0,2000}+\)|\[[^\[\]]*+\]"
_LINK_TEXT = r"(?:[^\[\]]|\[[^\[\]]*+\]){1,500}+"
_SYMBOL_RANGES = r"\x00-\x08\x0e-\x1f\u200d\u2070-\u2bff\u3200-\u33ff\ufe0f\U00010000-\U0010ffff"
_GENERIC_MARKUP = rf"""
    (?P<code>(?::[\w:-]{{1,40}}:)?(?<!`)(?P<backticks>`++)
        .{{1,2000}}?(?<!`)(?P=backticks)(?!`)_{{0,2}}
        | \\verb(?P<verb_delimiter>\W).{{0,500}}?(?P=verb_delimiter))
    | (?P<math>\$\$.{{1,2000}}?\$\$ | \$(?![\d.,]+[\s,.;)]+[a-z]{{2}})
            (?:[^$\\]|\\.){{1,2000}}+\$(?!\d)
        | \\\(.{{1,2000}}?\\\) | \\\[.{{1,2000}}?\\\])
    | (?P<citation>~?\\\w*(?:cite|ref|label|footnote)\w*\*?(?:\[[^\]]*+\])*(?:{_BRACE_GROUP})+
        | \[[\^@\#][^\]]{{1,200}}+\]_? | \[[\d, –-]++\]_?(?![(\[]))
    | \\(?:emph|text(?:bf|it|sl|sc)|underline)(?P<emphasis_argument>{_BRACE_GROUP})
    | (?P<command>~?\\(?:[a-zA-Z@]+\*?(?:\[[^\]]*+\])*(?:{_BRACE_GROUP})*|.)
        | !\[{_LINK_TEXT}\](?:{_LINK_TARGET})
        | \[\[[^\]]++\]\] | {_BRACE_GROUP} | </?[a-zA-Z!][^<>]{{0,500}}+> | &\#?\w{{1,30}};)
    | \[(?P<link_text>{_LINK_TEXT})\](?:{_LINK_TARGET})?
    | (?<![\w*])(?P<emphasis_delimiter>\*{{1,3}}|_{{1,3}}|~~)(?![\s*_])
        (?P<emphasis_text>.{{1,2000}}?)(?<!\s)(?P=emphasis_delimiter)(?![\w*])
"""
"""The markup that is assumed in text whose format has no inline syntax, such as a comment."""
_LITERALS = rf"""
    (?P<identifier>\b(?:https?://|www\.)[^\s<>]*[\w/] | (?<!\w):[a-z+-][\w+-]{{0,60}}:(?!\w)
        | (?<![\w/.-])(?:
        (?:[@\#/.]|~/|--?)?\w++(?:(?:[./@=]|::|(?<=\d)[,:-](?=\d))\w++)++(?:\(\))?%?
        | (?:[@\#]|--)\w[\w-]* | \w++\(\) | [$€£]?-?(?=\w*[\d_])\w++%? | [a-z]+[A-Z]\w*)
        | \b(?=\w*\d)\w++)
    | (?P<symbol>[`*_\[\]{{}}<>\\$\#|~@&%^] | \x1b\[[\d;]*m
        | [{_SYMBOL_RANGES}]+)
"""
_LITERAL = re.compile(_LITERALS, re.VERBOSE)
_PROTECTED_SPAN = re.compile(f"{_GENERIC_MARKUP}|{_LITERALS}", re.VERBOSE)
_LITERAL_KINDS = ("identifier", "symbol")
_DOTTED_PROSE = re.compile(r"[a-z]{2,}\.[A-Z][a-z]*|(?:[a-zA-Z]\.)+[a-zA-Z]")
"""Prose that resembles a dotted identifier: a missing space ("end.Next") or an abbreviation."""


class ProtectedSpan(NamedTuple):
    kind: str
    """A "display" keeps its adjacent line breaks. A "break" or a "footnote" splits its block."""
    start: int
    end: int
    inner_range: tuple[int, int] | None = None
    """The range of the prose inside a link or emphasis."""

    def map_offsets(self, convert_offset: Callable[[int], int]) -> ProtectedSpan:
        inner_range = self.inner_range and (
            convert_offset(self.inner_range[0]),
            convert_offset(self.inner_range[1]),
        )
        start, end = convert_offset(self.start), convert_offset(self.end)
        return ProtectedSpan(self.kind, start, end, inner_range)

    def shift(self, distance: int) -> ProtectedSpan:
        return self.map_offsets(lambda offset: offset + distance)


def slice_spans(spans: Sequence[ProtectedSpan], start: int, end: int) -> list[ProtectedSpan]:
    """Return the sorted `spans` that lie within `start:end`."""
    start_index = bisect.bisect_left(spans, start, key=lambda span: span.start)
    end_index = bisect.bisect_left(spans, end, key=lambda span: span.start)
    return [span for span in spans[start_index:end_index] if span.end <= end]


def iter_protected_spans(
    text: str, start: int = 0, end: int | None = None, markup: Sequence[ProtectedSpan] | None = None
) -> Iterator[ProtectedSpan]:
    """Yield the outermost protected spans of `text[start:end]`, in order.

    These are the parsed `markup` and the literals between it. `None` assumes generic markup.
    """
    end = len(text) if end is None else end
    if markup is None:
        yield from _iter_generic_spans(text, start, end)
        return
    for span in slice_spans(markup, start, end):
        if span.start >= start:
            yield from _iter_literals(text, start, span.start)
            yield span
            start = span.end
    yield from _iter_literals(text, start, end)


def iter_generic_markup(text: str, start: int, end: int) -> Iterator[ProtectedSpan]:
    """Yield the generic markup of `text[start:end]`, including nested spans."""
    for span in _iter_generic_spans(text, start, end):
        if span.kind not in _LITERAL_KINDS:
            yield span
        if span.inner_range:
            yield from iter_generic_markup(text, *span.inner_range)


def list_literals(text: str) -> list[str]:
    """Return the identifiers, numbers and symbols of `text`, in order."""
    return [text[span.start : span.end] for span in _iter_literals(text, 0, len(text))]


def _iter_literals(text: str, start: int, end: int) -> Iterator[ProtectedSpan]:
    for match in _LITERAL.finditer(text, start, end):
        if not _DOTTED_PROSE.fullmatch(match[0]):
            yield ProtectedSpan(match.lastgroup or "", *match.span())


def _iter_generic_spans(text: str, start: int, end: int) -> Iterator[ProtectedSpan]:
    for match in _PROTECTED_SPAN.finditer(text, start, end):
        if match["emphasis_argument"]:
            argument_start, argument_end = match.span("emphasis_argument")
            yield ProtectedSpan("emphasis", *match.span(), (argument_start + 1, argument_end - 1))
        elif match["emphasis_text"]:
            yield ProtectedSpan("emphasis", *match.span(), match.span("emphasis_text"))
        elif match["link_text"]:
            yield ProtectedSpan("link", *match.span(), match.span("link_text"))
        elif not _DOTTED_PROSE.fullmatch(match[0]):
            yield ProtectedSpan(match.lastgroup or "", *match.span())


def list_protected_texts(text: str, start: int = 0, end: int | None = None) -> list[str]:
    """Return the substrings of `text[start:end]` that a rewrite must preserve, in order."""
    protected_texts = []
    for span in iter_protected_spans(text, start, end):
        if span.kind == "emphasis" and span.inner_range:
            inner_start, inner_end = span.inner_range
            protected_texts += [
                text[span.start : inner_start],
                *list_protected_texts(text, inner_start, inner_end),
                text[inner_end : span.end],
            ]
        else:
            protected_texts.append(text[span.start : span.end])
    return protected_texts
