"""The rewriting flow, from a selection to validated edits that preserve its protected spans."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from penline.config.settings import Settings
from penline.errors import RequestRejectedError, ServerErrorCode
from penline.features.completion_requests import collect_alternatives
from penline.markup.paragraphs import Paragraph
from penline.markup.protected_spans import slice_spans
from penline.rewriting import typography, validation
from penline.rewriting.actions import RewriteAction
from penline.rewriting.credential_spans import clip_ranges
from penline.rewriting.diff import Edit, apply_edits, compute_edits
from penline.rewriting.language_detection import WORD_PATTERN, is_english
from penline.rewriting.line_numbers import format_line_numbers
from penline.rewriting.masking import MaskedText
from penline.rewriting.reflow import reflow_paragraph
from penline.rewriting.segmentation import split_passages
from penline.rewriting.selection import NO_PROSE_MESSAGE, Selection
from penline_models.api import MAX_PASSAGE_CHARACTERS, Backend, Passage, RewriteRequest
from penline_models.errors import ModelError
from penline_models.privacy.redaction import find_credentials
from penline_models.text.sentences import ends_with_sentence

_FALLBACK_COPY_BIASES = (-2.0, -1.0, -3.0)
"""These are tried in order, each with a new seed, while a paragraph remains unchanged."""
_SEEDS_PER_ATTEMPT = 10
_MIN_ERROR_EVIDENCE = 2.2
_MIN_LENGTH_RATIO_LIMIT = 1.2
_MIN_PROSE_WORD_COUNT = 2
_MARKUP_VIOLATION = "altered code, a link, a number or other markup"
_STRUCTURE_VIOLATION = "changed the structure of the document"
_LANGUAGE_VIOLATION = (
    "The default model rewrites only English. Set `rewrite_model` to a multilingual model."
)


@dataclass(frozen=True)
class RewriteResult:
    edits: list[Edit]
    """Offsets are relative to the selection's text. Empty if the text needs no correction."""
    note: str = ""


@dataclass(frozen=True)
class _ParagraphResult:
    text: str
    skipped_indices: list[int]
    """The index in the original text of each passage that is mostly markup."""
    rejected_indices: list[int]


@dataclass
class _PassageState:
    start: int
    end: int
    source: str
    masked_text: MaskedText
    is_fragment: bool
    replacement: str | None = None
    """The rewritten text with its markup restored, once it has passed validation."""
    violation: str = ""


@dataclass
class Rewriter:
    backend: Backend
    settings: Settings
    action: RewriteAction
    attempt: int = 0
    """If positive, the sampling seed, so that each retry gives a different text."""
    _violation_counts: Counter[str] = field(default_factory=Counter)
    _has_sent_request: bool = False
    _uses_curly_quotes: bool = False

    async def rewrite_selection(
        self, selection: Selection, on_progress: Callable[[float], None] = lambda fraction: None
    ) -> RewriteResult:
        """Rewrite each paragraph of `selection`. `on_progress` receives the completed fraction."""
        self._uses_curly_quotes = typography.uses_curly_quotes(
            paragraph.text for paragraph in selection.context_paragraphs
        )
        edit_groups = []
        edited_line_numbers = []
        skipped_line_numbers = list(selection.skipped_line_numbers)
        rejected_line_numbers: list[int] = []
        selection_start = selection.paragraph_ranges[0][0].start
        for paragraph, start, end in selection.paragraph_ranges:
            paragraph_offset = paragraph.start - selection_start
            on_progress(paragraph_offset / len(selection.text))
            result = await self._rewrite_paragraph(paragraph, start, end)
            skipped_line_numbers += selection.get_line_numbers(paragraph, result.skipped_indices)
            rejected_line_numbers += selection.get_line_numbers(paragraph, result.rejected_indices)
            if result.text != paragraph.text:
                reflowed_text = reflow_paragraph(paragraph, result.text, selection.language)
                edit_groups.append(compute_edits(paragraph.raw, reflowed_text, paragraph_offset))
                edited_line_numbers += selection.get_line_numbers(paragraph, [start])
            # Yield to the event loop, since a paragraph that needs no request never suspends.
            await asyncio.sleep(0)
        if edit_groups:
            for index in await asyncio.to_thread(selection.find_unsafe_edits, edit_groups):
                self._violation_counts[_STRUCTURE_VIOLATION] += 1
                rejected_line_numbers.append(edited_line_numbers[index])
                edit_groups[index] = []
        edits = [edit for edit_group in edit_groups for edit in edit_group]
        notes = [self._describe_rejections(edits, rejected_line_numbers)]
        if skipped_line_numbers:
            notes.append(f"Skipped as code or markup: {format_line_numbers(skipped_line_numbers)}.")
        return RewriteResult(edits, " ".join(filter(None, notes)))

    def _describe_rejections(self, edits: list[Edit], line_numbers: list[int]) -> str:
        """Return a note on the passages rejected at `line_numbers`, or raise if all failed."""
        if not self._has_sent_request and not self._violation_counts:
            raise RequestRejectedError(ServerErrorCode.NO_PROSE, NO_PROSE_MESSAGE)
        if not self._violation_counts and (edits or self.action.is_correction):
            return ""
        cause = self._describe_failure()
        if not edits:
            raise RequestRejectedError(
                ServerErrorCode.NO_ACCEPTABLE_RESULT,
                "No faithful rewrite was found, so the text is unchanged. {cause}",
                cause=cause,
            )
        rejected_count = self._violation_counts.total()
        subject = f"{rejected_count} passages are" if rejected_count > 1 else "One passage is"
        return f"{subject} unchanged ({format_line_numbers(line_numbers)}). {cause}"

    def _describe_failure(self) -> str:
        """Return a sentence on the most frequent violation, or on the lack of any change."""
        if not self._violation_counts:
            return "The model only repeated the text."
        [(violation, _)] = self._violation_counts.most_common(1)
        if violation == _LANGUAGE_VIOLATION:
            return violation
        return f"The model's rewrite {violation}."

    async def _rewrite_paragraph(
        self, paragraph: Paragraph, start: int, end: int
    ) -> _ParagraphResult:
        """Return `paragraph.text` with the passages in `start:end` rewritten."""
        old_text = paragraph.text
        if self.settings.has_default_rewrite_model and not is_english(old_text):
            self._violation_counts[_LANGUAGE_VIOLATION] += 1
            return _ParagraphResult(old_text, [], [start])
        passages = []
        skipped_indices = []
        for passage in self._extract_passages(paragraph, start, end):
            if _is_prose(passage.masked_text):
                passages.append(passage)
            elif passage.masked_text.protected_ranges:
                skipped_indices.append(passage.start)
        await self._rewrite_with_retries(passages, self.action.copy_biases, self.attempt)
        if not self.action.is_correction:
            await self._retry_if_unchanged(passages)

        edits = [
            Edit(passage.start, passage.end, passage.replacement)
            for passage in passages
            if passage.replacement
        ]
        rejected_passages = [passage for passage in passages if passage.violation]
        self._violation_counts.update(passage.violation for passage in rejected_passages)
        rejected_indices = [passage.start for passage in rejected_passages]
        return _ParagraphResult(apply_edits(old_text, edits), skipped_indices, rejected_indices)

    def _extract_passages(self, paragraph: Paragraph, start: int, end: int) -> list[_PassageState]:
        """Return the passages in `paragraph.text[start:end]`, with their markup masked."""
        text = paragraph.text
        ranges = split_passages(
            text, start, end, not self.action.rewrites_by_sentence, paragraph.markup
        )
        credentials = find_credentials(text)  # A label can be outside the passage or selection.
        passages = []
        for passage_start, passage_end in ranges:
            source = text[passage_start:passage_end]
            spans = slice_spans(paragraph.markup or [], passage_start, passage_end)
            markup = [span.shift(-passage_start) for span in spans]
            credential_ranges = [
                (range_start - passage_start, range_end - passage_start)
                for range_start, range_end in clip_ranges(credentials, passage_start, passage_end)
            ]
            masked_text = MaskedText(source, self.action.is_correction, markup, credential_ranges)
            starts_sentence = passage_start == 0 or ends_with_sentence(text[:passage_start])
            ends_sentence = passage_end >= len(text) or ends_with_sentence(text[:passage_end])
            is_fragment = paragraph.is_fragment or not starts_sentence or not ends_sentence
            passages.append(
                _PassageState(passage_start, passage_end, source, masked_text, is_fragment)
            )
        return passages

    async def _retry_if_unchanged(self, passages: list[_PassageState]) -> None:
        """Retry with negative copy biases until one of `passages` has a replacement."""
        for index, copy_bias in enumerate(_FALLBACK_COPY_BIASES):
            if any(passage.replacement for passage in passages):
                return
            seed = self.attempt * _SEEDS_PER_ATTEMPT + index
            await self._rewrite_with_retries(passages, (copy_bias, copy_bias / 2), seed)

    async def _rewrite_with_retries(
        self, passages: list[_PassageState], copy_biases: tuple[float, ...], seed: int
    ) -> None:
        """Rewrite `passages`, and retry the invalid ones with each next, higher copy bias."""
        for copy_bias in copy_biases:
            if not passages:
                return
            await self._rewrite_passages(passages, copy_bias, seed)
            passages = [passage for passage in passages if passage.violation]

    async def _rewrite_passages(
        self, passages: list[_PassageState], copy_bias: float, seed: int
    ) -> None:
        self._has_sent_request = True
        request = self._build_request(passages, copy_bias, seed)
        try:
            chunks = await collect_alternatives(self.backend, request)
        except ModelError as error:
            raise error.with_fields(model_setting="rewrite_model") from None
        outputs_by_index = {chunk.alternative_index: chunk.text for chunk in chunks}
        for index, passage in enumerate(passages):
            self._record_output(passage, outputs_by_index.get(index, ""))

    def _build_request(
        self, passages: list[_PassageState], copy_bias: float, seed: int
    ) -> RewriteRequest:
        action = self.action
        masked_texts = [passage.masked_text for passage in passages]
        min_error_evidence = _MIN_ERROR_EVIDENCE / (1 + self.attempt) if action.is_correction else 0
        return RewriteRequest(
            model=self.settings.rewrite_model_config,
            instruction=action.instruction,
            examples=list(action.examples),
            passages=[
                Passage(text=masked_text.plain_text, protected_ranges=masked_text.protected_ranges)
                for masked_text in masked_texts
            ],
            copy_bias=copy_bias,
            min_error_evidence=min_error_evidence,
            guidance_scale=action.guidance_scale,
            max_length_ratio=max(action.length_ratio_range[1], _MIN_LENGTH_RATIO_LIMIT),
            seed=seed or None,
            steering=self.settings.term_rules,
            allows_existing_banned_terms=action.is_correction,
        )

    def _record_output(self, passage: _PassageState, model_output: str) -> None:
        """Validate `model_output`, and set the replacement or the violation of `passage`."""
        old_text = passage.masked_text.plain_text
        new_text = validation.clean_model_output(old_text, model_output, passage.is_fragment)
        new_text = typography.restore_quotes(old_text, new_text, self._uses_curly_quotes)
        if new_text.split() == old_text.split():
            passage.violation = ""
        elif violation := validation.find_violation(self.action, old_text, new_text):
            passage.violation = violation
        else:
            restored_text = passage.masked_text.restore_markup(new_text)
            passage.replacement = restored_text and typography.restore_encoding(
                passage.source, restored_text
            )
            passage.violation = "" if passage.replacement else _MARKUP_VIOLATION


def _is_prose(masked_text: MaskedText) -> bool:
    """Return whether `masked_text` fits in a request and has enough unprotected words."""
    characters = list(masked_text.plain_text)
    for start, end in masked_text.protected_ranges:
        characters[start:end] = " " * (end - start)
    word_count = len(WORD_PATTERN.findall("".join(characters)))
    min_word_count = max(len(masked_text.protected_ranges), _MIN_PROSE_WORD_COUNT)
    return word_count >= min_word_count and len(masked_text.plain_text) <= MAX_PASSAGE_CHARACTERS
