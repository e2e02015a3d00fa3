import json
import signal

import pytest

from notebook_platform_tests.outputs.publishers import catalog_of, numbers
from notebook_platform_tests.projects import wait_for

WORKFLOW = """
window: {every: hour, start: 2026-01-01}
max_concurrent_runs: 2
parameters: {bad: -1}
tasks:
  - name: a
    sql: SELECT if(h = $bad, error('bad hour'), h) AS n FROM (SELECT hour(TIMESTAMPTZ '$fromTime') h)
    outputs: Hours
"""


def test_a_failed_window_stops_no_other_and_missing_runs_only_that_one(sandbox):
    sandbox.workflow("hours", WORKFLOW)
    hours = ("backfill", "hours", "--from", "2026-01-01T05", "--to", "2026-01-01T07")
    runs = sandbox.json(*hours, "-p", "bad=5", code=1)["runs"]
    assert [run["state"] for run in runs] == ["FAILED", "SUCCESS", "SUCCESS"]
    assert numbers(catalog_of(sandbox), "Hours") == [6, 7]
    assert "1 of 1 windows succeeded" in sandbox.nbp(*hours, "--missing").stdout
    assert numbers(catalog_of(sandbox), "Hours") == [5, 6, 7]


def test_ctrl_c_cancels_the_windows_under_way_and_starts_no_other(sandbox):
    started = sandbox.root / "started"
    started.mkdir()
    mark = f"import os, time\nos.mkdir(f'{started}/{{os.getpid()}}')\ntime.sleep(600)"
    sandbox.notebook("slow.ipynb", mark)
    head = "window: {every: day, start: 2026-01-01}\nmax_concurrent_runs: 2"
    sandbox.workflow("slow", f"{head}\ntasks: [{{name: a, notebook: slow.ipynb}}]")
    days = ("--from", "2026-01-01", "--to", "2026-01-03")
    with sandbox.start("nbp", "backfill", "slow", *days, "--json") as process:
        try:
            wait_for(lambda: len(list(started.iterdir())) == 2, "two windows")
        finally:
            process.send_signal(signal.SIGINT)
        runs = json.loads(process.communicate()[0])["runs"]
    assert (process.returncode, [run["state"] for run in runs]) == (1, ["CANCELED", "CANCELED"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("plain", "--from", "2026-01-01", "--to", "2026-01-02"), "has no window"),
        (("hours", "--from", "2026-01-01", "--to", "2999-01-01"), "does not close until"),
        (("hours", "--from", "2026-01-01", "--to", "2026-01-01", "--env", "x"), "not in platform"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(sandbox, arguments, message):
    sandbox.workflow("hours", WORKFLOW)
    sandbox.workflow("plain", "tasks: [{name: a, sql: SELECT 1}]")
    assert message in sandbox.nbp("backfill", *arguments, code=2).stderr
    assert not sandbox.project.runs.exists()
