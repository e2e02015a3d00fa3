"""A team's repository goes from `nbp init` to a scheduled run, with none of its files edited."""

import os
import signal
import subprocess
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from notebook_platform.orchestration.automation.status import Status
from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform.registry.loader import load_workflow
from notebook_platform.service import Platform
from notebook_platform_tests import pythons
from notebook_platform_tests.orchestration.automation.test_daemon import Dev
from notebook_platform_tests.projects import BIN, Sandbox, parameters
from notebook_platform_tests.servers.git_server import Repository

pytestmark = pytest.mark.service
PYPROJECT = """
    [project]
    name = "shop"
    version = "1.0"
    requires-python = "==3.10.*"
    dependencies = ["pandas==1.5.3", "numpy<2"]

    [build-system]
    requires = ["uv_build"]
    build-backend = "uv_build"
"""
# pandas 2 has no `append`.
PACKAGE = """
    import pandas

    def orders(extra):
        return pandas.DataFrame({"amount": [1, 2]}).append({"amount": extra}, ignore_index=True)
"""


def test_its_lock_its_old_pandas_and_its_package_run_on_a_schedule(tmp_path):
    repository = Repository(tmp_path / "shop")
    team = Sandbox(repository.folder.resolve())
    team.write("pyproject.toml", PYPROJECT)
    team.write("src/shop/__init__.py", PACKAGE)
    team.notebook(
        "notebooks/total.ipynb",
        parameters("extra = 0"),
        "import sys, pandas, shop\nprint(sys.version[:4], pandas.__version__)",
        "print(shop.orders(extra).amount.sum())",
    )
    path = f"{os.environ['PATH']}:{pythons.conda_environment() / 'bin'}"
    env = {"PATH": path, "UV_PYTHON_DOWNLOADS": "never"}
    subprocess.run([BIN / "uv", "lock", "--quiet"], cwd=team.root, env=os.environ | env, check=True)
    repository.commit()

    assert "uv.lock" in team.nbp("init").stdout
    due = datetime.now(UTC) - timedelta(hours=12)
    when = ("--every", "day", "--at", f"{due:%H:%M}")
    team.nbp("schedule", "add", "notebooks/total.ipynb", *when, "-p", "extra=4")
    team.nbp("validate", "--strict", env=env)

    with open_instance(team.project) as instance:
        # As if it had been added yesterday, so that a tick is due now.
        [schedule] = load_workflow(team.project, "total").schedules
        status = Status(team.project, instance)
        status.forget("total", schedule.name)
        status.begin("total", schedule, due - timedelta(hours=1))
        dev = Dev(team, env)
        dev.start()
        try:
            ended = dg.RunsFilter(
                statuses=[dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE]
            )
            [stored] = dev.wait_for(lambda: instance.get_runs(ended), "the scheduled run")
        finally:
            dev.stop(signal.SIGTERM)

    runs = Platform(team.root).runs
    run = runs.show(stored.run_id)
    assert run.state == "SUCCESS" and "dagster/schedule_name" in stored.tags
    [log] = runs.logs(run)
    assert {"3.10 1.5.3", "7"} <= set(log.file.read_text().splitlines())
    [python] = run.pythons.values()
    assert python.origin == "uv.lock" and "dagster" not in python.packages
    changed = ["git", "-C", team.root, "status", "--porcelain", "--untracked-files=no"]
    assert subprocess.check_output(changed) == b""
    assert not (team.root / ".venv").exists()
