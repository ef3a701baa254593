"""Recovery from crashes, upgrades and resource exhaustion, with real servers and a real host."""

import asyncio
import json
import os
import resource
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import penline_models
from penline_models import paths
from penline_models.errors import ModelError
from penline_models.host.address import HostAddress
from penline_models.host.client import HostClient
from tests.models.host.host_helpers import (
    create_continue_request,
    get_host_report,
    request_token_ids,
    use_isolated_home,
)
from tests.polling import wait_until
from tests.server.session import (
    DOCUMENT_PARAMS,
    INLINE_COMPLETION_METHOD,
    create_completion_params,
    create_position,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="fault injection requires Linux")
requires_root = pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="requires root")

PENLINE_COMMAND = [sys.executable, "-m", "penline"]
PACKAGE_DIRECTORY = Path(penline_models.__file__).parent
DOCUMENT_TEXT = "We settled on"
INVOKED_TRIGGER_KIND = 1
NOBODY_UID = 65534


@pytest.fixture
def home_directory(get_tiny_model_directory):
    with use_isolated_home() as home_directory:
        config_text = f'model = "{get_tiny_model_directory()}"\nprecision = "float32"\n'
        paths.get_config_file().write_text(config_text)
        yield home_directory


@pytest.fixture
def open_session(start_server):
    """Return a function that starts a real language server and opens `DOCUMENT_TEXT` in it."""

    def open_session(**initialize_params):
        session = start_server([*PENLINE_COMMAND, "serve"], **initialize_params)
        session.open_document(DOCUMENT_TEXT)
        return session

    return open_session


def find_host_processes(home_directory):
    return [
        process
        for process in psutil.process_iter(["cmdline", "cwd"])
        if (process.info["cwd"] or "").startswith(str(home_directory))
        and "penline_models.host" in process.info["cmdline"]
    ]


def invoke_completion(session, column=None):
    """Return the ghost text at `column` of line 0, by default at the end of `DOCUMENT_TEXT`."""
    if column is None:
        column = len(DOCUMENT_TEXT)
    return session.get_ghost_text(0, column, INVOKED_TRIGGER_KIND)


def run_penline(*arguments, **run_options):
    command = [*PENLINE_COMMAND, *arguments]
    return subprocess.run(command, capture_output=True, text=True, **run_options)


def test_five_servers_share_one_host_that_survives_a_client_crash(home_directory, open_session):
    session_count = 5
    with ThreadPoolExecutor(session_count) as executor:
        sessions = list(executor.map(lambda _: open_session(), range(session_count)))
        completions = list(executor.map(invoke_completion, sessions))
    assert all(completions)
    wait_until(lambda: len(find_host_processes(home_directory)) == 1)

    # Each `get_host_report` call leaves a connection open, so polling needs a single client.
    client = HostClient()
    with asyncio.Runner() as runner:
        report = runner.run(client.get_report())
        assert report.clients == session_count
        assert len(report.models) == 1
        sessions[0].process.kill()
        wait_until(lambda: runner.run(client.get_report()).clients == session_count - 1)

    sessions[1].change_document({"text": "Then we"})
    assert invoke_completion(sessions[1], column=len("Then we"))
    assert len(find_host_processes(home_directory)) == 1
    assert not any(session.get_notifications("window/showMessage") for session in sessions)


def test_host_crash_during_rewrite_is_reported_and_completion_recovers(
    home_directory, open_session, get_tiny_model_directory
):
    session = open_session(initializationOptions={"rewrite_model": str(get_tiny_model_directory())})
    expected_completion = invoke_completion(session)
    assert expected_completion
    session.change_document({"text": "It are so, and it were so.\n\n" * 2000})
    full_range = {"start": create_position(0, 0), "end": create_position(4000, 0)}
    request_id = session.send_request(
        "penline/rewrite", **DOCUMENT_PARAMS, range=full_range, action="shorten", workDoneToken=1
    )

    def is_rewrite_in_progress():
        # The session reads notifications only while it waits for a response.
        session.call_method("penline/state", **DOCUMENT_PARAMS)
        return len(session.get_notifications("$/progress")) > 5

    wait_until(is_rewrite_in_progress)
    psutil.Process(get_host_report().pid).kill()
    rewrite_result = session.wait_for_response(request_id)["result"]
    assert "the next request starts another" in rewrite_result["refused"]

    session.change_document({"range": full_range, "text": DOCUMENT_TEXT})
    assert invoke_completion(session) == expected_completion
    assert invoke_completion(open_session()) == expected_completion
    assert len(find_host_processes(home_directory)) == 1


def test_upgrade_starts_a_new_host_and_the_old_one_exits_with_its_client(
    home_directory, open_session, tmp_path, monkeypatch
):
    installed_directory = shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "penline_models")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    old_session = open_session()
    assert invoke_completion(old_session)
    (old_host,) = find_host_processes(home_directory)

    with (installed_directory / "logs.py").open("a") as source_file:
        source_file.write("# a later release\n")
    new_session = open_session()
    assert invoke_completion(new_session)
    assert invoke_completion(old_session, column=2)
    (new_host,) = set(find_host_processes(home_directory)) - {old_host}

    # A different precision requires a model load, which the outdated host rejects.
    old_session.send_notification(
        "workspace/didChangeConfiguration", settings={"penline": {"precision": "bfloat16"}}
    )
    assert invoke_completion(old_session, column=2) == ""
    assert invoke_completion(old_session, column=10) == ""
    (notification,) = old_session.get_notifications("window/showMessage")
    assert "upgraded" in notification["message"]

    old_session.process.kill()
    wait_until(lambda: find_host_processes(home_directory) == [new_host])
    run_penline("stop", check=True)
    wait_until(lambda: not find_host_processes(home_directory))


def test_server_and_host_exit_after_the_editor_is_killed(home_directory, open_session):
    with paths.get_config_file().open("a") as config_file:
        config_file.write("idle_minutes = 0.03")
    editor_command = [sys.executable, "-c", "input()"]
    with subprocess.Popen(editor_command, stdin=subprocess.PIPE) as editor_process:
        session = open_session(processId=editor_process.pid)
        assert invoke_completion(session)
        editor_process.kill()
    assert session.process.wait(timeout=60) == 1
    wait_until(lambda: not find_host_processes(home_directory))


def test_out_of_memory_is_reported_and_the_next_request_succeeds(
    home_directory, get_tiny_model_directory
):
    small_model_request = create_continue_request(get_tiny_model_directory())
    # This model's KV cache takes 1 GB.
    large_model_directory = get_tiny_model_directory(num_hidden_layers=48, head_dim=512)
    assert request_token_ids(small_model_request)
    host_process = psutil.Process(get_host_report().pid)
    assert request_token_ids(create_continue_request(large_model_directory))

    _, hard_limit_bytes = resource.getrlimit(resource.RLIMIT_AS)
    soft_limit_bytes = host_process.memory_info().vms + 200 * 2**20
    host_process.rlimit(resource.RLIMIT_AS, (soft_limit_bytes, hard_limit_bytes))
    with pytest.raises(ModelError, match=r"ran out of memory on cpu.*smaller caches"):
        request_token_ids(create_continue_request(large_model_directory, max_tokens=2000))
    assert request_token_ids(small_model_request)
    assert get_host_report().pid == host_process.pid


@requires_root
def test_another_user_cannot_connect_to_the_host(home_directory, get_tiny_model_directory):
    home_directory.chmod(0o755)
    assert request_token_ids(create_continue_request(get_tiny_model_directory()))
    endpoint = HostAddress.from_running_build().endpoint
    assert Path(endpoint).is_socket()
    client_script = f"""
import errno, os, socket
os.setuid({NOBODY_UID})
assert os.listdir({str(home_directory)!r})
error_number = socket.socket(socket.AF_UNIX).connect_ex({endpoint!r})
print(errno.errorcode.get(error_number, "connected"))
"""
    assert subprocess.check_output([sys.executable, "-c", client_script], text=True) == "EACCES\n"


@requires_root
def test_fallback_runtime_directory_prints_no_warning_and_rejects_another_owner(home_directory):
    if Path("/run/user/0").exists():
        pytest.skip("/run/user/0 exists, so the fallback runtime directory is unused")
    ssh_environment = {
        "HOME": home_directory,
        "TMPDIR": home_directory,
        "PATH": os.defpath,
        "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
    }
    assert run_penline("status", env=ssh_environment).stderr == ""
    os.chown(home_directory / "runtime-0", NOBODY_UID, NOBODY_UID)
    (error_line,) = run_penline("status", env=ssh_environment).stderr.splitlines()
    assert "no private directory" in error_line


@requires_root
def test_full_disk_does_not_stop_completion_or_corrupt_a_pack(
    tmp_path, get_tiny_model_directory, open_session
):
    mount_point = tmp_path / "disk"
    mount_point.mkdir()
    mount_command = ["mount", "-t", "tmpfs", "-o", "size=3m", "tmpfs", mount_point]
    if subprocess.run(mount_command).returncode != 0:
        pytest.skip("mounting a tmpfs is not permitted")
    ctrl_pack = PACKAGE_DIRECTORY / "packs" / "ctrl"
    starter_pack = PACKAGE_DIRECTORY / "packs" / "starter"

    def read_pack_details():
        return json.loads(run_penline("packs", "show", "custom", "--json").stdout)

    try:
        with use_isolated_home(PENLINE_HOME=mount_point):
            assert run_penline("packs", "import", ctrl_pack, "--name", "custom").returncode == 0
            expected_details = read_pack_details()
            with pytest.raises(OSError, match="No space"):
                (mount_point / "filler").write_bytes(bytes(4 * 2**20))

            session = open_session(initializationOptions={"model": str(get_tiny_model_directory())})
            params = create_completion_params(0, len(DOCUMENT_TEXT), INVOKED_TRIGGER_KIND)
            assert session.call_method(INLINE_COMPLETION_METHOD, **params)["result"]

            result = run_penline("packs", "import", starter_pack, "--name", "custom", "--replace")
            assert result.returncode == 1
            assert result.stderr.count("\n") == 1
            assert "disk" in result.stderr
            assert read_pack_details() == expected_details
    finally:
        subprocess.run(["umount", "--lazy", mount_point], check=True)
