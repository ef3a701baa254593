import os

import pytest
import torch

from penline_models.training import pseudo_labeling, sample_generation


@pytest.fixture(autouse=True)
def isolate_training_environment(tmp_path, monkeypatch):
    """Use a temporary home and shorter runs, and restore the process's device and thread count."""
    monkeypatch.setenv("PENLINE_HOME", str(tmp_path))
    monkeypatch.setattr(pseudo_labeling, "_MIN_STEP_COUNT", 30)
    monkeypatch.setattr(sample_generation, "_MAX_PROMPT_COUNT", 1)
    thread_count = torch.get_num_threads()
    yield
    os.environ.pop("ACCELERATE_TORCH_DEVICE", None)
    torch.set_num_threads(thread_count)
