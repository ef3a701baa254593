"""An in-process fake language server. The test controls each inline completion response."""

import contextlib
import json
import socket
import sys
import tempfile
import threading
from pathlib import Path

INLINE_COMPLETION = "textDocument/inlineCompletion"
TRIGGER_INVOKED = 1
TRIGGER_AUTOMATIC = 2
# Maps an LSP position encoding to its Python codec and its bytes per code unit.
CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


def create_state(short_label="", kind="ready", description="on, balanced", status=None):
    """Return a result for `penline/state`."""
    summary = {"kind": kind, "short_label": short_label, "description": description}
    return {"enabled": True, "language_enabled": True, "status": status, "summary": summary}


class ScriptedServer:
    def __init__(self, encoding="utf-8"):
        self.encoding = encoding
        self.messages = []
        self.documents = {}
        self.start_count = 0
        self.results = {
            "penline/why": {"reason": "unsure", "message": "The model is unsure."},
            "penline/state": create_state(),
        }
        # Requests for these methods get no response until the test sends one.
        self.deferred_methods = {INLINE_COMPLETION}
        self._socket_directory = tempfile.TemporaryDirectory()
        socket_path = f"{self._socket_directory.name}/socket"
        self.cmd = [sys.executable, "-IS", str(Path(__file__).with_name("relay.py")), socket_path]
        self._listener = socket.create_server(socket_path, family=socket.AF_UNIX)
        self._send_lock = threading.Lock()
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._socket_directory.cleanup()

    def simulate_crash(self):
        self._connection.shutdown(socket.SHUT_RDWR)

    def get_messages(self, method):
        return [message for message in self.messages if message["method"] == method]

    def get_params(self, method):
        return [message["params"] for message in self.get_messages(method)]

    def send_completions(self, request, *texts, range_padding=(0, 0)):
        """Respond to `request` with one item for each of `texts`.

        `range_padding` is the number of code units that an item replaces before and after the
        cursor.
        """
        position = request["params"]["position"]
        start = {**position, "character": position["character"] - range_padding[0]}
        end = {**position, "character": position["character"] + range_padding[1]}
        items = [{"insertText": text, "range": {"start": start, "end": end}} for text in texts]
        self.send_message(id=request["id"], result=items)

    def send_message(self, **message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        with self._send_lock:
            self._connection.sendall(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))

    def _accept_connections(self):
        with contextlib.suppress(OSError):
            while True:
                self._connection, _ = self._listener.accept()
                self.start_count += 1
                threading.Thread(
                    target=self._read_messages, args=(self._connection,), daemon=True
                ).start()

    def _read_messages(self, connection):
        with contextlib.suppress(OSError), connection, connection.makefile("rb") as stream:
            while header := stream.readline():
                stream.readline()
                content_length = int(header.split()[1])
                message = json.loads(stream.read(content_length))
                if message["method"] == "exit":
                    return
                self._handle_message(message)

    def _handle_message(self, message):
        method = message["method"]
        params = message.get("params") or {}
        uri = params.get("textDocument", {}).get("uri")
        if method == "textDocument/didOpen":
            self.documents[uri] = params["textDocument"]["text"]
        elif method == "textDocument/didClose":
            del self.documents[uri]
        elif method == "textDocument/didChange":
            for change in params["contentChanges"]:
                self._apply_change(uri, change)
        elif "position" in params:
            text = self.documents[uri]
            cursor_offset = self._get_offset(text, params["position"])
            message["marked_text"] = f"{text[:cursor_offset]}‸{text[cursor_offset:]}"
        self.messages.append(message)
        if "id" not in message or method in self.deferred_methods:
            return
        if method == "initialize":
            capabilities = {
                "positionEncoding": self.encoding,
                "textDocumentSync": {"openClose": True, "change": 2},
                "inlineCompletionProvider": {},
            }
            self.send_message(id=message["id"], result={"capabilities": capabilities})
        else:
            self.send_message(id=message["id"], result=self.results.get(method))

    def _apply_change(self, uri, change):
        text = self.documents[uri]
        start_offset = self._get_offset(text, change["range"]["start"])
        end_offset = self._get_offset(text, change["range"]["end"])
        self.documents[uri] = text[:start_offset] + change["text"] + text[end_offset:]

    def _get_offset(self, text, position):
        """Convert an LSP `position` to a character offset in `text`."""
        lines = text.split("\n")
        codec, unit_bytes = CODECS[self.encoding]
        encoded_line = lines[position["line"]].encode(codec)
        line_prefix = encoded_line[: position["character"] * unit_bytes].decode(codec)
        line_offset = sum(len(line) + 1 for line in lines[: position["line"]])
        return line_offset + len(line_prefix)
