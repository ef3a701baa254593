"""Loads a drafting pack for the model that it was trained on."""

import functools

from penline_models.drafting.plan_scorer import PlanNetwork
from penline_models.engine.model_loader import LoadedModel
from penline_models.errors import ErrorCode, PackError
from penline_models.packs import manifest as manifests
from penline_models.packs.store import Pack
from penline_models.steering.loaded_pack import LoadedPack
lazy from penline_models.drafting.context_tuning import ContextualPrompts


class DraftingPack(LoadedPack):
    def __init__(self, pack: Pack, model: LoadedModel) -> None:
        super().__init__(pack, model)
        if not self.manifest.drafting:
            raise PackError(
                ErrorCode.PACK_KIND_MISMATCH,
                "`{pack_name}` is not a drafting pack: its method is `{method}`.",
                method=self.manifest.method,
                pack_name=pack.name,
            )
        if not self.matches_model:
            raise PackError(
                ErrorCode.PACK_MODEL_MISMATCH,
                "The pack `{pack_name}` was made for another model. Train it again for this model.",
                pack_name=pack.name,
            )
        self.drafting_config = self.manifest.drafting
        (self.branch_config,) = self.branch_configs

    @functools.cached_property
    def plan_network(self) -> PlanNetwork:
        with self._translate_load_errors(manifests.DRAFTING_FILE):
            network = PlanNetwork(self.hidden_size)
            network.load_state_dict(self._load_tensors(manifests.DRAFTING_FILE))
            return network

    @functools.cached_property
    def contextual_prompts(self) -> ContextualPrompts | None:
        """The soft prompt module, or `None` if the pack has no encoder."""
        if not self.drafting_config.encoder:
            return None
        with self._translate_load_errors(manifests.DRAFTING_FILE):
            encoder_directory = self.pack.directory / manifests.ENCODER_DIRECTORY
            prompts = ContextualPrompts(encoder_directory, self.hidden_size)
            prompts.load_state_dict(
                prompts.state_dict() | self._load_tensors(manifests.DRAFTING_FILE)
            )
            return prompts.eval().requires_grad_(False)
