"""Concurrent clients and jobs on one real host process."""

import asyncio
import contextlib
import json
import subprocess
import sys
from multiprocessing.connection import Client

import pytest

from penline_models.api import CursorContext, PrepareRequest, RankRequest, SuggestRequest
from penline_models.errors import ErrorCode, ModelError
from penline_models.host.address import HostAddress
from penline_models.host.client import HostClient
from penline_models.host.messages import Call
from tests.models import engine_helpers
from tests.models.host.host_helpers import (
    collect_token_ids,
    create_continue_request,
    create_model_config,
    get_host_report,
    request_token_ids,
    run_coroutine,
    use_isolated_home,
)
from tests.polling import wait_until

LONG_JOB_TOKENS = 1500


@pytest.fixture(scope="module")
def home_directory(pytestconfig):
    """A `PENLINE_HOME` in which `instrumented_host` is running."""
    with use_isolated_home() as home_directory:
        (home_directory / "events.jsonl").touch()
        command = [sys.executable, "-m", "tests.models.host.instrumented_host"]
        with (home_directory / "host.log").open("w") as log_file:
            host_process = subprocess.Popen(
                command, cwd=pytestconfig.rootpath, stdout=log_file, stderr=log_file
            )
        try:
            wait_until(get_host_report)
            yield home_directory
        finally:
            host_process.kill()
            host_process.wait()


@pytest.fixture
def read_event_values(home_directory):
    """Return a function that lists the values of `key` in the events logged during this test."""
    event_log_path = home_directory / "events.jsonl"
    start_offset = event_log_path.stat().st_size

    def read_event_values(key):
        complete_lines = event_log_path.read_bytes()[start_offset:].split(b"\n")[:-1]
        return [event[key] for event in map(json.loads, complete_lines) if key in event]

    return read_event_values


def open_raw_connection():
    address = HostAddress.from_running_build()
    return Client(address.endpoint, authkey=address.load_auth_key())


def test_concurrent_clients_share_one_loaded_model(
    read_event_values, get_tiny_model_directory, load_model, create_engine
):
    model_directory = get_tiny_model_directory(infill=True)
    prompts = ["We settled", "The first problem", "Thanks to"]
    max_tokens = 8

    async def send_concurrent_requests():
        requests = [
            create_continue_request(model_directory, prompt, max_tokens) for prompt in prompts
        ]
        streams = [HostClient().stream_output(request) for request in requests]
        return await asyncio.gather(*map(collect_token_ids, streams))

    reference_engine = create_engine(load_model(model_directory))
    expected_token_ids = [
        engine_helpers.generate_token_ids(reference_engine, prompt, max_tokens, method="greedy")
        for prompt in prompts
    ]
    assert run_coroutine(send_concurrent_requests()) == expected_token_ids
    assert read_event_values("model_loaded") == [True]
    assert get_host_report().clients >= len(prompts)


def test_closing_a_stream_cancels_its_job(read_event_values, get_tiny_model_directory):
    long_request = create_continue_request(get_tiny_model_directory(), "One", LONG_JOB_TOKENS)
    short_request = create_continue_request(get_tiny_model_directory())

    async def close_stream_and_send_request():
        client = HostClient()
        async with contextlib.aclosing(client.stream_output(long_request)) as stream:
            await anext(stream)
        # Both jobs have the same priority, so the second starts only after the first has ended.
        return await collect_token_ids(client.stream_output(short_request))

    assert run_coroutine(close_stream_and_send_request())
    assert sum(read_event_values("token_count")) < LONG_JOB_TOKENS / 2


def test_disconnecting_cancels_the_clients_jobs(read_event_values, get_tiny_model_directory):
    long_request = create_continue_request(get_tiny_model_directory(), "Two", LONG_JOB_TOKENS)
    with open_raw_connection() as connection:
        connection.send_bytes(Call(id=1, body=long_request).model_dump_json().encode())
        while not json.loads(connection.recv_bytes()).get("chunks"):
            pass
    assert request_token_ids(create_continue_request(get_tiny_model_directory()))
    assert sum(read_event_values("token_count")) < LONG_JOB_TOKENS / 2


def test_typing_requests_preempt_a_batch_job_without_changing_its_output(
    home_directory, get_tiny_model_directory, load_model, create_engine
):
    model_directory = get_tiny_model_directory()
    model_config = create_model_config(model_directory)
    max_tokens = 200
    context = CursorContext(before="Nobody had expec")
    batch_request = create_continue_request(model_directory, "Three", max_tokens)
    suggest_request = SuggestRequest(model=model_config, context=context)
    rank_request = RankRequest(model=model_config, context=context, candidates=["ted", "ts"])

    async def preempt_batch_job():
        client = HostClient()
        batch_stream = client.stream_output(batch_request)
        first_chunk = await anext(batch_stream)
        batch_task = asyncio.create_task(collect_token_ids(batch_stream))
        await collect_token_ids(client.stream_output(suggest_request))
        assert {chunk.text async for chunk in client.stream_output(rank_request)} == {"ted", "ts"}
        assert not batch_task.done()
        return first_chunk.token_ids + await batch_task

    reference_engine = create_engine(load_model(model_directory))
    expected_token_ids = engine_helpers.generate_token_ids(
        reference_engine, "Three", max_tokens, method="greedy"
    )
    assert len(expected_token_ids) == max_tokens
    assert run_coroutine(preempt_batch_job()) == expected_token_ids


@pytest.mark.parametrize(("mode", "expected"), [("auto", False), ("always", True)])
def test_look_ahead_on_battery_requires_mode_always(
    mode, expected, read_event_values, get_tiny_model_directory
):
    document_key = f"look-ahead-{mode}"
    request = PrepareRequest(
        model=create_model_config(get_tiny_model_directory()),
        context=CursorContext(before="We ", document_key=document_key),
        look_ahead=mode,
    )

    def read_look_ahead_flags():
        # A prefill job runs after its request's reply, so an earlier test's may still be logged.
        events = read_event_values("prefill")
        return [event["look_ahead"] for event in events if event["document_key"] == document_key]

    request_token_ids(request)
    assert wait_until(read_look_ahead_flags) == [expected]


def test_errors_and_logs_omit_document_text(home_directory, get_tiny_model_directory):
    model_directory = get_tiny_model_directory()
    log_path = home_directory / "host.log"
    document_text = "my diary: fail here"
    with pytest.raises(ModelError, match=r"ValueError.*host\.log") as error_info:
        request_token_ids(create_continue_request(model_directory, document_text))
    assert error_info.value.code == ErrorCode.MODEL_FAILED

    # This request succeeds, and its background prefill job fails.
    context = CursorContext(before=document_text)
    request_token_ids(PrepareRequest(model=create_model_config(model_directory), context=context))
    wait_until(lambda: log_path.read_text().count(": ValueError") == 2)

    with open_raw_connection() as connection, pytest.raises((EOFError, OSError)):
        connection.send_bytes(json.dumps({"id": 1, "body": document_text}).encode())
        connection.recv_bytes()
    assert request_token_ids(create_continue_request(model_directory))
    assert "diary" not in str(error_info.value)
    assert "diary" not in log_path.read_text()


def test_fourth_model_evicts_the_least_recently_used(home_directory, get_tiny_model_directory):
    model_directories = [get_tiny_model_directory(vocab_size=641 + index) for index in range(4)]
    for index in (0, 1, 2, 0, 3):
        assert request_token_ids(create_continue_request(model_directories[index]))
    loaded_models = {status.model for status in get_host_report().models}
    assert loaded_models == {str(model_directories[index]) for index in (0, 2, 3)}
