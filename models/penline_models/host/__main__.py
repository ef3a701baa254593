"""The entry point of the model host process, which `HostClient` starts on demand."""

import logging
import os
import signal
import sys
import tomllib
from multiprocessing.connection import Listener
from pathlib import Path

from filelock import Timeout

from penline_models import library_environment, paths
from penline_models.host.address import HostAddress
lazy from penline_models.host.service import HostService

_DEFAULT_IDLE_MINUTES = 30
_MAX_POLL_INTERVAL_SECONDS = 30
_POLLS_PER_IDLE_TIMEOUT = 4
_LOCK_TIMEOUT_SECONDS = 1
_LISTEN_BACKLOG = 32


def _read_idle_timeout() -> float:
    """Return `idle_minutes` from `config.toml` in seconds, or the default if it is invalid.

    The language server reports an invalid file, so the host does not.
    """
    try:
        config = tomllib.loads(paths.get_config_file().read_text(encoding="utf-8-sig"))
        idle_minutes = float(config["idle_minutes"])
    except OSError, ValueError, KeyError, TypeError:
        idle_minutes = _DEFAULT_IDLE_MINUTES
    return 60 * (idle_minutes if idle_minutes > 0 else _DEFAULT_IDLE_MINUTES)


def _compute_poll_interval() -> float:
    return min(_read_idle_timeout() / _POLLS_PER_IDLE_TIMEOUT, _MAX_POLL_INTERVAL_SECONDS)


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(name)s: %(message)s", level=logging.WARNING)
    address = HostAddress.from_running_build()
    process_lock = address.create_process_lock()
    try:
        process_lock.acquire(timeout=_LOCK_TIMEOUT_SECONDS)
    except Timeout:
        return
    socket_path = None if sys.platform == "win32" else Path(address.endpoint)
    if socket_path:
        socket_path.unlink(missing_ok=True)  # A killed host leaves a stale socket file.
    library_environment.configure_libraries()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    auth_key = address.load_auth_key()
    with Listener(address.endpoint, backlog=_LISTEN_BACKLOG, authkey=auth_key) as listener:
        # The lazy import of `HostService` takes seconds. Clients can connect in the meantime.
        service = HostService(listener)
        signal.signal(signal.SIGTERM, lambda *_: service.stop_event.set())
        while not service.stop_event.wait(_compute_poll_interval()):
            if socket_path and not socket_path.exists():
                os._exit(0)  # The runtime directory was cleaned, so no client can connect.
            service.release_idle_resources(_read_idle_timeout())
    os._exit(0)  # A normal exit would wait for a download or a forward pass.


if __name__ == "__main__":
    main()
