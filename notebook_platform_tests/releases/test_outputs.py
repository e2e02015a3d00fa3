"""Managed outputs that a release published. Each test that writes has an output of its own."""

from pathlib import Path

import pandas as pd
import pytest

from notebook_platform_tests.releases.release import (
    FORMAT_1,
    journaled_notebook,
    released,
    rows,
    shared_with,
)

SALES = """
    parameters: {batch: none}
    tasks:
      - {name: orders, notebook: write.ipynb, outputs: [Orders, Prices]}
      - {name: events, notebook: write.ipynb, outputs: [{name: Events, mode: append}]}
"""
DAILY = """
    window: {every: day, start: 2025-01-01}
    parameters: {batch: none}
    tasks:
      - {name: days, notebook: write.ipynb, outputs: [Days, {name: Ticks, mode: append}]}
"""
WRITE = """
    import pandas as pd
    note(get("batch"))
    for name, folder in list(globals().items()):
        if name.startswith("location_"):
            frame = pd.DataFrame({"batch": get("batch"), "day": fromDate, "amount": [1, 2]})
            frame.to_parquet(f"{folder}/data.parquet")
"""
READ = """
    import pandas as pd
    keep("prices", pd.read_parquet(input_prices)[["batch", "amount"]].values.tolist())
"""


@pytest.fixture(scope="module")
def old(module_sandbox):
    """What the release showed of Prices, which it had rolled back."""
    module_sandbox.workflow("sales", SALES)
    module_sandbox.workflow("daily", DAILY)
    module_sandbox.workflow("read", "tasks: [{name: read, notebook: read.ipynb, inputs: [Prices]}]")
    journaled_notebook(module_sandbox, "write.ipynb", WRITE)
    journaled_notebook(module_sandbox, "read.ipynb", READ)
    with released(module_sandbox, FORMAT_1) as release:
        for batch, day in {"one": "2025-01-01", "two": "2025-01-02"}.items():
            release.nbp("run", "sales", "-p", f"batch={batch}")
            release.nbp("run", "daily", "-p", f"batch={batch}", "--date", day)
        release.nbp("outputs", "rollback", "Prices")
        return release.json("outputs", "show", "Prices")


@pytest.fixture
def project(module_sandbox, old):
    return module_sandbox


def batches(project, output):
    """Each batch is two rows, whose amounts add up to 3."""
    return dict(rows(project, f"SELECT batch, sum(amount)::INT FROM {output} GROUP BY batch"))


def test_versions_are_shown_as_the_release_showed_them(project, old):
    shown = project.json("outputs", "show", "Prices")

    versions = [(one["version"], one["restores"], one["rows"]) for one in shown["versions"]]
    assert versions == [(3, 1, 2), (2, None, 2), (1, None, 2)]
    assert shared_with(old, shown) == old


def test_a_task_reads_the_current_version_and_a_path_holds_an_earlier_one(project):
    run = project.json("run", "read")
    earlier = Path(project.json("outputs", "path", "Prices", "--version", 2)["path"])

    assert run["tasks"]["read"]["values"] == {"prices": [["one", 1], ["one", 2]]}
    assert list(pd.read_parquet(earlier)["batch"]) == ["two", "two"]


def test_an_output_is_rolled_back(project):
    assert batches(project, "orders") == {"two": 3}

    assert project.json("outputs", "rollback", "Orders")["version"] == 3

    assert batches(project, "orders") == {"one": 3}


def test_an_append_adds_to_the_releases_rows(project):
    project.nbp("run", "sales", "--task", "events", "-p", "batch=three")

    assert batches(project, "events") == {"one": 3, "two": 3, "three": 3}
    assert project.json("outputs", "show", "Events")["version"] == 3


def test_finished_windows_are_known_and_a_rerun_replaces_only_its_own(project):
    dates = ("--from", "2025-01-01", "--to", "2025-01-03")
    filled = project.json("backfill", "daily", *dates, "--missing", "-p", "batch=three")
    project.nbp("run", "daily", "--date", "2025-01-02", "-p", "batch=again")

    assert filled["windows"] == ["2025-01-03"]
    for output in ("days", "ticks"):
        assert batches(project, output) == {"one": 3, "again": 3, "three": 3}
