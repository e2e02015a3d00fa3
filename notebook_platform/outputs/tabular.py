"""Reads an output's files as a table, with DuckDB."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from notebook_platform.outputs.errors import output_error
from notebook_platform.outputs.manifest import TableFormat
from notebook_platform.outputs.sql_text import identifier, text_literal
from notebook_platform.outputs.text_formats import reading_options

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

PREVIEW_ROWS = 10
_PREVIEW_WIDTH = 100
_EXTENSIONS: dict[TableFormat, re.Pattern[str]] = {
    "parquet": re.compile(r"\.(parquet|parq|pq)$", re.IGNORECASE),
    "csv": re.compile(r"\.(csv|tsv)(\.gz|\.zst)?$", re.IGNORECASE),
    "json": re.compile(r"\.(json|jsonl|ndjson)(\.gz|\.zst)?$", re.IGNORECASE),
}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_KINDS = {
    "nested": r"STRUCT|MAP|UNION|.*\]$",
    "time": r"DATE|TIME|INTERVAL",
    "number": r"U?(TINY|SMALL|BIG|HUGE)?INT|FLOAT|DOUBLE|DECIMAL",
    "boolean": r"BOOLEAN",
    "text": r"",
}


@dataclass(frozen=True)
class Profile:
    """The format, columns and first rows of some files, if they are a table."""

    table_format: TableFormat | None = None
    rows: int | None = None
    columns: dict[str, str] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)
    """A broad type, such as `number` or `text`, for each Parquet column that holds a value."""
    preview: list[tuple[str | None, ...]] = field(default_factory=list)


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


def data_files(files: Mapping[str, int], kind: TableFormat) -> list[str]:
    """Returns the files that hold rows. As in Spark and Arrow, _ or a dot in front hides one."""
    return [
        name
        for name, size in files.items()
        if _EXTENSIONS[kind].search(name)
        and (size or kind == "parquet")
        and not any(part.startswith(("_", ".")) and "=" not in part for part in name.split("/"))
    ]


def partition_values(name: str) -> dict[str, str | None]:
    pairs = (part.split("=") for part in name.split("/")[:-1] if part.count("=") == 1)
    return {key: None if value == _NULL_PARTITION else unquote(value) for key, value in pairs}


def partition_types(names: Iterable[str]) -> dict[str, str]:
    """Returns each partition column's type. It is text unless every value converts exactly."""
    # So the month 01 stays text.
    seen: dict[str, set[str | None]] = defaultdict(set)
    for name in names:
        for key, value in partition_values(name).items():
            seen[key].add(value)
    return {key: _type_of([v for v in values if v is not None]) for key, values in seen.items()}


def _type_of(values: Sequence[str]) -> str:
    if values and all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) for value in values):
        return "BIGINT"
    with suppress(ValueError):
        if values and all(date.fromisoformat(value).isoformat() == value for value in values):
            return "DATE"
    return "VARCHAR"


def select(folder: Path, files: Mapping[TableFormat, Sequence[str]]) -> str:
    """Returns a query for some files of a folder, with their Hive partitions as columns."""
    types = partition_types(name for names in files.values() for name in names)
    groups: dict[tuple[TableFormat, tuple[str, ...], str], list[str]] = defaultdict(list)
    for kind, names in files.items():
        for name in names:
            options = ", ".join(("union_by_name = true", *reading_options(kind, folder / name)))
            groups[kind, tuple(partition_values(name)), options].append(name)
    # DuckDB would also take a key=value folder above the output for a column.
    outer = [key for key in partition_values(f"{folder}/") if key not in types]
    parts = []
    for (kind, keys, own), names in groups.items():
        options = f"{own}, hive_partitioning = {bool(keys)}"
        if keys:
            listed = ", ".join(f"{text_literal(key)}: {text_literal(types[key])}" for key in keys)
            options += f", hive_types = {{{listed}}}"
        hidden = f" EXCLUDE ({', '.join(map(identifier, outer))})" if keys and outer else ""
        parts.append(f"SELECT *{hidden} FROM read_{kind}({_paths(folder, names)}, {options})")
    return " UNION ALL BY NAME ".join(parts)


def _paths(folder: Path, names: Iterable[str]) -> str:
    unglobbed = (re.sub(r"[*?\[]", r"[\g<0>]", f"{folder}/{name}") for name in names)
    return f"[{', '.join(map(text_literal, unglobbed))}]"


def preview(connection: "DuckDBPyConnection", query: str) -> list[tuple[str | None, ...]]:
    cells = f"left(COLUMNS(*)::VARCHAR, {_PREVIEW_WIDTH + 1})"
    rows = connection.execute(f"SELECT {cells} FROM ({query}) LIMIT {PREVIEW_ROWS}").fetchall()
    return [tuple(map(_shortened, row)) for row in rows]


def _shortened(cell: str | None) -> str | None:
    return f"{cell[:_PREVIEW_WIDTH]}..." if cell and len(cell) > _PREVIEW_WIDTH else cell


def profile(folder: Path, files: Mapping[str, int], name: str) -> Profile:
    """Describes staged files, and refuses Parquet that no reader could open."""
    kind = format_of(files)
    if kind is None:
        return Profile()
    import duckdb

    names = data_files(files, kind)
    query = select(folder, {kind: names})
    with connect(threads=2) as connection:
        filled = _filled_columns(connection, folder, names, name) if kind == "parquet" else set()
        try:
            described = connection.execute(f"DESCRIBE {query}").fetchall()
            columns = {column: str(sql_type) for column, sql_type, *_ in described}
            rows = connection.execute(f"SELECT count(*) FROM ({query})").fetchall()[0][0]
            kinds = {column: _kind_of(columns[column]) for column in columns if column in filled}
            return Profile(kind, rows, columns, kinds, preview(connection, query))
        except duckdb.Error:
            # An output takes any files, and these need not add up to one table.
            return Profile(kind)


def _filled_columns(
    connection: "DuckDBPyConnection", folder: Path, names: Sequence[str], output: str
) -> set[str]:
    """Returns the columns that hold a value. One of nulls has whatever type its writer guessed."""
    import duckdb

    try:
        found = connection.execute(
            "SELECT DISTINCT split_part(path_in_schema, ', ', 1) "
            f"FROM parquet_metadata({_paths(folder, names)}) "
            "WHERE stats_null_count < num_values"
        ).fetchall()
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0].replace(f"{folder}/", "")
        raise output_error(
            f'The output "{output}" holds a .parquet file that is not whole Parquet ({cause}). '
            "Close its writer before the task ends."
        ) from None
    return {column for (column,) in found}


def _kind_of(sql_type: str) -> str:
    return next(kind for kind, pattern in _KINDS.items() if re.match(pattern, sql_type))
