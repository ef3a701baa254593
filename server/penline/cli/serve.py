"""The `penline serve` command."""

import gc
import logging
import sys

lazy from penline.lsp.server import PenlineServer


def run_language_server() -> None:
    # The imports create no garbage. Collecting during them would delay start-up, and scanning
    # their objects later would add to keystroke latency.
    gc.disable()
    logging.basicConfig(format="%(asctime)s penline: %(message)s")
    server = PenlineServer()
    gc.freeze()
    gc.enable()
    sys.exit(server.serve_stdio())
