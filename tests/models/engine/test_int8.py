"""The accuracy of int8 quantization, and the on-disk cache of quantized weights."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.torch import save_file

from penline_models.engine import int8, quantized_cache, transformers_loader, weight_fusion
from tests.models import tiny_models
from tests.models.engine_helpers import compute_distributions, compute_mean_kl

pytestmark = pytest.mark.skipif(
    not int8.is_int8_available(), reason="int8 requires an x86 CPU with AVX2"
)

HELD_OUT_TEXT = Path(__file__).with_name("held_out.txt").read_text(encoding="utf-8")
CACHE_LAYOUTS_FILE = Path(__file__).with_name("quantized_cache_layouts.json")
TOKEN_IDS = list(range(1, 40))
MAX_KL_DIVERGENCE = 0.02
SUBPROCESS_SCRIPT = """
import pathlib, sys, numpy
from penline_models.api import ModelConfig
from penline_models.engine import hardware, model_loader
from penline_models.engine.token_tree import NoPreemption, TokenTree

model_directory, output_file, *token_ids = sys.argv[1:]
plan = hardware.create_load_plan(ModelConfig(name=model_directory, device="cpu"))
model = model_loader.load_model(pathlib.Path(model_directory), plan)
tree = TokenTree(model.runner, 512, NoPreemption())
nodes = tree.root.get_path_nodes(map(int, token_ids))
tree.expand_nodes(nodes)
numpy.save(output_file, [node.get_probabilities() for node in nodes])
assert model.precision == "int8" and "transformers" not in sys.modules
"""


def compute_distributions_in_subprocess(
    model_directory, token_ids, output_directory, **environment
):
    """Load the model in a new process, which must select int8 and not import transformers."""
    output_file = output_directory / "distributions.npy"
    arguments = [model_directory, output_file, *map(str, token_ids)]
    command = [sys.executable, "-c", SUBPROCESS_SCRIPT, *arguments]
    subprocess.run(command, env=os.environ | environment, check=True, timeout=200)
    return np.load(output_file)


@pytest.fixture
def home_directory(tmp_path, monkeypatch):
    directory = tmp_path / "home"
    monkeypatch.setenv("PENLINE_HOME", str(directory))
    return directory


@pytest.fixture
def quantize_spy(monkeypatch):
    spy = Mock(wraps=weight_fusion.quantize_model)
    monkeypatch.setattr(weight_fusion, "quantize_model", spy)
    return spy


def test_real_model_approximates_float32_with_and_without_vnni(
    real_model_name, get_hub_model_directory, load_model, tmp_path
):
    model_directory = get_hub_model_directory(real_model_name)
    float32_model = load_model(model_directory)
    token_ids = float32_model.vocabulary.encode_text(HELD_OUT_TEXT)
    expected = compute_distributions(float32_model, token_ids)
    native_distributions = compute_distributions(load_model(model_directory, "int8"), token_ids)
    avx2_distributions = compute_distributions_in_subprocess(
        model_directory, token_ids, tmp_path, FBGEMM_ENABLE_INSTRUCTIONS="AVX2"
    )
    assert 0 < compute_mean_kl(expected, native_distributions) <= MAX_KL_DIVERGENCE
    assert 0 < compute_mean_kl(expected, avx2_distributions) <= MAX_KL_DIVERGENCE


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3", "gpt2", "gemma", "hybrid"])
def test_tiny_model_approximates_float32(architecture, get_tiny_model_directory, load_model):
    model_directory = get_tiny_model_directory(architecture)
    float32_model = load_model(model_directory, "float32")
    int8_model = load_model(model_directory, "int8")
    assert int8_model.precision == "int8"
    expected = compute_distributions(float32_model, TOKEN_IDS)
    actual = compute_distributions(int8_model, TOKEN_IDS)
    assert 0 < compute_mean_kl(expected, actual) <= MAX_KL_DIVERGENCE


def test_inaccurate_quantization_falls_back_to_float32(
    get_tiny_model_directory, load_model, monkeypatch
):
    monkeypatch.setattr(transformers_loader, "_MAX_INT8_KL_DIVERGENCE", 1e-9)
    model_directory = get_tiny_model_directory("gpt2")
    fallback_model = load_model(model_directory, "int8")
    assert fallback_model.precision == "float32"
    expected = compute_distributions(load_model(model_directory, "float32"), TOKEN_IDS)
    assert np.array_equal(compute_distributions(fallback_model, TOKEN_IDS), expected)


def test_cached_weights_load_without_transformers(
    get_tiny_model_directory, load_model, home_directory, tmp_path
):
    model_directory = get_tiny_model_directory("qwen3")
    expected = compute_distributions(load_model(model_directory, "int8"), TOKEN_IDS)
    actual = compute_distributions_in_subprocess(model_directory, TOKEN_IDS, tmp_path)
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_standard_llama_is_quantized_without_transformers(
    get_tiny_model_directory, load_model, home_directory, tmp_path
):
    model_directory = get_tiny_model_directory()
    actual = compute_distributions_in_subprocess(model_directory, TOKEN_IDS, tmp_path)
    expected = compute_distributions(load_model(model_directory), TOKEN_IDS)
    assert compute_mean_kl(expected, actual) <= MAX_KL_DIVERGENCE


def read_cache_entry(entry_file):
    """Return in-memory copies of the tensors and the metadata of `entry_file`."""
    with safe_open(entry_file, "pt") as entry:
        tensors = {key: entry.get_tensor(key).clone() for key in entry.keys()}  # noqa: SIM118
        return tensors, entry.metadata()


def delete_last_tensor(entry_file):
    tensors, metadata = read_cache_entry(entry_file)
    tensors.popitem()
    save_file(tensors, entry_file, metadata)


def delete_metadata(entry_file):
    tensors, _ = read_cache_entry(entry_file)
    save_file(tensors, entry_file)


CORRUPTIONS = {
    "empty": lambda file: file.write_bytes(b""),
    "truncated": lambda file: file.write_bytes(file.read_bytes()[:-100]),
    "zeroed last page": lambda file: file.write_bytes(file.read_bytes()[:-4096] + bytes(4096)),
    "missing tensor": delete_last_tensor,
    "missing metadata": delete_metadata,
}


@pytest.mark.parametrize("corruption_name", CORRUPTIONS)
def test_corrupt_cache_entry_is_rebuilt(
    corruption_name, get_tiny_model_directory, load_model, home_directory, quantize_spy
):
    model_directory = get_tiny_model_directory()
    expected = compute_distributions(load_model(model_directory, "int8"), TOKEN_IDS)
    [entry_file] = home_directory.glob("cache/int8/*")
    CORRUPTIONS[corruption_name](entry_file)
    for _ in range(2):
        actual = compute_distributions(load_model(model_directory, "int8"), TOKEN_IDS)
        assert np.array_equal(actual, expected)
    assert quantize_spy.call_count == 2


def test_changed_weights_or_package_version_invalidate_cache_entry(
    tmp_path, load_model, home_directory, quantize_spy, monkeypatch
):
    model_directory = tiny_models.build_tiny_model(tmp_path / "model")
    load_model(model_directory, "int8")
    [entry_file] = home_directory.glob("cache/int8/*")
    entry_file.with_suffix(".1.part").write_bytes(b"temporary file of a killed process")
    tiny_models.build_tiny_model(model_directory, initializer_range=0.1)
    expected = compute_distributions(load_model(model_directory, "float32"), TOKEN_IDS)
    actual = compute_distributions(load_model(model_directory, "int8"), TOKEN_IDS)
    assert compute_mean_kl(expected, actual) <= MAX_KL_DIVERGENCE
    monkeypatch.setattr(quantized_cache, "__version__", "999")
    load_model(model_directory, "int8")
    assert quantize_spy.call_count == 3
    assert list(home_directory.glob("cache/int8/*")) == [entry_file]


@pytest.mark.parametrize(
    "stored_version",
    [None, quantized_cache.FORMAT_VERSION - 1, quantized_cache.FORMAT_VERSION + 1],
    ids=["missing", "older", "newer"],
)
def test_cache_entry_with_different_format_version_is_rebuilt(
    stored_version, get_tiny_model_directory, load_model, home_directory, quantize_spy
):
    model_directory = get_tiny_model_directory()
    load_model(model_directory, "int8")
    [entry_file] = home_directory.glob("cache/int8/*")
    tensors, metadata = read_cache_entry(entry_file)
    del metadata["format_version"]
    if stored_version is not None:
        metadata["format_version"] = str(stored_version)
    save_file(tensors, entry_file, metadata)
    for _ in range(2):
        load_model(model_directory, "int8")
        assert quantize_spy.call_count == 2
    _, rebuilt_metadata = read_cache_entry(entry_file)
    assert rebuilt_metadata["format_version"] == str(quantized_cache.FORMAT_VERSION)


def describe_entry_layout(entry_file):
    """Return the tensor dtypes and shapes of `entry_file`, and its metadata and JSON keys."""
    tensors, metadata = read_cache_entry(entry_file)
    return {
        "tensors": {key: f"{tensor.dtype} {list(tensor.shape)}" for key, tensor in tensors.items()},
        "metadata_keys": sorted(metadata),
        "shape_keys": sorted(json.loads(metadata["shape"])),
        "specials_keys": sorted(json.loads(metadata["specials"])),
    }


def test_cache_entry_layout_matches_format_version(
    get_tiny_model_directory, load_model, home_directory
):
    # Qwen3 with attention biases has every optional tensor: query and key norms, and biases.
    load_model(get_tiny_model_directory("qwen3", num_hidden_layers=1, attention_bias=True), "int8")
    [entry_file] = home_directory.glob("cache/int8/*")
    actual_layout = describe_entry_layout(entry_file)
    layouts_by_version = json.loads(CACHE_LAYOUTS_FILE.read_bytes())
    assert actual_layout == layouts_by_version.get(str(quantized_cache.FORMAT_VERSION)), (
        "A new layout requires a new quantized_cache.FORMAT_VERSION. Add this layout under that "
        f"version to {CACHE_LAYOUTS_FILE.name}, and leave existing versions unchanged: "
        f"{json.dumps(actual_layout, indent=2)}"
    )


def test_unwritable_cache_directory_only_logs_a_warning(
    get_tiny_model_directory, load_model, home_directory, caplog
):
    home_directory.mkdir()
    (home_directory / "cache").write_text("a regular file instead of a directory")
    assert load_model(get_tiny_model_directory(), "int8").precision == "int8"
    assert "Could not write" in caplog.text
