from tests.models.conftest import get_tiny_model_directory  # noqa: F401
from tests.server.conftest import start_server  # noqa: F401
