"""Resolves a cursor or a selection to a draft's input and the range that receives the draft."""

import itertools
import re
from dataclasses import dataclass, replace

from penline.config.settings import Settings
from penline.errors import RequestRejectedError, ServerErrorCode
from penline.markup import outlines
from penline.markup.line_classifier import TAB_WIDTH
from penline.markup.outlines import Heading
from penline.markup.paragraphs import Paragraph, iter_block_paragraphs
from penline.markup.parsing import find_parse_range, parse_blocks
from penline.markup.structure import preserves_surroundings
from penline.markup.syntax import detect_newline, find_line_end, find_line_start
from penline.rewriting.diff import Edit
from penline.rewriting.reflow import reflow_paragraph
from penline.text import languages
from penline.text.document import NEWLINE, Document, normalize_newlines

MAX_OUTLINE_CHARACTERS = 20_000
_LOOKBEHIND_CHARACTERS = MAX_OUTLINE_CHARACTERS
_LOOKAHEAD_CHARACTERS = 2 * MAX_OUTLINE_CHARACTERS
_HEADING_CONTEXT_CHARACTERS = 2000
_NEXT_LINE_LOOKAHEAD_CHARACTERS = 1000
_LIST_OPENER_LOOKBEHIND_CHARACTERS = 200
_MAX_IMPLICIT_HEADING_CHARACTERS = 80
_LATEX_LIST_OPENER = re.compile(r"\\begin\{(?:itemize|enumerate)\}(?:\[[^\]]*\])?\s*\Z")
_LATEX_LIST_CLOSER = re.compile(r"\s*\\end\{(?:itemize|enumerate)\}")


@dataclass(frozen=True)
class DraftInput:
    title: str
    points: list[str]
    preceding_text: str = ""
    """The document text that precedes a heading."""


@dataclass(frozen=True)
class DraftTarget:
    """A heading, which a draft follows, or an outline, which a draft replaces."""

    draft_input: DraftInput
    offset: int
    text: str
    language: str
    layout: Paragraph
    """An empty paragraph that defines the draft's leader and wrap width."""
    list_items: list[str]
    """The source text of each point, including its list marker."""
    list_delimiters: tuple[str, str] = ("", "")
    """The commands that open and close a LaTeX list."""
    padding: tuple[str, str] = ("", "")
    """The line endings that separate the draft from the text before and after it."""
    surroundings: tuple[str, str] = ("", "")
    """The parsed text before and after `text`."""

    def is_safe_edit(self, edit: Edit) -> bool:
        """Return whether `edit` leaves the blocks around it unchanged."""
        prefix, suffix = self.surroundings
        start, end = len(prefix) + edit.start, len(prefix) + edit.end
        return preserves_surroundings(
            prefix + self.text + suffix, start, end, edit.text, self.language
        )

    def create_edit(self, draft_text: str, omitted_indices: list[int]) -> Edit:
        """Return the edit to `text` that inserts `draft_text`.

        The points at `omitted_indices` are retained as a list after the draft.
        """
        line_separator = self.layout.line_separator
        paragraph_separator = line_separator.rstrip(" \t") + line_separator
        leading_padding, trailing_padding = self.padding
        new_text = reflow_paragraph(self.layout, draft_text, self.language)
        end = len(self.text)
        if not self.draft_input.points:
            return Edit(end, end, paragraph_separator + new_text + trailing_padding)
        if omitted_indices:
            list_opener, list_closer = self.list_delimiters
            omitted_items = line_separator.join(self.list_items[index] for index in omitted_indices)
            new_text += paragraph_separator + list_opener + omitted_items + list_closer
        return Edit(0, end, leading_padding + new_text + trailing_padding)


def find_draft_target(
    document: Document, start: int, end: int, language: str, settings: Settings
) -> DraftTarget:
    """Return the target in the range from `start` to `end`, or at the cursor if they are equal."""
    if language not in languages.PROSE_LANGUAGES:
        raise RequestRejectedError(
            ServerErrorCode.NO_PROSE,
            "Drafting works only in prose documents, but the language is `{language}`.",
            language=language,
        )
    _check_outline_length(end - start)
    full_text = document.read_raw_text(0, len(document))
    window_start, window_end = find_parse_range(
        full_text, start - _LOOKBEHIND_CHARACTERS, end + _LOOKAHEAD_CHARACTERS, language
    )
    text = full_text[window_start:window_end]
    # Pasted lists often have no-break spaces after their list markers.
    finder = _TargetFinder(text.replace("\xa0", " "), language, settings)
    target = finder.find_target(start - window_start, end - window_start)
    target_end = target.offset + len(target.text)
    return replace(
        target,
        offset=window_start + target.offset,
        text=text[target.offset : target_end],
        surroundings=(text[: target.offset], text[target_end:]),
    )


def _check_outline_length(character_count: int) -> None:
    if character_count > MAX_OUTLINE_CHARACTERS:
        raise RequestRejectedError(
            ServerErrorCode.INPUT_TOO_LARGE,
            "An outline can have up to {max_characters:,} characters, but this one has "
            "{character_count:,}. Select fewer points.",
            max_characters=MAX_OUTLINE_CHARACTERS,
            character_count=character_count,
        )


def _is_blank(text: str) -> bool:
    """Return whether `text` contains only whitespace and block quote markers."""
    return not text.strip(" \t\r\n>")


class _TargetFinder:
    """Finds draft targets in `text`. All offsets are relative to `text`."""

    def __init__(self, text: str, language: str, settings: Settings) -> None:
        self._text = text
        self._language = language
        self._newline = detect_newline(text)
        blocks = parse_blocks(text, language)
        self._headings = outlines.list_parsed_headings(text, language, blocks)
        heading_starts = {heading.start for heading in self._headings}
        self._paragraphs = [
            paragraph
            for paragraph in iter_block_paragraphs(text, blocks, settings.wrap_width)
            if find_line_start(text, paragraph.start) not in heading_starts
        ]
        if settings.wrap_width == "auto":
            wrap_widths = (paragraph.wrap_width for paragraph in self._paragraphs)
            self._wrap_width = max(wrap_widths, default=0)
        else:
            self._wrap_width = settings.wrap_width

    def find_target(self, start: int, end: int) -> DraftTarget:
        is_selection = start < end
        if not is_selection:
            # A cursor selects its line or, on a blank line, the previous non-blank line.
            end = len(self._text[: find_line_end(self._text, start)].rstrip())
            start = find_line_start(self._text, end)
        selected_paragraphs = [
            paragraph
            for paragraph in self._paragraphs
            if paragraph.start < end and start < paragraph.end
        ]
        if outline := self._find_outline(selected_paragraphs, is_selection):
            return self._build_outline_target(outline)
        heading = self._find_heading(start, end)
        if not heading and selected_paragraphs:
            heading = self._parse_implicit_heading(selected_paragraphs[0])
        if not heading:
            raise RequestRejectedError(
                ServerErrorCode.NO_DRAFT_TARGET,
                "Put the cursor on a heading or in a list of points, "
                "or select the lines to draft from.",
            )
        if outline := self._find_list_after(heading):
            return self._build_outline_target(outline)
        return self._build_heading_target(heading)

    def _find_outline(
        self, selected_paragraphs: list[Paragraph], is_selection: bool
    ) -> list[Paragraph]:
        """Return the paragraphs of the outline that `selected_paragraphs` identify, if any."""
        if not selected_paragraphs:
            return []
        first, last = selected_paragraphs[0], selected_paragraphs[-1]
        if not is_selection:
            list_paragraphs = self._find_enclosing_list(first)
            return list_paragraphs if first in list_paragraphs else []
        if first_item := next(filter(self._is_list_item, selected_paragraphs), None):
            return self._get_contiguous_paragraphs(first_item, last)
        line_count = sum(len(paragraph.lines) for paragraph in selected_paragraphs)
        return self._get_contiguous_paragraphs(first, last) if line_count > 1 else []

    def _find_heading(self, start: int, end: int) -> Heading | None:
        for heading in self._headings:
            if heading.start < end and start < heading.end:
                return heading
        return None

    def _find_list_after(self, heading: Heading) -> list[Paragraph]:
        """Return the paragraphs of the list that directly follows `heading`, if any."""
        for paragraph in self._paragraphs:
            if paragraph.start > heading.end:
                if self._is_list_item(paragraph) and self._is_adjacent(heading.end, paragraph):
                    return self._find_enclosing_list(paragraph)
                break
        return []

    def _build_heading_target(self, heading: Heading) -> DraftTarget:
        context_start = max(heading.start - _HEADING_CONTEXT_CHARACTERS, 0)
        preceding_text = normalize_newlines(self._text[context_start : heading.start])
        return DraftTarget(
            draft_input=DraftInput(heading.title, [], preceding_text),
            offset=heading.start,
            text=self._text[heading.start : heading.end],
            language=self._language,
            layout=self._create_layout(leader=""),
            list_items=[],
            padding=("", self._get_trailing_padding(heading.end)),
        )

    def _build_outline_target(self, paragraphs: list[Paragraph]) -> DraftTarget:
        text = self._text
        points, list_items = self._extract_points(paragraphs)
        marker_start = outlines.find_marker_start(text, paragraphs[0])
        start = paragraphs[0].start if marker_start is None else marker_start
        end = paragraphs[-1].end
        _check_outline_length(end - start)
        list_delimiters = ("", "")
        if self._language == "latex" and marker_start is not None:
            opener, closer = self._match_latex_list_delimiters(start, end)
            list_delimiters = (opener[0], closer[0])
            start, end = opener.start(), closer.end()
        leader = text[find_line_start(text, start) : start].removeprefix("\ufeff")
        return DraftTarget(
            draft_input=DraftInput(self._find_preceding_title(start), points),
            offset=start,
            text=text[start:end],
            language=self._language,
            layout=self._create_layout(leader),
            list_items=list_items,
            list_delimiters=list_delimiters,
            padding=(self._get_leading_padding(start, leader), self._get_trailing_padding(end)),
        )

    def _extract_points(self, paragraphs: list[Paragraph]) -> tuple[list[str], list[str]]:
        """Return each point's normalized text and source text. A point is a list item or a line."""
        points: list[str] = []
        source_texts: list[str] = []
        for paragraph in paragraphs:
            marker_start = outlines.find_marker_start(self._text, paragraph)
            if marker_start is None:
                points += paragraph.lines
                source_texts += paragraph.lines
            else:
                points.append(paragraph.text)
                source_texts.append(self._text[marker_start : paragraph.end])
        return [" ".join(point.split()) for point in points], source_texts

    def _match_latex_list_delimiters(
        self, start: int, end: int
    ) -> tuple[re.Match[str], re.Match[str]]:
        """Return the list opener that ends at `start` and the list closer that begins at `end`."""
        search_start = max(start - _LIST_OPENER_LOOKBEHIND_CHARACTERS, 0)
        opener = _LATEX_LIST_OPENER.search(self._text, search_start, start)
        closer = _LATEX_LIST_CLOSER.match(self._text, end)
        if not opener or not closer:
            raise RequestRejectedError(
                ServerErrorCode.NO_DRAFT_TARGET,
                "In LaTeX, a draft must replace a complete list that has no nested list.",
            )
        return opener, closer

    def _find_enclosing_list(self, target: Paragraph) -> list[Paragraph]:
        """Return the list that contains `target`, including indented continuation paragraphs."""
        list_paragraphs: list[Paragraph] = []
        for paragraph in self._paragraphs:
            if list_paragraphs and self._continues_list(list_paragraphs, paragraph):
                list_paragraphs.append(paragraph)
            elif paragraph.start > target.start:
                break
            else:
                list_paragraphs = [paragraph] if self._is_list_item(paragraph) else []
        return list_paragraphs

    def _continues_list(self, list_paragraphs: list[Paragraph], paragraph: Paragraph) -> bool:
        if not self._is_adjacent(list_paragraphs[-1].end, paragraph):
            return False
        is_indented = paragraph.start_column >= list_paragraphs[0].start_column > 0
        return is_indented or self._is_list_item(paragraph)

    def _get_contiguous_paragraphs(self, first: Paragraph, last: Paragraph) -> list[Paragraph]:
        """Return the paragraphs from `first` to `last`, or raise if markup separates any two."""
        first_index, last_index = self._paragraphs.index(first), self._paragraphs.index(last)
        paragraphs = self._paragraphs[first_index : last_index + 1]
        for previous, current in itertools.pairwise(paragraphs):
            if not self._is_adjacent(previous.end, current):
                raise RequestRejectedError(
                    ServerErrorCode.NO_DRAFT_TARGET,
                    "The selection contains a heading, code or a table. Select only the points.",
                )
        return paragraphs

    def _is_adjacent(self, offset: int, paragraph: Paragraph) -> bool:
        """Return whether the text from `offset` to `paragraph` is blank, and so safe to replace."""
        marker_start = outlines.find_marker_start(self._text, paragraph)
        paragraph_start = paragraph.start if marker_start is None else marker_start
        return _is_blank(self._text[offset:paragraph_start])

    def _is_list_item(self, paragraph: Paragraph) -> bool:
        return outlines.find_marker_start(self._text, paragraph) is not None

    def _parse_implicit_heading(self, paragraph: Paragraph) -> Heading | None:
        """Return `paragraph` as a heading if it is one short line that is punctuated as a title."""
        text = paragraph.text
        is_short_line = len(paragraph.lines) == 1 and len(text) <= _MAX_IMPLICIT_HEADING_CHARACTERS
        if not is_short_line or text.endswith((".", ",", ";")) or self._is_list_item(paragraph):
            return None
        return Heading(text.removesuffix(":"), paragraph.start, paragraph.end)

    def _find_preceding_title(self, start: int) -> str:
        """Return the title of the heading directly before `start`, or "" if there is none.

        A more distant heading does not necessarily describe the outline.
        """
        headings = [heading for heading in self._headings if heading.end <= start]
        for paragraph in self._paragraphs:
            if paragraph.end <= start and (heading := self._parse_implicit_heading(paragraph)):
                headings.append(heading)
        last_heading = max(headings, key=lambda heading: heading.end, default=None)
        if last_heading and _is_blank(self._text[last_heading.end : start]):
            return last_heading.title
        return ""

    def _get_leading_padding(self, start: int, leader: str) -> str:
        """Return a line break if the line before that of `start` is not blank."""
        preceding_text = self._text[: find_line_start(self._text, start)]
        if not preceding_text.strip():
            return ""
        previous_line = NEWLINE.split(preceding_text)[-2]
        return "" if _is_blank(previous_line) else self._newline + leader

    def _get_trailing_padding(self, end: int) -> str:
        """Return a line ending if the line after that of `end` is not blank."""
        lines = NEWLINE.split(self._text[end : end + _NEXT_LINE_LOOKAHEAD_CHARACTERS], maxsplit=2)
        next_line = lines[1] if len(lines) > 1 else ""
        return "" if _is_blank(next_line) else self._newline

    def _create_layout(self, leader: str) -> Paragraph:
        return Paragraph(
            start=0,
            lines=[""],
            line_breaks=[],
            start_column=len(leader.expandtabs(TAB_WIDTH)),
            line_separator=self._newline + leader,
            wrap_width=self._wrap_width,
            is_fragment=False,
        )
