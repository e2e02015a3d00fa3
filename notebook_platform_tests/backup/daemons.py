"""Drives Dagster's own sensor and queue daemons turn by turn, at a tenth of the cost of a server."""

import logging
import os
from collections import Counter
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from unittest.mock import patch

from dagster._core.remote_origin import InProcessCodeLocationOrigin
from dagster._core.test_utils import InProcessTestWorkspaceLoadTarget
from dagster._core.types.loadable_target_origin import LoadableTargetOrigin
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster._daemon import sensor
from dagster._daemon.run_coordinator import QueuedRunCoordinatorDaemon

from notebook_platform.orchestration.state.instance import LOCATION_NAME, open_instance


def runs_by_job(instance):
    runs = instance.get_runs()
    return Counter(run.job_name for run in runs if run.status.value != "NOT_STARTED")


class Daemons:
    def __init__(self, workspace):
        self._workspace, self.instance = workspace, workspace.instance

    def tick(self):
        """Evaluates each sensor once, and counts each job's runs."""
        logger = logging.getLogger(__name__)
        errors = sensor.execute_sensor_iteration(self._workspace, logger, None, None)
        assert not [error.to_string() for error in errors if error]
        return runs_by_job(self.instance)

    def launch(self):
        assert not any(QueuedRunCoordinatorDaemon(1).run_iteration(self._workspace))


@contextmanager
def daemons(sandbox, **code):
    code = code or {"module_name": LOCATION_NAME, "working_directory": str(sandbox.root)}
    origin = InProcessCodeLocationOrigin(LoadableTargetOrigin(**code), location_name=LOCATION_NAME)
    # The module keeps the first project that it has loaded, so each use gets a module of its own.
    module = module_from_spec(spec := find_spec(LOCATION_NAME))
    spec.loader.exec_module(module)
    with (
        patch.object(import_module(LOCATION_NAME), "defs", module.defs),
        patch.dict(os.environ, NBP_PROJECT=str(sandbox.root)),
        patch.object(sensor, "is_under_min_interval", lambda state, sensor: False),
        open_instance(sandbox.project) as instance,
        WorkspaceProcessContext(instance, InProcessTestWorkspaceLoadTarget(origin)) as workspace,
    ):
        yield Daemons(workspace)
