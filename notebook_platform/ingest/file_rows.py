"""Turns one CSV, JSON, Parquet or Excel file into Parquet, with a column that names it."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import duckdb
import pyarrow as pa

from notebook_platform.base.errors import TaskError
from notebook_platform.ingest import excel
from notebook_platform.ingest.errors import ingest_error
from notebook_platform.ingest.job import Job
from notebook_platform.outputs import csv_files, json_types, tabular, text_files
from notebook_platform.outputs.csv_source import BlankCsvError
from notebook_platform.outputs.parquet_files import DataFile
from notebook_platform.outputs.sql_text import identifier, text_literal

FILE_COLUMN = "_source_file"
_EXCEL = re.compile(r"\.(xlsx|xlsm|xlsb|xls|ods)$", re.IGNORECASE)


def format_of(job: Job, label: str) -> str:
    name = f"a{''.join(Path(label).suffixes)}"
    found = "excel" if _EXCEL.search(name) else tabular.format_of({name: 1})
    if kind := job.settings.format or found:
        return kind
    raise ingest_error(
        f"The name of {label} does not say how it is written. Leave it out with a pattern such as "
        "*.csv, or set format: to csv, json, parquet or excel."
    )


def convert(
    connection: duckdb.DuckDBPyConnection,
    job: Job,
    file: Path,
    label: str,
    known: Mapping[str, str],
    target: Path,
) -> bool:
    """Writes a file's rows, and returns whether it has even columns.

    `known` gives the output's types by casefolded name, as for a CSV output.
    """
    kind, options = format_of(job, label), job.output.csv
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        if kind == "parquet":
            _copy_parquet(connection, file, label, target)
            return True
        if kind == "excel":
            file, book = job.scratch / "sheet.csv", file
            options = excel.save_as_csv(book, label, job.settings.sheet, options, file)
        if kind == "json":
            texts = [name for name, sql_type in known.items() if sql_type == "VARCHAR"]
            query = text_files.select_json(connection, file, texts)
        else:
            query = csv_files.select(connection, file, label, options, known)
        rows = text_files.storable(connection.sql(query))
        if kind == "json" and not rows.limit(1).fetchall():
            return False
        _with_label(rows, label).write_parquet(str(target))
    except BlankCsvError:
        return False
    except TaskError as error:
        raise ingest_error(error.message) from None
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0].replace(str(file), label).rstrip(". ")
        cause = (kind == "json" and _json_fault(file)) or cause
        raise ingest_error(f"Cannot read {label}: {cause}. Correct the file.") from None
    if kind == "json":
        json_types.settle([target], known)
    return True


def _with_label(rows: duckdb.DuckDBPyRelation, label: str) -> duckdb.DuckDBPyRelation:
    _refuse_own_column(rows.columns, label)
    return rows.project(f"*, {text_literal(label)} AS {identifier(FILE_COLUMN)}")


def _refuse_own_column(names: list[str], label: str) -> None:
    if FILE_COLUMN in map(str.casefold, names):
        raise ingest_error(f"{label} has a column {FILE_COLUMN}, which is for its name. Rename it.")


def _copy_parquet(
    connection: duckdb.DuckDBPyConnection, path: Path, label: str, target: Path
) -> None:
    import pyarrow.parquet as pq

    from notebook_platform.outputs import schemas

    try:
        file = DataFile(path, path.name)
        if schemas.has_sql_only_types(file.schema):
            rows = connection.sql(tabular.select(path.parent, [path.name]))
            _with_label(rows, label).write_parquet(str(target))
            return
        _refuse_own_column(file.schema.names, label)
        # An index that pandas only described would say nothing among other files' rows.
        own = pa.schema(
            one.remove_metadata() for one in file.schema if one.name in file.stored.names
        )
        schema = own.append(pa.field(FILE_COLUMN, pa.string()))
        with pq.ParquetWriter(target, schema) as writer:
            for batch in file.read(own, own):
                writer.write_batch(batch.append_column(FILE_COLUMN, pa.repeat(label, len(batch))))
    except (pa.ArrowException, OSError) as error:
        cause = str(error).partition("\n")[0].rstrip(". ")
        raise ingest_error(f"{label} is not whole Parquet ({cause}). Write it again.") from None


def _json_fault(file: Path) -> str | None:
    """Returns the line at which a JSON file goes wrong, for which DuckDB gives only a byte."""
    with suppress(OSError, RecursionError):
        text = pa.input_stream(file).read().decode("utf-8-sig", errors="replace")
        try:
            for _ in _values(text):
                pass
        except json.JSONDecodeError as error:
            return f"line {error.lineno} is not JSON ({error.msg.removesuffix(' at').lower()})"
    return None


def _values(text: str) -> Iterator[object]:
    decoder, space, at = json.JSONDecoder(), re.compile(r"\S"), 0
    while found := space.search(text, at):
        value, at = decoder.raw_decode(text, found.start())
        yield value
