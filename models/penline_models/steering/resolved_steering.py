"""A request's style, codes and voice, resolved for one loaded model."""

import functools

from penline_models.api import CompletionExtent, ControlCode, SteeringParams
from penline_models.decoding.detokenizer import Detokenizer
from penline_models.decoding.limits import check_context_length
from penline_models.decoding.pipeline import LogitsProcessor
from penline_models.decoding.processors import SkipFirstTokenProcessor
from penline_models.engine.adapters import BranchConfig
from penline_models.engine.model_loader import LoadedModel
from penline_models.engine.token_tree import TokenTree
from penline_models.errors import ErrorCode, ModelError
from penline_models.steering.banned_terms import BannedTermsProcessor
from penline_models.steering.guidance import StyleGuidance, StyleGuidanceProcessor
from penline_models.steering.guidance_builder import GuidanceBuilder, get_code_index
from penline_models.steering.loaded_pack import LoadedPack
from penline_models.steering.mention_constraint import MentionConstraint, MentionProcessor
from penline_models.steering.pplm import DifferentiableModel, PplmProcessor
from penline_models.steering.reranking import RerankingProcessor
from penline_models.text import style_prompts
from penline_models.text.output_filter import OutputFilter
from penline_models.text.term_rules import TermRules

_MIN_COMPLETE_WORD_BYTES = 3
_MENTION_CONTEXT_CHARACTERS = 200


class ResolvedSteering:
    def __init__(
        self,
        model: LoadedModel,
        differentiable_model: DifferentiableModel,
        params: SteeringParams,
        branch_config: BranchConfig,
        loaded_pack: LoadedPack | None,
        loaded_voice: LoadedPack | None,
    ) -> None:
        """`branch_config` applies to the document's own branch."""
        self._model, self._differentiable_model, self._params = model, differentiable_model, params
        self.branch_config, self.loaded_pack = branch_config, loaded_pack
        packs = [pack for pack in (loaded_pack, loaded_voice) if pack]
        self.warnings = [pack.warning for pack in packs if pack.warning]
        names = [*pack.manifest.names for pack in packs]
        self.mention_constraint = MentionConstraint(model.vocabulary, names) if names else None

        self.control_code_prefix = ""
        """The text that precedes the document, for a model that was pretrained with codes."""
        self.prompted_styles = [params] if params.has_style else []
        self.trained_codes: list[ControlCode] = []
        self._class_weights: dict[int, float] = {}
        for code in params.codes:
            if code.weight:
                self._add_code(code)
        self._guidance_builder = GuidanceBuilder(model, loaded_pack, params.steer_by)
        self._get_cached_guidance = functools.lru_cache(8)(self._build_guidance)

    def get_guidance(
        self, before: str, typed_bytes: bytes, is_invoked: bool = False
    ) -> StyleGuidance | None:
        """Return the guidance for the tokens that follow `before` without its `typed_bytes`."""
        if not (self.prompted_styles or self.trained_codes):
            return None
        return self._get_cached_guidance(_get_context_text(before, typed_bytes), is_invoked)

    def get_term_rules(self, document: str, is_invoked: bool = False) -> TermRules:
        manifest = self.loaded_pack.manifest if self.loaded_pack else None
        return style_prompts.build_term_rules(
            self._params, self.prompted_styles, manifest, document, is_invoked
        )

    def create_processors(
        self,
        tree: TokenTree,
        detokenizer: Detokenizer,
        text_processors: list[LogitsProcessor],
        max_tokens: int,
    ) -> list[LogitsProcessor]:
        """Return `text_processors` with the steering processors of an invoked request."""
        before, typed_bytes = detokenizer.before, detokenizer.typed_bytes
        processors: list[LogitsProcessor] = []
        if self.mention_constraint:
            prompt_bytes = before[-_MENTION_CONTEXT_CHARACTERS:].encode().removesuffix(typed_bytes)
            processors.append(MentionProcessor(self.mention_constraint, prompt_bytes))
        processors += text_processors

        style_processors: list[LogitsProcessor] = []
        if guidance := self.get_guidance(before, typed_bytes, is_invoked=True):
            max_positions = self._model.runner.max_positions
            check_context_length(guidance.max_branch_length, max_tokens, max_positions)
            tree.pinned_nodes = guidance.get_branch_nodes(tree)
            style_processors.append(StyleGuidanceProcessor(guidance, tree))
        style_processors += self.create_classifier_processors(tree, before, typed_bytes)
        if len(typed_bytes) >= _MIN_COMPLETE_WORD_BYTES:
            # A style must not turn the user's last word into a longer one.
            style_processors = [*map(SkipFirstTokenProcessor, style_processors)]
        processors += style_processors

        if term_rules := self.get_term_rules(before, is_invoked=True):
            banned = self._params.banned
            processors.append(BannedTermsProcessor(detokenizer, tree, term_rules, banned))
        return processors

    def create_classifier_processors(
        self, tree: TokenTree, before: str, typed_bytes: bytes
    ) -> list[LogitsProcessor]:
        pack, class_weights = self.loaded_pack, self._class_weights
        if not (pack and class_weights):
            return []
        vocabulary, text = self._model.vocabulary, _get_context_text(before, typed_bytes)
        if pack.probe and self._params.steer_by == "pplm":
            hook, model = tree.preemption_hook, self._differentiable_model
            return [PplmProcessor(vocabulary, hook, model, pack.probe, class_weights, text)]
        return [
            RerankingProcessor(vocabulary, tree, pack.classifier, pack.probe, class_weights, text)
        ]

    def create_output_filter(
        self, before: str, after: str, extent: CompletionExtent | None
    ) -> OutputFilter:
        mentions = self.mention_constraint
        truncate_text = mentions.truncate_at_unknown_name if mentions else None
        term_rules = self.get_term_rules(before, is_invoked=True)
        return OutputFilter(before, after, extent, term_rules, truncate_text)

    def _add_code(self, code: ControlCode) -> None:
        """Assign `code` to the first steering method that the pack and `steer_by` allow."""
        pack, steer_by = self.loaded_pack, self._params.steer_by
        if not pack:
            raise ModelError(
                ErrorCode.CONTROL_CODE_INVALID,
                "The code `{code_name}` needs the `pack` setting.",
                code_name=code.name,
            )
        index = None if code.is_topic else get_code_index(pack, code)
        if pack.matches_model and pack.manifest.method == "native":
            if code.weight > 0:
                name = code.name if index is None else pack.manifest.codes[index].name
                self.control_code_prefix += f"{name} "
        elif index is not None and _can_steer_by_classifier(pack, steer_by):
            self._class_weights[index] = code.weight
        elif pack.branch_configs and steer_by != "prompt":
            self.trained_codes.append(code)
        else:
            style = style_prompts.get_code_style(code, pack.manifest)
            # `model_copy` does not validate, so `strength` can be negative here.
            self.prompted_styles.append(style.model_copy(update={"strength": code.weight}))

    def _build_guidance(self, context_text: str, is_invoked: bool) -> StyleGuidance:
        guidance = self._guidance_builder.build_guidance(
            self.prompted_styles, self.trained_codes, context_text, is_invoked
        )
        check_context_length(guidance.max_branch_length, 1, self._model.runner.max_positions)
        return guidance


def _get_context_text(before: str, typed_bytes: bytes) -> str:
    stable_text = before.encode().removesuffix(typed_bytes).decode(errors="ignore")
    return style_prompts.get_guidance_context(stable_text)


def _can_steer_by_classifier(pack: LoadedPack, steer_by: str) -> bool:
    if steer_by == "rerank":
        return bool(pack.probe or pack.classifier)
    return steer_by == "pplm" and bool(pack.probe)
