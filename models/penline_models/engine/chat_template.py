"""Encodes a conversation for a chat model. Message text is never encoded as a control token."""

import datetime
import functools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2.sandbox import ImmutableSandboxedEnvironment

from penline_models.engine.vocabulary import Vocabulary

_PLACEHOLDER = "\ue000"
"""A private-use character that replaces each message's text while the template is rendered."""
_NEVER_MATCHING_PATTERN = "(?!)"


class ChatTemplate:
    def __init__(
        self, template_source: str, token_variables: dict[str, str], vocabulary: Vocabulary
    ) -> None:
        """`token_variables` holds the template variables `bos_token` and `eos_token`."""
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        self._template = environment.from_string(template_source)
        self._template_variables = {
            **token_variables,
            "add_generation_prompt": True,
            "enable_thinking": False,
            "strftime_now": datetime.date.today().strftime,
        }
        self._vocabulary = vocabulary
        control_tokens = sorted(vocabulary.control_ids_by_text, key=len, reverse=True)
        alternation = "|".join(map(re.escape, control_tokens)) or _NEVER_MATCHING_PATTERN
        self._control_token_pattern = re.compile(f"({alternation})")
        self._get_segments = functools.cache(self._render_segments)

    def encode_prompt(self, turns: Sequence[str], assistant_prefix: str = "") -> list[int]:
        """Encode alternating user and assistant `turns`, then a reply's `assistant_prefix`."""
        control_ids_by_text = self._vocabulary.control_ids_by_text
        remaining_turns = iter(turns)
        token_ids = []
        *segments, last_segment = self._get_segments(len(turns))
        for segment in [*segments, last_segment + _PLACEHOLDER]:
            if segment in control_ids_by_text:
                token_ids.append(control_ids_by_text[segment])
            elif segment:
                text = re.sub(
                    _PLACEHOLDER, lambda _: next(remaining_turns, assistant_prefix), segment
                )
                token_ids += self._vocabulary.encode_text(text)
        return token_ids

    def has_end_of_turn_token(self) -> bool:
        """Return whether the template closes an assistant turn with an end-of-sequence token.

        Many base models also ship a template, but were not trained to end a turn.
        """
        segments = self._get_segments(3)  # user, assistant, user
        turn_segment_indices = []
        for index, segment in enumerate(segments):
            turn_segment_indices += [index] * segment.count(_PLACEHOLDER)
        assistant_segment_index = turn_segment_indices[1]
        closing_token = segments[assistant_segment_index + 1]
        closing_token_id = self._vocabulary.control_ids_by_text[closing_token]
        return closing_token_id in self._vocabulary.special_tokens.end_ids

    def _render_segments(self, turn_count: int) -> list[str]:
        """Return alternating text segments and control tokens, with one placeholder per turn."""
        roles = ("user", "assistant")
        messages = [
            {"role": roles[turn_index % 2], "content": _PLACEHOLDER}
            for turn_index in range(turn_count)
        ]
        rendered_text = self._template.render(messages=messages, **self._template_variables)
        return self._control_token_pattern.split(rendered_text)


def load_chat_template(model_directory: Path, vocabulary: Vocabulary) -> ChatTemplate | None:
    """Return `None` for a base model or an unusable template; both use plain-text prompts."""
    try:
        tokenizer_config = json.loads((model_directory / "tokenizer_config.json").read_bytes())
        template_file = model_directory / "chat_template.jinja"
        if template_file.exists():
            template_source = template_file.read_text(encoding="utf-8")
        else:
            template_source = tokenizer_config["chat_template"]
        token_variables = {
            name: _get_token_text(tokenizer_config.get(name)) for name in ("bos_token", "eos_token")
        }
        template = ChatTemplate(template_source, token_variables, vocabulary)
        return template if template.has_end_of_turn_token() else None
    except Exception:  # A template can raise any exception type.
        return None


def _get_token_text(token_config: Any) -> str:
    if isinstance(token_config, dict):
        return str(token_config["content"])
    return str(token_config or "")
