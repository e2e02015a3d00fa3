"""A backfill or a rerun gives what running the days in order would have given, or is refused."""

import shlex

import pytest

from notebook_platform.base.errors import NbpError
from notebook_platform.orchestration.runs.replay import WindowOrder
from notebook_platform.outputs.check_results import CheckResult
from notebook_platform.outputs.publisher import Draft, Producer
from notebook_platform.registry.loader import load_workflow
from notebook_platform.registry.models.outputs import Mode, Output
from notebook_platform.service import Platform
from notebook_platform_tests.outputs.publishers import (
    catalog_of,
    draft,
    finish,
    publish,
    query,
    span,
    write_files,
)

DAILY = "window: {every: day, start: 2026-01-01}\n"
ADD = """
    import os, pathlib
    day, held = os.environ["NBP_fromDate"], pathlib.Path(os.environ["NBP_input_total"])
    before = sum(int(file.read_text().split()[1]) for file in held.glob("*.csv"))
    total = before + int(pathlib.Path(day).read_text())
    pathlib.Path(os.environ["NBP_location"], "total.csv").write_text(f"n\\n{total}\\n")
"""


def test_the_command_in_the_refusal_replays_and_a_failed_replay_can_be_finished(sandbox):
    sandbox.write("add.py", ADD)
    task = "{name: add, script: add.py, inputs: Total, outputs: {name: Total, mode: replace}}"
    sandbox.workflow("sums", f"{DAILY}max_concurrent_runs: 3\ntasks: [{task}]")
    for day in (1, 2, 3):
        sandbox.write(f"2026-01-0{day}", str(day))
    sandbox.nbp("backfill", "sums", "--from", "2026-01-01", "--to", "2026-01-03")
    catalog = catalog_of(sandbox)
    refused = sandbox.json("run", "sums", "--date", "2026-01-02", code=1)["tasks"]["add"]
    assert query(catalog, "FROM t", "Total") == [(6,)]

    sandbox.write("2026-01-02", "no number")
    command = shlex.split(refused["message"].partition(": nbp ")[2])
    failed = sandbox.json(*command, code=1)
    assert ([run["window"] for run in failed["runs"]], failed["taken_back"]) == (
        ["2026-01-02"],
        {"Total": 3},
    )
    sandbox.write("2026-01-02", "20")
    sandbox.nbp(*command[:-1], "--missing")
    assert query(catalog, "FROM t", "Total") == [(24,)]


def test_a_run_applies_the_rules_of_windows_to_sql(sandbox):
    sandbox.workflow(
        "w",
        DAILY
        + """\
parameters: {today: {formula: current_date()}}
tasks:
  - {name: load, sql: "SELECT $fromDate AS day, 1 AS orders", outputs: Orders}
  - name: sum
    sql: SELECT sum(orders) AS n FROM orders
    depends_on: load
    inputs: {name: Orders, windows: through}
    outputs: Sums
  - {name: own, sql: "SELECT $fromDate AS day, count(*) AS n FROM a, chain", outputs: Chain}
  - {name: blind, sql: SELECT 1, outputs: Blind}
  - {name: clock, sql: SELECT $today, outputs: Clock}
  - {name: wide, sql: "SELECT '2026-01-01' AS day", outputs: {name: Wide, date_column: day}}
""",
    )
    catalog = catalog_of(sandbox)
    publish(catalog, [1], name="A")
    for day in ("2026-01-01", "2026-01-02", "2026-01-03"):
        for name in ("Orders", "Chain"):
            files = {"a.parquet": {"day": [day], "orders": [10]}}
            publish(catalog, files, "replace_range", name, day)
    tasks = sandbox.json("run", "w", "--date", "2026-01-02", code=1)["tasks"]
    assert query(catalog, "FROM t", "Sums") == [(11,)]
    assert "nbp backfill w --from 2026-01-02 --to 2026-01-03 --replay" in tasks["own"]["message"]
    assert "never reads its window" in tasks["blind"]["message"]
    assert "not in a backfill" in tasks["clock"]["message"]
    assert '1 new row of "Wide" is outside the day 2026-01-02' in tasks["wide"]["message"]


def order_of(sandbox, mode, days=(1, 2, 3), name="sales"):
    catalog = catalog_of(sandbox)
    task = f"{{name: a, sql: FROM orders, outputs: {{name: Orders, mode: {mode}}}}}"
    sandbox.workflow("sales", f"{DAILY}tasks: [{task}]")
    for day in days:
        publish(catalog, [day], mode, window=f"2026-01-0{day}")
    return catalog, WindowOrder(catalog, load_workflow(sandbox.project, name))


def replay(order, first, last=3):
    first, last = span(f"2026-01-0{first}"), span(f"2026-01-0{last}")
    return list(order.take_back(order.plan_replay(first, last), first))


@pytest.mark.parametrize(
    ("mode", "first", "left"),
    [("replace", 3, [2]), ("replace", 1, []), ("append", 3, [1, 2]), ("replace_range", 2, [1])],
)
def test_a_replay_starts_from_the_state_before_its_first_window(sandbox, mode, first, left):
    catalog, order = order_of(sandbox, mode)
    replay(order, first)
    assert [write.window.start.day for write in catalog.current("Orders").writes] == left


def test_a_replay_that_would_lose_something_changes_nothing(sandbox):
    catalog, order = order_of(sandbox, "replace")
    with pytest.raises(NbpError, match="Use --to 2026-01-03"):
        replay(order, 2, 2)
    catalog.expire_before("Orders", 2)
    with pytest.raises(NbpError, match="deleted by `nbp clean`"):
        replay(order, 2)
    assert catalog.latest("Orders").number == 3
    assert replay(order, 1)[0].file_count == 0


def test_rows_of_several_calls_are_replayed_only_by_their_caller(sandbox):
    producer = Producer("sales", "a", "run", "run", span("2026-01-03"), call_key="eu")
    made = Draft(catalog_of(sandbox), Output(name="Orders"), Mode.APPEND, producer)
    write_files(made.location, {"a.txt": "a"})
    finish(made)
    with pytest.raises(NbpError, match="Replay that workflow"):
        replay(order_of(sandbox, "append", ())[1], 3)
    sandbox.workflow("outer", DAILY + "tasks: [{name: call, workflow: sales}]")
    assert replay(order_of(sandbox, "append", (), "outer")[1], 3)[0].file_count == 0


@pytest.mark.parametrize(("windows", "is_needed"), [("current", False), ("through", True)])
def test_windows_run_side_by_side_unless_one_reads_those_before(sandbox, windows, is_needed):
    read = f"{{name: b, sql: FROM days, depends_on: a, inputs: {{name: Days, windows: {windows}}}}}"
    sandbox.workflow(
        "w", f"{DAILY}tasks: [{{name: a, sql: SELECT 1 AS days, outputs: Days}}, {read}]"
    )
    order = WindowOrder(catalog_of(sandbox), load_workflow(sandbox.project, "w"))
    assert order.is_needed is is_needed
    with pytest.raises(NbpError, match="leave out --replay"):
        replay(order, 1)


def test_a_replay_of_a_merge_brings_back_the_rows_that_later_windows_replaced(sandbox):
    catalog = catalog_of(sandbox)
    output = "{name: Orders, mode: merge, key: id}"
    sandbox.workflow("sales", f"{DAILY}tasks: [{{name: a, sql: FROM orders, outputs: {output}}}]")
    for day in (1, 2, 3):
        files = {"a.parquet": {"id": [0, day], "n": [day, day]}}
        publish(catalog, files, "merge", window=f"2026-01-0{day}", key=["id"])
    replay(WindowOrder(catalog, load_workflow(sandbox.project, "sales")), 2)
    assert query(catalog, "FROM t ORDER BY id") == [(0, 1), (1, 1)]


def test_all_who_work_on_an_old_window_read_its_replace_outputs(sandbox):
    sandbox.workflow(
        "outer",
        DAILY
        + """\
tasks:
  - {name: stage, sql: SELECT $fromDate AS day, outputs: {name: Stage, mode: replace}}
  - {name: call, workflow: nested, depends_on: stage}
  - {name: after, sql: "SELECT $fromDate, day FROM copied", depends_on: call, outputs: After}
""",
    )
    copy = "{name: copy, sql: FROM stage, outputs: {name: Copied, mode: replace}}"
    sandbox.workflow("nested", f"{DAILY}tasks: [{copy}]")
    catalog = catalog_of(sandbox)
    for name in ("Stage", "Copied"):
        publish(catalog, {"a.parquet": {"day": ["2026-01-02"]}}, name=name, window="2026-01-02")
    for selection in ((), ("--task", "after")):
        sandbox.nbp("run", "outer", "--date", "2026-01-01", *selection)
        assert query(catalog, "FROM t", "After") == [("2026-01-01", "2026-01-01")]
    assert query(catalog, "FROM t", "Copied") == [("2026-01-02",)]


def test_a_version_that_was_set_aside_stands_for_the_one_before(sandbox):
    catalog, outputs = catalog_of(sandbox), Platform(sandbox.root).outputs

    def run(day):
        made = draft(catalog, {"a.parquet": {"n": [day]}}, window=f"2026-01-0{day}")
        made.rules.append(lambda one: one.checks.append(CheckResult(name=str(day), passed=True)))
        finish(made)

    for day in (2, 3, 1, 4):
        run(day)
    assert [one.name for one in outputs.show("Orders", 3).checks] == ["3"]
    for day in (3, 2):
        outputs.rollback("Orders")
        run(1)
        assert query(catalog, "FROM t") == [(day,)]
