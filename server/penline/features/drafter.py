"""The drafting flow, from a title or an outline to sentences and the points that they cover."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

from penline.config import pack_settings
from penline.config.settings import Settings
from penline.drafting.targets import DraftInput
from penline.errors import RequestRejectedError, ServerErrorCode
from penline.features.completion_requests import collect_alternatives
from penline.files import exclusions
from penline.markup.protected_spans import iter_protected_spans
from penline.rewriting.language_detection import is_english
from penline.rewriting.segmentation import split_passages
from penline.text.document import replace_surrogates
from penline_models.api import (
    MAX_PASSAGE_CHARACTERS,
    MAX_POINTS,
    MAX_TITLE_CHARACTERS,
    Backend,
    CursorContext,
    DraftRequest,
    Passage,
)
from penline_models.errors import ModelError

_MIN_CANDIDATE_COUNT = 4
_MAX_LEGEND_TEXT_CHARACTERS = 48


@dataclass(frozen=True)
class DraftResult:
    sentences: list[str]
    sources: list[list[int]] = field(default_factory=list)
    """For each sentence, the indices of the points that it covers. Empty for a heading's draft."""
    omitted_points: list[int] = field(default_factory=list)

    @property
    def text(self) -> str:
        return " ".join(self.sentences)

    def format_legend(self, points: list[str]) -> list[str]:
        """Return one line per sentence with its source `points`, then one per omitted point."""
        lines = []
        for sentence_index, point_indices in enumerate(self.sources):
            sentence = _truncate_text(self.sentences[sentence_index])
            source_points = " · ".join(_truncate_text(points[index]) for index in point_indices)
            lines.append(f"{sentence_index + 1}. {sentence}  ←  {source_points}")
        for index in self.omitted_points:
            lines.append(f"Left out because it contains a banned term: {points[index]}")
        return lines


@dataclass(frozen=True)
class Drafter:
    backend: Backend
    settings: Settings
    elaborate: bool = False
    attempt: int = 0
    """If positive, the sampling seed, so that each retry gives a different text."""

    async def generate_drafts(
        self, draft_input: DraftInput, on_sentence: Callable[[str], None] = lambda sentence: None
    ) -> list[DraftResult]:
        """Return alternative drafts, best first. An outline's sentences stream to `on_sentence`."""
        point_indices, request = self._build_request(draft_input)
        try:
            if draft_input.points:
                return [await self._draft_outline(request, point_indices, on_sentence)]
            chunks = await collect_alternatives(self.backend, request)
        except ModelError as error:
            raise error.with_fields(model_setting="rewrite_model") from None
        if not chunks:
            raise RequestRejectedError(
                ServerErrorCode.NO_ACCEPTABLE_RESULT,
                "The model generated no complete sentence. Retry, or reword the heading.",
            )
        return [DraftResult([chunk.text]) for chunk in chunks]

    async def _draft_outline(
        self, request: DraftRequest, point_indices: list[int], on_sentence: Callable[[str], None]
    ) -> DraftResult:
        """Run `request`. `point_indices` maps each of its items to a point of the outline."""
        sentences = []
        sources = []
        uncovered_items = set(range(len(point_indices)))
        async with contextlib.aclosing(self.backend.stream_output(request)) as stream:
            async for chunk in stream:
                sentences.append(chunk.text)
                sources.append(sorted({point_indices[index] for index in chunk.point_indices}))
                uncovered_items.difference_update(chunk.point_indices)
                on_sentence(chunk.text)
        if not sentences:
            raise RequestRejectedError(
                ServerErrorCode.NO_ACCEPTABLE_RESULT,
                "Every point contains a term from `banned`, so no draft was generated.",
            )
        omitted_points = sorted({point_indices[index] for index in uncovered_items})
        return DraftResult(sentences, sources, omitted_points)

    def _build_request(self, draft_input: DraftInput) -> tuple[list[int], DraftRequest]:
        """Return the index of each request item's point, and the request."""
        settings = self.settings
        title = replace_surrogates(draft_input.title)
        full_text = " ".join([draft_input.title, *draft_input.points])
        _validate_input(title, draft_input.points, full_text)

        pack_name = settings.outline_pack if draft_input.points else settings.heading_pack
        has_pack = pack_name != pack_settings.NONE
        is_english_input = _is_english_outline(full_text)
        if settings.has_default_rewrite_model and not has_pack and not is_english_input:
            raise RequestRejectedError(
                ServerErrorCode.LANGUAGE_UNSUPPORTED,
                "The default model drafts only in English. "
                "Set `rewrite_model` to a multilingual model.",
            )

        point_indices, items = _split_points(draft_input.points)
        steering = settings.steering.model_copy(update={"voice": ""})
        request = DraftRequest(
            model=settings.rewrite_model_config,
            context=CursorContext(before=draft_input.preceding_text, steering=steering),
            title=title,
            points=items,
            elaborate=self.elaborate,
            is_english=is_english_input,
            method=settings.outline_method,
            candidate_count=max(settings.alternatives, _MIN_CANDIDATE_COUNT),
            pack=pack_name if has_pack else "",
            seed=self.attempt or None,
        )
        return point_indices, request


def _validate_input(title: str, points: list[str], full_text: str) -> None:
    if not full_text.strip():
        raise RequestRejectedError(
            ServerErrorCode.INPUT_EMPTY, "The input is empty. Give a title, points, or both."
        )
    if len(title) > MAX_TITLE_CHARACTERS:
        raise RequestRejectedError(
            ServerErrorCode.INPUT_TOO_LARGE,
            "A title can have up to {max_length} characters, but has {length:,}.",
            max_length=MAX_TITLE_CHARACTERS,
            length=len(title),
        )
    _validate_item_count(len(points))
    max_point_length = max(map(len, points), default=0)
    if max_point_length > MAX_PASSAGE_CHARACTERS:
        raise RequestRejectedError(
            ServerErrorCode.INPUT_TOO_LARGE,
            "A point can have up to {max_length:,} characters, but one has {length:,}. Split it.",
            max_length=MAX_PASSAGE_CHARACTERS,
            length=max_point_length,
        )
    if exclusions.contains_private_key(full_text):
        raise RequestRejectedError(
            ServerErrorCode.PRIVATE_KEY_FOUND,
            "The input contains a private key, so it is not sent to the model.",
        )


def _validate_item_count(item_count: int) -> None:
    if item_count > MAX_POINTS:
        raise RequestRejectedError(
            ServerErrorCode.INPUT_TOO_LARGE,
            "An outline can have up to {max_count} sentences or points, but has {item_count:,}. "
            "Draft it in parts.",
            max_count=MAX_POINTS,
            item_count=item_count,
        )


def _split_points(points: list[str]) -> tuple[list[int], list[Passage]]:
    """Split `points` into one item per sentence. Return each item's point index, and the items."""
    point_indices = []
    sentences = []
    for point_index, point in enumerate(map(replace_surrogates, points)):
        for start, end in split_passages(point, 0, len(point), group_sentences=False):
            point_indices.append(point_index)
            sentences.append(point[start:end])
    _validate_item_count(len(sentences))
    return point_indices, [_create_passage(sentence) for sentence in sentences]


def _create_passage(text: str) -> Passage:
    protected_ranges = [(span.start, span.end) for span in iter_protected_spans(text)]
    return Passage(text=text, protected_ranges=protected_ranges)


def _is_english_outline(text: str) -> bool:
    # An outline often omits the function words that `is_english` counts, so one is added.
    return is_english(f"the {text}")


def _truncate_text(text: str) -> str:
    if len(text) <= _MAX_LEGEND_TEXT_CHARACTERS:
        return text
    return f"{text[: _MAX_LEGEND_TEXT_CHARACTERS - 1].rstrip()}…"
