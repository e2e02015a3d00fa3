"""Child workflows together with windows, outputs and repairs."""

from types import SimpleNamespace

import dagster as dg
import pytest

from notebook_platform.orchestration.context.run_as import account_of
from notebook_platform.orchestration.state import tags
from notebook_platform.validation.project import validate
from notebook_platform_tests.outputs.publishers import catalog_of, query

WINDOW = "window: {every: day, start: 2026-01-01}\n"
ADD = "{name: add, sql: 'SELECT 1 AS n', outputs: {name: %s, mode: append}}"


def rows(sandbox, name):
    return query(catalog_of(sandbox), "SELECT * FROM t ORDER BY ALL", name)


def test_a_loop_appends_once_for_each_item_to_the_window_of_a_distant_caller(sandbox):
    select = "SELECT $region AS region, $fromDate AS day"
    sandbox.workflow(
        "region",
        f"{WINDOW}parameters: {{region: all}}\n"
        f"tasks: [{{name: t, sql: '{select}', outputs: {{name: Sales, mode: append}}}}]",
    )
    sandbox.workflow(
        "middle",
        """
        tasks:
          - {name: day, sql: SELECT $fromDate, outputs: Day}
          - {name: each, workflow: region, for_each: [eu, us], parameters: {region: "{{input}}"}}
        """,
    )
    sandbox.workflow("outer", WINDOW + "tasks: [{name: call, workflow: middle}]")
    for _ in range(2):
        sandbox.nbp("run", "outer", "--date", "2026-02-01")
        assert rows(sandbox, "Sales") == [("eu", "2026-02-01"), ("us", "2026-02-01")]
    assert rows(sandbox, "Day") == [("2026-02-01",)]
    sandbox.nbp("run", "region", "--date", "2026-02-01")
    assert rows(sandbox, "Sales") == [("all", "2026-02-01")]


def test_a_loop_whose_items_would_replace_each_other_is_refused(sandbox):
    sandbox.workflow("child", "tasks: [{name: t, sql: SELECT 1, outputs: Sales}]")
    sandbox.workflow("parent", "tasks: [{name: each, workflow: child, for_each: [1, 2]}]")
    (found,) = validate(sandbox.project)
    assert (found.code, found.severity) == ("loop-replaces-output", "error")
    assert "mode: append" in sandbox.json("run", "parent", code=1)["tasks"]["each"]["message"]
    assert catalog_of(sandbox).latest("sales") is None


def test_repairs_repeat_neither_a_childs_append_nor_its_finished_tasks(sandbox):
    def write_failing(second):
        tasks = f"[{ADD % 'Events'}, {{name: b, depends_on: add, {second}}}]"
        sandbox.workflow("failing", f"tasks: {tasks}")

    write_failing("sql: SELECT error('boom')")
    sandbox.workflow("handler", f"tasks: [{ADD % 'Handled'}]")
    sandbox.workflow(
        "top",
        """
        tasks:
          - {name: call, workflow: failing}
          - {name: after, workflow: handler, depends_on: call, run_if: ALL_DONE}
        """,
    )
    run_id = sandbox.json("run", "top", code=1)["run_id"]
    write_failing("sqll: SELECT 1")
    sandbox.nbp("repair", run_id, code=1)
    write_failing("sql: SELECT 1")
    sandbox.nbp("repair", run_id)
    assert rows(sandbox, "Events") == rows(sandbox, "Handled") == [(1,)]
    assert [catalog_of(sandbox).latest(name).number for name in ("events", "handled")] == [1, 3]


@pytest.mark.parametrize(("called", "account"), [("child", None), ("earlier", "tight")])
def test_a_reexecuted_child_loses_the_identity_of_whoever_ran_its_caller(sandbox, called, account):
    sandbox.write("platform.yaml", "accounts: {tight: {}}")
    with dg.DagsterInstance.ephemeral() as instance:
        caller = instance.add_run(dg.DagsterRun("caller"))
        instance.add_run_tags(caller.run_id, {tags.FROM_CLI: caller.run_id})
        launch = SimpleNamespace(
            instance=instance,
            project=sandbox.project,
            workflow=SimpleNamespace(run_as="tight"),
            run_id="child",
            tags={tags.CALLER: caller.run_id, tags.CALLED: called},
        )
        assert getattr(account_of(launch), "name", None) == account
