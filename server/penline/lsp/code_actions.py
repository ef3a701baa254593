"""Code actions that start rewrites and drafts."""

from collections.abc import Sequence

from lsprotocol import types

from penline.features.workspace import Buffer, Workspace
from penline.lsp.positions import position_to_offset
from penline.rewriting.actions import get_action_titles
from penline.text import languages
lazy from penline.markup.outlines import is_list_item, iter_headings

REWRITE_COMMAND = "penline.runRewrite"
CODE_ACTION_KIND = types.CodeActionKind.RefactorRewrite
_MAX_LOOKAHEAD_CHARACTERS = 1000

_ArgumentsByTitle = dict[str, dict[str, object]]


def get_code_actions(
    workspace: Workspace, params: types.CodeActionParams
) -> list[types.CodeAction]:
    """Return the rewrites and drafts that are available at `params.range`.

    Editors send this request on every cursor move, so it reads at most two lines, and an
    automatic request without a selection returns nothing.
    """
    buffer = workspace.buffers.get(params.text_document.uri)
    if not buffer or not _matches_requested_kinds(params.context.only):
        return []
    buffer_config = workspace.get_buffer_config(buffer)
    if buffer_config.is_excluded or buffer.language not in languages.PROSE_LANGUAGES:
        return []
    start, end = params.range.start, params.range.end
    is_automatic = params.context.trigger_kind == types.CodeActionTriggerKind.Automatic
    if is_automatic and start == end:
        return []
    document = buffer.document
    selection_length = position_to_offset(document, end) - position_to_offset(document, start)
    # Helix reports its cursor as a selection of one character.
    target_range = params.range if selection_length > 1 else types.Range(start, start)
    location = {"textDocument": {"uri": buffer.uri}, "range": target_range}
    action_titles = get_action_titles(buffer_config.settings)
    arguments_by_title: _ArgumentsByTitle = {
        title: {"action": action_name} for action_name, title in action_titles.items()
    }
    arguments_by_title |= _get_draft_arguments(buffer, start.line)
    return [
        types.CodeAction(
            f"Penline: {title}",
            kind=CODE_ACTION_KIND,
            command=types.Command(title, REWRITE_COMMAND, arguments=[location | arguments]),
        )
        for title, arguments in arguments_by_title.items()
    ]


def _matches_requested_kinds(requested_kinds: Sequence[str] | None) -> bool:
    if not requested_kinds:
        return True
    return any(CODE_ACTION_KIND.value.startswith(kind) for kind in requested_kinds)


def _get_draft_arguments(buffer: Buffer, line_index: int) -> _ArgumentsByTitle:
    """Return the draft commands for the line at `line_index`, if it is a list item or a heading."""
    line_offset = buffer.document.get_offset(line_index, 0)
    text = buffer.document.read_text(line_offset, line_offset + _MAX_LOOKAHEAD_CHARACTERS)
    current_line, next_line, *_ = [*text.split("\n"), ""]
    if is_list_item(current_line):
        return {"Draft from this outline": {}, "Draft and elaborate": {"elaborate": True}}
    headings = iter_headings(f"{current_line}\n{next_line}", buffer.language)
    if any(heading.start == 0 for heading in headings):
        return {"Draft from this heading": {}}
    return {}
