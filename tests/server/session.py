"""A minimal LSP client for a server subprocess."""

import json
import subprocess
import sys
import threading
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
SCRIPTED_SERVER_COMMAND = [sys.executable, "-m", "tests.server.scripted_server"]
INLINE_COMPLETION_METHOD = "textDocument/inlineCompletion"
DOCUMENT_URI = "untitled:a"
DOCUMENT_PARAMS = {"textDocument": {"uri": DOCUMENT_URI}}
TRIGGER_INVOKED = 1
TRIGGER_AUTOMATIC = 2
REQUEST_CANCELLED = -32800
SESSION_TIMEOUT_SECONDS = 200


def create_position(line, character):
    return {"line": line, "character": character}


def create_completion_params(line, character, trigger_kind=TRIGGER_AUTOMATIC):
    return {
        **DOCUMENT_PARAMS,
        "position": create_position(line, character),
        "context": {"triggerKind": trigger_kind},
    }


def get_echoed_text(prefix, suffix=""):
    """Return the scripted server's completion for a cursor between `prefix` and `suffix`."""
    return f"_{prefix.encode().hex()}_{len(suffix)}"


class LspSession:
    def __init__(self, command, capabilities, **initialize_params):
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=REPOSITORY_ROOT,
        )
        self.watchdog = threading.Timer(SESSION_TIMEOUT_SECONDS, self.process.kill)
        self.watchdog.start()
        self.received_messages = []
        self.last_request_id = 0
        self.on_server_request = lambda request: None
        response = self.call_method("initialize", capabilities=capabilities, **initialize_params)
        self.initialize_result = response["result"]
        self.send_notification("initialized")

    def write_message(self, **fields):
        self.write_bytes(json.dumps({"jsonrpc": "2.0", **fields}).encode())

    def write_bytes(self, body):
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        self.process.stdin.flush()

    def send_notification(self, method, **params):
        self.write_message(method=method, params=params)

    def send_request(self, method, **params):
        """Send a request without waiting for its response, and return its ID."""
        self.last_request_id += 1
        self.write_message(id=self.last_request_id, method=method, params=params or None)
        return self.last_request_id

    def wait_for_response(self, request_id):
        """Return the response to `request_id`, answering the server's requests meanwhile."""
        while not (response := self._find_response(request_id)):
            message = self._read_message()
            if "method" in message and "id" in message:
                self.write_message(id=message["id"], result=self.on_server_request(message))
            self.received_messages.append(message)
        return response

    def call_method(self, method, **params):
        return self.wait_for_response(self.send_request(method, **params))

    def get_notifications(self, method):
        """Return the params of each received notification or request that has `method`."""
        return [
            message["params"]
            for message in self.received_messages
            if message.get("method") == method
        ]

    def open_document(self, text):
        document = {"uri": DOCUMENT_URI, "languageId": "markdown", "version": 1, "text": text}
        self.send_notification("textDocument/didOpen", textDocument=document)

    def change_document(self, *changes):
        document = {"uri": DOCUMENT_URI, "version": 2}
        self.send_notification(
            "textDocument/didChange", textDocument=document, contentChanges=changes
        )

    def get_ghost_text(self, line, character, trigger_kind=TRIGGER_AUTOMATIC):
        params = create_completion_params(line, character, trigger_kind)
        items = self.call_method(INLINE_COMPLETION_METHOD, **params)["result"]
        return "".join(item["insertText"] for item in items)

    def _find_response(self, request_id):
        for message in self.received_messages:
            if message.get("id") == request_id and "method" not in message:
                return message
        return None

    def _read_message(self):
        header_lines = list(iter(lambda: self.process.stdout.readline().strip(), b""))
        content_length = int(header_lines[0].split()[1])
        return json.loads(self.process.stdout.read(content_length))
