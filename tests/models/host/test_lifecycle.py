"""Startup, crash recovery and shutdown of real host processes."""

import asyncio
import os
import socket
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from penline_models import paths
from penline_models.errors import ErrorCode, ModelError
from penline_models.host import build_id
from penline_models.host.address import HostAddress
from penline_models.host.client import HostClient
from tests.models.host.host_helpers import (
    TIMEOUT_SECONDS,
    collect_token_ids,
    create_continue_request,
    get_host_report,
    request_token_ids,
    run_coroutine,
    stop_host,
    use_isolated_home,
)
from tests.polling import wait_until

unix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows uses a named pipe")

IDLE_CLIENT_SCRIPT = """
import asyncio, sys
from penline_models.api import ContinueRequest
from penline_models.host.client import HostClient

async def main():
    state_queue = asyncio.Queue()
    client = HostClient(lambda status: state_queue.put_nowait(status.state))
    request = ContinueRequest.model_validate_json(sys.argv[1])
    assert [chunk async for chunk in client.stream_output(request)]
    while await state_queue.get() != "unloaded":
        pass
    idle_report = await client.get_report()
    assert idle_report.models == []
    assert [chunk async for chunk in client.stream_output(request)]
    assert (await client.get_report()).pid == idle_report.pid
    print(idle_report.pid)

asyncio.run(main())
"""


@pytest.fixture
def home_directory():
    with use_isolated_home() as home_directory:
        yield home_directory


@pytest.fixture
def continue_request(get_tiny_model_directory):
    return create_continue_request(get_tiny_model_directory())


def test_concurrent_clients_start_one_host(home_directory, continue_request):
    async def send_request_and_get_pid(client):
        # `get_report` runs first and starts no host. The request must still start one.
        pending_token_ids = collect_token_ids(client.stream_output(continue_request))
        _, token_ids = await asyncio.gather(client.get_report(), pending_token_ids)
        assert token_ids
        return (await client.get_report()).pid

    async def run_concurrent_clients():
        return await asyncio.gather(*(send_request_and_get_pid(HostClient()) for _ in range(3)))

    assert get_host_report() is None
    (host_pid,) = set(run_coroutine(run_concurrent_clients()))
    assert stop_host()
    wait_until(lambda: not psutil.pid_exists(host_pid))
    assert not stop_host()


@unix_only
def test_request_to_a_terminating_host_is_retried(home_directory, continue_request):
    async def send_request_to_closing_socket():
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(HostAddress.from_running_build().endpoint)
            listener.listen()
            stream = HostClient().stream_output(continue_request)
            request_task = asyncio.create_task(collect_token_ids(stream))
            await asyncio.sleep(0)  # The task connects before `listener` closes.
        return await request_task

    token_ids = run_coroutine(send_request_to_closing_socket())
    assert token_ids
    assert token_ids == request_token_ids(continue_request)


def test_killed_host_is_restarted_despite_a_stale_socket(
    home_directory, continue_request, get_tiny_model_directory
):
    long_request = create_continue_request(get_tiny_model_directory(), "One", max_tokens=1500)

    async def kill_host_during_request():
        client = HostClient()
        expected_token_ids = await collect_token_ids(client.stream_output(continue_request))
        host_pid = (await client.get_report()).pid
        stream = client.stream_output(long_request)
        await anext(stream)
        psutil.Process(host_pid).kill()
        with pytest.raises(ModelError, match="the next request starts another") as error_info:
            await collect_token_ids(stream)
        assert error_info.value.code == ErrorCode.HOST_STOPPED
        if sys.platform != "win32":
            assert Path(HostAddress.from_running_build().endpoint).exists()
        assert await collect_token_ids(client.stream_output(continue_request)) == expected_token_ids
        assert (await client.get_report()).pid != host_pid

    run_coroutine(kill_host_during_request())


def test_idle_host_unloads_models_and_exits_after_the_last_client(home_directory, continue_request):
    paths.get_config_file().write_text("idle_minutes = 0.01")
    command = [sys.executable, "-c", IDLE_CLIENT_SCRIPT, continue_request.model_dump_json()]
    assert int(subprocess.check_output(command, timeout=TIMEOUT_SECONDS))
    address = HostAddress.from_running_build()
    with address.create_process_lock().acquire(timeout=60):
        if sys.platform != "win32":
            assert not Path(address.endpoint).exists()


@unix_only
def test_socket_directory_is_accessible_only_to_its_owner(home_directory):
    (home_directory / "run").mkdir(mode=0o755)
    socket_directory = Path(HostAddress.from_running_build().endpoint).parent
    assert stat.S_IMODE(socket_directory.stat().st_mode) == 0o700


@unix_only
def test_socket_directory_of_another_user_is_rejected(home_directory, monkeypatch):
    other_uid = os.getuid() + 1
    with monkeypatch.context() as patch, pytest.raises(ModelError, match="another user"):
        patch.setattr(os, "getuid", lambda: other_uid)
        HostAddress.from_running_build()


@unix_only
def test_overlong_socket_path_falls_back_to_a_private_temporary_directory(
    home_directory, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setenv("PENLINE_HOME", str(home_directory / ("deep" * 30)))
        address = HostAddress.from_running_build()
    directory_mode = stat.S_IMODE(address.directory.stat().st_mode)
    address.directory.rmdir()
    assert len(address.endpoint) <= 100
    assert directory_mode == 0o700


def test_different_builds_use_different_endpoints(home_directory, monkeypatch):
    original_endpoint = HostAddress.from_running_build().endpoint
    monkeypatch.setattr(build_id, "RUNNING_BUILD_ID", "999")
    assert HostAddress.from_running_build().endpoint != original_endpoint


def test_host_startup_failure_is_reported(home_directory, continue_request, monkeypatch):
    log_directory = home_directory / "logs"
    log_directory.write_text("a regular file instead of a directory")
    with pytest.raises(ModelError, match=r"Cannot write .*host\.log"):
        request_token_ids(continue_request)
    log_directory.unlink()

    (home_directory / "filelock.py").write_text("raise ImportError('a broken installation')")
    monkeypatch.setenv("PYTHONPATH", str(home_directory))
    with pytest.raises(ModelError, match="did not start") as error_info:
        request_token_ids(continue_request)
    assert error_info.value.code == ErrorCode.HOST_START_FAILED
    assert "a broken installation" in (log_directory / "host.log").read_text()
