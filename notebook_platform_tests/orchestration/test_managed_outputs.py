"""One backfilled project, seen from its notebooks, from Dagster and from `nbp outputs`."""

import json
from pathlib import Path
from types import SimpleNamespace

import dagster as dg
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner

from notebook_platform.base.errors import TaskError
from notebook_platform.cli.main import main
from notebook_platform.definitions import load_definitions
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.io_manager import ManagedOutputIOManager
from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform.registry.loader import load_workflow
from notebook_platform_tests.outputs.publishers import catalog_of, numbers, publish, query
from notebook_platform_tests.projects import parameters


@pytest.fixture(scope="module")
def project(module_sandbox):
    box = module_sandbox
    box.write("platform.yaml", "environments: {dev: {default: true}, prod: {database: shop}}")
    box.notebook(
        "extract.ipynb",
        parameters('location = "/tmp/dev"\nfromDate = "2020-01-01"\ndatabase = "mine"\nn = 1'),
        """
        import os
        assert os.listdir(location) == os.listdir(location_events) == []
        assert location == location_orders != location_events
        names = "database environment fromDate toDate partitionDate fromTime toTime mlflowUrl day"
        dbutils.jobs.taskValues.set("seen", {name: globals()[name] for name in names.split()})
        open(f"{location}/a.csv", "w").write(f"day,n\\n{fromDate},{n}\\n")
        os.mkdir(f"{location_events}/day={fromDate}")
        open(f"{location_events}/day={fromDate}/a.csv", "w").write(f"n\\n{n}\\n")
        """,
    )
    box.workflow(
        "sales",
        """
        window: {every: day, start: 2026-01-01, timezone: Europe/Helsinki}
        tasks:
          - name: extract
            notebook: extract.ipynb
            parameters: {day: "{{backfill.iso_date}}"}
            outputs: [Orders, {name: Events, mode: append}]
          - name: total
            sql: SELECT sum(n) AS n FROM ${database}.orders
            depends_on: extract
            inputs: Orders
            outputs: {name: Total, mode: replace}
        """,
    )
    box.notebook("report.ipynb", "import os; dbutils.notebook.exit(len(os.listdir(input_orders)))")
    box.workflow(
        "report",
        """
        window: {every: week, start: 2025-12-29, timezone: Asia/Tokyo}
        tasks: [{name: count, notebook: report.ipynb, inputs: orders}]
        """,
    )
    days = ("--from", "2026-01-01", "--to", "2026-01-03")
    box.backfill = box.json("backfill", "sales", *days, "--env", "prod")
    box.rerun = box.json("run", "sales", "--date", "2026-01-02", "--env", "prod", "-p", "n=10")
    return box


def nbp(project, *arguments, code=0):
    result = CliRunner().invoke(main, ["-C", str(project.root), *arguments])
    assert result.exit_code == code, (result.output, result.exception)
    return json.loads(result.stdout) if "--json" in arguments else result.output


def test_system_parameters_outrank_development_defaults(project):
    seen = project.rerun["tasks"]["extract"]["values"]["seen"]
    assert "environments/prod/" in seen.pop("mlflowUrl")
    assert seen == {
        "database": "shop",
        "environment": "prod",
        **dict.fromkeys(("fromDate", "toDate", "partitionDate", "day"), "2026-01-02"),
        "fromTime": "2026-01-02T00:00:00+02:00",
        "toTime": "2026-01-03T00:00:00+02:00",
    }


def test_a_backfill_runs_both_ends_and_a_rerun_date_does_not_double(project):
    runs = [(run["window"], run["state"]) for run in project.backfill["runs"]]
    assert runs == [(f"2026-01-0{day}", "SUCCESS") for day in (1, 2, 3)]
    catalog = catalog_of(project, "prod")
    for name in ("Orders", "Events"):
        assert query(catalog, "SELECT n FROM t ORDER BY day", name) == [(1,), (10,), (1,)]
    # The rerun's total is of an earlier day than the one that the output holds.
    assert numbers(catalog, "Total") == [3]
    assert catalog.latest("Total").set_aside.rows == 1


def test_a_result_names_the_folder_that_the_task_published(project):
    folder = Path(project.rerun["tasks"]["extract"]["outputs"]["Orders"])
    assert (folder / "a.csv").read_text() == "day,n\n2026-01-02,10\n"


def test_another_workflow_reads_the_input_only_in_its_environment(project):
    task = project.json("run", "report", "--env", "prod")["tasks"]["count"]
    assert task["exit_value"] == "3"
    task = project.json("run", "report", code=1)["tasks"]["count"]
    assert task["error_code"] == "InputNotFound"
    assert 'environment "dev". Run "sales"' in task["message"]


def test_dagster_shows_each_windows_rows_schema_size_and_preview(project):
    with open_instance(project.project) as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey("orders"))
        assert len(instance.get_materialized_partitions(dg.AssetKey("orders"))) == 3
    shown = {key: value.value for key, value in event.asset_materialization.metadata.items()}
    assert (shown["dagster/row_count"], shown["dagster/partition_row_count"]) == (3, 1)
    assert [column.name for column in shown["dagster/column_schema"].columns] == ["day", "n"]
    assert shown["preview"].records[0].data == {"day": "2026-01-02", "n": "10"}
    assert (shown["size_bytes"], shown["version"]) == (58, 4)


def test_lineage_crosses_workflows(project):
    graph = load_definitions(project.root).resolve_asset_graph()
    assert graph.get(dg.AssetKey(["report", "count"])).parent_keys == {dg.AssetKey("orders")}
    assert dg.AssetKey("orders") in graph.get(dg.AssetKey("total")).parent_keys


def test_the_web_ui_can_backfill_a_reader_whose_windows_are_in_another_zone(project):
    graph = load_definitions(project.root).resolve_asset_graph()
    orders, reader, total = map(dg.AssetKey, ("orders", ["report", "count"], "total"))
    assert isinstance(graph.get_partition_mapping(reader, orders), dg.AllPartitionMapping)
    assert not isinstance(graph.get_partition_mapping(total, orders), dg.AllPartitionMapping)


def test_a_backfill_of_a_writer_and_its_reader_reaches_only_the_same_windows(sandbox):
    window = "window: {every: day, start: 2026-01-01}\n"
    sandbox.workflow("writer", window + "tasks: [{name: t, sql: SELECT 1, outputs: Rows}]")
    sandbox.workflow("reader", window + "tasks: [{name: t, sql: SELECT 1, inputs: Rows}]")
    graph = load_definitions(sandbox.root).resolve_asset_graph()
    rows, reader = dg.AssetKey("rows"), dg.AssetKey(["reader", "t"])
    days = graph.get(rows).partitions_def
    reached = graph.get_partition_mapping(reader, rows).get_downstream_partitions_for_partitions(
        days.subset_with_partition_keys(["2026-01-02"]), days, graph.get(reader).partitions_def
    )
    assert list(reached.get_partition_keys()) == ["2026-01-02"]


def test_an_ordinary_asset_loads_an_output_as_a_frame_a_table_or_a_path(project):
    days = dg.DailyPartitionsDefinition("2026-01-01", timezone="Europe/Helsinki")
    specs = [
        dg.AssetSpec(name, partitions_def=days).with_io_manager_key("managed_outputs")
        for name in ("orders", "events", "total")
    ]

    @dg.asset
    def whole(orders: pd.DataFrame, events: Path, total: pa.Table):
        return sorted(orders["n"]), len(list(events.iterdir())), total.to_pylist()

    @dg.asset(partitions_def=days)
    def daily(orders: pd.DataFrame):
        return list(orders["n"])

    def value_of(asset, **options):
        resources = {
            "managed_outputs": ManagedOutputIOManager(project.root, "prod"),
            "io_manager": dg.mem_io_manager,
        }
        result = dg.materialize([*specs, asset], resources=resources, **options)
        return result.output_for_node(asset.op.name)

    assert value_of(whole) == ([1, 1, 10], 3, [{"n": 3}])
    assert value_of(daily, partition_key="2026-01-02") == [10]


def test_an_asset_merged_into_the_definitions_needs_no_set_up(sandbox):
    sandbox.workflow("sales", "tasks: [{name: a, sql: SELECT 1, outputs: Orders}]")
    publish(catalog_of(sandbox), [1, 2])

    @dg.asset
    def order_count(orders: pd.DataFrame):
        return len(orders)

    job = dg.define_asset_job("count", [order_count])
    mine = dg.Definitions(assets=[order_count], jobs=[job])
    merged = dg.Definitions.merge(load_definitions(sandbox.root), mine)
    assert merged.resolve_job_def("count").execute_in_process().output_for_node("order_count") == 2


def test_one_run_cannot_pass_for_a_range_of_windows(project):
    tags = {
        "dagster/asset_partition_range_start": "2026-01-01",
        "dagster/asset_partition_range_end": "2026-01-03",
    }
    launch = SimpleNamespace(workflow=load_workflow(project.project, "sales"), tags=tags)
    with pytest.raises(TaskError, match="processes one window"):
        RunContext.window.fget(launch)


def test_nbp_outputs_lists_shows_and_queries(project):
    listed = nbp(project, "outputs", "--env", "prod", "--json")
    assert [(one["name"], one["version"], one["rows"]) for one in listed] == [
        ("Events", 4, 3),
        ("Orders", 4, 3),
        ("Total", 4, 1),
    ]
    assert nbp(project, "outputs").count("never") == 3
    shown = nbp(project, "outputs", "--env", "prod", "show", "orders", "--json")
    assert shown["windows"] == ["2026-01-01", "2026-01-02", "2026-01-03"]
    assert shown["versions"][0]["run_id"] == project.rerun["run_id"]
    assert "replace_range 2026-01-02" in nbp(project, "outputs", "show", "orders", "--env", "prod")
    assert '"orders"?' in nbp(project, "outputs", "show", "ordres", "--env", "prod", code=2)
    sql = "SELECT n FROM orders WHERE day = $day"
    found = nbp(project, "outputs", "query", sql, "-p", "day=2026-01-02", "--env", "prod", "--json")
    assert found["rows"] == [{"n": 10}]
    first = nbp(project, "outputs", "path", "orders", "--version", "1", "--env", "prod").strip()
    assert [file.name for file in Path(first).iterdir()] == ["a.csv"]


# The tests from here on change the project.


def test_rolling_back_steps_further_back_each_time(project):
    for restored, total in ((2, 2), (1, 1)):
        version = nbp(project, "outputs", "--env", "prod", "rollback", "total", "--json")
        assert version["restores"] == restored
        assert numbers(catalog_of(project, "prod"), "Total") == [total]
    with open_instance(project.project) as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey("total"))
    assert event.asset_materialization.metadata["version"].value == 6


def test_clean_keeps_all_by_default_and_all_that_a_live_run_may_use(project):
    assert "nothing to delete" in nbp(project, "clean")
    assert "has no unit" in nbp(project, "clean", "--older-than", "30", code=2)
    with open_instance(project.project) as instance:
        live = instance.add_run(dg.DagsterRun("other", status=dg.DagsterRunStatus.STARTED))
        read = Path(nbp(project, "outputs", "path", "total", "--env", "prod").strip())
        nbp(project, "outputs", "--env", "prod", "rollback", "total", "--to", "2")
        nbp(project, "clean", "--keep", "1", "--older-than", "0")
        assert read.is_dir()
        assert 6 in [one.number for one in catalog_of(project, "prod").history("total")]
        instance.report_run_failed(live)

    deleted = nbp(project, "clean", "--keep", "1", "--older-than", "0", "--json")["deleted"]
    assert {one["kind"] for one in deleted} == {"old version", "cache"}
    assert not read.exists()
    assert numbers(catalog_of(project, "prod"), "Total") == [2]
    assert query(catalog_of(project, "prod"), "SELECT sum(n) FROM t") == [(12,)]
    runs = (project.backfill["runs"][0], project.rerun)
    assert [Path(run["tasks"]["extract"]["notebook"]).exists() for run in runs] == [False, True]
    first = project.backfill["runs"][0]["run_id"]
    assert nbp(project, "runs", "show", first, "--json")["state"] == "SUCCESS"
