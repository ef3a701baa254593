"""Typst. A scanner separates markup mode, which holds the prose, from code and math."""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from penline.markup.blocks import Block, Format, iter_pattern_spans
from penline.markup.line_parser import LineSyntax, parse_lines
from penline.markup.protected_spans import ProtectedSpan, slice_spans

_RAW = r"(?P<fence>`{3,}+)(?s:.*?)(?:(?P=fence)|\Z)|`[^`]*+`?"
_COMMENT = r"//.*|/\*(?s:.*?)(?:\*/|\Z)"
_MATH = r"\$(?:[^$\\]|\\(?s:.))*+\$?"
_MARKUP_TOKEN = re.compile(
    rf"\\\S|https?://[^\s\]]+|(?P<literal>{_RAW}|{_COMMENT}|{_MATH})|[\[\]]"
    r"|(?P<statement>#(?:let|set|show|import|include|if|for|while|context|return)\b)"
    r"|(?P<expression>#(?:\w[\w-]*+(?:\.\w[\w-]*+)*+|(?=[(\[{\"])))"
)
_CODE_TOKEN = re.compile(rf'"(?:[^"\\]|\\(?s:.))*+"?|{_RAW}|{_COMMENT}|{_MATH}|[()\[\]{{}};\n]')
_CALL_SUFFIX = re.compile(r'(?:\.\w[\w-]*+)*+(?=[(\[{"])?')
_INLINE_MARKUP = re.compile(
    r"(?P<code>\0+)|\\\S|(?P<citation>@[\w:.-]*\w)|<[\w:.-]++>"
    r"|(?<!\w)(?P<marker>[*_])(?P<emphasis_text>[^*_]{1,500}+)(?P=marker)"
)
_SYNTAX = LineSyntax(
    markup_line=re.compile(r"\0+$"),
    heading=re.compile(r"[ \t]*=+ +(?P<title>.+?)(?: <[\w:.-]+>)?"),
    item_marker=re.compile(r"(?:[-+]|\d{1,3}\.)[ \t]+|/ [^:]+: +"),
    classifier_language="",
    iter_markup=functools.partial(iter_pattern_spans, _INLINE_MARKUP),
)
_MATH_LINES = re.compile(rf"\n{_MATH}\n")
_LINE = re.compile(r"[^\n]*\n?")


class _Region(NamedTuple):
    """A range in markup mode, and the spans of code, math and comments in it."""

    start: int
    end: int
    literals: list[ProtectedSpan]


def parse_blocks(text: str) -> Iterator[Block]:
    scanner = _Scanner(text)
    scanner.scan_markup(0, is_nested=False)
    for start, end, literals in scanner.regions:
        # NUL hides each literal, including its line breaks, from the line parser.
        characters = list(text[start:end])
        for span in literals:
            characters[span.start - start : span.end - start] = "\0" * (span.end - span.start)
        content = "".join(characters)
        lines = [
            (line.start(), line.end() - line[0].count("\n")) for line in _LINE.finditer(content)
        ]
        is_whole_text = (start, end) == (0, len(text))
        for block in parse_lines(content, lines, _SYNTAX):
            block_start, block_end = start + block.start, start + block.end
            markup = [span.shift(start) for span in block.markup if span.kind != "code"]
            markup += slice_spans(literals, block_start, block_end)
            is_fragment = block.kind == "paragraph" and not is_whole_text
            yield Block(
                "fragment" if is_fragment else block.kind, block_start, block_end, (*markup,)
            )
        for span in literals:
            if _MATH_LINES.fullmatch(text, max(span.start - 1, 0), span.end + 1):
                yield Block("math", span.start, span.end)


class _Scanner:
    def __init__(self, text: str) -> None:
        self._text = text
        self.regions: list[_Region] = []

    def scan_markup(self, start: int, is_nested: bool) -> int:
        """Record the regions from `start` to the closing bracket, and return its end offset."""
        literals: list[ProtectedSpan] = []
        offset, depth = start, 0
        while token := _MARKUP_TOKEN.search(self._text, offset):
            offset = token.end()
            if token[0] == "[":
                depth += 1
            elif token[0] == "]":
                if is_nested and depth == 0:
                    self.regions.append(_Region(start, token.start(), literals))
                    return offset
                depth -= 1
            elif token["literal"]:
                is_display = token[0].startswith(("//", "$ ", "$\n", "```"))
                literals.append(ProtectedSpan("display" if is_display else "code", *token.span()))
            elif token["statement"] or token["expression"]:
                region_count = len(self.regions)
                offset = self._scan_code(offset, is_statement=bool(token["statement"]))
                if token["statement"] or len(self.regions) > region_count:
                    self.regions.append(_Region(start, token.start(), literals))
                    start, literals = offset, []
                else:
                    literals.append(ProtectedSpan("code", token.start(), offset))
        self.regions.append(_Region(start, len(self._text), literals))
        return len(self._text)

    def _scan_code(self, offset: int, is_statement: bool) -> int:
        """Return the end of the statement, or of the expression's arguments, at `offset`."""
        text = self._text
        depth = 0
        while True:
            if depth == 0 and not is_statement:
                suffix = _CALL_SUFFIX.match(text, offset)
                offset = suffix.end() if suffix else offset
                if not text.startswith(("(", "[", "{", '"'), offset):
                    return offset
            token = _CODE_TOKEN.search(text, offset)
            if not token:
                return len(text)
            if depth == 0 and token[0] in ("\n", ";", "]", ")", "}"):
                return token.end() if token[0] == ";" else token.start()
            offset = token.end()
            if token[0] == "[":
                offset = self.scan_markup(offset, is_nested=True)
            elif token[0] in ("(", "{"):
                depth += 1
            elif token[0] in (")", "}"):
                depth -= 1


FORMAT = Format(parse_blocks, multiline_constructs=None)
