"""Checks in whole runs, seen from Dagster, from `nbp` and from an alert's recipient."""

import html
import re
import signal
from pathlib import Path

import dagster as dg
import pytest
from markdown_it import MarkdownIt

from notebook_platform.orchestration.features.output_checks import check_specs
from notebook_platform.orchestration.state.history import run_result
from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform.registry.models.workflow import Task
from notebook_platform_tests.outputs.publishers import catalog_of, publish, query
from notebook_platform_tests.projects import states, wait_for
from notebook_platform_tests.servers.inboxes import WebhookServer

SHOP = """
    window: {every: day, start: 2026-01-01, timezone: Asia/Tokyo}
    parameters: {ids: "1,2"}
    alerts: {on: check_warning, to: [oncall, team]}
    tasks:
      - name: load
        script: load.py
        arguments: "{{job.parameters.ids}}"
        alerts: {on: check_warning, to: oncall}
        outputs:
          - name: Orders
            checks:
              - {not_null: [id, day]}
              - {unique: id}
              - {expect: "id <> 2", severity: warn}
              - {expect: "current_setting('TimeZone') = 'Asia/Tokyo'", name: zone}
          - Plain
          - {name: Lines, checks: {expect: id < 100}}
"""
LOAD = """
    import os, sys
    day = os.environ["NBP_fromDate"]
    rows = "".join(f"{id},{day},<b>the-secret-value\\n" for id in sys.argv[1].split(","))
    for name in ("orders", "plain", "lines"):
        with open(os.environ[f"NBP_location_{name}"] + "/a.csv", "w") as file:
            file.write("id,day,__class__\\n" + rows)
"""


@pytest.fixture(scope="module")
def shop(module_sandbox):
    box = module_sandbox
    box.workflow("shop", SHOP)
    box.write("load.py", LOAD)
    with WebhookServer() as oncall, WebhookServer() as team:
        box.write(
            "platform.yaml",
            f"""
            destinations: {{oncall: {{url: "{oncall.url}"}}, team: {{url: "{team.url}"}}}}
            secrets: {{s: {{k: the-secret-value}}}}
            """,
        )
        box.printed = box.nbp("run", "shop", "--date", "2026-01-01")
        box.refused = box.json("run", "shop", "--date", "2026-01-02", "-p", "ids=1,100", code=1)
        box.alerts = [list(oncall.received), list(team.received)]
        box.versions = [catalog_of(box).latest(name).number for name in ("Orders", "Plain")]
        box.repaired = box.json("repair", box.refused["run_id"], "-p", "ids=3")
    return box


def evaluations(box, run_id):
    with open_instance(box.project) as instance:
        entries = instance.all_logs(run_id, dg.DagsterEventType.ASSET_CHECK_EVALUATION)
    found = [entry.dagster_event.event_specific_data for entry in entries]
    by_name = {one.check_name: one for one in found}
    assert len(by_name) == len(found)
    return by_name


def test_a_failure_publishes_no_output_and_names_every_failed_check_of_each(shop):
    task = shop.refused["tasks"]["load"]
    assert (task["error_code"], task["outputs"], shop.versions) == ("CheckFailed", {}, [1, 1])
    assert "Orders (unique: id): 2 of 4 rows failed." in task["message"]
    assert "id=1, day=2026-01-01" in task["message"]
    assert "Lines (expect: id < 100): 1 of 4 rows failed.\n    id=100" in task["message"]
    assert "id <> 2" not in task["message"]
    assert query(catalog_of(shop), "SELECT id FROM t ORDER BY id") == [(1,), (2,), (3,)]
    assert len(list(Path(catalog_of(shop).storage.root, "lines/data").iterdir())) == 2


def test_dagster_gets_every_evaluation_whether_or_not_the_task_fails(shop):
    refused = evaluations(shop, shop.refused["run_id"])
    assert {name: (one.passed, one.severity.value) for name, one in refused.items()} == {
        "not_null_id_day": (True, "ERROR"),
        "unique_id": (False, "ERROR"),
        "expect_id_ne_2": (False, "WARN"),
        "zone": (True, "ERROR"),
        "expect_id_lt_100": (False, "ERROR"),
    }
    facts = {label: one.value for label, one in refused["expect_id_lt_100"].metadata.items()}
    assert [record.data["id"] for record in facts.pop("examples").records] == ["100"]
    assert facts == {"rows": 4, "failed_rows": 1, "published": False, "window": "2026-01-02"}
    repaired = evaluations(shop, shop.repaired["run_id"])
    assert repaired.keys() == refused.keys()
    assert [name for name, one in repaired.items() if not one.passed] == ["expect_id_ne_2"]
    assert repaired["unique_id"].metadata["version"].value == 2


def test_a_warning_is_printed_and_alerts_each_recipient_once_if_it_was_published(shop):
    assert "4 of 5 checks passed" in shop.printed.stderr
    assert "shop/load warns: Orders (expect: id <> 2): 1 of 2 rows" in shop.printed.stdout
    for [alert] in shop.alerts:
        assert alert["title"] == "shop/load published data that failed a check"
        assert "Check: Orders (expect: id <> 2): 1 of 2 rows failed." in alert["message"]


def test_outputs_show_gives_the_results_of_the_version(shop):
    checks = shop.json("outputs", "show", "orders", "--version", "1")["checks"]
    assert [(one["passed"], one["rows"]) for one in checks[1:3]] == [(True, 2), (False, 2)]
    assert checks[2]["examples"] == [{"id": "2", "day": "2026-01-01", "__class__": "<b>[REDACTED]"}]
    lines = [
        " ".join(line.split()) for line in shop.nbp("outputs", "show", "orders").stdout.split("\n")
    ]
    assert "expect: id <> 2 WARNING 1 of 3 rows failed." in lines


def test_the_report_shows_results_and_examples_as_text(shop):
    page = (shop.root / shop.json("report", shop.refused["run_id"])["file"]).read_text()
    for shown in ("<code>not_null: id, day</code>", "Warning", "<td>&lt;b&gt;[REDACTED]</td>"):
        assert shown in page
    assert "the-secret-value" not in page


def test_a_checks_description_is_not_read_as_markdown():
    outputs = [{"name": "A", "checks": {"expect": "a_b*2 < 3*b AND c <> '<i>[x](y)_'"}}]
    [spec] = check_specs(Task.model_validate({"name": "a", "sql": "SELECT 1", "outputs": outputs}))
    shown = MarkdownIt().renderInline(spec.description)
    assert shown == html.escape("expect: a_b*2 < 3*b AND c <> '<i>[x](y)_'", quote=False)


def run_selection(box, workflow, assets, checks):
    job = dg.build_reconstructable_job(
        "notebook_platform.orchestration.jobs",
        "reconstruct_job",
        reconstructable_kwargs={"root": str(box.root), "workflows": None, "name": workflow},
    ).get_subset(
        asset_selection={dg.AssetKey(key) for key in assets},
        asset_check_selection={dg.AssetCheckKey(dg.AssetKey(key), name) for key, name in checks},
    )
    with open_instance(box.project) as instance, dg.execute_job(job, instance) as result:
        return run_result(instance, result.run_id)


def test_checks_that_were_not_selected_still_guard_the_data(sandbox):
    checks = "[{min_rows: 1}, {unique: n}]"
    outputs = f"{{name: Log, mode: append, checks: {checks}}}"
    sandbox.workflow("log", f"tasks: [{{name: a, sql: SELECT 1 AS n, outputs: {outputs}}}]")
    first = run_selection(sandbox, "log", ["log"], [("log", "min_rows_1")])
    assert first.state == "SUCCESS"
    assert evaluations(sandbox, first.run_id).keys() == {"min_rows_1", "unique_n"}
    second = run_selection(sandbox, "log", [["log", "a"]], [])
    assert second.tasks["a"].error_code == "CheckFailed"
    assert not evaluations(sandbox, second.run_id)["unique_n"].passed


def test_checks_alone_judge_the_current_version_and_do_not_run_the_task(sandbox):
    outputs = "{name: Log, checks: [{min_rows: 1}, {unique: n}]}"
    sandbox.workflow("log", f"tasks: [{{name: a, sql: SELECT 1 AS n, outputs: {outputs}}}]")
    publish(catalog_of(sandbox), [7, 7], name="Log")
    run = run_selection(sandbox, "log", [], [("log", "unique_n")])
    [(name, found)] = evaluations(sandbox, run.run_id).items()
    assert (name, found.passed, found.metadata["version"].value) == ("unique_n", False, 1)
    assert (run.tasks, catalog_of(sandbox).latest("Log").number) == ({}, 1)


def test_empty_outputs_files_bad_sql_limits_and_retries(sandbox):
    sandbox.write("platform.yaml", "compute: {shared: {cu: 8}}")
    sandbox.write("nothing.py", "")
    sandbox.write(
        "text.py", "import os\nopen(os.environ['NBP_location'] + '/a.txt', 'w').write('a')"
    )
    sandbox.write("marks.py", "open('ran', 'w')")
    sandbox.workflow(
        "edges",
        """
        tasks:
          - name: empty
            script: nothing.py
            outputs: {name: A, allow_empty: true, checks: [{not_null: n}, {unique: n}]}
          - name: few
            script: nothing.py
            retries: 1
            outputs: {name: B, allow_empty: true, checks: {min_rows: 1}}
          - {name: text, script: text.py, outputs: {name: C, checks: {min_rows: 1}}}
          - {name: typo, script: marks.py, outputs: {name: D, checks: {expect: "n >"}}}
          - name: limits
            sql: SELECT 1 AS n
            compute: {resource: shared, size: small}
            outputs:
              name: E
              checks:
                - expect: current_setting('threads') = 1
                - expect: current_setting('temp_directory') LIKE '%limits/attempt-1/spill'
          - name: slow
            sql: SELECT 1 AS n
            timeout: 3s
            outputs:
              name: F
              checks: {expect: (SELECT max(hash(range)) FROM range(10000000000000)) > 0}
        """,
    )
    tasks = sandbox.json("run", "edges", code=1)["tasks"]
    assert {name: task["error_code"] for name, task in tasks.items()} == {
        "empty": None,
        "few": "CheckFailed",
        "text": "CheckFailed",
        "typo": "InvalidWorkflow",
        "limits": None,
        "slow": "Timeout",
    }
    assert (tasks["few"]["attempts"], "has 0 rows" in tasks["few"]["message"]) == (2, True)
    assert "not a table" in tasks["text"]["message"]
    assert not list(sandbox.root.rglob("ran"))
    assert catalog_of(sandbox).names() == ["a", "e"]


def test_a_cancel_stops_a_check_and_publishes_nothing(sandbox):
    endless = "(SELECT max(hash(range)) FROM range(10000000000000)) > 0"
    outputs = f"{{name: A, checks: {{expect: '{endless}', severity: warn}}}}"
    sandbox.workflow("slow", f"tasks: [{{name: a, sql: SELECT 1 AS n, outputs: {outputs}}}]")
    with sandbox.start("nbp", "run", "slow") as process:
        try:
            wait_for(lambda: list(sandbox.root.glob(".nbp/outputs/a/data/*")), "the stored files")
        finally:
            process.send_signal(signal.SIGINT)
        process.communicate()
    [listed] = sandbox.json("runs")
    run = sandbox.json("runs", "show", listed["run_id"])
    assert states(run) == {"a": "CANCELED"}
    # A step that had to be killed would say neither.
    assert re.search("While the checks|before its outputs", run["tasks"]["a"]["message"])
    assert catalog_of(sandbox).names() == []
