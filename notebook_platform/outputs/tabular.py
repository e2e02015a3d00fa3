"""Tells which of an output's files hold rows, and selects Parquet files with DuckDB."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from notebook_platform.outputs.manifest import TableFormat
from notebook_platform.outputs.partitions import partition_values
from notebook_platform.outputs.sql_text import identifier, struct_of, text_literal

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_EXTENSIONS: dict[TableFormat, re.Pattern[str]] = {
    "parquet": re.compile(r"\.(parquet|parq|pq)$", re.IGNORECASE),
    "csv": re.compile(r"\.(csv|tsv)(\.gz|\.zst)?$", re.IGNORECASE),
    "json": re.compile(r"\.(json|jsonl|ndjson)(\.gz|\.zst)?$", re.IGNORECASE),
}


def connect(**settings: Any) -> "DuckDBPyConnection":
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False, **settings})
    connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    return connection


def format_of(files: Mapping[str, int]) -> TableFormat | None:
    # After its first commit, a Delta table's folder also holds files that it has deleted.
    if any(re.search(r"(^|/)_delta_log/0*[1-9][0-9]*\.json$", name) for name in files):
        return None
    return next((kind for kind in _EXTENSIONS if data_files(files, kind)), None)


def has_log(names: Iterable[str]) -> bool:
    """Returns whether one of some files describes the others, as a Delta table's log does."""
    return any(re.search(r"(^|/)(_delta_log/|_metadata$)", name) for name in names)


def data_files(files: Mapping[str, int], kind: TableFormat) -> list[str]:
    """Returns the files that hold rows. As in Spark and Arrow, _ or a dot in front hides one."""
    return [
        name
        for name, size in files.items()
        if _EXTENSIONS[kind].search(name)
        and (size or kind == "parquet")
        and not any(part.startswith(("_", ".")) and "=" not in part for part in name.split("/"))
    ]


def select(folder: Path, names: Sequence[str], partitions: Mapping[str, str] = {}) -> str:
    """Returns a query for some Parquet files that have the same columns and partition columns."""
    if not partitions:
        return f"SELECT * FROM read_parquet({paths(folder, names)}, hive_partitioning = false)"
    # DuckDB would also take a key=value folder above the output for a column.
    outer = [identifier(key) for key in partition_values(f"{folder}/") if key not in partitions]
    hidden = f" EXCLUDE ({', '.join(outer)})" if outer else ""
    options = f"hive_partitioning = true, hive_types = {struct_of(partitions)}"
    return f"SELECT *{hidden} FROM read_parquet({paths(folder, names)}, {options})"


def paths(folder: Path, names: Iterable[str]) -> str:
    unglobbed = (re.sub(r"[*?\[]", r"[\g<0>]", f"{folder}/{name}") for name in names)
    return f"[{', '.join(map(text_literal, unglobbed))}]"
