"""Rewrites and drafts that await review. Each tracks its range through edits to other text."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from rapidfuzz.distance import Postfix, Prefix

from penline.config.settings import Settings
from penline.drafting.targets import find_draft_target
from penline.errors import EXCLUDED_FILE_MESSAGE, RequestRejectedError, ServerErrorCode
from penline.features.drafter import Drafter
from penline.features.rewriter import Rewriter
from penline.features.workspace import Buffer, Workspace
from penline.rewriting.actions import RewriteAction, resolve_action
from penline.rewriting.diff import Edit, shift_edits
from penline.rewriting.selection import select_prose
from penline.text.document import Document
from penline_models.api import Backend

ProgressCallback = Callable[[str], None]
GenerationTask = Callable[[ProgressCallback], Awaitable[None]]
"""Generates a proposal's alternatives, and passes progress messages to its argument."""

_MAX_PROPOSAL_COUNT = 16
_LINE_BREAKS = ("\r", "\n")


@dataclass(frozen=True)
class ProposalRequest:
    action: str | None
    """The name or the instruction of a rewrite, or `None` for a draft."""
    elaborate: bool = False
    attempt: int = 0


@dataclass(frozen=True)
class Alternative:
    title: str
    edits: list[Edit]
    note: str = ""
    legend: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Proposal:
    id: int
    buffer: Buffer
    request: ProposalRequest
    offset: int
    text: str
    """The original text, which starts at `offset` in the document."""
    selection_range: tuple[int, int]
    """The user's selection, relative to `offset`."""
    title: str
    alternatives: list[Alternative] = field(default_factory=list)
    """The first alternative is shown, and a retry advances to the next."""
    is_stale: bool = False
    pending_edits: list[Edit] | None = None
    """The edits that arrive while the document is parsed, before `offset` and `text` are known."""


@dataclass(frozen=True)
class _GenerationPlan:
    offset: int
    text: str
    generate_alternatives: Callable[[ProgressCallback], Awaitable[list[Alternative]]]


class ProposalStore:
    def __init__(self, workspace: Workspace, backend: Backend) -> None:
        self._workspace = workspace
        self._backend = backend
        self._id_counter = itertools.count(1)
        self._proposals: dict[int, Proposal] = {}

    def create_proposal(
        self, buffer: Buffer, start: int, end: int, request: ProposalRequest
    ) -> tuple[Proposal, GenerationTask]:
        """Return a proposal for `start:end`, and the task that generates its alternatives.

        The text is captured synchronously, so that no later edit can shift the range first. The
        task parses it in a worker thread.
        """
        config = self._workspace.get_buffer_config(buffer)
        if config.opt_out_problem:
            raise RequestRejectedError.from_problem(config.opt_out_problem)
        if config.is_excluded:
            raise RequestRejectedError(ServerErrorCode.FILE_EXCLUDED, EXCLUDED_FILE_MESSAGE)
        settings = config.settings
        action = None if request.action is None else resolve_action(request.action, settings)
        text = buffer.document.read_raw_text(0, len(buffer.document))
        pending_edits: list[Edit] = []
        proposal = Proposal(
            id=next(self._id_counter),
            buffer=buffer,
            request=request,
            offset=start,
            text="",
            selection_range=(0, 0),
            title=action.title if action else "Draft",
            pending_edits=pending_edits,
        )
        self._store_proposal(proposal)

        def create_plan() -> _GenerationPlan:
            if action:
                return self._plan_rewrite(Document(text), start, end, proposal, settings, action)
            return self._plan_draft(Document(text), start, end, proposal, settings)

        async def run_generation(on_progress: ProgressCallback) -> None:
            try:
                plan = await asyncio.to_thread(create_plan)
            finally:
                proposal.pending_edits = None
            proposal.offset, proposal.text = plan.offset, plan.text
            proposal.selection_range = (start - plan.offset, end - plan.offset)
            for edit in pending_edits:
                _track_edit(proposal, edit)

            def report_progress(message: str) -> None:
                self._get_valid_proposal(proposal.id)  # aborts the generation once it is stale
                on_progress(message)

            proposal.alternatives = await plan.generate_alternatives(report_progress)
            self._get_valid_proposal(proposal.id)

        return proposal, run_generation

    def retry_proposal(self, proposal_id: int) -> tuple[Proposal, GenerationTask]:
        """Return a proposal with the next alternative, or a new attempt if none remains."""

        async def skip_generation(on_progress: ProgressCallback) -> None:
            pass

        previous = self._get_valid_proposal(proposal_id)
        if len(previous.alternatives) > 1:
            proposal = replace(previous, id=next(self._id_counter))
            proposal.alternatives = previous.alternatives[1:]
            self._store_proposal(proposal)
            return proposal, skip_generation
        start, end = (
            previous.offset + min(max(relative_offset, 0), len(previous.text))
            for relative_offset in previous.selection_range
        )
        request = replace(previous.request, attempt=previous.request.attempt + 1)
        return self.create_proposal(previous.buffer, start, end, request)

    def get_edits(self, proposal_id: int) -> tuple[Buffer, list[Edit]]:
        """Return the edits at current document offsets. Applying them makes the proposal stale."""
        proposal = self._get_valid_proposal(proposal_id)
        relative_edits = proposal.alternatives[0].edits if proposal.alternatives else []
        return proposal.buffer, shift_edits(relative_edits, proposal.offset)

    def on_before_edit(self, buffer: Buffer, start: int, end: int, new_text: str) -> None:
        """Shift or invalidate the proposals of `buffer` before `new_text` replaces `start:end`."""
        proposals = [
            proposal
            for proposal in self._proposals.values()
            if proposal.buffer is buffer and not proposal.is_stale
        ]
        if not proposals:
            return
        old_text = buffer.document.read_raw_text(start, end)
        if old_text == new_text:
            return
        # Some editors send entire lines or documents for one keystroke, so minimize the edit.
        prefix_length = Prefix.similarity(old_text, new_text)
        suffix_length = Postfix.similarity(old_text[prefix_length:], new_text[prefix_length:])
        inserted_text = new_text[prefix_length : len(new_text) - suffix_length]
        edit = Edit(start + prefix_length, end - suffix_length, inserted_text)
        for proposal in proposals:
            if proposal.pending_edits is None:
                _track_edit(proposal, edit)
            else:
                proposal.pending_edits.append(edit)

    def _plan_rewrite(
        self,
        document: Document,
        start: int,
        end: int,
        proposal: Proposal,
        settings: Settings,
        action: RewriteAction,
    ) -> _GenerationPlan:
        rewriter = Rewriter(self._backend, settings, action, proposal.request.attempt)
        selection = select_prose(document, start, end, proposal.buffer.language, settings)

        async def generate_alternatives(on_progress: ProgressCallback) -> list[Alternative]:
            result = await rewriter.rewrite_selection(
                selection, lambda fraction: on_progress(f"{fraction:.0%}" if fraction else "")
            )
            return [Alternative(action.title, result.edits, result.note)]

        return _GenerationPlan(selection.offset, selection.text, generate_alternatives)

    def _plan_draft(
        self, document: Document, start: int, end: int, proposal: Proposal, settings: Settings
    ) -> _GenerationPlan:
        request = proposal.request
        drafter = Drafter(self._backend, settings, request.elaborate, request.attempt)
        target = find_draft_target(document, start, end, proposal.buffer.language, settings)

        async def generate_alternatives(on_progress: ProgressCallback) -> list[Alternative]:
            drafts = await drafter.generate_drafts(target.draft_input, on_progress)
            safe_drafts = []
            for draft in drafts:
                edit = target.create_edit(draft.text, draft.omitted_points)
                if await asyncio.to_thread(target.is_safe_edit, edit):
                    safe_drafts.append((draft, edit))
            if not safe_drafts:
                raise RequestRejectedError(
                    ServerErrorCode.NO_ACCEPTABLE_RESULT,
                    "The draft would change the markup around it, so the text is unchanged.",
                )
            return [
                Alternative(
                    title=f"Draft {rank} of {len(safe_drafts)}"
                    if len(safe_drafts) > 1
                    else "Draft",
                    edits=[edit],
                    legend=draft.format_legend(target.draft_input.points),
                )
                for rank, (draft, edit) in enumerate(safe_drafts, 1)
            ]

        return _GenerationPlan(target.offset, target.text, generate_alternatives)

    def _store_proposal(self, proposal: Proposal) -> None:
        """Add `proposal`, and evict the oldest one if the store is full."""
        self._proposals[proposal.id] = proposal
        if len(self._proposals) > _MAX_PROPOSAL_COUNT:
            del self._proposals[min(self._proposals)]

    def _get_valid_proposal(self, proposal_id: int) -> Proposal:
        """Return the proposal, or raise `RequestRejectedError` if it is expired or stale."""
        proposal = self._proposals.get(proposal_id)
        if not proposal or self._workspace.buffers.get(proposal.buffer.uri) is not proposal.buffer:
            raise RequestRejectedError(
                ServerErrorCode.PROPOSAL_EXPIRED,
                "Proposal {proposal_id} is no longer open. Run the command again.",
                proposal_id=proposal_id,
            )
        end = proposal.offset + len(proposal.text)
        current_text = proposal.buffer.document.read_raw_text(proposal.offset, end)
        if proposal.is_stale or current_text != proposal.text:
            raise RequestRejectedError(
                ServerErrorCode.PROPOSAL_STALE,
                "The text has changed since the request, so no edit was applied. "
                "Run the command again.",
            )
        return proposal


def _track_edit(proposal: Proposal, edit: Edit) -> None:
    """Shift `proposal` if `edit` precedes it, or mark it stale if `edit` touches its text.

    An adjacent edit does not touch the text if it inserts a line break next to it.
    """
    start = proposal.offset
    end = start + len(proposal.text)
    is_after = edit.start > end or (edit.start == end and edit.text.startswith(_LINE_BREAKS))
    if is_after:
        return
    is_before = edit.end < start or (edit.end == start and edit.text.endswith(_LINE_BREAKS))
    if is_before:
        proposal.offset += len(edit.text) - (edit.end - edit.start)
    else:
        proposal.is_stale = True
