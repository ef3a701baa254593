"""Line, heading and front matter syntax that the paragraph and outline parsers share."""

import re

from penline.text.document import NEWLINE

LINE = re.compile(r"(?P<content>[^\r\n]*)(?:\r\n?|\n|\Z)")
HEADING_MARKERS = {"markdown": r"#{1,6} +", "org": r"\*+ +", "asciidoc": r"=+ +", "typst": r"=+ +"}
"""The pattern of the prefix that makes a line a heading, by language."""
HEADING_UNDERLINE = re.compile(r"(?P<character>[-=~^\"'#*+])(?P=character){2,}")

FRONT_MATTER = (
    r"\A\ufeff?(?P<front_matter>---|\+\+\+|;;;)[a-z]*[ \t]*\r?\n"
    r"(?s:.*?)^(?:(?P=front_matter)|\.\.\.)[ \t]*(?=\r?$)"
    r'|\A\{\s*"(?s:.*?)^\}'
)
"""The pattern of YAML, TOML or JSON front matter. It requires `re.MULTILINE`."""
FENCED_BLOCK = (
    r"^[ \t]*(?P<fence>`{3,}+(?=[^`\n]*$)|~{3,}+(?=\w))(?s:.*?)(?:^[ \t]*(?P=fence)[`~]*\s*?$|\Z)"
)
"""The pattern of a code fence and its content. It requires `re.MULTILINE`."""

_FRONT_MATTER = re.compile(FRONT_MATTER, re.MULTILINE)


def detect_newline(text: str) -> str:
    """Return the first line ending in `text`, or LF if it has none."""
    match = NEWLINE.search(text)
    return match[0] if match else "\n"


def find_body_start(text: str) -> int:
    """Return the offset after the front matter of `text`, or 0 if it has none."""
    match = _FRONT_MATTER.match(text)
    return match.end() if match else 0


def find_line_start(text: str, offset: int) -> int:
    line_feed_end = text.rfind("\n", 0, offset) + 1
    return max(line_feed_end, text.rfind("\r", line_feed_end, offset) + 1)


def find_line_end(text: str, offset: int) -> int:
    """Return the offset of the first line ending at or after `offset`, or the end of `text`."""
    match = NEWLINE.search(text, offset)
    return match.start() if match else max(len(text), offset)
