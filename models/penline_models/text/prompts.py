"""Few-shot rewrite prompts, as conversation turns or as plain text."""

import itertools
from collections.abc import Sequence

from penline_models.api import Passage, RewriteRequest
from penline_models.text.term_rules import TermRules, get_house_rules


def build_rewrite_turns(request: RewriteRequest, instruction: str, text: str) -> list[str]:
    """Return a user and an assistant turn for each example, then the user turn for `text`."""

    def format_user_turn(instruction: str, text: str) -> str:
        # With guidance, `text` comes first so that both branches share it as a cached prefix.
        return f"{text}\n\n{instruction}." if request.guidance_scale else f"{instruction}:\n{text}"

    turns = []
    for example in request.examples:
        example_instruction = example.instruction or request.instruction
        turns += [format_user_turn(example_instruction, example.text), example.rewritten]
    return [*turns, format_user_turn(instruction, text)]


def format_plain_conversation(turns: Sequence[str], response_prefix: str = "") -> str:
    """Format alternating user and assistant `turns` for a model that has no chat template.

    The last response starts with `response_prefix`.
    """
    separators = itertools.cycle(["\nAnswer: ", "\n\n"])
    transcript = "".join(turn + next(separators) for turn in turns)
    return (transcript + response_prefix).rstrip(" ")


def get_passage_term_rules(request: RewriteRequest, passage: Passage) -> TermRules:
    """Return the house rules, without bans on the terms that the rewrite may copy."""
    if request.allows_existing_banned_terms:
        exempt_text = passage.text
    else:
        exempt_text = " | ".join(passage.protected_texts)
    return get_house_rules(request.steering).copy_without_bans_in(exempt_text)
