import functools

import pytest

from penline_models.api import ModelConfig
from penline_models.engine import download, hardware, model_loader
from penline_models.engine.token_tree import NoPreemption
from penline_models.inference.engine import InferenceEngine
from tests.models import tiny_models

CACHE_BUDGET_BYTES = 64 * 2**20


@pytest.fixture(scope="session")
def get_tiny_model_directory(tmp_path_factory):
    """Return a function that builds each tiny model once. Tests must not modify its files."""

    @functools.cache
    def build_model_directory(architecture="llama", **options):
        output_directory = tmp_path_factory.mktemp(architecture)
        return tiny_models.build_tiny_model(output_directory, architecture, **options)

    return build_model_directory


@pytest.fixture(scope="session")
def get_hub_model_directory():
    """Return a function that locates a Hugging Face model, and downloads it if necessary."""

    def find_or_download_model(model_name):
        return download.find_model_directory(model_name) or download.download_model(
            model_name, check_size=lambda _: None, on_progress=lambda *_: None
        )

    return find_or_download_model


@pytest.fixture(scope="session")
def load_model():
    """Return a function that loads a model, by default in float32 on `tiny_models.DEVICE`."""

    def load_from_directory(model_directory, precision="float32", device=None):
        default_device = "cpu" if precision == "int8" else tiny_models.DEVICE
        config = ModelConfig(
            name=str(model_directory), device=device or default_device, precision=precision
        )
        return model_loader.load_model(model_directory, hardware.create_load_plan(config))

    return load_from_directory


@pytest.fixture(scope="session")
def create_engine():
    """Return a function that creates an `InferenceEngine` with empty caches for a loaded model."""

    def create_inference_engine(model, preemption_hook=None):
        return InferenceEngine(model, CACHE_BUDGET_BYTES, preemption_hook or NoPreemption())

    return create_inference_engine
