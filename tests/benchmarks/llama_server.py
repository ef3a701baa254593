"""A client for llama.cpp's server that behaves like llama.cpp's editor plugins.

Prompt caching is on, and requests run sequentially. A completion is reused while the typed text
matches it, and the completion that follows it is prefetched.
"""

import http.client
import json
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

HOST = "127.0.0.1"
SUGGESTION_TOKENS = 2
POLL_INTERVAL_SECONDS = 0.1


class LlamaServer:
    """Starts a server, and provides the typing interface of the LSP client in `common`."""

    def __init__(self, executable, weights_path):
        with socket.create_server((HOST, 0)) as probe_socket:
            self._port = probe_socket.getsockname()[1]
        flags = f"--host {HOST} --port {self._port} -c 4096 -np 1 --cache-reuse 256"
        self._process = subprocess.Popen(
            [executable, "-m", weights_path, *flags.split()], stderr=subprocess.DEVNULL
        )
        self._executor = ThreadPoolExecutor(max_workers=1)
        self._futures_by_prompt = {}
        while self._executor.submit(self.request_completion, "Hello").exception():
            exit_code = self._process.poll()
            assert exit_code is None, f"{executable} exited during startup with code {exit_code}"
            time.sleep(POLL_INTERVAL_SECONDS)

    def open_document(self, file_name, text):
        """Discard the cached completions of the previous document."""
        self._futures_by_prompt.clear()

    def request_ghost_text(self, document_text):
        """Return the suggestion at the end of `document_text`, and prefetch the next one."""
        ghost_text = self._find_cached_suggestion(document_text)
        if ghost_text is None:
            ghost_text = self._submit_prompt(document_text).result()
        self._submit_prompt(document_text + ghost_text)
        return ghost_text

    def request_completion(self, prompt, max_tokens=SUGGESTION_TOKENS):
        body = {"prompt": prompt, "n_predict": max_tokens, "temperature": 0, "cache_prompt": True}
        connection = http.client.HTTPConnection(HOST, self._port)
        connection.request("POST", "/completion", json.dumps(body))
        return json.load(connection.getresponse())["content"]

    def close(self):
        self._executor.shutdown()
        self._process.terminate()

    def _find_cached_suggestion(self, document_text):
        """Return the untyped suffix of a cached completion that matches `document_text`, if any."""
        for prompt in sorted(self._futures_by_prompt, key=len, reverse=True):
            if document_text.startswith(prompt):
                completed_text = prompt + self._futures_by_prompt[prompt].result()
                if completed_text.startswith(document_text) and completed_text != document_text:
                    return completed_text[len(document_text) :]
        return None

    def _submit_prompt(self, prompt):
        """Return the future of the completion of `prompt`, which is requested at most once."""
        if prompt not in self._futures_by_prompt:
            self._futures_by_prompt[prompt] = self._executor.submit(self.request_completion, prompt)
        return self._futures_by_prompt[prompt]
