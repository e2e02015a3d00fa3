import gc
import os

import pytest

from notebook_platform_tests.projects import Sandbox

# No test may reach the developer's own instance or project, phone home, or ask a cloud for
# credentials.
for inherited in ("DAGSTER_HOME", "NBP_PROJECT", "NBP_URL", "NBP_TOKEN", "MLFLOW_TRACKING_URI"):
    os.environ.pop(inherited, None)
os.environ.update(
    DAGSTER_DISABLE_TELEMETRY="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    DO_NOT_TRACK="1",
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
)
# Each worker imports every test's libraries, whose objects the collector would keep rescanning.
gc.set_threshold(100_000)


def pytest_collection_modifyitems(items):
    # The slow modules go first, so that none is left to run alone at the end.
    slow = {item.path for item in items if item.get_closest_marker("service")}
    items.sort(key=lambda item: item.path not in slow)


def _sandbox(root):
    (root / "workflows").mkdir(parents=True)
    return Sandbox(root.resolve())


@pytest.fixture
def sandbox(tmp_path):
    return _sandbox(tmp_path / "project")


@pytest.fixture(scope="module")
def module_sandbox(tmp_path_factory):
    """For a module whose tests all look at one run."""
    return _sandbox(tmp_path_factory.mktemp("project"))
