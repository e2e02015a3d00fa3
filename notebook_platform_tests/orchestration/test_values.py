"""A value reaches a notebook as it was written, or is refused."""

import json

import pytest

from notebook_platform.orchestration.state.instance import instance_folder
from notebook_platform.registry.names import settings_key
from notebook_platform_tests.projects import parameters

WORKFLOW = """
    parameters:
      rate: 1
      count: 2
      commit: 4512e3
      rates: {1: 0.5}
      floor: -.inf
      limit: {type: integer, default: 5, optional: true}
    tasks:
      - name: show
        notebook: show.ipynb
        parameters: {scale: 0.5, version: 3.10, gap: .nan, top: null, big: 123456789012345678901}
      - name: each
        notebook: item.ipynb
        for_each: [{1: 0.5}]
        parameters: {item: "{{input}}"}
      - name: after
        notebook: item.ipynb
        depends_on: [show]
        parameters: {item: "{{tasks.show.values.moments}}"}
"""
DEFAULTS = "scale = 1\nversion = ''\ngap = 0.0\ntop: int | None = 3\nsize: int | None = 3"
NAMES = "rate, count, commit, rates, floor, limit, scale, version, gap, top, big, size"
MOMENTS = """
    import datetime as dt, decimal, numpy, pandas
    dbutils.jobs.taskValues.set("moments", [
        dt.date(2026, 1, 31), dt.datetime(2026, 1, 31, 6, tzinfo=dt.timezone.utc),
        pandas.Timestamp("2026-01-31 06:00"), numpy.datetime64("2026-01-31"), pandas.NaT,
        decimal.Decimal("1.50"), decimal.Decimal("0.12345678901234567890"),
    ])
"""


@pytest.fixture(scope="module")
def project(module_sandbox):
    module_sandbox.workflow("w", WORKFLOW)
    shown = f"dbutils.notebook.exit(repr([{NAMES}, dbutils.widgets.get('commit')]))"
    module_sandbox.notebook("show.ipynb", parameters(DEFAULTS), MOMENTS, shown)
    module_sandbox.notebook("item.ipynb", "dbutils.notebook.exit(repr(item))")
    return module_sandbox


@pytest.fixture(scope="module")
def run(project):
    return project.json("run", "w", "-p", "rate=0.25", "-p", "limit=None", "-p", "size=None")


def test_each_value_arrives_as_written(run):
    assert run["tasks"]["show"]["exit_value"] == (
        "[0.25, 2, '4512e3', {1: 0.5}, -inf, None, 0.5, '3.10', nan, None, "
        "123456789012345678901, None, '4512e3']"
    )
    [iteration] = run["tasks"]["each"]["output"]["iterations"]
    assert iteration["exit_value"] == "{1: 0.5}"


def test_dates_and_decimals_are_task_values(run):
    expected = ["2026-01-31", "2026-01-31T06:00:00+00:00", "2026-01-31T06:00:00", "2026-01-31"]
    expected += [None, 1.5, "0.12345678901234567890"]
    assert run["tasks"]["show"]["values"]["moments"] == expected
    assert run["tasks"]["after"]["exit_value"] == repr(expected)


def test_dagsters_run_config_gives_a_default_of_1_a_fraction_and_keeps_a_whole_number(project, run):
    given = {"parameters": {"rate": 0.5, "count": 2**60 + 1}}
    config = project.write(
        "run.yaml", json.dumps({"resources": {settings_key("w"): {"config": given}}})
    )
    module = ("-m", "notebook_platform.definitions")
    home = {"DAGSTER_HOME": str(instance_folder(project.project))}
    project.call("dagster", "job", "execute", *module, "-j", "w", "--config", config, env=home)
    [latest, *_] = project.json("runs")
    shown = project.json("runs", "show", latest["run_id"])["tasks"]["show"]["exit_value"]
    assert shown.startswith(f"[0.5, {2**60 + 1}, ")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("limit=0.5", "'0.5' is not an integer"),
        ("size=0.5", "'0.5' is not an integer"),
        ("rate=None", "does not have optional: true"),
        ("rate=4512e3", "'4512e3' is not an integer"),
        ('rates={"1": 1, "1": 2}', "it has a key twice"),
        ("floor=1e999", "a float cannot hold it"),
    ],
)
def test_a_value_that_would_change_is_refused_before_the_run(project, given, message):
    assert message in project.nbp("run", "w", "-p", given, code=2).stderr


@pytest.mark.parametrize(
    "workflow",
    [
        "tasks: [{name: a, notebook: a.ipynb, parameters: {version: 3.10}}]",
        "parameters: {version: 3.10}\ntasks: [{name: a, notebook: a.ipynb}]",
    ],
)
def test_a_number_that_may_be_a_version_needs_a_type(sandbox, workflow):
    sandbox.workflow("w", workflow)
    sandbox.notebook("a.ipynb", "print(version)")
    said = sandbox.nbp("validate", code=2).stdout
    assert "ambiguous-value" in said and "3.10 would arrive as the number 3.1" in said
