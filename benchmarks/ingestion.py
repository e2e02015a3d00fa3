"""Writes the same copy of a PostgreSQL table as an ingestion, and for each library beside it."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from datetime import datetime
from tempfile import TemporaryFile

import psutil
import sqlalchemy as sa
from uv import find_uv_bin

from benchmarks.measuring import Command
from benchmarks.projects import Bench

ROWS = {"large": 5_000_000, "small": 500_000}
_PEERS = (
    *("adbc-driver-postgresql", "connectorx", "dlt[sql_database,filesystem,parquet]"),
    *("duckdb-extension-postgres-scanner", "pandas", "psycopg2-binary", "sqlalchemy<2.1"),
)
_TABLE = """
    CREATE TABLE {name} AS SELECT i::bigint AS id, mod(i, 100000) AS customer,
        (mod(i, 1000000) / 100.0)::numeric(12, 2) AS amount, i / 7.0::float8 AS score,
        (ARRAY['eu', 'us', 'asia'])[mod(i, 3) + 1] AS region,
        CASE WHEN mod(i, 10) > 0 THEN 'note ' || md5(i::text) END AS note, mod(i, 2) = 0 AS paid,
        DATE '2020-01-01' + mod(i, 2000) AS day,
        TIMESTAMPTZ '2026-01-01' + i * INTERVAL '1 s' AS updated_at
    FROM generate_series(1, {rows}) AS i
"""
_STREAM = """
with pq.ParquetWriter("out.parquet", stream.schema) as writer:
    for batch in stream:
        writer.write_batch(batch)
"""
_PROGRAMS = {
    "pandas": """
import pandas
pandas.read_sql(QUERY, URL).to_parquet("out.parquet")
""",
    "dlt": """
import dlt
from dlt.sources.sql_database import sql_table
pipeline = dlt.pipeline("p", "dlt", destination=dlt.destinations.filesystem("lake"))
pipeline.run(sql_table(URL, TABLE), write_disposition="replace")
""",
    "ADBC": """
import adbc_driver_postgresql.dbapi, pyarrow.parquet as pq
cursor = adbc_driver_postgresql.dbapi.connect(URL).cursor()
cursor.execute(QUERY)
stream = cursor.fetch_record_batch()
"""
    + _STREAM,
    "ConnectorX": """
import connectorx, pyarrow.parquet as pq
stream = connectorx.read_sql(URL, QUERY, return_type="arrow_stream", batch_size=100_000)
"""
    + _STREAM,
    "DuckDB's scanner": """
import duckdb, pathlib, sys
[extension] = pathlib.Path(sys.prefix).rglob("postgres_scanner.duckdb_extension")
duckdb.execute(f"LOAD '{extension}'; ATTACH '{URL}' AS p (TYPE postgres, READ_ONLY)")
duckdb.execute(f"COPY (FROM p.{TABLE}) TO 'out.parquet'")
""",
}


class Ingestions:
    def __init__(self, bench: Bench, url: str) -> None:
        self._folder, self._url = bench.folder, url
        with sa.create_engine(url, isolation_level="AUTOCOMMIT").connect() as connection:
            for name, rows in ROWS.items():
                connection.execute(sa.text(_TABLE.format(name=name, rows=rows)))
                connection.execute(sa.text(f"CREATE INDEX ON {name} (updated_at)"))
            connection.execute(sa.text("VACUUM ANALYZE"))
        (bench.folder / "platform.yaml").write_text(f"connections: {{db: '{url}'}}")
        self._python = bench.folder.with_name("peers") / "bin" / "python"
        uv = find_uv_bin()
        subprocess.run(
            [uv, "venv", "-q", "-p", sys.executable, self._python.parents[1]], check=True
        )
        install = [uv, "pip", "install", "-q", "--compile-bytecode", "-p", self._python, *_PEERS]
        subprocess.run(install, check=True)

    def ours(self, table: str, *, has_cursor: bool = False) -> Command:
        name, cursor = table + "_new" * has_cursor, ", cursor: updated_at" * has_cursor
        task = f"{{name: t, ingest: {{connection: db, table: {table}{cursor}}}, outputs: [{name}]}}"
        (self._folder / "workflows" / f"{name}.yaml").write_text(f"tasks: [{task}]")
        return Command(self._folder, ("nbp", "run", name))

    def peer(self, library: str, table: str) -> Command:
        start = f"URL, TABLE, QUERY = {self._url!r}, {table!r}, 'SELECT * FROM {table}'"
        words = (str(self._python), "-c", start + _PROGRAMS[library])
        return Command(self._folder, words, {"RUNTIME__DLTHUB_TELEMETRY": "false"})


def peak_memory(command: Command) -> float:
    """The most PSS, in MB, that the command's processes had together."""
    process, peak = command.start(), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            root = psutil.Process(process.pid)
            family = (root, *root.children(recursive=True))
            peak = max(peak, sum(one.memory_full_info().pss for one in family))
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"{command} failed.")
    return peak / 1e6


def task_seconds(command: Command) -> float:
    """The time from the start of a run's only task to its end."""
    with TemporaryFile("w+") as output:
        Command(command.folder, (*command.words, "--json")).start(output.fileno()).wait()
        output.seek(0)
        text = output.read()
    [task] = json.JSONDecoder().raw_decode(text, text.index("{\n"))[0]["tasks"].values()
    began, ended = (datetime.fromisoformat(task[key]) for key in ("started", "ended"))
    return (ended - began).total_seconds()
