"""Helpers for tests that run a real host process."""

import asyncio
import contextlib
import tempfile
from pathlib import Path

import pytest

from penline_models.api import ContinueRequest, CursorContext, DecodingParams, ModelConfig
from penline_models.host.client import HostClient
from tests.models import tiny_models

TIMEOUT_SECONDS = 120


@contextlib.contextmanager
def use_isolated_home(**environment):
    """Set `PENLINE_HOME` to a temporary directory, apply `environment`, and stop the host after."""
    with (
        tempfile.TemporaryDirectory(prefix="penline-") as home_directory,
        pytest.MonkeyPatch.context() as monkeypatch,
    ):
        for name, value in {"PENLINE_HOME": home_directory, **environment}.items():
            monkeypatch.setenv(name, str(value))
        try:
            yield Path(home_directory)
        finally:
            stop_host()


def run_coroutine(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, TIMEOUT_SECONDS))


def create_model_config(model_name):
    return ModelConfig(
        name=str(model_name), device=tiny_models.DEVICE, precision="float32", threads=1
    )


def create_continue_request(model_name, prompt="We settled on", max_tokens=4):
    return ContinueRequest(
        model=create_model_config(model_name),
        context=CursorContext(before=prompt),
        decoding_params=DecodingParams(method="greedy"),
        max_tokens=max_tokens,
        is_raw=True,
    )


async def collect_token_ids(stream):
    return [token_id async for chunk in stream for token_id in chunk.token_ids]


def request_token_ids(request, on_status=lambda status: None):
    """Send `request` from a new client, and return the generated token IDs."""
    return run_coroutine(collect_token_ids(HostClient(on_status).stream_output(request)))


def get_host_report():
    return run_coroutine(HostClient().get_report())


def stop_host():
    """Stop the host, and return whether one was running."""
    return run_coroutine(HostClient().stop_host())
