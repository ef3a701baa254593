"""Selection of the device, precision and model, and errors for invalid model directories."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from penline_models.api import ModelConfig
from penline_models.engine import hardware, int8
from penline_models.errors import ErrorCode, ModelError

GIB = 2**30


@pytest.fixture
def mock_hardware(monkeypatch):
    def patch_hardware(
        gpu_count=0, free_bytes=0, compute_capability=(8, 0), has_mps=False, has_int8=True
    ):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: compute_capability)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)
        monkeypatch.setattr(hardware, "get_free_bytes", lambda _: free_bytes)
        monkeypatch.setattr(int8, "is_int8_available", lambda: has_int8)

    return patch_hardware


@pytest.mark.parametrize(
    ("hardware_options", "expected_plan"),
    [
        ({"free_bytes": 64 * GIB}, "SmolLM2-360M cpu int8"),
        ({"has_int8": False}, "SmolLM2-360M cpu float32"),
        ({"gpu_count": 2, "free_bytes": 20 * GIB}, "SmolLM2-1.7B cuda:0 bfloat16"),
        (
            {"gpu_count": 1, "free_bytes": 3 * GIB, "compute_capability": (7, 5)},
            "SmolLM2-360M cuda:0 float16",
        ),
        ({"has_mps": True, "free_bytes": 12 * GIB}, "SmolLM2-1.7B mps bfloat16"),
    ],
)
def test_default_load_plan_depends_on_hardware(mock_hardware, hardware_options, expected_plan):
    mock_hardware(**hardware_options)
    plan = hardware.create_load_plan(ModelConfig())
    assert f"{plan.model_name} {plan.device} {plan.precision}" == f"HuggingFaceTB/{expected_plan}"


@pytest.mark.parametrize(
    ("config_values", "expected_code", "expected_message"),
    [
        ({"device": "cuda:1"}, ErrorCode.DEVICE_UNAVAILABLE, "one of: cuda:0, cpu"),
        ({"device": "mps"}, ErrorCode.DEVICE_UNAVAILABLE, "no device mps"),
        ({"precision": "int8"}, ErrorCode.PRECISION_UNSUPPORTED, "Set `precision` to auto"),
    ],
)
def test_unsupported_config_error_names_valid_values(
    mock_hardware, config_values, expected_code, expected_message
):
    mock_hardware(gpu_count=1)
    with pytest.raises(ModelError, match=expected_message) as exception_info:
        hardware.create_load_plan(ModelConfig(**config_values))
    assert exception_info.value.code == expected_code


def test_thread_count_is_capped_unless_configured():
    assert 1 <= hardware.get_thread_count(ModelConfig()) <= 4
    assert hardware.get_thread_count(ModelConfig(threads=12)) == 12


def update_config(model_directory, **overrides):
    config_file = model_directory / "config.json"
    config = json.loads(config_file.read_bytes())
    config_file.write_text(json.dumps(config | overrides))


def delete_norm_weight(model_directory):
    weight_file = model_directory / "model.safetensors"
    weights = {key: tensor.clone() for key, tensor in load_file(weight_file).items()}
    del weights["model.norm.weight"]
    save_file(weights, weight_file)


def delete_tokenizer_files(model_directory):
    for tokenizer_file in list(model_directory.glob("tokenizer*")):
        tokenizer_file.unlink()


def require_remote_code(model_directory):
    (model_directory / "custom.py").write_text("raise SystemExit('remote code was executed')")
    auto_map = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    update_config(model_directory, model_type="custom", auto_map=auto_map)


FAULTS = {
    "invalid config": (
        lambda directory: (directory / "config.json").write_text("{"),
        "config.json is corrupt",
    ),
    "missing weight file": (
        lambda directory: (directory / "model.safetensors").unlink(),
        "model.safetensors",
    ),
    "truncated weight file": (
        lambda directory: (directory / "model.safetensors").write_bytes(b"\0" * 9),
        "corrupt",
    ),
    "missing tensor": (delete_norm_weight, "lack model.norm.weight"),
    "shape mismatch": (
        lambda directory: update_config(directory, intermediate_size=96),
        "cannot load",
    ),
    "missing tokenizer": (delete_tokenizer_files, "tokenizer"),
    "invalid tokenizer": (
        lambda directory: (directory / "tokenizer.json").write_text("{}"),
        "cannot load",
    ),
    "non-causal model": (
        lambda directory: update_config(directory, model_type="vit"),
        "causal language model",
    ),
    "remote code": (require_remote_code, "custom code"),
}


@pytest.mark.parametrize("fault_name", FAULTS)
def test_invalid_model_directory_raises_single_line_error(
    fault_name, get_tiny_model_directory, tmp_path, load_model
):
    inject_fault, expected_message = FAULTS[fault_name]
    model_directory = shutil.copytree(get_tiny_model_directory(), tmp_path / "copy")
    inject_fault(model_directory)
    with pytest.raises(ModelError, match=expected_message) as exception_info:
        load_model(model_directory)
    error = exception_info.value
    assert error.code == ErrorCode.MODEL_INVALID
    assert "another `model`" in str(error)
    assert "\n" not in str(error)
