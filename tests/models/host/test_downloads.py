"""Downloads, offline operation and load errors, with a real host and a mock hub."""

import contextlib
import os
import shutil
from pathlib import Path

import pytest

from penline_models.errors import ErrorCode, ModelError
from penline_models.host.client import HostClient
from tests.models.host.host_helpers import (
    create_continue_request,
    create_model_config,
    get_host_report,
    request_token_ids,
    run_coroutine,
    stop_host,
    use_isolated_home,
)
from tests.models.host.mock_hub import MockHub

OVERSIZED_WEIGHTS_BYTES = 2 * 10**12


@contextlib.contextmanager
def use_mock_hub(hub, cache_directory, **environment):
    """Use a host that downloads from `hub`, and inherits no Hugging Face variable."""
    inherited_names = [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]
    hub_environment = {
        "HF_HOME": cache_directory,
        "HF_HUB_CACHE": cache_directory / "hub",
        "HF_ENDPOINT": hub.url,
        "HF_HUB_DISABLE_XET": 1,
        "no_proxy": "127.0.0.1",
    }
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name in inherited_names:
            monkeypatch.delenv(name)
        with use_isolated_home(**hub_environment | environment):
            yield


@pytest.fixture(scope="module")
def shared_hub(tmp_path_factory):
    with MockHub() as hub, use_mock_hub(hub, tmp_path_factory.mktemp("hub")):
        yield hub
        hub.shutdown()


@pytest.fixture
def hub(shared_hub):
    shared_hub.is_reachable = True
    shared_hub.request_log.clear()
    return shared_hub


@pytest.fixture
def get_load_error_message(hub, get_tiny_model_directory):
    """Return a function that requests `model_name`, and returns the message of its load error.

    It asserts that the error is reported once, on one line, and that another model stays loaded.
    """
    valid_model_name = str(get_tiny_model_directory())

    def get_load_error_message(model_name):
        assert request_token_ids(create_continue_request(valid_model_name))
        host_pid = get_host_report().pid
        statuses = []
        with pytest.raises(ModelError) as error_info:
            request_token_ids(create_continue_request(model_name), statuses.append)
        message = str(error_info.value)
        assert [status.message for status in statuses if status.state == "error"] == [message]
        assert "\n" not in message
        report = get_host_report()
        assert report.pid == host_pid
        ready_models = [status.model for status in report.models if status.state == "ready"]
        assert valid_model_name in ready_models
        return message

    return get_load_error_message


def inspect_model(model_name):
    return run_coroutine(HostClient().inspect_model(create_model_config(model_name)))


def override_model_config(request, **updated_fields):
    return request.model_copy(update={"model": request.model.model_copy(update=updated_fields)})


def test_download_reports_progress_and_model_then_loads_offline(hub, get_tiny_model_directory):
    model_name = "tests/large"
    hub.publish_model(model_name, get_tiny_model_directory(vocab_size=100_000))
    hub.files_by_model[model_name] |= {"pytorch_model.bin": b"duplicate", "train.py": b"code"}
    assert not inspect_model(model_name).is_downloaded
    assert hub.request_log == []

    statuses = []
    token_ids = request_token_ids(create_continue_request(model_name), statuses.append)
    fractions = [status.progress for status in statuses if status.state == "downloading"]
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, 1)
    assert any(0 < fraction < 1 for fraction in fractions)
    assert [status.state for status in statuses[-2:]] == ["loading", "ready"]
    assert not any(request.endswith((".bin", ".py")) for request in hub.request_log)

    stop_host()
    hub.is_reachable = False
    hub.request_log.clear()
    assert request_token_ids(create_continue_request(model_name)) == token_ids
    assert inspect_model(model_name).is_downloaded
    assert hub.request_log == []


@pytest.mark.parametrize("model_name", ["tests/missing", "./relative/directory", "not a name"])
def test_unknown_model_error_names_the_model(model_name, get_load_error_message):
    assert f"no model named {model_name}" in get_load_error_message(model_name)


def test_failed_download_is_not_retried_immediately(hub, get_load_error_message):
    get_load_error_message("tests/absent")
    hub.request_log.clear()
    get_load_error_message("tests/absent")
    assert hub.request_log == []


def test_network_error_is_reported_without_retries(hub, get_load_error_message):
    hub.is_reachable = False
    assert "Check the network" in get_load_error_message("tests/unreachable")
    assert len(hub.request_log) == 1, "retries would delay the error message"


@pytest.mark.parametrize(
    ("variable", "value"), [("HF_HUB_ETAG_TIMEOUT", 1_500_000_000), ("HF_HUB_OFFLINE", 1)]
)
def test_error_names_the_variable_that_prevents_a_download(
    hub, get_tiny_model_directory, tmp_path, variable, value
):
    hub.publish_model("tests/blocked", get_tiny_model_directory())
    with use_mock_hub(hub, tmp_path, **{variable: value}), pytest.raises(ModelError) as error_info:
        request_token_ids(create_continue_request("tests/blocked"))
    assert f"{variable}={value}" in str(error_info.value)
    assert "Check the network" not in str(error_info.value)


def test_unsupported_weight_format_is_rejected(hub, get_load_error_message):
    hub.files_by_model["tests/gguf"] = {"model.gguf": b"weights"}
    assert "no weights in transformers' format" in get_load_error_message("tests/gguf")


def test_model_that_exceeds_memory_is_not_downloaded(
    hub, get_load_error_message, get_tiny_model_directory
):
    hub.publish_model("tests/huge", get_tiny_model_directory())
    hub.content_length_overrides["tests/huge", "model.safetensors"] = OVERSIZED_WEIGHTS_BYTES
    assert "GB of memory" in get_load_error_message("tests/huge")
    assert not any(request.startswith("GET /tests/huge/") for request in hub.request_log)


@pytest.mark.skipif(os.name == "nt", reason="os.truncate creates no sparse file on Windows")
def test_local_model_that_exceeds_memory_is_rejected(
    get_load_error_message, get_tiny_model_directory, tmp_path
):
    model_directory = shutil.copytree(get_tiny_model_directory(), tmp_path / "huge")
    os.truncate(model_directory / "model.safetensors", OVERSIZED_WEIGHTS_BYTES)
    try:
        assert "set `model` to a smaller one" in get_load_error_message(model_directory)
    finally:
        shutil.rmtree(model_directory)


def test_missing_or_corrupt_config_is_reported(get_load_error_message, tmp_path):
    assert "it has no config.json" in get_load_error_message(tmp_path / "missing")
    (tmp_path / "config.json").write_text("[1, 2]")
    assert "config.json is corrupt" in get_load_error_message(tmp_path)


def test_overlong_model_path_does_not_close_the_connection(hub, tmp_path):
    async def inspect_invalid_model_and_get_report():
        client = HostClient()
        with pytest.raises(ModelError, match="`model`"):
            await client.inspect_model(create_model_config(tmp_path / ("x" * 300)))
        return await client.get_report()

    assert run_coroutine(inspect_invalid_model_and_get_report())


def test_truncated_download_is_reported_and_completes_on_retry(
    hub, get_load_error_message, get_tiny_model_directory
):
    model_name = "tests/truncated"
    hub.publish_model(model_name, get_tiny_model_directory())
    hub.truncates_weights = True
    assert "could not be downloaded" in get_load_error_message(model_name)
    hub.truncates_weights = False
    stop_host()
    token_ids = request_token_ids(create_continue_request(model_name))
    assert token_ids == request_token_ids(create_continue_request(get_tiny_model_directory()))


@pytest.mark.parametrize("file_name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_corrupt_cached_file_is_downloaded_again(hub, get_tiny_model_directory, file_name):
    repository_name = f"corrupt-{Path(file_name).stem}"
    model_name = f"tests/{repository_name}"
    hub.publish_model(model_name, get_tiny_model_directory())
    request = create_continue_request(model_name)
    expected_token_ids = request_token_ids(request)

    cache_directory = Path(os.environ["HF_HUB_CACHE"])
    (cached_path,) = cache_directory.glob(f"*{repository_name}/snapshots/*/{file_name}")
    cached_path.write_bytes(cached_path.read_bytes()[:100])
    assert inspect_model(model_name).corrupt_files == [file_name]

    # A different precision makes the host load the files again.
    token_ids = request_token_ids(override_model_config(request, precision="bfloat16"))
    assert token_ids[0] == expected_token_ids[0]
    assert not inspect_model(model_name).corrupt_files


def test_may_download_false_prevents_hub_requests(hub, get_tiny_model_directory):
    hub.publish_model("tests/unapproved", get_tiny_model_directory())
    request = create_continue_request("tests/unapproved")
    with pytest.raises(ModelError, match="penline demo") as error_info:
        request_token_ids(override_model_config(request, may_download=False))
    assert error_info.value.code == ErrorCode.MODEL_NOT_DOWNLOADED
    assert hub.request_log == []
