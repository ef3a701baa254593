"""A loopback server for the subset of the Hugging Face Hub API that a download uses."""

import hashlib
import json
import re
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_CHUNK_BYTES = 11 * 2**20
"""Slightly more than the download client's read size."""
_CHUNK_DELAY_SECONDS = 0.4
"""Longer than the interval between the host's progress reports."""
_POLL_INTERVAL_SECONDS = 0.02


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _HubRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files_by_model = {}
        self.request_log = []
        self.content_length_overrides = {}
        self.is_reachable = True
        self.truncates_weights = False
        threading.Thread(
            target=self.serve_forever, args=(_POLL_INTERVAL_SECONDS,), daemon=True
        ).start()

    def publish_model(self, model_name, model_directory):
        files = {path.name: path.read_bytes() for path in model_directory.iterdir()}
        self.files_by_model[model_name] = files


class _HubRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.request_log.append(f"{self.command} {self.path}")
        if not hub.is_reachable:
            return
        if listing_match := re.match(r"/api/models/(.+)/tree/", self.path):
            self._send_file_listing(model_name=listing_match[1])
        elif file_match := re.match(r"/(.+)/resolve/\w+/(.+)", self.path):
            self._send_file(model_name=file_match[1], file_name=file_match[2])
        else:
            self._send_response_body(HTTPStatus.NOT_FOUND, b"{}")

    do_HEAD = do_GET

    def _send_file_listing(self, model_name):
        if model_name not in self.server.files_by_model:
            self._send_response_body(HTTPStatus.NOT_FOUND, b"{}")
            return
        file_entries = [
            {"type": "file", "path": file_name, "size": len(content), "oid": "0"}
            for file_name, content in self.server.files_by_model[model_name].items()
        ]
        self._send_response_body(HTTPStatus.OK, json.dumps(file_entries).encode())

    def _send_file(self, model_name, file_name):
        if content := self.server.files_by_model.get(model_name, {}).get(file_name):
            content_length = self.server.content_length_overrides.get((model_name, file_name))
            self._send_response_body(HTTPStatus.OK, content, content_length)
        else:
            self._send_response_body(HTTPStatus.NOT_FOUND, b"{}")

    def _send_response_body(self, status_code, body, content_length=None):
        self.send_response(status_code)
        self.send_header("Content-Length", str(content_length or len(body)))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", "1" * 40)
        self.end_headers()
        if self.command == "HEAD":
            return
        if self.server.truncates_weights and self.path.endswith(".safetensors"):
            body = body[: len(body) // 2]
        for offset in range(0, len(body), _CHUNK_BYTES):
            self.wfile.write(body[offset : offset + _CHUNK_BYTES])
            if len(body) > _CHUNK_BYTES:
                time.sleep(_CHUNK_DELAY_SECONDS)

    def log_message(self, *_):
        pass
