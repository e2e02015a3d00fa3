"""Parses a write's CSV or JSON files into Parquet, once, so that all readers get the same rows."""

import codecs
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

import duckdb

from notebook_platform.outputs import tabular
from notebook_platform.outputs.csv_source import BlankCsvError, Source
from notebook_platform.outputs.errors import output_error
from notebook_platform.outputs.sql_text import identifier, struct_of

# Types come from all rows, and a date is one only where day and month cannot be confused.
TYPING = "sample_size = -1, dateformat = '%Y-%m-%d', timestampformat = '%Y-%m-%d %H:%M:%S'"
Select = Callable[[duckdb.DuckDBPyConnection, str], str]
"""Returns the query for the rows of the file with a name."""


def parse(names: Sequence[str], select: Select, source: Path, target: Path) -> dict[str, Path]:
    """Writes a Parquet file for each named one, and returns them by their own names."""
    parsed, blank = {}, None
    with tabular.connect() as connection:
        for name in names:
            file = target / f"{name}.parquet"
            file.parent.mkdir(parents=True, exist_ok=True)
            try:
                rows = connection.sql(select(connection, name))
                storable(rows).write_parquet(str(file))
                parsed[f"{name}.parquet"] = file
            except BlankCsvError as error:
                # pandas writes an empty DataFrame so, and the other files give the columns.
                blank = error
            except duckdb.Error as error:
                cause = str(error).partition("\n")[0].replace(f"{source}/", "").rstrip(". ")
                raise output_error(f"Cannot read {name} as rows: {cause}.") from None
    if blank and not parsed:
        raise blank
    return parsed


def storable(rows: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    # DuckDB would write a HUGEINT to Parquet as an inexact DOUBLE.
    if "HUGEINT" not in str(rows.types):
        return rows
    kinds = (re.sub(r"\bU?HUGEINT(?=[,)\[]|$)", "DECIMAL(38, 0)", str(one)) for one in rows.types)
    columns = enumerate(zip(rows.columns, kinds, strict=True), 1)
    casts = (f"#{n}::{kind} AS {identifier(name)}" for n, (name, kind) in columns)
    return rows.project(", ".join(casts))


def select_json(
    connection: duckdb.DuckDBPyConnection, file: Path, texts: Collection[str], *options: str
) -> str:
    """Returns a query for a JSON file, in whose `texts` columns a string is never a date."""
    text = Source(connection, file, file.name)
    with suppress(OSError), text.open("latin-1") as start:
        # With a byte order mark, DuckDB would give the whole file as one value.
        if start.read(3) == codecs.BOM_UTF8.decode("latin-1"):
            file = text.rewritten("utf-8-sig", newline="").file
    source = f"{tabular.paths(file.parent, [file.name])}, hive_partitioning = false"
    source = ", ".join((source, *options))
    query = f"SELECT * FROM read_json({source}, {TYPING})"
    if not texts:
        return query
    rows = connection.sql(query)
    kinds = dict(zip(rows.columns, map(str, rows.types), strict=True))
    fixed = {
        name: "VARCHAR"
        for name, kind in kinds.items()
        if name.casefold() in texts and re.fullmatch(r"DATE|TIME[A-Z _]*|UUID", kind)
    }
    if not fixed:
        return query
    return f"SELECT * FROM read_json({source}, {TYPING}, columns = {struct_of(kinds | fixed)})"
