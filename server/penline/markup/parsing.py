"""Selects a language's parser, and normalizes the blocks that it yields."""

import bisect
import importlib
import itertools
import re
from collections.abc import Iterable, Iterator

from penline.errors import RequestRejectedError, ServerErrorCode
from penline.markup.blocks import Block, Format, compile_line_break
from penline.markup.protected_spans import ProtectedSpan
from penline.text import languages
from penline.text.document import normalize_newlines
lazy from penline.markup.formats import source_code

_BYTE_ORDER_MARK = "\ufeff"
_RESTART_POINT = re.compile(
    r"\n[ \t]*\r?\n(?=[A-Z#=*\\-]|(?:def|class|const|export|func|function|static|public) )"
)
_SPLITTING_SPAN_KINDS = ("break", "footnote")


def parse_blocks(text: str, language: str) -> list[Block]:
    """Return the prose blocks of `text` in order. `text` may use any line ending."""
    normalized_text = normalize_newlines(text.removeprefix(_BYTE_ORDER_MARK))
    try:
        parsed_blocks = list(_load_format(language).parse_blocks(normalized_text))
    except RecursionError:
        raise RequestRejectedError(
            ServerErrorCode.SYNTAX_INVALID,
            "The text is nested too deeply to parse as `{language}`.",
            language=language,
        ) from None
    pieces = (
        _trim_block(normalized_text, piece)
        for block in sorted(parsed_blocks, key=lambda block: block.start)
        for piece in _split_block(block)
    )
    blocks = _join_across_math(normalized_text, [block for block in pieces if block])
    return blocks if len(text) == len(normalized_text) else _restore_offsets(text, blocks)


def find_parse_range(text: str, start: int, end: int, language: str) -> tuple[int, int]:
    """Extend `start:end` to a range that parses alone as it does within all of `text`."""
    constructs = _load_format(language).multiline_constructs
    if constructs is None:
        return 0, len(text)
    range_start = gap_start = 0
    construct_ranges = (match.span() for match in constructs.finditer(text))
    for gap_end, next_gap_start in itertools.chain(construct_ranges, [(len(text), len(text))]):
        for match in _RESTART_POINT.finditer(text, gap_start, gap_end):
            if match.end() > end:
                return range_start, match.end()
            # At the start of a text, a thematic break would open front matter.
            if match.end() <= start and not text.startswith("---", match.end()):
                range_start = match.end()
        gap_start = next_gap_start
    return range_start, len(text)


def _load_format(language: str) -> Format:
    if language not in languages.PROSE_LANGUAGES:
        return source_code.create_format(language)
    prose_format: Format = importlib.import_module(f"penline.markup.formats.{language}").FORMAT
    return prose_format


def _split_block(block: Block) -> Iterator[Block]:
    """Split `block` at its hard line breaks, and make each footnote a separate block."""
    start = enclosing_end = block.start
    markup: list[ProtectedSpan] = []
    spans = sorted(block.markup, key=lambda span: (span.start, -span.end))
    for index, span in enumerate(spans):
        if span.start < start:
            continue
        if span.kind not in _SPLITTING_SPAN_KINDS or span.start < enclosing_end:
            markup.append(span)
            enclosing_end = max(enclosing_end, span.end)
            continue
        yield Block("fragment", start, span.start, tuple(markup), block.leader)
        if span.inner_range:
            end_index = bisect.bisect_left(spans, span.end, key=lambda other: other.start)
            inner_markup = tuple(spans[index + 1 : end_index])
            yield Block("fragment", *span.inner_range, inner_markup, block.leader)
        start, markup = span.end, []
    kind = block.kind if start == block.start else "fragment"
    yield Block(kind, start, block.end, tuple(markup), block.leader)


def _trim_block(text: str, block: Block) -> Block | None:
    """Remove whitespace and displayed markup from both ends. Return `None` if nothing remains."""
    padding = re.compile(rf"(?:{compile_line_break(block.leader).pattern}|\s)*")
    start, end = block.start, block.end
    display_spans = [span for span in block.markup if span.kind == "display"]
    for span in [*display_spans, None]:
        if match := padding.match(text, start, end):
            start = match.end()
        if not span or span.start != start:
            break
        start = span.end
    for span in [*reversed(display_spans), None]:
        while end > start and text[end - 1].isspace():
            end -= 1
        if not span or span.end < end:
            break
        end = span.start
    markup = tuple(span for span in block.markup if start <= span.start and span.end <= end)
    return block._replace(start=start, end=end, markup=markup) if start < end else None


def _join_across_math(text: str, blocks: list[Block]) -> list[Block]:
    """Join the blocks of a sentence that runs through displayed math, and drop the math blocks."""
    groups: list[list[Block]] = []
    for index, block in enumerate(blocks):
        if block.kind == "math":
            continue
        sequence = blocks[max(index - 2, 0) : index + 1]
        if _is_one_sentence(text, sequence):
            groups[-1] += sequence[1:]
            continue
        next_to_math = any(other.kind == "math" for other in blocks[max(index - 1, 0) : index + 2])
        is_fragment = next_to_math and block.kind == "paragraph"
        groups.append([block._replace(kind="fragment") if is_fragment else block])
    return [
        group[0]._replace(end=group[-1].end, markup=tuple(_iter_group_markup(group)))
        for group in groups
    ]


def _is_one_sentence(text: str, sequence: list[Block]) -> bool:
    """Return whether `sequence` is prose, displayed math, and the rest of the same sentence."""
    kinds = [block.kind.replace("fragment", "paragraph") for block in sequence]
    if kinds != ["paragraph", "math", "paragraph"] or not text[sequence[-1].start].islower():
        return False
    return not any(
        text[previous.end : current.start].strip()
        for previous, current in itertools.pairwise(sequence)
    )


def _iter_group_markup(group: list[Block]) -> Iterator[ProtectedSpan]:
    for block in group:
        if block.kind == "math":
            yield ProtectedSpan("display", block.start, block.end)
        else:
            yield from block.markup


def _restore_offsets(text: str, blocks: Iterable[Block]) -> list[Block]:
    """Convert offsets in the normalized text to offsets in `text`."""
    body = text.removeprefix(_BYTE_ORDER_MARK)
    body_start = len(text) - len(body)
    crlf_offsets = [match.start() - index for index, match in enumerate(re.finditer("\r\n", body))]

    def convert_offset(offset: int) -> int:
        return body_start + offset + bisect.bisect_left(crlf_offsets, offset)

    return [
        block._replace(
            start=convert_offset(block.start),
            end=convert_offset(block.end),
            markup=tuple(span.map_offsets(convert_offset) for span in block.markup),
        )
        for block in blocks
    ]
