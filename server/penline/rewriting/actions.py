"""Rewrite actions: their prompts, decoding parameters and validation limits."""

import difflib
from dataclasses import dataclass, replace

from penline.config.settings import Settings
from penline.errors import RequestRejectedError, ServerErrorCode
from penline.rewriting import examples
from penline_models.api import RewriteExample


@dataclass(frozen=True)
class RewriteAction:
    title: str
    instruction: str
    examples: tuple[RewriteExample, ...]
    copy_biases: tuple[float, ...] = (0, 1.5, 3)
    """The copy bias of each attempt. A passage that fails validation is retried with the next."""
    guidance_scale: float = 0
    """Strengthens an instruction without specific examples, which a small model partly ignores."""
    length_ratio_range: tuple[float, float] = (0.6, 1.7)
    """The minimum and maximum ratio of the result's word count to the source's."""
    min_retained_fraction: float = 0.4
    """The minimum fraction of content words that the source and the result must share."""
    allows_omissions: bool = False
    preserves_meaning: bool = True
    is_correction: bool = False
    """Whether unchanged text is a valid result."""
    rewrites_by_sentence: bool = True


BUILT_IN_ACTIONS = {
    "fix": RewriteAction(
        "Fix grammar and spelling",
        "Correct the grammar and spelling",
        examples.FIX,
        copy_biases=(0.5, 2, 4),
        length_ratio_range=(0.7, 1.4),
        min_retained_fraction=0.7,
        is_correction=True,
    ),
    "shorten": RewriteAction(
        "Shorten",
        "Say this in fewer words",
        examples.SHORTEN,
        length_ratio_range=(0.3, 0.99),
        min_retained_fraction=0.6,
        allows_omissions=True,
    ),
    "expand": RewriteAction(
        "Expand",
        "Say this more fully",
        examples.EXPAND,
        length_ratio_range=(1.05, 4),
        min_retained_fraction=0.6,
    ),
    "simplify": RewriteAction(
        "Simplify",
        "Say this in simple words and short sentences",
        examples.SIMPLIFY,
        copy_biases=(0.6, 2, 3.5),
        length_ratio_range=(0.4, 1.5),
        allows_omissions=True,
    ),
    "paraphrase": RewriteAction("Paraphrase", "Say this in other words", examples.PARAPHRASE),
    "formal": RewriteAction("Make formal", "Rewrite this in a formal tone", examples.FORMAL),
    "casual": RewriteAction("Make casual", "Rewrite this in a casual tone", examples.CASUAL),
}
MAX_INSTRUCTION_CHARACTERS = 1000
_MAX_REPORTED_NAME_CHARACTERS = 40
_INSTRUCTION_GUIDANCE_SCALE = 1.2
_STYLE_ACTION_NAME = "style"
_ACTION_NAME_BY_STYLE = {
    "formal": "formal",
    "casual": "casual",
    "concise": "shorten",
    "plain": "simplify",
}


def get_action_titles(settings: Settings) -> dict[str, str]:
    """Return the title of each available action, keyed by the action's name."""
    titles = {name: action.title for name, action in BUILT_IN_ACTIONS.items()}
    if settings.steering.description:
        titles[_STYLE_ACTION_NAME] = f"Rewrite in the style “{settings.style}”"
    return titles | {name: name for name in settings.actions}


def resolve_action(name_or_instruction: str, settings: Settings) -> RewriteAction:
    """Return the action with the given name, or create one from an instruction of several words."""
    name = " ".join(name_or_instruction.split())
    if definition := settings.actions.get(name):
        if isinstance(definition, str):
            return replace(_create_instruction_action(definition), title=name)
        action = _create_instruction_action(definition.instruction)
        user_examples = [
            RewriteExample(text=example.before, rewritten=example.after)
            for example in definition.examples
        ]
        return replace(action, title=name, examples=(*action.examples, *user_examples))
    if name.lower() in BUILT_IN_ACTIONS:
        return BUILT_IN_ACTIONS[name.lower()]
    if name.lower() == _STYLE_ACTION_NAME:
        return _create_style_action(settings)
    if " " not in name and name.isascii():
        raise _create_unknown_action_error(name, settings)
    if len(name) > MAX_INSTRUCTION_CHARACTERS:
        raise RequestRejectedError(
            ServerErrorCode.INPUT_TOO_LARGE,
            "An instruction can have up to {max_characters:,} characters, but this one has "
            "{character_count:,}.",
            max_characters=MAX_INSTRUCTION_CHARACTERS,
            character_count=len(name),
        )
    return _create_instruction_action(name)


def _create_unknown_action_error(name: str, settings: Settings) -> RequestRejectedError:
    valid_names = [*BUILT_IN_ACTIONS, _STYLE_ACTION_NAME, *settings.actions]
    if close_matches := difflib.get_close_matches(name.lower(), valid_names, n=1):
        hint = f"Did you mean `{close_matches[0]}`?"
    else:
        hint = f"Use one of {', '.join(valid_names)}."
    return RequestRejectedError(
        ServerErrorCode.ACTION_UNKNOWN,
        "`{action_name}` is not an action. {hint} An instruction must have several words.",
        action_name=name[:_MAX_REPORTED_NAME_CHARACTERS],
        hint=hint,
    )


def _create_instruction_action(instruction: str) -> RewriteAction:
    return RewriteAction(
        "Rewrite",
        instruction.strip().rstrip(".:"),
        examples.INSTRUCTED,
        copy_biases=(0.3, 2),
        guidance_scale=_INSTRUCTION_GUIDANCE_SCALE,
        length_ratio_range=(0.15, 4),
        preserves_meaning=False,
        rewrites_by_sentence=False,
    )


def _create_style_action(settings: Settings) -> RewriteAction:
    description = settings.steering.description
    if not description:
        raise RequestRejectedError(
            ServerErrorCode.STYLE_NOT_SET, "No style is set. Set `style` first."
        )
    title = get_action_titles(settings)[_STYLE_ACTION_NAME]
    equivalent_action_name = _ACTION_NAME_BY_STYLE.get(settings.style.lower())
    is_user_defined = settings.style in settings.styles
    if equivalent_action_name and not is_user_defined:
        return replace(BUILT_IN_ACTIONS[equivalent_action_name], title=title)
    return RewriteAction(
        title,
        f"Rewrite this so that it is {description}",
        examples.INSTRUCTED,
        length_ratio_range=(0.5, 2),
        guidance_scale=_INSTRUCTION_GUIDANCE_SCALE,
    )
