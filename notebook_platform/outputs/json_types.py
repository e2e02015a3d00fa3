"""Corrects the types that DuckDB guesses for a JSON file from too few values."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from notebook_platform.outputs import tabular
from notebook_platform.outputs.sql_text import identifier


def settle(parsed: Iterable[Path], known: Mapping[str, str]) -> None:
    """Changes JSON files' Parquet copies. `known` has the recorded types, by lower-case name."""
    with tabular.connect() as connection:
        for file in parsed:
            if not pq.read_metadata(file).num_rows:
                # DuckDB makes up a column for a file without rows.
                pq.write_metadata(pa.schema([]), file)
                continue
            rows = connection.sql(tabular.select(file.parent, [file.name]))
            names = list(map(identifier, rows.columns))
            values = [
                _value(rows, name, str(kind), known.get(name.casefold()))
                for name, kind in zip(rows.columns, rows.types, strict=True)
            ]
            if values != names:
                draft = file.with_suffix(".draft")
                rows.project(", ".join(map("{} AS {}".format, values, names))).to_parquet(
                    str(draft)
                )
                draft.replace(file)


def _value(rows: duckdb.DuckDBPyRelation, name: str, kind: str, recorded: str | None) -> str:
    column = identifier(name)
    if recorded == "JSON" != kind:
        # The column holds values of several kinds, though this file has only one.
        return f"to_json({column})"
    if "JSON[]" in kind:
        # Lists that are all empty say nothing about their items. The cast fails if one is not.
        untyped = f"{column}::" + kind.replace("JSON[]", '"NULL"[]')
        with suppress(duckdb.ConversionException):
            rows.aggregate(f"max({untyped})").fetchall()
            return untyped
    return column
