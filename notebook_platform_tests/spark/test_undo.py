"""A failed attempt's writes, and a DataFrame's snapshot, on the real JVM."""

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from notebook_platform_tests.spark.sessions import QUICK_JVM, SMALL, Failure, require_spark

pytestmark = pytest.mark.service

ATTEMPTS = """
    import tempfile
    from contextlib import contextmanager
    from pathlib import Path
    from delta.tables import DeltaTable
    from notebook_platform.runtime import session as runtime_session
    from notebook_platform.runtime.integrations.spark.driver import driver
    from notebook_platform.runtime.integrations.spark.writes import MARK_KEY, MARK_PREFIX
    from notebook_platform.runtime.integrations.spark.writes.undo import undo
    from notebook_platform.runtime.integrations.spark.writes.watch import TableWatch

    @contextmanager
    def attempt():
        global attempt_settings, reported
        usual, session, reported = driver.watch, runtime_session.current(), []
        call, journal = session.call, tempfile.mkdtemp(dir=driver.settings["folder"])
        attempt_settings = {**driver.settings, "journal": journal, "mark": MARK_PREFIX + journal}
        driver.watch = TableWatch(spark, driver.catalog, driver.schemas, attempt_settings)
        session.call = lambda name, *given: (
            reported.append(" ".join(given)) if name == "spark_table"
            else None if name == "spark_table_version" else call(name, *given)
        )
        spark.conf.set(MARK_KEY, attempt_settings["mark"])
        try:
            yield
        finally:
            spark.conf.unset(MARK_KEY)
            driver.watch, session.call = usual, call

    def undo_attempt():
        return list(undo(attempt_settings, Path(attempt_settings["journal"], "removed")))

    def ids(table):
        return sorted(row.id for row in spark.table(table).collect())

    spark.sql("CREATE SCHEMA undone")
    None
"""


@pytest.fixture(scope="module", autouse=True)
def attempts(one):
    one.run(ATTEMPTS)


def test_every_way_to_write_is_undone_and_reported(one):
    one.run("""
        spark.range(3).write.saveAsTable("undone.changed")
        spark.range(1).write.format("parquet").saveAsTable("undone.plain")
        spark.range(1).write.saveAsTable("undone.dropped")
        spark.range(1).write.save("dbfs:/undone/by path")
        with attempt():
            spark.sql("UPDATE undone.changed SET id = 7 WHERE id = 0")
            table = DeltaTable.forName(spark, "undone.changed").alias("t")
            source = spark.table("undone.dropped").alias("s")
            table.merge(source, "s.id = t.id").whenNotMatchedInsertAll().execute()
            spark.sql("INSERT OVERWRITE undone.plain VALUES (5)")
            spark.sql("ALTER TABLE undone.dropped RENAME TO undone.renamed")
            spark.range(1).writeTo("undone.made").create()
            spark.sql("CREATE VIEW undone.a_view AS SELECT 1 AS id")
            DeltaTable.forPath(spark, "dbfs:/undone/by path").delete()
    """)
    assert one.run("ids('undone.changed')") == [0, 1, 2, 7]
    assert one.run("sorted(reported)") == [
        "read undone.dropped",
        "written dbfs:/undone/by path",
        *(f"written undone.{name}" for name in ("a_view", "changed", "dropped", "made")),
        *(f"written undone.{name}" for name in ("plain", "renamed")),
    ]
    one.run("undo_attempt()")
    tables = ["undone.changed", "undone.plain", "undone.dropped", "delta.`dbfs:/undone/by path`"]
    assert one.run(f"[ids(table) for table in {tables}]") == [[0, 1, 2], [0], [0], [0]]
    names = [row[1] for row in one.sql("SHOW TABLES IN undone") if not row[2]]
    assert names == ["changed", "dropped", "plain"]
    one.run("spark.range(5, 6).write.saveAsTable('undone.made')")
    assert one.run("ids('undone.made')") == [5]


def test_a_streams_rows_stay_with_its_checkpoint_and_a_rivals_stop_the_undoing(one):
    one.run("""
        spark.range(2).write.parquet("dbfs:/undone/landing")
        def stream():
            rows = spark.readStream.schema("id long").parquet("dbfs:/undone/landing")
            writer = rows.writeStream.option("checkpointLocation", "dbfs:/undone/checkpoint")
            writer.trigger(availableNow=True).toTable("undone.streamed").awaitTermination()
        with attempt():
            stream()
            spark.sql("INSERT INTO undone.streamed VALUES (8)")
        undo_attempt()
        with attempt():
            stream()
            spark.sql("INSERT INTO undone.streamed VALUES (9)")
        spark.sql("INSERT INTO undone.streamed VALUES (10)")
        None
    """)
    with pytest.raises(Failure, match=r"undone\.streamed and failed, and someone else has written"):
        one.run("undo_attempt()")
    assert one.run("ids('undone.streamed')") == [0, 1, 9, 10]


def test_only_the_batch_that_failed_is_undone(one):
    one.run("""
        from concurrent.futures import ThreadPoolExecutor
        for n in (1, 2):
            spark.range(n, n + 1).coalesce(1).write.mode("append").parquet("dbfs:/undone/batches")

        def save(batch, number):
            with ThreadPoolExecutor() as pool:
                pool.submit(batch.write.saveAsTable, "undone.batched", "parquet", "append").result()
            assert number == 0

        rows = spark.readStream.schema("id long").option("maxFilesPerTrigger", 1)
        writer = rows.parquet("dbfs:/undone/batches").writeStream.trigger(availableNow=True)
    """)
    with pytest.raises(Failure, match="AssertionError"):
        one.run("""
            with attempt():
                writer.option("checkpointLocation", "dbfs:/undone/batches-done")
                writer.foreachBatch(save).start().awaitTermination()
        """)
    assert one.run("ids('undone.batched')") == [1, 2]
    one.run("undo_attempt()")
    assert one.run("ids('undone.batched')") == [1]


def test_a_data_frame_keeps_its_snapshot_until_its_own_task_writes(one, spark_project):
    one.run("""
        spark.range(2).write.saveAsTable("undone.held")
        frames = [
            spark.table("undone.held").where("id >= 0"),
            spark.sql("SELECT id FROM range(9) WHERE id IN (SELECT id FROM undone.held)"),
            spark.sql("EXECUTE IMMEDIATE 'SELECT id FROM undone.held'"),
        ]
        spark.sql("USE undone")
        frames.append(spark.sql("WITH held AS (SELECT id FROM held) SELECT id FROM held"))
        spark.sql("USE main")
        found = lambda: [sorted(row.id for row in one.select("id").collect()) for one in frames]
    """)
    folder = spark_project.root / ".nbp/spark/warehouse/undone.db/held"
    write_deltalake(folder, pa.table({"id": [5]}), mode="overwrite")
    assert one.run("[ids('undone.held'), found()]") == [[5], [[0, 1]] * 4]
    one.sql("INSERT INTO undone.held VALUES (6)")
    assert one.run("found()") == [[5, 6]] * 4


def test_a_retry_starts_clean_and_a_repair_after_a_rival_is_refused(sandbox):
    require_spark()
    sandbox.write("platform.yaml", f"spark: {{conf: {{{SMALL}}}}}")
    sandbox.write("load.py", "spark.range(1).write.mode('append').saveAsTable('t')\n1 / 0")
    sandbox.workflow("w", "tasks: [{name: load, script: load.py, retries: 1}]")
    run = sandbox.json("run", "w", env=QUICK_JVM, code=1)
    folder = sandbox.root / ".nbp/spark/warehouse/main.db/t"

    def rows():
        return sorted(pa.table(DeltaTable(folder).scan())["id"].to_pylist())

    assert (run["tasks"]["load"]["attempts"], rows()) == (2, [0])
    assert run["tasks"]["load"]["tables_written"] == ["main.t"]
    assert next(iter(DeltaTable(folder).history()))["userMetadata"].endswith("attempt 2")

    write_deltalake(folder, pa.table({"id": [5]}), mode="append")
    sandbox.write("load.py", "print('mended')")
    run = sandbox.json("repair", run["run_id"], code=1)
    task = run["tasks"]["load"]
    assert (task["error_code"], task["attempts"], rows()) == ("WritesNotUndone", 1, [0, 5])
    assert "main.t" in task["message"]

    sandbox.workflow("w", "tasks: [{name: load, script: load.py, keep_writes: true}]")
    assert (sandbox.json("repair", run["run_id"])["state"], rows()) == ("SUCCESS", [0, 5])
    assert not list(sandbox.root.glob(".nbp/runs/*/tasks/w/load/writes-*"))
