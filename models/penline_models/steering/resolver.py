"""Resolves the steering parameters of requests, and caches the loaded packs."""

import functools
from collections.abc import Callable

from penline_models.api import CursorContext, SteeringParams
from penline_models.engine.adapters import BASE_MODEL_CONFIG, Adapter, BranchConfig
from penline_models.engine.model_loader import LoadedModel
from penline_models.packs import store
from penline_models.packs.store import Pack
from penline_models.steering.loaded_pack import LoadedPack
from penline_models.steering.pplm import DifferentiableModel
from penline_models.steering.resolved_steering import ResolvedSteering


def _open_verified_pack(name: str) -> Pack:
    return store.open_pack(name, verify_large_files=True)


class SteeringResolver:
    """Reuses its results, because the KV cache recognises a `BranchConfig` by its identity."""

    def __init__(
        self, model: LoadedModel, open_pack: Callable[[str], Pack] = _open_verified_pack
    ) -> None:
        self._model, self.open_pack = model, open_pack
        self._differentiable_model = DifferentiableModel(model.directory)
        self._load_pack = functools.lru_cache(4)(lambda pack: LoadedPack(pack, model))
        self._get_branch_config = functools.lru_cache(4)(_create_branch_config)
        self._get_steering = functools.lru_cache(8)(self._create_steering)
        self._last_result: tuple[CursorContext, ResolvedSteering] | None = None

    def resolve_steering(self, context: CursorContext) -> ResolvedSteering:
        """Only the first call with the same `context` object checks the packs on disk."""
        if not self._last_result or self._last_result[0] is not context:
            params = context.steering
            pack = self.open_pack(params.pack) if params.pack else None
            self._last_result = context, self._get_steering(params, pack, self._open_voice(context))
        return self._last_result[1]

    def _open_voice(self, context: CursorContext) -> Pack | None:
        """Return the voice of `context`, if it was learned from the same kind of text."""
        if not context.steering.voice:
            return None
        pack = self.open_pack(context.steering.voice)
        if not (entry := pack.manifest.voice):
            return None
        covers_document = entry.code if context.is_code else entry.prose
        return pack if covers_document else None

    def _create_steering(
        self, params: SteeringParams, pack: Pack | None, voice: Pack | None
    ) -> ResolvedSteering:
        loaded_pack = self._load_pack(pack) if pack else None
        loaded_voice = self._load_pack(voice) if voice else None
        adapters = (source.adapter for source in (loaded_voice, loaded_pack) if source)
        adapter = next(filter(None, adapters), None)
        branch_config = BASE_MODEL_CONFIG
        if adapter or loaded_voice:
            branch_config = self._get_branch_config(adapter, loaded_voice)
        return ResolvedSteering(
            self._model,
            self._differentiable_model,
            params,
            branch_config,
            loaded_pack,
            loaded_voice,
        )


def _create_branch_config(adapter: Adapter | None, loaded_voice: LoadedPack | None) -> BranchConfig:
    adjust_probabilities = loaded_voice.ngram_model.adjust_probabilities if loaded_voice else None
    return BranchConfig(adapter, adjust_probabilities=adjust_probabilities)
