"""A replacement for `penline serve` that relays stdin and stdout to the test's Unix socket."""

import os
import socket
import sys
import threading

BUFFER_SIZE_BYTES = 65536


def forward_stdin(connection):
    while data := os.read(sys.stdin.fileno(), BUFFER_SIZE_BYTES):
        connection.sendall(data)
    os._exit(0)


if __name__ == "__main__":
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(sys.argv[1])
    threading.Thread(target=forward_stdin, args=(connection,), daemon=True).start()
    while data := connection.recv(BUFFER_SIZE_BYTES):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    os._exit(0)
