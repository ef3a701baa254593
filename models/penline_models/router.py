"""Routes each request through the privacy gate, to the local host or to a remote server."""

from collections.abc import AsyncGenerator, Callable

from penline_models.api import Backend, ModelStatus, OutputChunk, Request
from penline_models.host.client import HostClient
lazy from penline_models.privacy.gate import PrivacyGate
lazy from penline_models.remote.backend import RemoteBackend


class BackendRouter:
    """The only backend of the server and of the commands."""

    def __init__(self, on_status: Callable[[ModelStatus], None]) -> None:
        self._on_status = on_status
        self._backends_by_url: dict[str, Backend] = {"": HostClient(on_status)}

    def stream_output(self, request: Request) -> AsyncGenerator[OutputChunk]:
        server_url = request.model.server_url
        if server_url not in self._backends_by_url:
            self._backends_by_url[server_url] = RemoteBackend(server_url, self._on_status)
        return PrivacyGate(self._backends_by_url[server_url]).stream_output(request)
