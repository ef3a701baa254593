"""The language server and the CLI, with a real llama-server on loopback as the back end."""

import json
import os
import shutil
import socket
import subprocess
import sys
import urllib.error
import urllib.request

import pytest

from penline_models import paths
from tests.models.host.host_helpers import get_host_report, use_isolated_home
from tests.models.remote.gguf_export import write_gguf
from tests.polling import wait_until
from tests.server.conftest import start_server  # noqa: F401
from tests.server.session import DOCUMENT_PARAMS, TRIGGER_INVOKED, create_position

# ruff: noqa: F811

API_KEY = "a-test-key"
PENLINE_COMMAND = [sys.executable, "-m", "penline"]


def fetch_json(url):
    """Return the parsed response, or `None` if the request fails."""
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {API_KEY}"})
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(request) as response:
            return json.load(response)
    except urllib.error.URLError:
        return None


def is_server_processing(server_url):
    return fetch_json(f"{server_url}/slots")[0]["is_processing"]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def run_cli(*arguments, stdin_text="", **environment):
    return subprocess.run(
        [*PENLINE_COMMAND, *arguments],
        input=stdin_text,
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )


@pytest.fixture(scope="module")
def server_url(get_hub_model_directory, real_model_name, report_missing_program, tmp_path_factory):
    """The URL of a running llama-server, which the configuration file also names."""
    if not shutil.which("llama-server"):
        report_missing_program("llama-server is not on PATH")
    gguf_path = tmp_path_factory.mktemp("gguf") / "small.gguf"
    write_gguf(get_hub_model_directory(real_model_name), gguf_path)
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    options = f"--host 127.0.0.1 --port {port} -c 4096 -np 1 --api-key {API_KEY} --alias small"
    command = ["llama-server", "-m", gguf_path, *options.split()]
    with (
        subprocess.Popen(command, stderr=subprocess.DEVNULL) as server_process,
        use_isolated_home(PENLINE_API_KEY=API_KEY),
    ):
        try:
            wait_until(lambda: fetch_json(f"{url}/health"))
            paths.get_config_file().write_text(f'server_url = "{url}"\nserver_timeout = 120')
            yield url
            assert get_host_report() is None, "the local host started although server_url is set"
        finally:
            server_process.kill()
            gguf_path.unlink()


def test_language_server_completes_and_rewrites_text(server_url, start_server):
    session = start_server([*PENLINE_COMMAND, "serve"])
    line = "If you have any questions, please do not hes"
    session.open_document(f"{line}\n\nYesterday she go to the market with `bag_2`.")
    assert session.get_ghost_text(0, len(line)).startswith("itate")
    assert len(session.get_ghost_text(0, len(line), TRIGGER_INVOKED).split()) > 2
    assert session.get_notifications("penline/status")[-1]["model"] == "small"

    position = create_position(2, 0)
    params = {**DOCUMENT_PARAMS, "range": {"start": position, "end": position}, "action": "fix"}
    proposal = session.call_method("penline/rewrite", **params)["result"]
    assert ["added", "went"] in proposal["segments"]


def test_style_changes_generated_text(server_url):
    arguments = ("generate", "--decoding", "greedy", "--max-tokens", "12")
    baseline_result = run_cli(*arguments, stdin_text="The meeting was")
    styled_result = run_cli(*arguments, "--style", "casual", stdin_text="The meeting was")
    for result in (baseline_result, styled_result):
        assert result.returncode == 0, result.stderr
        assert result.stdout.strip()
    assert styled_result.stdout.strip() != baseline_result.stdout.strip()


def test_client_disconnect_cancels_streaming_generation(server_url):
    command = [*PENLINE_COMMAND, "generate", "--max-tokens", "3500", "--decoding", "greedy"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b"1, 2, 3, 4,")
        process.stdin.close()
        assert process.stdout.read(4) == b" 5, "
        assert is_server_processing(server_url)
        process.kill()
    wait_until(lambda: not is_server_processing(server_url))


def test_doctor_reports_invalid_api_key_without_printing_it(server_url):
    assert "ok   server    small at 127.0.0.1" in run_cli("doctor", PATH="").stdout
    result = run_cli("doctor", PENLINE_API_KEY="wrong-key", PATH="")
    assert result.returncode == 1
    assert "Set PENLINE_API_KEY" in result.stdout
    assert "wrong-key" not in result.stdout + result.stderr
