"""Reads a JSON file of objects as rows, or says at which line it goes wrong."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import duckdb
import pyarrow as pa

from notebook_platform.ingest.errors import ingest_error
from notebook_platform.outputs import text_files
from notebook_platform.outputs.sql_text import identifier

# Otherwise objects with many keys, or with rare ones, become one column of maps.
_AS_COLUMNS = "records = true, map_inference_threshold = -1, field_appearance_threshold = 0"
_EXACT_INTEGERS = 2**53


def select(
    connection: duckdb.DuckDBPyConnection, file: Path, label: str, known: Mapping[str, str]
) -> duckdb.DuckDBPyRelation | None:
    """Returns the file's rows, or `None` if it has none."""
    texts = [name for name, sql_type in known.items() if sql_type == "VARCHAR"]
    try:
        rows = connection.sql(text_files.select_json(connection, file, texts, _AS_COLUMNS))
        if not rows.limit(1).fetchall():
            return None
    except duckdb.Error:
        if not _objects_in(file, label):
            return None
        raise
    floats = (name for name, kind in zip(rows.columns, rows.types, strict=True) if kind == "DOUBLE")
    for name in floats:
        if rows.filter(f"abs({identifier(name)}) >= {_EXACT_INTEGERS}").limit(1).fetchall():
            _refuse_rounding(file, label, name)
    return rows


def _objects_in(file: Path, label: str) -> int:
    """Counts a file's objects, and raises with a line where DuckDB would give only a byte."""
    return sum(1 for _ in _objects(file, label))


def _refuse_rounding(file: Path, label: str, name: str) -> None:
    for value in (one.get(name) for one in _objects(file, label)):
        if type(value) is int and float(value) != value:
            raise ingest_error(
                f'Cannot read {label}: the column "{name}" would be a DOUBLE, which cannot hold '
                f"{value}. Write its values as strings."
            )


def _objects(file: Path, label: str) -> Iterator[dict[str, object]]:
    try:
        text = pa.input_stream(file).read().decode("utf-8-sig")
    except (UnicodeError, OSError):
        raise ingest_error(f"Cannot read {label}: it is not UTF-8 text. Save it as that.") from None
    decoder, start, at = json.JSONDecoder(), re.compile(r"\S"), 0
    with suppress(RecursionError):
        while found := start.search(text, at):
            try:
                value, at = decoder.raw_decode(text, found.start())
            except json.JSONDecodeError as error:
                cause = f"line {error.lineno} is not JSON ({error.msg.removesuffix(' at').lower()})"
                raise ingest_error(f"Cannot read {label}: {cause}. Correct it.") from None
            is_all = isinstance(value, list) and not start.search(text, 0, found.start())
            for one in value if is_all else [value]:
                if not isinstance(one, dict):
                    line = text.count("\n", 0, found.start()) + 1
                    raise ingest_error(
                        f"Cannot read {label}: line {line} starts a value that is no object, or a "
                        "list with one. Write an object for each row."
                    )
                yield one
