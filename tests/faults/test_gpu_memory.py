"""Recovery from GPU out-of-memory errors, with a mock device and PyTorch's real error type."""

from dataclasses import replace

import pytest
import torch

from penline_models.api import ModelConfig
from penline_models.engine import hardware, model_loader
from penline_models.engine.token_tree import NoPreemption
from penline_models.errors import ModelError
from penline_models.host.model_manager import ModelManager


@pytest.fixture
def model_manager(monkeypatch):
    """A `ModelManager` that detects one CUDA device, but loads every model on the CPU."""
    original_load_model = model_loader.load_model

    def load_model_on_cpu(model_directory, plan):
        return original_load_model(model_directory, replace(plan, device=torch.device("cpu")))

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(hardware, "get_free_bytes", lambda device: 2**34)
    monkeypatch.setattr(torch, "set_num_threads", lambda thread_count: None)
    monkeypatch.setattr(model_loader, "load_model", load_model_on_cpu)
    return ModelManager(NoPreemption(), lambda entry: None)


def wait_for_model(model_manager, model_config):
    entry = model_manager.get_or_load_model(model_config)
    entry.engine_future.result(timeout=60)
    return entry


def test_out_of_memory_shrinks_caches_and_then_falls_back_to_cpu(
    model_manager, get_tiny_model_directory
):
    model_config = ModelConfig(name=str(get_tiny_model_directory()))
    error = torch.OutOfMemoryError("CUDA out of memory")
    entry = wait_for_model(model_manager, model_config)
    assert "smaller caches" in str(model_manager.handle_failure(entry, error))

    entry = wait_for_model(model_manager, model_config)
    assert entry.status.device == "cuda:0"
    assert "moves to the CPU" in str(model_manager.handle_failure(entry, error))

    assert wait_for_model(model_manager, model_config).status.device == "cpu"
    assert len(model_manager.list_statuses()) == 1


def test_out_of_memory_during_load_falls_back_to_cpu_immediately(
    model_manager, get_tiny_model_directory, monkeypatch
):
    original_load_model = model_loader.load_model

    def load_model_unless_cuda(model_directory, plan):
        if plan.device.type == "cuda":
            raise torch.OutOfMemoryError("CUDA out of memory")
        return original_load_model(model_directory, plan)

    monkeypatch.setattr(model_loader, "load_model", load_model_unless_cuda)
    model_config = ModelConfig(name=str(get_tiny_model_directory()))
    with pytest.raises(ModelError, match="moves to the CPU"):
        wait_for_model(model_manager, model_config)
    assert wait_for_model(model_manager, model_config).status.device == "cpu"
