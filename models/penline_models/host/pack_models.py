"""Selects the model on which a request runs if the request names a pack."""

import functools
from collections.abc import Callable
from pathlib import Path

from penline_models.api import DraftRequest, ModelConfig, Request, get_request_context
from penline_models.engine import download
from penline_models.engine.hardware import LoadPlan
from penline_models.errors import ErrorCode, ModelError
from penline_models.packs import store
from penline_models.packs.store import Pack

type LoadPlanResolver = Callable[[ModelConfig], LoadPlan]


def resolve_pack_model(request: Request, get_load_plan: LoadPlanResolver) -> ModelConfig:
    """Return `request.model`, or a copy that names the model that the request's pack requires.

    A full fine-tune is a separate model, which replaces the base model that it was trained from.
    """
    model_config = request.model
    if isinstance(request, DraftRequest) and request.pack:
        return _resolve_drafting_model(store.open_pack(request.pack), model_config, get_load_plan)
    context = get_request_context(request)
    if context and context.steering.pack:
        pack = store.open_pack(context.steering.pack)
        if pack.model_directory and _is_base_model(pack, get_load_plan(model_config).model_name):
            return model_config.model_copy(update={"name": str(pack.model_directory)})
    return model_config


def _resolve_drafting_model(
    pack: Pack, model_config: ModelConfig, get_load_plan: LoadPlanResolver
) -> ModelConfig:
    """Return the config of the model for `pack`, which must already be on this machine.

    An untrusted project's settings can select `pack`, so its model is never downloaded.
    """
    if pack.model_directory:
        return model_config.model_copy(update={"name": str(pack.model_directory)})
    if _is_base_model(pack, get_load_plan(model_config).model_name):
        return model_config
    base_model_name = pack.manifest.model.name if pack.manifest.model else model_config.name
    if not Path(base_model_name).is_absolute() and _is_base_model(pack, base_model_name):
        return model_config.model_copy(update={"name": base_model_name})
    raise ModelError(
        ErrorCode.PACK_MODEL_MISMATCH,
        "The pack `{pack_name}` requires {model}, which is not on this machine. "
        "Download it with `penline demo --model {model}`, or set `rewrite_model` to its directory.",
        pack_name=pack.name,
        model=base_model_name,
    )


def _is_base_model(pack: Pack, model_name: str) -> bool:
    """Return whether `model_name` is on this machine and `pack` was trained from it."""
    model_directory = download.find_model_directory(model_name)
    return model_directory is not None and _matches_fingerprint(pack, model_directory)


@functools.lru_cache(8)
def _matches_fingerprint(pack: Pack, model_directory: Path) -> bool:
    base_model = pack.manifest.model
    if base_model is None:
        return False
    return base_model.fingerprint == download.compute_fingerprint(model_directory)
