"""The `penline draft` command."""

import sys
from dataclasses import dataclass
from typing import Annotated

import typer

from penline.cli import backends, jsonl, options
from penline.cli.errors import EXIT_USAGE, exit_with_error, print_warning, run_coroutine
from penline.cli.settings_flags import create_settings_resolver, get_stdin_document_path
from penline.config import pack_settings
from penline.drafting.targets import DraftInput, find_draft_target
from penline.errors import InputError, ServerErrorCode
from penline.features.drafter import Drafter
from penline.files.reader import check_standard_input, decode_text
from penline.markup.outlines import strip_list_marker
from penline.text.document import Document


def draft_paragraph(
    positional_points: Annotated[
        list[str] | None, typer.Argument(metavar="[POINT]...", show_default=False, hidden=True)
    ] = None,
    title: Annotated[
        str, typer.Option(help="The title. Without --point, the draft is based on it alone.")
    ] = "",
    flag_points: Annotated[
        list[str] | None, typer.Option("--point", help="An outline point. Can be repeated.")
    ] = None,
    elaborate: Annotated[
        bool, typer.Option("--elaborate", help="Allow content that is not in the outline.")
    ] = False,
    explain: Annotated[
        bool,
        typer.Option(
            "--explain", help="Also print each sentence's source points, or the alternative drafts."
        ),
    ] = False,
    seed: Annotated[int, typer.Option(min=0, help="A seed above 0 samples another draft.")] = 0,
    style: options.StyleOption = None,
    pack_names: Annotated[
        list[str] | None,
        typer.Option("--pack", help="A drafting pack, or the pack that defines the codes."),
    ] = None,
    codes: options.CodesOption = None,
    model: options.ModelOption = None,
    device: options.DeviceOption = None,
    precision: options.PrecisionOption = None,
    use_jsonl: Annotated[
        bool,
        typer.Option("--jsonl", help='Read one {"title": ..., "points": [...]} object per line.'),
    ] = False,
) -> None:
    """Draft a paragraph from a title, from outline points, or from Markdown on standard input."""
    points = _normalize_points([*(flag_points or ()), *(positional_points or ())])
    if use_jsonl and (title or points):
        exit_with_error(
            "--jsonl reads from standard input, and cannot be combined with --title or --point.",
            EXIT_USAGE,
        )
    resolver = create_settings_resolver(
        rewrite_model=model,
        device=device,
        precision=precision,
        style=style,
        codes=codes,
        **_map_packs_to_settings(pack_names),
    )
    settings = resolver.resolve_settings(get_stdin_document_path(), "markdown")
    with backends.open_backend() as backend:
        command = _DraftCommand(Drafter(backend, settings, elaborate, seed), explain)
        if use_jsonl:
            run_coroutine(command.process_rows())
        else:
            run_coroutine(command.print_draft(DraftInput(" ".join(title.split()), points)))


@dataclass(frozen=True)
class _DraftCommand:
    drafter: Drafter
    explain: bool

    async def print_draft(self, draft_input: DraftInput) -> None:
        """Print the draft of `draft_input`, or of standard input if `draft_input` is empty."""
        check_standard_input()
        if not (draft_input.title or draft_input.points):
            draft_input = self._read_draft_input()
        printed_sentences: list[str] = []

        def print_sentence(sentence: str) -> None:
            separator = " " if printed_sentences else ""
            print(separator + sentence, end="", flush=True)
            printed_sentences.append(sentence)

        best_draft, *alternatives = await self.drafter.generate_drafts(draft_input, print_sentence)
        print("" if printed_sentences else best_draft.text)
        legend = best_draft.format_legend(draft_input.points)
        if not self.explain:
            # The legend has one line per sentence, followed by one per omitted point.
            for omission_message in legend[len(best_draft.sources) :]:
                print_warning(omission_message)
        elif legend:
            print("", *legend, sep="\n")
        elif alternatives:
            print("\n" + "\n\n".join(draft.text for draft in alternatives))

    async def process_rows(self) -> None:
        settings = self.drafter.settings
        uses_pack = {settings.outline_pack, settings.heading_pack} != {pack_settings.NONE}
        model_config = None if uses_pack else settings.rewrite_model_config
        await jsonl.process_rows(
            self.drafter.backend, model_config, self._draft_row, get_input_text=_format_row_text
        )

    async def _draft_row(self, row: jsonl.Row) -> dict[str, object]:
        title = row.get("title") or ""
        points = row.get("points") or []
        has_valid_points = isinstance(points, list) and all(
            isinstance(point, str) for point in points
        )
        if not (isinstance(title, str) and has_valid_points):
            raise InputError(
                ServerErrorCode.ROW_INVALID,
                'In each row, "title" must be a string and "points" must be a list of strings.',
            )
        points = _normalize_points(points)
        draft_input = DraftInput(" ".join(title.split()), points)
        best_draft, *alternatives = await self.drafter.generate_drafts(draft_input)
        if not points:
            return {"text": best_draft.text, "alternatives": [draft.text for draft in alternatives]}
        sources = [
            {"sentence": sentence, "points": [points[index] for index in point_indices]}
            for sentence, point_indices in zip(
                best_draft.sentences, best_draft.sources, strict=True
            )
        ]
        omitted_points = [points[index] for index in best_draft.omitted_points]
        return {"text": best_draft.text, "sources": sources, "left_out": omitted_points}

    def _read_draft_input(self) -> DraftInput:
        if sys.stdin.isatty():
            raise InputError(
                ServerErrorCode.INPUT_EMPTY,
                "The input is empty. Pass --title or --point, or an outline on standard input.",
            )
        text = decode_text(sys.stdin.buffer.read(), "Standard input")
        check_standard_input(text)
        target = find_draft_target(Document(text), 0, len(text), "markdown", self.drafter.settings)
        return target.draft_input


def _map_packs_to_settings(pack_names: list[str] | None) -> dict[str, str]:
    """Key each name by the setting for its pack's kind. An unknown name is keyed by `pack`."""
    if not pack_names:
        return {}
    manifests = pack_settings.load_manifests()
    names_by_setting: dict[str, str] = {}
    for pack_name in pack_names:
        setting_name = manifests[pack_name].kind if pack_name in manifests else "pack"
        names_by_setting[setting_name] = pack_name
    return names_by_setting


def _normalize_points(raw_points: list[str]) -> list[str]:
    """Strip list markers, and drop the points that are then empty."""
    return [point for point in map(strip_list_marker, raw_points) if point]


def _format_row_text(row: jsonl.Row) -> str:
    """Return the title and points of `row`, one per line. `row` may be invalid."""
    points = row.get("points")
    if not isinstance(points, list):
        points = [points]
    values = [row.get("title"), *points]
    return "\n".join(value for value in values if isinstance(value, str) and value)
