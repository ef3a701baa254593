"""A client of the OpenAI completions API, as vLLM and llama.cpp serve it."""

import contextlib
import ipaddress
import json
import math
import os
import re
import ssl
from collections.abc import AsyncGenerator, AsyncIterator
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httpx2

from penline_models.api import API_KEY_VARIABLE, ModelConfig
from penline_models.errors import ErrorCode, ModelError
from penline_models.text.output_filter import FinishReason

_CONNECT_TIMEOUT_SECONDS = 5
# A server parses every control token that a prompt spells out, and does not list them.
_CONTROL_TOKEN_OPENER = re.compile(r"(<(?=[^\s<>]{1,60}>)|\[(?=/?[A-Z_]{3,30}\]))")
_ESCAPE_MARK = "\u200b"


class SampledToken(NamedTuple):
    text: str
    top_probabilities: dict[str, float]
    """The most probable tokens at this position, including this one."""


class CompletionDelta(NamedTuple):
    text: str
    tokens: list[SampledToken]
    finish_reason: FinishReason | None


class CompletionsClient:
    def __init__(self, url: str) -> None:
        self.address = urlsplit(url).netloc
        # A proxy from the environment or a redirect would send the text to another host.
        self._http_client = httpx2.AsyncClient(
            base_url=url.rstrip("/").removesuffix("/v1") + "/v1/",
            trust_env=False,
            follow_redirects=False,
            verify=ssl.create_default_context() if url.startswith("https") else False,
        )
        self._default_model_name = ""

    async def resolve_model_name(self, config: ModelConfig) -> str:
        """Return `config.name`, or for "auto" the first model that the server lists."""
        if config.name != "auto":
            return config.name
        if not self._default_model_name:
            async with self._send_request("GET", "models", config) as response:
                self._default_model_name = str(json.loads(await response.aread())["data"][0]["id"])
        return self._default_model_name

    async def stream_completion(
        self, config: ModelConfig, prompt: str, **options: object
    ) -> AsyncGenerator[CompletionDelta]:
        """Closing the generator closes the connection, which makes the server stop."""
        body = {
            "model": await self.resolve_model_name(config),
            "prompt": _CONTROL_TOKEN_OPENER.sub(rf"\1{_ESCAPE_MARK}", prompt),
            "stream": True,
            **{name: value for name, value in options.items() if value is not None},
        }
        async with self._send_request("POST", "completions", config, body) as response:
            is_finished = False
            async for event in httpx2.EventSource(response):
                if not event.data or event.data == "[DONE]":
                    continue
                for delta in self._parse_event(json.loads(event.data)):
                    is_finished = delta.finish_reason is not None
                    yield delta
            if not is_finished:
                raise httpx2.ReadError("the stream ended without a finish_reason")

    def _parse_event(self, event: dict[str, Any]) -> list[CompletionDelta]:
        if "error" in event:
            raise ModelError(
                ErrorCode.SERVER_FAILED,
                "The server at {address} failed. Its log has the cause.",
                address=self.address,
            )
        return [_parse_choice(choice) for choice in event["choices"]]

    @contextlib.asynccontextmanager
    async def _send_request(
        self, method: str, path: str, config: ModelConfig, body: object = None
    ) -> AsyncIterator[httpx2.Response]:
        """Yield the open response. A transport or parsing error becomes a `ModelError`."""
        headers, timeout = _build_auth_headers(), config.server_timeout
        try:
            async with self._http_client.stream(
                method,
                path,
                json=body,
                headers=headers,
                timeout=httpx2.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT_SECONDS)),
            ) as response:
                if response.status_code != HTTPStatus.OK:
                    self._default_model_name = ""
                    raise _create_status_error(self.address, response.status_code)
                yield response
        except httpx2.SSEError, ValueError, LookupError, TypeError, AttributeError, OverflowError:
            raise _create_protocol_error(self.address) from None
        except httpx2.HTTPError as error:
            raise _create_transport_error(self.address, error, timeout) from None


def remove_escape_marks(text: str) -> str:
    """Remove the marks that escaped the prompt's control tokens, which a model may copy."""
    return re.sub(rf"(?<=[<\[]){_ESCAPE_MARK}", "", text)


def is_encrypted_or_local(url: str) -> bool:
    parts = urlsplit(url)
    with contextlib.suppress(ValueError):
        return parts.scheme == "https" or ipaddress.ip_address(parts.hostname or "").is_loopback
    return parts.hostname == "localhost"


def _build_auth_headers() -> dict[str, str]:
    api_key = os.environ.get(API_KEY_VARIABLE, "").strip()
    if not (api_key.isascii() and api_key.isprintable()):
        raise ModelError(
            ErrorCode.API_KEY_INVALID,
            "{variable} must contain only printable ASCII characters. Set it again.",
            variable=API_KEY_VARIABLE,
        )
    return {"Authorization": f"Bearer {api_key}"} if api_key else {}


def _parse_choice(choice: dict[str, Any]) -> CompletionDelta:
    finish_reason: FinishReason | None = None
    if choice.get("finish_reason"):
        finish_reason = "stop" if choice["finish_reason"] == "stop" else "length"
    tokens = _parse_logprobs(choice.get("logprobs") or {})
    return CompletionDelta(str(choice["text"]), tokens, finish_reason)


def _parse_logprobs(logprobs: dict[str, Any]) -> list[SampledToken]:
    texts, top_logprobs = logprobs.get("tokens", ()), logprobs.get("top_logprobs", ())
    if "content" in logprobs:  # llama.cpp uses the layout of chat completions
        texts = [entry["token"] for entry in logprobs["content"]]
        # In reverse, so that the most probable of the tokens with the same text remains.
        top_logprobs = [
            {option["token"]: option["logprob"] for option in reversed(entry["top_logprobs"])}
            for entry in logprobs["content"]
        ]
    return [
        SampledToken(text, {token: math.exp(logprob) for token, logprob in candidates.items()})
        for text, candidates in zip(texts, top_logprobs, strict=True)
    ]


def _create_transport_error(address: str, error: httpx2.HTTPError, timeout: float) -> ModelError:
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
        return ModelError(
            ErrorCode.SERVER_UNREACHABLE,
            "The server at {address} {cause}. Check it, any SSH tunnel, and `server_url`.",
            address=address,
            cause="has no valid certificate" if "CERTIFICATE" in str(error) else "is not reachable",
        )
    if isinstance(error, httpx2.TimeoutException):
        return ModelError(
            ErrorCode.SERVER_TIMEOUT,
            "The server at {address} sent nothing for {timeout:g} s. If it is only busy, raise "
            "`server_timeout`.",
            address=address,
            timeout=timeout,
        )
    return ModelError(
        ErrorCode.SERVER_UNREACHABLE,
        "The connection to {address} was closed before the response ended. Try again.",
        address=address,
    )


def _create_status_error(address: str, status: int) -> ModelError:
    """The response's own message is omitted, because it may quote the prompt."""
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return ModelError(
            ErrorCode.API_KEY_INVALID,
            "The server at {address} rejected the API key (HTTP {status}). Set {variable}, and "
            "restart the editor.",
            address=address,
            status=status,
            variable=API_KEY_VARIABLE,
        )
    if status == HTTPStatus.NOT_FOUND:
        return ModelError(
            ErrorCode.MODEL_NOT_FOUND,
            "The server at {address} has no such model or path. Check `{model_setting}` and "
            "`server_url`.",
            address=address,
        )
    if status in (HTTPStatus.BAD_REQUEST, HTTPStatus.CONTENT_TOO_LARGE):
        return ModelError(
            ErrorCode.SERVER_REJECTED_REQUEST,
            "The server at {address} rejected a request (HTTP {status}). Give it a context of "
            "4,096 tokens or more.",
            address=address,
            status=status,
        )
    if status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return ModelError(
            ErrorCode.SERVER_FAILED,
            "The server at {address} is busy, loading or failing (HTTP {status}). Try again.",
            address=address,
            status=status,
        )
    return _create_protocol_error(address)


def _create_protocol_error(address: str) -> ModelError:
    return ModelError(
        ErrorCode.SERVER_INCOMPATIBLE,
        "{address} does not answer as vLLM or llama.cpp's server does. Check `server_url`.",
        address=address,
    )
