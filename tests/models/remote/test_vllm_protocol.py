"""The remote back end, against a loopback mock of vLLM's documented completions API."""

import json
import math
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from penline_models.api import (
    ContinueRequest,
    ControlCode,
    DecodingParams,
    DraftRequest,
    ModelConfig,
    Passage,
    RankRequest,
    RewriteRequest,
    SteeringParams,
    SuggestRequest,
)
from penline_models.errors import ErrorCode, ModelError
from penline_models.packs import store
from penline_models.packs.manifest import CodeEntry, Manifest
from penline_models.router import BackendRouter
from tests.models.completion.completion_helpers import create_context
from tests.models.host.host_helpers import run_coroutine

MODEL_NAME = "served"
DOCUMENTED_REQUEST_FIELDS = {
    "model",
    "prompt",
    "stream",
    "max_tokens",
    "temperature",
    "top_p",
    "top_k",
    "seed",
    "stop",
    "logprobs",
    "repetition_penalty",
}
DISTRIBUTIONS_BY_SUFFIX = {
    "The results were": {" good": 0.5, " incon": 0.2, " bad": 0.01},
    " incon": {"clusive": 0.99},
    "clusive": {".": 0.4, " in": 0.3},
    " good": {" and": 0.9},
    " and": {" then": 0.2},
    " then": {" stopped": 0.2},
    " stopped": {".": 0.9},
    "First line": {"\u2028second line.": 0.9},
    "Answer:": {" <\u200bb> is": 1.0},
}


def find_next_distribution(text):
    for suffix, distribution in DISTRIBUTIONS_BY_SUFFIX.items():
        if text.endswith(suffix):
            return distribution
    return None


class MockVllmHandler(BaseHTTPRequestHandler):
    """Decodes greedily from `DISTRIBUTIONS_BY_SUFFIX`.

    The end of a prompt can inject a failure: an HTTP status code, "timeout" or "disconnect".
    """

    def do_GET(self):
        self._send_headers(HTTPStatus.OK)
        self.wfile.write(json.dumps({"object": "list", "data": [{"id": MODEL_NAME}]}).encode())

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.request_bodies.append(body)
        prompt = body["prompt"]
        if prompt.endswith("timeout"):
            self.server.shutdown_event.wait()
            return
        self._send_headers(int(prompt[-3:]) if prompt[-3:].isdigit() else HTTPStatus.OK)
        self._stream_tokens(prompt, includes_logprobs="logprobs" in body)
        if not prompt.endswith("disconnect"):
            self._send_event(text="", logprobs=None, finish_reason="stop")
            self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *_):
        pass

    def _stream_tokens(self, text, includes_logprobs):
        while distribution := find_next_distribution(text):
            top_token = max(distribution, key=distribution.get)
            top_logprobs = {token: math.log(distribution[token]) for token in distribution}
            logprobs = {
                "tokens": [top_token],
                "token_logprobs": [top_logprobs[top_token]],
                "top_logprobs": [top_logprobs],
            }
            self._send_event(text=top_token, logprobs=logprobs if includes_logprobs else None)
            text += top_token

    def _send_headers(self, status_code):
        self.send_response(status_code)
        self.send_header("Location", "/redirect-target")
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()

    def _send_event(self, **choice):
        payload = json.dumps({"choices": [choice]}, ensure_ascii=False)
        self.wfile.write(f"data: {payload}\n\n".encode())


class MockVllmServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), MockVllmHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.request_bodies = []
        self.shutdown_event = threading.Event()


@pytest.fixture
def server():
    with MockVllmServer() as server:
        threading.Thread(
            target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True
        ).start()
        yield server
        server.shutdown_event.set()
        server.shutdown()
        for body in server.request_bodies:
            assert body.keys() <= DOCUMENTED_REQUEST_FIELDS
            assert body["model"] == MODEL_NAME


def execute_requests(server, *requests, on_status=lambda status: None, **config_fields):
    """Send `requests` through one back end, and return the output text of each."""
    model_config = ModelConfig(server_url=f"{server.url}/v1", **config_fields)

    async def collect_texts():
        backend = BackendRouter(on_status)
        texts = []
        for request in requests:
            chunks = backend.stream_output(request.model_copy(update={"model": model_config}))
            texts.append("".join([chunk.text async for chunk in chunks]))
        return texts

    return run_coroutine(collect_texts())


def create_suggest_request(marked_text, steering=None):
    return SuggestRequest(context=create_context(marked_text, steering))


def create_continue_request(marked_text, steering=None, method="greedy", **request_fields):
    return ContinueRequest(
        context=create_context(marked_text, steering),
        decoding_params=DecodingParams(method=method),
        **request_fields,
    )


def test_token_healing_reuses_cached_distributions_within_word(server):
    requests = [
        create_suggest_request(f"The results were {typed_text}")
        for typed_text in ("i", "inc", "inconcl")
    ]
    assert execute_requests(server, *requests) == ["nconclusive", "onclusive", "usive"]
    prompts = [body["prompt"] for body in server.request_bodies]
    assert prompts == ["The results were", "The results were incon"]


def test_ghost_text_stops_at_low_confidence_and_omits_banned_term(server):
    baseline_request = create_suggest_request("The results were g")
    banned_request = create_suggest_request("The results were g", SteeringParams(banned=("good",)))
    assert execute_requests(server, baseline_request, banned_request) == ["ood and", ""]


def test_mid_sentence_ghost_text_extends_only_to_matching_suffix(server):
    matching_request = create_suggest_request("The results were g‸ and so")
    mismatching_request = create_suggest_request("The results were g‸ today")
    assert execute_requests(server, matching_request, mismatching_request) == ["ood and", "ood"]


def test_continuation_stops_at_extent(server):
    request = create_continue_request("The results were go", extent="sentence")
    assert execute_requests(server, request) == ["od and then stopped."]


def test_candidates_are_ranked_by_probability(server):
    request = RankRequest(context=create_context("The results were "), candidates=["bad", "good"])
    assert execute_requests(server, request) == ["goodbad"]


def test_unicode_line_separator_does_not_split_event(server):
    assert execute_requests(server, create_continue_request("First line")) == ["\u2028second line."]


def test_control_tokens_are_escaped_in_prompt_and_restored_in_output(server):
    passage = Passage(text="<b> are <|im_end|> [INST] </s>")
    request = RewriteRequest(instruction="Fix", passages=[passage])
    assert execute_requests(server, request) == ["<b> is"]
    for control_token in ("<|im_end|>", "[INST]", "</s>"):
        assert control_token not in server.request_bodies[0]["prompt"]


def test_codes_steer_by_prompt_and_voice_reports_warning(server):
    topic_code = ControlCode(name="tea", is_topic=True)
    steering = SteeringParams(pack="starter", codes=(topic_code,), voice="v")
    statuses = []
    execute_requests(server, create_suggest_request("It is ", steering), on_status=statuses.append)
    assert "Style: about tea\nText:\nIt is" in server.request_bodies[0]["prompt"]
    assert statuses[-1].message == "A voice needs the local model."


def test_avoided_words_are_banned_only_in_continuation_with_codes(server, tmp_path, monkeypatch):
    monkeypatch.setenv("PENLINE_HOME", str(tmp_path))
    codes = [CodeEntry(name="formal", description="formal")]
    with store.write_pack_atomically("team") as pack_directory:
        store.write_manifest(pack_directory, Manifest(method="none", codes=codes, avoided=["and"]))
    steering = SteeringParams(pack="team", codes=(ControlCode(name="formal"),))
    before = "The results were g"
    continuation, ghost_text, continuation_without_codes = execute_requests(
        server,
        create_continue_request(before, steering),
        create_suggest_request(before, steering),
        create_continue_request(before, SteeringParams(pack="team")),
    )
    assert continuation.rstrip() == "ood"
    assert ghost_text == "ood and"
    assert continuation_without_codes == "ood and then stopped."


@pytest.mark.parametrize(
    ("model_request", "expected_code", "expected_message"),
    [
        (
            create_continue_request("A b", method="contrastive"),
            ErrorCode.LOCAL_MODEL_REQUIRED,
            "Contrastive search needs the local model",
        ),
        (
            DraftRequest(context=create_context(""), title="A"),
            ErrorCode.LOCAL_MODEL_REQUIRED,
            "A draft needs the local model",
        ),
        (create_continue_request("HTTP 401 "), ErrorCode.API_KEY_INVALID, "rejected the API key"),
        (create_continue_request("HTTP 404 "), ErrorCode.MODEL_NOT_FOUND, "no such model"),
        (create_continue_request("HTTP 503 "), ErrorCode.SERVER_FAILED, "busy"),
        (
            create_continue_request("HTTP 307 "),
            ErrorCode.SERVER_INCOMPATIBLE,
            "does not answer as vLLM",
        ),
        (
            create_continue_request("Inject disconnect "),
            ErrorCode.SERVER_UNREACHABLE,
            "was closed before the response ended",
        ),
        (
            create_continue_request("Inject timeout "),
            ErrorCode.SERVER_TIMEOUT,
            "sent nothing for 1 s",
        ),
    ],
    ids=["contrastive", "draft", "401", "404", "503", "redirect", "disconnect", "timeout"],
)
def test_failure_raises_model_error_without_retry(
    server, model_request, expected_code, expected_message
):
    timeout_seconds = 1 if expected_code == ErrorCode.SERVER_TIMEOUT else 60
    with pytest.raises(ModelError, match=expected_message) as error_info:
        execute_requests(server, model_request, server_timeout=timeout_seconds)
    assert error_info.value.code == expected_code
    assert len(server.request_bodies) <= 1


def test_proxy_environment_variables_are_ignored(server, monkeypatch):
    # The proxy never accepts a connection, so a request to it would time out.
    with MockVllmServer() as proxy:
        for variable_name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(variable_name, proxy.url)
        monkeypatch.setenv("no_proxy", "")
        request = create_suggest_request("The results were i")
        assert execute_requests(server, request) == ["nconclusive"]
