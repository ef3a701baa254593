"""Finds headings and list items in a document."""

import bisect
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from penline.markup.blocks import Block
from penline.markup.line_classifier import LIST_MARKER, NEVER_MATCHES, classify_lines
from penline.markup.paragraphs import Paragraph, iter_block_paragraphs
from penline.markup.parsing import parse_blocks
from penline.markup.syntax import (
    HEADING_MARKERS,
    HEADING_UNDERLINE,
    LINE,
    find_body_start,
    find_line_start,
)
from penline_models.api import MAX_TITLE_CHARACTERS

_MARKDOWN_HEADING = (
    r" {0,3}" + HEADING_MARKERS["markdown"] + r"(?P<title>.+?)(?: +#+)?(?: +\{#.*\})?"
)
_HEADING_PATTERNS = {
    "markdown": _MARKDOWN_HEADING,
    "plaintext": _MARKDOWN_HEADING,
    "org": HEADING_MARKERS["org"] + r"(?P<title>.+)",
    "asciidoc": HEADING_MARKERS["asciidoc"] + r"(?P<title>.+)",
    "typst": HEADING_MARKERS["typst"] + r"(?P<title>.+?)(?: +<[\w:-]+>)?",
    "latex": (
        r"\s*\\(?:chapter|(?:sub){0,2}section|paragraph)\*?(?:\[.*?\])?\{(?P<title>.+?)\}"
        r"(?:\s*\\label\{.*\})?"
    ),
}
_LATEX_LABEL = re.compile(r"\s*\\label\{.*\}")
_ITEM_MARKER = re.compile(rf"{LIST_MARKER.pattern}|\\item\b\s*")
_TRAILING_ITEM_MARKER = re.compile(rf"(?:{_ITEM_MARKER.pattern})\Z")
_MIN_SECTION_CHARACTERS = 40


class Heading(NamedTuple):
    title: str
    start: int
    end: int
    """The end offset, including any underline or LaTeX label."""


def iter_headings(text: str, language: str) -> Iterator[Heading]:
    """Yield the lines that resemble headings. It runs no parser, so it suits a cursor move."""
    body_start = find_body_start(text)
    line_matches = list(LINE.finditer(text, body_start))
    raw_lines = [match["content"] for match in line_matches]
    lines, _ = classify_lines(raw_lines, language, starts_mid_document=False)
    heading_pattern = re.compile(_HEADING_PATTERNS.get(language, NEVER_MATCHES))
    for line, match, next_match in zip(lines, line_matches, [*line_matches[1:], None], strict=True):
        content = line.raw.removeprefix("\ufeff").rstrip()
        if line.is_literal or not 0 < len(content) <= MAX_TITLE_CHARACTERS:
            continue
        next_content = next_match["content"].rstrip() if next_match else ""
        can_be_title = line.is_prose and not line.starts_item
        if heading := heading_pattern.fullmatch(content):
            end = match.end("content")
            if next_match and _LATEX_LABEL.fullmatch(next_content):
                end = next_match.end("content")
            yield Heading(heading["title"].strip(), match.start(), end)
        elif can_be_title and next_match and HEADING_UNDERLINE.fullmatch(next_content):
            yield Heading(content.strip(), match.start(), next_match.end("content"))


def list_parsed_headings(text: str, language: str, blocks: list[Block]) -> list[Heading]:
    """Return the headings of `text` that contain the start of one of its parsed `blocks`."""
    starts = [block.start for block in blocks]
    return [
        heading
        for heading in iter_headings(text, language)
        if bisect.bisect_left(starts, heading.start) < bisect.bisect_left(starts, heading.end)
    ]


def find_marker_start(text: str, paragraph: Paragraph) -> int | None:
    """Return the offset of the list marker of `paragraph`, or `None` if it is not a list item."""
    line_start = find_line_start(text, paragraph.start)
    marker = _TRAILING_ITEM_MARKER.search(text, line_start, paragraph.start)
    return marker.start() if marker else None


def is_list_item(line: str) -> bool:
    return bool(_ITEM_MARKER.match(line.lstrip(" \t>")))


def strip_list_marker(line: str) -> str:
    """Return `line` without its list marker, and with its whitespace collapsed."""
    line = " ".join(line.split())
    marker = LIST_MARKER.match(line)
    return line[marker.end() :] if marker else line


def iter_sections(text: str, language: str) -> Iterator[tuple[str, str]]:
    """Yield each heading's title and the first prose paragraph of its section."""
    blocks = parse_blocks(text, language)
    headings = list_parsed_headings(text, language, blocks)
    paragraphs = [
        paragraph
        for paragraph in iter_block_paragraphs(text, blocks, "auto")
        if not paragraph.is_fragment and len(paragraph.text) >= _MIN_SECTION_CHARACTERS
    ]
    for heading, next_heading in itertools.zip_longest(headings, headings[1:]):
        section_end = next_heading.start if next_heading else len(text)
        index = bisect.bisect_left(paragraphs, heading.end, key=lambda paragraph: paragraph.start)
        if index < len(paragraphs) and paragraphs[index].start < section_end:
            yield heading.title, paragraphs[index].text
