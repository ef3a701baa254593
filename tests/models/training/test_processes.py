"""End-to-end tests of `penline train`: recovery from a kill, and distributed training."""

import json
import os
import socket
import subprocess
import sys

import psutil
import pytest

from penline_models import paths
from penline_models.packs import store
from tests.models.training_helpers import PACK_NAME, create_rows


@pytest.fixture
def train_arguments(tmp_path, get_tiny_model_directory):
    """The interpreter arguments that run `penline train` on a partly labelled dataset."""
    dataset_path = tmp_path / "rows.jsonl"
    lines = [json.dumps(row.model_dump()) for row in create_rows(labelled_fraction=0.8)]
    dataset_path.write_text("\n".join(lines))
    model_directory = get_tiny_model_directory()
    return ["-m", "penline", "train", PACK_NAME, dataset_path, "--model", model_directory]


def test_killing_cli_stops_subprocess_and_rerun_resumes(train_arguments):
    command = [sys.executable, *train_arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as cli_process:
        assert any("Training the probe" in line for line in cli_process.stderr)
        child_processes = psutil.Process(cli_process.pid).children()
        cli_process.kill()
    _, remaining_processes = psutil.wait_procs(child_processes, timeout=60)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in remaining_processes)
    checkpoint_directory = paths.get_training_directory(PACK_NAME)
    assert list(checkpoint_directory.glob("*/training-the-classifier.safetensors"))

    rerun_result = subprocess.run(command, capture_output=True, text=True, check=True)

    assert "Resuming" in rerun_result.stderr
    assert store.open_pack(PACK_NAME).manifest.summary == "codes: farm, sea"


def test_distributed_training_writes_one_pack(train_arguments):
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        free_port = server_socket.getsockname()[1]
    # accelerate's multi-CPU launcher requires MPI, but the `--multi_gpu` launcher does not.
    launcher_arguments = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    launcher_arguments += ["--main_process_ip=127.0.0.1", f"--main_process_port={free_port}"]
    command = [sys.executable, *launcher_arguments, *train_arguments, "--device", "cpu"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}

    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)

    assert result.returncode == 0, result.stderr
    assert result.stdout.count(f"Trained `{PACK_NAME}`") == 1
    assert "on 2 processes" in result.stdout
    assert store.open_pack(PACK_NAME).manifest.summary == "codes: farm, sea"
