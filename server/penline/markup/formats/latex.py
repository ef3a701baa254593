"""LaTeX. A first pass matches braces and environments, and a second one collects text mode."""

import re
from collections import defaultdict
from collections.abc import Iterator

from penline.markup.blocks import Block, BlockKind, Format, blank_line_breaks
from penline.markup.formats.source_code import parse_line_comments
from penline.markup.line_parser import list_lines
from penline.markup.protected_spans import ProtectedSpan

_MAX_GROUP_DEPTH = 30
_MAX_INLINE_GROUP_CHARACTERS = 60
_MIN_CHARACTERS_PER_OPERATOR = 80
_VERBATIM_NAME = (
    r"\w{0,20}(?i:verbatim|listing|minted|code|comment|filecontents|alltt|console|python|shell)"
    r"\w{0,20}\*?"
)
_MATH_ENVIRONMENT = re.compile(
    r"equation|align|gather|multline|eqnarray|math|split|cases|matrix|^(?:tikzcd|CD)$"
)
_LITERAL_ENVIRONMENT = re.compile(
    r"tabu|tabbing|longtable|tblr|array|picture|tikz|axis|algorithm[ix]|bibliography|tree|forest"
    r"|tableau|derivation|diagram|grammar|^(?:asy|xy|CCSXML|keywords?|algorithm2e)$"
)
_VERBATIM = (
    rf"\\begin\{{(?P<verbatim_name>{_VERBATIM_NAME})\}}(?s:.*?)(?:\\end\{{(?P=verbatim_name)\}}|\Z)"
    r"|\\iffalse\b(?s:.*?)(?:\\fi\b|\Z)|\\makeatletter(?s:.*?)(?:\\makeatother|\Z)"
    r"|\\ExplSyntaxOn(?s:.*?)(?:\\ExplSyntaxOff|\Z)|\\end\{document\}(?s:.*)"
    r"|\\documentclass\b(?s:.*?)(?:\\begin\{document\}|\Z)"
)
_INLINE_VERBATIM = (
    r"\\(?:verb\*?|lstinline(?:\[[^\]\n]{0,200}\])?|mintinline\{\w+\})(?P<delimiter>[^\w\s{\[])"
    r".{0,500}?(?P=delimiter)|\\(?:url|path|href)\{[^{}\n]*+\}"
)
_DISPLAY_MATH = r"\$\$(?:[^$]|\$(?!\$))++\$\$|\\\[(?:[^\\]|\\[^\[\]])*+\\\]"
_DELIMITER = re.compile(
    rf"%.*|{_VERBATIM}|{_INLINE_VERBATIM}"
    r"|\\(?P<command>begin|end) ?\{(?P<name>[^{}\n]*+)\}|\\.|[{}]"
)
_TOKEN = re.compile(
    rf"""
    (?P<comment_lines>^[ \t]*%.*(?:\n[ \t]*%.*)*+) | (?P<comment>%.*)
    | (?P<blank_line>\n[ \t]*(?=\n))
    | (?P<verbatim>{_VERBATIM}) | (?P<code>{_INLINE_VERBATIM}) | (?P<display_math>{_DISPLAY_MATH})
    | (?P<math>\$(?:\\(?:text|mbox)\{{[^{{}}]*+\}}|[^$\\\n]|\\(?s:.)|\n(?![ \t]*\n))++\$
        | \\\((?:[^\\]|\\[^()])*+\\\))
    | (?P<environment>\\(?:begin|end)[ ]?\{{[^{{}}\n]*+\}})
    | (?P<definition>\\(?:[egx]?def|let|(?:re)?new[a-z]+|provide[a-z]+|Declare\w+|set[lc][a-z]+)\b
        [^{{\n]*+ | \\(?:input|include)[ ]\S+)
    | (?P<separator>\\\\\*? | \\(?:item|par|newline|bibitem)(?![a-zA-Z]))
    | (?P<command>~?\\[a-zA-Z@]++\*?)
    | (?P<symbol>\\['"^`~=.](?:\{{\\?\w\}}|\w)? | \\(?s:.) | ``? | '' | ---?)
    | (?P<group>\{{) | (?P<invalid>[$}}]) | (?P<operator>[\^_&\#])
    """,
    re.MULTILINE | re.VERBOSE,
)
_OPTIONAL_ARGUMENT = re.compile(
    r"\[(?:[^\[\]{}]|\{(?:[^{}]|\{[^{}]*+\})*+\}|\[[^\[\]]*+\])*+\]|<[\d,+-]++>"
)
_ARGUMENT_SEPARATOR = re.compile(r"(?:[ \t]*+(?:%.*)?\n)?[ \t]*+(?=\{)")
_TITLE_COMMAND = re.compile(r"part|chapter|(?:sub)*(?:section|paragraph)|(?:frame|sub)?title")
_TEXT_COMMAND = re.compile(r"(?:sub)?caption(?:of)?|footnote(?:text)?|thanks|marginpar|sidenote")
_EMPHASIS_COMMAND = re.compile(r"emph|text(?:bf|it|sl|sc|up)|underline|enquote|alert")
_CITATION_COMMAND = re.compile(r"(?i)cite|ref")
_FONT_SWITCH = re.compile(r"\\(?:em|it|bf|sl|sc|itshape|bfseries)\s+")
_CODE_FONT_SWITCH = re.compile(r"\s*\\(?:tt|ttfamily)\b")
_LINE_END = re.compile(r"[ \t]*(?:%|$)", re.MULTILINE)
_BLOCK_CONTENT = re.compile(r"\n[ \t]*[\n%]|\\(?:begin|item|footnote|par\b|[\[\\])|\$\$")
_CODE_LINE = re.compile(r"(?:^[ \t]*[\w.]+ ?[:+-]?= ?\S|\);$|^[ \t]*>>> )", re.MULTILINE)
_PROSE_CONTAINERS = "document|abstract|itemize|enumerate|description|proof|frame|quot|appendi"


def parse_blocks(text: str) -> Iterator[Block]:
    return _Parser(text, _match_delimiters(text), 0, len(text), "paragraph", depth=0).iter_blocks()


def _match_delimiters(text: str) -> dict[int, int]:
    """Map the start offset of each closed group and environment to its end offset."""
    end_offsets = {}
    open_offsets: defaultdict[str | None, list[int]] = defaultdict(list)
    for token in _DELIMITER.finditer(text):
        stack = open_offsets[token["name"]]
        if token[0] == "{" or token["command"] == "begin":
            stack.append(token.start())
        elif stack and (token[0] == "}" or token["command"] == "end"):
            end_offsets[stack.pop()] = token.end()
    return end_offsets


class _Parser:
    """Collects the blocks of `text[start:end]`, which is the document or the inside of a group."""

    def __init__(
        self,
        text: str,
        end_offsets: dict[int, int],
        start: int,
        end: int,
        kind: BlockKind,
        depth: int,
    ) -> None:
        self._text = text
        self._end_offsets = end_offsets
        self._end = end
        self._kind = kind
        self._depth = depth
        self._blocks: list[Block] = []
        self._block_start = start
        self._markup: list[ProtectedSpan] = []
        self._follows_blank_line = True

    def iter_blocks(self) -> Iterator[Block]:
        if self._depth <= _MAX_GROUP_DEPTH:
            self._parse_range(self._block_start, self._end, self._depth)
            self._end_block(self._end, self._end, is_blank_line=True)
        return iter(self._blocks)

    def _parse_range(self, offset: int, end: int, depth: int) -> None:
        while token := _TOKEN.search(self._text, offset, end):
            offset = self._parse_token(token, depth)

    def _parse_token(self, token: re.Match[str], depth: int) -> int:
        """Record `token` and its arguments, and return the offset after them."""
        start, end = token.span()
        match token.lastgroup:
            case "blank_line":
                self._end_block(start, end, is_blank_line=True)
            case "comment_lines":
                self._end_block(start, end)
                lines = list_lines(self._text, start, end)
                comments = parse_line_comments(self._text, lines, "%")
                self._blocks += [block for block in comments if self._is_plain_comment(block)]
            case "comment":
                self._markup.append(ProtectedSpan("display", start, end))
            case "display_math":
                self._end_block(start, end)
                self._blocks.append(Block("math", start, end))
            case "verbatim":
                self._end_block(start, end)
            case "definition":
                end, _ = self._read_arguments(end, allows_spaces=True)
                self._end_block(start, end)
            case "separator":
                argument = _OPTIONAL_ARGUMENT.match(self._text, end, self._end)
                end = argument.end() if argument else end
                self._end_block(start, end)
            case "environment":
                end = self._parse_environment(token)
            case "command":
                end = self._parse_command(token, depth)
            case "group":
                end = self._parse_group(start, depth)
            case kind:
                self._markup.append(ProtectedSpan(kind or "", start, end))
        return end

    def _parse_environment(self, token: re.Match[str]) -> int:
        start, end = token.span()
        name = token[0].partition("{")[2].rstrip("*}")
        is_opener = token[0].startswith("\\begin")
        is_math = is_opener and bool(_MATH_ENVIRONMENT.search(name))
        if is_math or (is_opener and _LITERAL_ENVIRONMENT.search(name)):
            end = min(self._end_offsets.get(start, self._end), self._end)
        elif is_opener:
            end, _ = self._read_arguments(end)
        self._end_block(start, end)
        if is_math:
            self._blocks.append(Block("math", start, end))
        return end

    def _parse_command(self, token: re.Match[str], depth: int) -> int:
        start = token.start()
        name = token[0].strip("~\\*")
        is_title = bool(_TITLE_COMMAND.fullmatch(name))
        has_text = is_title or bool(_TEXT_COMMAND.fullmatch(name))
        is_emphasis = bool(_EMPHASIS_COMMAND.fullmatch(name))
        max_group_count = 1 if (has_text or is_emphasis) and name != "captionof" else None
        end, inner_range = self._read_arguments(token.end(), has_text, max_group_count)
        if inner_range and has_text:
            self._parse_nested_blocks(start, end, inner_range, "title" if is_title else "fragment")
        elif inner_range and is_emphasis:
            self._parse_emphasis(start, end, inner_range, depth)
        elif self._is_own_line(start, end):
            self._markup.append(ProtectedSpan("display", start, end))
        else:
            kind = "citation" if _CITATION_COMMAND.search(name) else "command"
            self._markup.append(ProtectedSpan(kind, start, end))
        return end

    def _parse_group(self, start: int, depth: int) -> int:
        end = self._end_offsets.get(start)
        if end is None or end > self._end:
            self._markup.append(ProtectedSpan("invalid", start, start + 1))
            return start + 1
        is_short = end - start <= _MAX_INLINE_GROUP_CHARACTERS
        if font_switch := _FONT_SWITCH.match(self._text, start + 1, end):
            self._parse_emphasis(start, end, (font_switch.end(), end - 1), depth)
        elif is_short or _CODE_FONT_SWITCH.match(self._text, start + 1):
            self._markup.append(ProtectedSpan("command", start, end))
        else:
            self._parse_nested_blocks(start, end, (start + 1, end - 1), "fragment")
        return end

    def _parse_emphasis(
        self, start: int, end: int, inner_range: tuple[int, int], depth: int
    ) -> None:
        if depth >= _MAX_GROUP_DEPTH:
            self._markup.append(ProtectedSpan("command", start, end))
        elif _BLOCK_CONTENT.search(self._text, *inner_range):
            self._parse_nested_blocks(start, end, inner_range, "fragment")
        else:
            self._markup.append(ProtectedSpan("emphasis", start, end, inner_range))
            outer_end, self._end = self._end, inner_range[1]
            self._parse_range(*inner_range, depth + 1)
            self._end = outer_end

    def _parse_nested_blocks(
        self, start: int, end: int, inner_range: tuple[int, int], kind: BlockKind
    ) -> None:
        self._end_block(start, end)
        parser = _Parser(self._text, self._end_offsets, *inner_range, kind, self._depth + 1)
        self._blocks += parser.iter_blocks()

    def _read_arguments(
        self, offset: int, allows_spaces: bool = False, max_group_count: int | None = None
    ) -> tuple[int, tuple[int, int] | None]:
        """Return the end of the arguments at `offset`, and the range inside the last group."""
        inner_range = None
        group_count = 0
        while group_count != max_group_count:
            if argument := _OPTIONAL_ARGUMENT.match(self._text, offset, self._end):
                offset = argument.end()
                continue
            separator = _ARGUMENT_SEPARATOR.match(self._text, offset, self._end)
            start = separator.end() if separator and (allows_spaces or inner_range) else offset
            end = self._end_offsets.get(start)
            if end is None or end > self._end or self._text[start] != "{":
                break
            offset, inner_range = end, (start + 1, end - 1)
            group_count += 1
        return offset, inner_range

    def _is_own_line(self, start: int, end: int) -> bool:
        prefix = self._text[max(start - _MAX_INLINE_GROUP_CHARACTERS, 0) : start].rstrip(" \t")
        return prefix[-1:] in ("", "\n") and bool(_LINE_END.match(self._text, end))

    def _is_plain_comment(self, block: Block) -> bool:
        """Return whether `block` is a remark, as opposed to LaTeX that is commented out."""
        content = blank_line_breaks(self._text[block.start : block.end], block.leader)
        return not any(character in content for character in "\\${}%")

    def _end_block(self, end: int, next_start: int, is_blank_line: bool = False) -> None:
        """Record the text before `end` as a block, unless it is not valid in text mode."""
        start = self._block_start
        kinds = [span.kind for span in self._markup]
        # Frequent operators indicate math or a table that a user-defined command opened.
        min_length = kinds.count("operator") * _MIN_CHARACTERS_PER_OPERATOR
        is_valid = "invalid" not in kinds and end - start >= min_length
        if is_valid and self._text[start:end].strip() and not self._has_code_line(start, end):
            is_complete = is_blank_line and self._follows_blank_line
            kind = "fragment" if self._kind == "paragraph" and not is_complete else self._kind
            self._blocks.append(Block(kind, start, end, tuple(self._markup)))
        self._block_start, self._markup = next_start, []
        self._follows_blank_line = is_blank_line

    def _has_code_line(self, start: int, end: int) -> bool:
        """Return whether the text resembles code, as in a verbatim environment of unknown name."""
        has_math = any(span.kind == "math" for span in self._markup)
        return not has_math and bool(_CODE_LINE.search(self._text, start, end))


_MULTILINE_CONSTRUCTS = re.compile(
    rf"%.*|{_VERBATIM}|{_INLINE_VERBATIM}|{_DISPLAY_MATH}"
    rf"|\\begin ?\{{(?!{_PROSE_CONTAINERS})(?P<name>[^{{}}\n]++)\}}"
    r"(?s:.*?)(?:\\end ?\{(?P=name)\}|\Z)|\\.|"
    + r"\{(?:[^{}\\%]++|\\(?s:.)|%.*+|" * 8
    + r"(?!)"
    + r")*+\}" * 8
    # Only the parser can find the end of a deeper or an unclosed group.
    + r"|\{(?s:.*)"
)
FORMAT = Format(parse_blocks, _MULTILINE_CONSTRUCTS)
