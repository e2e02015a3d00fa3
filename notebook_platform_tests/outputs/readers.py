"""Reads an output in each way that users do, into rows that can be compared."""

import dagster as dg
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from notebook_platform.orchestration.io_manager import ManagedOutputIOManager
from notebook_platform.outputs import tabular
from notebook_platform_tests.outputs.publishers import table


def _sql(catalog):
    with tabular.connect(threads=1) as connection:
        return connection.sql(table(catalog).query).to_arrow_table()


def _asset(catalog, kind):
    wanted = dg.PythonObjectDagsterType(kind)
    environment = catalog.environment
    with dg.build_input_context(asset_key="orders", dagster_type=wanted) as context:
        return ManagedOutputIOManager(environment.project, environment.name).load_input(context)


def _from_pandas(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


READERS = {
    "SQL": _sql,
    "Arrow": lambda catalog: pq.read_table(table(catalog).folder),
    "pandas": lambda catalog: _from_pandas(pd.read_parquet(table(catalog).folder)),
    "polars": lambda catalog: pl.read_parquet(table(catalog).folder).to_arrow(),
    "an Arrow asset": lambda catalog: _asset(catalog, pa.Table),
    "a pandas asset": lambda catalog: _from_pandas(_asset(catalog, pd.DataFrame)),
}


def assert_reads(catalog, expected, readers=READERS):
    """Every reader gives just these columns and values, in the order of the first column."""
    for name in readers:
        rows = READERS[name](catalog).to_pydict()
        first = rows[next(iter(expected))]
        order = sorted(range(len(first)), key=lambda n: (first[n] is None, first[n]))
        assert {key: [values[n] for n in order] for key, values in rows.items()} == expected, name
