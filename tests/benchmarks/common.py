"""Helpers for the benchmarks: in-process models, timing, and a minimal LSP client."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

lazy import torch

from penline.text import languages
lazy from penline_models.api import ModelConfig
lazy from penline_models.engine import download, hardware, model_loader
lazy from penline_models.engine.forward_batch import ForwardBatch
lazy from penline_models.engine.token_tree import NoPreemption
lazy from penline_models.inference.engine import InferenceEngine
lazy from penline_models.packs import store

PENLINE_COMMAND = [sys.executable, "-m", "penline"]
NO_PACK = "none"
"""The pack name on a benchmark's command line that selects the baseline."""

# The values of LSP's `InlineCompletionTriggerKind`.
TRIGGER_INVOKED = 1
TRIGGER_AUTOMATIC = 2


def load_model(model_name="auto", precision="auto"):
    """Load `model_name` in this process, and download it first if it is not cached."""
    model_config = ModelConfig(name=model_name, precision=precision)
    torch.set_num_threads(hardware.get_thread_count(model_config))
    load_plan = hardware.create_load_plan(model_config)
    model_directory = download.ensure_model_downloaded(load_plan.model_name, print, lambda *_: None)
    return model_loader.load_model(model_directory, load_plan)


def find_fine_tuned_model(pack_name):
    """Return the model directory of `pack_name` if it is a full fine-tune, and otherwise `None`."""
    if pack_name == NO_PACK:
        return None
    model_directory = store.open_pack(pack_name).model_directory
    return str(model_directory) if model_directory else None


def create_engine(model):
    return InferenceEngine(model, 0, NoPreemption())


def compute_logits(model, token_ids):
    """Return the logits [tokens, vocabulary] of one causal forward pass over `token_ids`."""
    kv_cache = model.runner.create_cache(len(token_ids))
    _, logits = kv_cache.run_batch(ForwardBatch.from_sequence(token_ids))
    return logits


def truncate_text(model, text, max_tokens):
    """Return the prefix of `text` that its first `max_tokens` tokens encode."""
    token_ids = model.vocabulary.encode_text(text)[:max_tokens]
    return model.vocabulary.decode_tokens(token_ids).decode(errors="ignore")


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def measure_seconds(function, *arguments):
    """Return the wall-clock duration of `function(*arguments)`."""
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


@contextlib.contextmanager
def use_temporary_home():
    """Point `PENLINE_HOME` at an empty directory, and stop its model host on exit.

    The block therefore starts with the default settings and with no quantized weight cache.
    """
    with tempfile.TemporaryDirectory() as home_directory:
        os.environ["PENLINE_HOME"] = home_directory
        try:
            yield
        finally:
            run_penline("stop")


def run_penline(*arguments):
    """Run the CLI with `arguments`, and return its standard output."""
    return subprocess.run([*PENLINE_COMMAND, *arguments], capture_output=True, check=True).stdout


def get_host_pid():
    return json.loads(run_penline("status", "--json"))["pid"]


class LspClient:
    """A minimal LSP client with one open document, whose cursor stays at the end."""

    def __init__(self, settings=None):
        self.process = subprocess.Popen(
            [*PENLINE_COMMAND, "serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.error_messages = []
        self._id_counter = itertools.count()
        self._document_id = {}
        self._text = ""
        self._line = 0
        self._column = 0
        capabilities = {
            "textDocument": {"inlineCompletion": {}},
            "general": {"positionEncodings": ["utf-32"]},
        }
        self._send_request(
            "initialize", capabilities=capabilities, initializationOptions=settings or {}
        )
        self._send_notification("initialized")

    def open_document(self, file_name, text):
        """Close the current document, and open `text` in the language of `file_name`."""
        if self._document_id:
            self._send_notification("textDocument/didClose", textDocument=self._document_id)
        self._document_id = {"uri": f"untitled:{file_name}"}
        self._text = text
        self._line = 0
        self._column = 0
        self._advance_cursor(text)
        language_id = languages.detect_language(Path(file_name))
        document = self._document_id | {"languageId": language_id, "version": 0, "text": text}
        self._send_notification("textDocument/didOpen", textDocument=document)

    def request_ghost_text(self, document_text, trigger_kind=TRIGGER_AUTOMATIC):
        """Extend the document to `document_text`, and return the suggestion at its end."""
        inserted_text = document_text[len(self._text) :]
        self._text = document_text
        return self.type_text(inserted_text, trigger_kind)

    def type_text(self, inserted_text, trigger_kind=TRIGGER_AUTOMATIC):
        """Append `inserted_text`, and return the suggestion after it, or "" if there is none."""
        if inserted_text:
            position = self._get_cursor_position()
            change = {"range": {"start": position, "end": position}, "text": inserted_text}
            document = self._document_id | {"version": next(self._id_counter)}
            self._send_notification(
                "textDocument/didChange", textDocument=document, contentChanges=[change]
            )
        self._advance_cursor(inserted_text)
        completion_items = self._send_request(
            "textDocument/inlineCompletion",
            textDocument=self._document_id,
            position=self._get_cursor_position(),
            context={"triggerKind": trigger_kind},
        )
        return completion_items[0]["insertText"] if completion_items else ""

    def request_rewrite(self, action, text):
        self.open_document("rewritten.txt", text)
        return self._send_range_request("penline/rewrite", action=action)

    def request_draft(self, outline_text):
        self.open_document("drafted.md", outline_text)
        return self._send_range_request("penline/draft")

    def request_code_actions(self):
        return self._send_range_request("textDocument/codeAction", context={"diagnostics": []})

    def close(self):
        self.process.stdin.close()
        self.process.wait()

    def _advance_cursor(self, inserted_text):
        if "\n" in inserted_text:
            self._line += inserted_text.count("\n")
            self._column = 0
        self._column += len(inserted_text.rpartition("\n")[2])

    def _get_cursor_position(self):
        return {"line": self._line, "character": self._column}

    def _send_range_request(self, method, **params):
        """Send a request whose range is the entire document, and return its result."""
        full_range = {"start": {"line": 0, "character": 0}, "end": self._get_cursor_position()}
        return self._send_request(
            method, textDocument=self._document_id, range=full_range, **params
        )

    def _send_request(self, method, **params):
        """Return the request's result, and record each `window/showMessage` that precedes it."""
        request_id = next(self._id_counter)
        self._write_message({"id": request_id, "method": method, "params": params})
        while True:
            message = self._read_message()
            if message.get("method") == "window/showMessage":
                self.error_messages.append(message["params"]["message"])
            if message.get("id") == request_id and "method" not in message:
                return message["result"]

    def _send_notification(self, method, **params):
        self._write_message({"method": method, "params": params})

    def _read_message(self):
        length_header, *_ = iter(lambda: self.process.stdout.readline().strip(), b"")
        content_length = int(length_header.split()[1])
        return json.loads(self.process.stdout.read(content_length))

    def _write_message(self, message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        self.process.stdin.flush()
