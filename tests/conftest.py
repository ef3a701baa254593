import asyncio
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from penline_models import library_environment
from penline_models.host.client import HostClient

library_environment.configure_libraries()

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "long", settings.get_profile("quick"), derandomize=False, max_examples=1500
)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Group tests on xdist workers by file, and the VS Code tests together to build one .vsix."""
    for item in items:
        group_name = "vscode" if item.path.parent.name == "vscode" else item.location[0]
        item.add_marker(pytest.mark.xdist_group(group_name))


@pytest.fixture(scope="session", autouse=True)
def penline_home():
    """Give each worker a temporary `PENLINE_HOME`, so that its tests share one model host."""
    with tempfile.TemporaryDirectory(prefix="penline-") as home_directory:
        os.environ["PENLINE_HOME"] = home_directory
        yield Path(home_directory)
        asyncio.run(HostClient().stop_host())


@pytest.fixture(scope="session")
def real_model_name():
    return "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def report_missing_program():
    """Return `pytest.fail` if `PENLINE_REQUIRE_EDITORS` is set, and otherwise `pytest.skip`."""
    return pytest.fail if os.environ.get("PENLINE_REQUIRE_EDITORS") else pytest.skip
