import sqlite3
from contextlib import closing

import dagster as dg

from notebook_platform.dagster_compat import storages
from notebook_platform.orchestration.state.instance import instance_in


def test_the_files_and_tables_are_all_that_an_instance_has(tmp_path):
    with instance_in(tmp_path) as instance:
        run = instance.add_run(dg.DagsterRun("job"))
        instance.report_engine_event("A first event", run)
        files = storages.sqlite_files(instance)
        assert storages.logs_folder(instance) == tmp_path / "storage"
        assert storages.postgres_url(instance) is None
    assert list(files) == [tmp_path / one for one in storages.USUAL_FILES]
    assert set(tmp_path.rglob("*.db")) == {*files, files.events_of(run.run_id)}
    tables = set()
    for file in files:
        with closing(sqlite3.connect(file)) as database:
            # Only in this mode does a backup's reader hold up no writer.
            assert database.execute("PRAGMA journal_mode").fetchone() == ("wal",)
            tables.update(
                *zip(*database.execute("SELECT tbl_name FROM sqlite_master"), strict=True)
            )
    assert tables - {"alembic_version", "sqlite_sequence"} == set(storages.TABLES)
    assert len(set(storages.TABLES)) == len(storages.TABLES) and storages.EVENTS_TABLE in tables
