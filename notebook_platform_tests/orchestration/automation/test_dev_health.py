"""A real `nbp dev` fires the schedule of a digit-named workflow, and tells its true health."""

from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from notebook_platform.orchestration.automation.status import Status
from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform.registry.loader import load_workflow
from notebook_platform_tests.projects import wait_for
from notebook_platform_tests.web_ui import serving

pytestmark = [pytest.mark.service, pytest.mark.timeout(900)]

# No project can stop the location from loading, so the fault goes into the code server's Python.
FAULT = """
import os, sys

class Finder:
    def find_spec(self, name, path, target=None):
        if name == "notebook_platform.definitions" and os.path.exists("fault"):
            raise RuntimeError("A damaged installation")

sys.meta_path.insert(0, Finder())
"""


def test_a_digit_named_schedule_fires_and_a_failed_reload_is_told(sandbox):
    now = datetime.now(UTC)
    sandbox.write("notebooks/01_load.py", "# %%\nprint('ok')")
    due = now - timedelta(hours=12)
    sandbox.nbp("schedule", "add", "notebooks/01_load.py", "--cron", f"0 {due.hour} * * *")
    sandbox.workflow("typo", "tasks: [")
    site = sandbox.write("site/sitecustomize.py", FAULT).parent

    def said(text):
        wait_for(lambda: text in (sandbox.root / "dev.log").read_text(), text, 300)

    with open_instance(sandbox.project) as instance:
        # As if it had been added then, so that it fires at once.
        [schedule] = load_workflow(sandbox.project, "01_load").schedules
        Status(sandbox.project, instance).forget("01_load", schedule.name)
        Status(sandbox.project, instance).begin("01_load", schedule, now - timedelta(days=2))
        with serving(sandbox, env={"PYTHONPATH": str(site)}):
            said('are on, but these workflows are broken: "typo".')
            ended = dg.RunsFilter(job_name="01_load", statuses=[dg.DagsterRunStatus.SUCCESS])
            [run] = wait_for(lambda: instance.get_runs(ended), "the scheduled run", 300)
            assert run.tags["dagster/schedule_name"] == f"01_load__{schedule.name}"

            fault = sandbox.write("fault", "")
            sandbox.workflow("typo", "tasks: [[")
            said("are OFF: the project did not load.\nRuntimeError: A damaged installation")

            fault.unlink()
            (sandbox.root / "workflows/typo.yaml").unlink()
            said("Schedules and triggers are on.")
