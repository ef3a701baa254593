import pytest

from tests.server.session import SCRIPTED_SERVER_COMMAND, LspSession

DEFAULT_CLIENT_CAPABILITIES = {
    "textDocument": {
        "inlineCompletion": {},
        "codeAction": {"codeActionLiteralSupport": {"codeActionKind": {"valueSet": []}}},
    },
    "workspace": {"workspaceEdit": {"documentChanges": True}},
}


@pytest.fixture
def start_server():
    """Yield a function that starts a server and returns its `LspSession`. Teardown kills it."""
    sessions = []

    def start_session(command=SCRIPTED_SERVER_COMMAND, capabilities=None, **initialize_params):
        if capabilities is None:
            capabilities = DEFAULT_CLIENT_CAPABILITIES
        session = LspSession(command, capabilities, **initialize_params)
        sessions.append(session)
        return session

    yield start_session
    for session in sessions:
        session.watchdog.cancel()
        with session.process as process:
            process.kill()
