"""Builds the guidance branches of prompted styles and of trained control codes."""

import functools
from collections.abc import Sequence

from penline_models.api import ControlCode, SteeringMethod, SteeringParams
from penline_models.engine.adapters import BASE_MODEL_CONFIG, BranchConfig
from penline_models.engine.model_loader import LoadedModel
from penline_models.engine.token_tree import NoPreemption, TokenTree
from penline_models.errors import ErrorCode, PackError
from penline_models.packs import headers
from penline_models.steering.guidance import GuidanceBranch, GuidancePair, StyleGuidance
from penline_models.steering.loaded_pack import LoadedPack
from penline_models.text import style_prompts

# Trained weights and a prompt make different errors, so together they cost less fluency.
_WEIGHTS_SCALE_WITHOUT_PROMPT = 1.3
_WEIGHTS_SCALE_WITH_PROMPT = 0.8
_PROMPT_SCALE = 0.7

_MAX_LOG_RATIO_DEVIATION = 0.35
_CALIBRATION_TEXT = (
    "We looked at the results on Monday. Most of it was what they had asked for, but the last part"
)
_CALIBRATION_EXTRA_SLOTS = 8
_NO_CODE_INDEX = 0
"""Entry 0 of a pack's `branch_configs` stands for no code, and its codes follow."""


class GuidanceBuilder:
    def __init__(
        self, model: LoadedModel, pack: LoadedPack | None, steer_by: SteeringMethod
    ) -> None:
        self._model, self._pack, self._steer_by = model, pack, steer_by
        self._get_code_scale = functools.cache(self._calibrate_code_scale)

    def build_guidance(
        self,
        styles: Sequence[SteeringParams],
        codes: Sequence[ControlCode],
        context_text: str,
        is_invoked: bool,
    ) -> StyleGuidance:
        pairs = [self._build_style_pair(style, context_text) for style in styles]
        for code in codes:
            if is_invoked:
                pairs += self._build_invoked_code_pairs(code, context_text)
            else:
                pairs.append(self._build_code_pair(code, code.weight, context_text))
        return StyleGuidance(self._model.vocabulary, pairs)

    def _build_invoked_code_pairs(self, code: ControlCode, context_text: str) -> list[GuidancePair]:
        """Return the pair of the code's weights, after a pair for its description if it has one."""
        assert self._pack
        weight = code.weight * self._get_code_scale(code)
        # Examples would add their own subject, which the pair of weights cancels out.
        style = style_prompts.get_code_style(code, self._pack.manifest).model_copy(
            update={"strength": _PROMPT_SCALE * weight, "examples": ()}
        )
        has_description = any(map(str.isalpha, style_prompts.describe_style(style)))
        if not has_description or self._steer_by == "weights":
            weight *= _WEIGHTS_SCALE_WITHOUT_PROMPT
            return [self._build_code_pair(code, weight, context_text)]
        return [
            self._build_style_pair(style, context_text),
            self._build_code_pair(code, weight * _WEIGHTS_SCALE_WITH_PROMPT, context_text),
        ]

    def _calibrate_code_scale(self, code: ControlCode) -> float:
        """Return a scale of at most 1. A genre has far larger log-ratios than a tone has."""
        guidance = StyleGuidance(self._model.vocabulary, [self._build_code_pair(code, 1, "")])
        token_ids = self._model.vocabulary.encode_text(_CALIBRATION_TEXT)
        slot_count = guidance.slot_count + 2 * len(token_ids) + _CALIBRATION_EXTRA_SLOTS
        tree = TokenTree(self._model.runner, slot_count, NoPreemption())
        deviation = guidance.measure_log_ratio_deviation(tree, token_ids)
        return _MAX_LOG_RATIO_DEVIATION / max(deviation, _MAX_LOG_RATIO_DEVIATION)

    def _build_style_pair(self, style: SteeringParams, context_text: str) -> GuidancePair:
        return GuidancePair(
            conditional=self._build_style_branch(style, context_text),
            unconditional=self._build_style_branch(style_prompts.NEUTRAL_STYLE, context_text),
            weight=style.strength,
            description=style.description,
            topic=style.topic,
        )

    def _build_style_branch(self, style: SteeringParams, context_text: str) -> GuidanceBranch:
        if chat_template := self._model.chat_template:
            turns = [style_prompts.build_chat_instruction(style)]
            token_ids = chat_template.encode_prompt(turns, assistant_prefix=context_text)
            return GuidanceBranch(BASE_MODEL_CONFIG, tuple(token_ids))
        prompt = style_prompts.build_base_prompt(style) + context_text
        return self._encode_branch(BASE_MODEL_CONFIG, prompt)

    def _build_code_pair(self, code: ControlCode, weight: float, context_text: str) -> GuidancePair:
        assert self._pack
        manifest, branch_configs = self._pack.manifest, self._pack.branch_configs
        names = [headers.NO_CODE, *(entry.name for entry in manifest.codes)]

        def build_branch(index: int, topic: str = "") -> GuidanceBranch:
            header = headers.format_header(manifest.method, names[index], topic)
            return self._encode_branch(branch_configs[index], header + context_text)

        # The pack's own text is the baseline, so that its subject matter cancels out.
        unconditional = build_branch(_NO_CODE_INDEX)
        if code.is_topic:
            conditional = build_branch(_NO_CODE_INDEX, topic=code.name)
            return GuidancePair(conditional, unconditional, weight, topic=tuple(code.name.split()))
        if len(manifest.codes) == 1:  # the only code is the pack's own text
            header = headers.format_header("prefix", "", "")
            unconditional = self._encode_branch(BASE_MODEL_CONFIG, header + context_text)
        conditional = build_branch(get_code_index(self._pack, code) + 1)
        return GuidancePair(conditional, unconditional, weight, description=code.name)

    def _encode_branch(self, branch_config: BranchConfig, prompt: str) -> GuidanceBranch:
        vocabulary = self._model.vocabulary
        start_ids = vocabulary.special_tokens.start_ids if branch_config.prefix is None else []
        return GuidanceBranch(branch_config, (*start_ids, *vocabulary.encode_window(prompt)))


def get_code_index(pack: LoadedPack, code: ControlCode) -> int:
    """Return the index of `code` in the manifest of `pack`."""
    if not (entry := pack.manifest.find_code(code.name)):
        raise PackError(
            ErrorCode.CONTROL_CODE_INVALID,
            "The pack `{pack_name}` has no code `{code_name}`.",
            pack_name=pack.pack.name,
            code_name=code.name,
        )
    return pack.manifest.codes.index(entry)
