"""Turns one CSV, JSON, Parquet or Excel file into Parquet, with a column that names it."""

import re
from collections.abc import Mapping
from pathlib import Path

import duckdb
import pyarrow as pa

from notebook_platform.base.errors import TaskError
from notebook_platform.ingest import excel, json_rows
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
    try:
        if kind == "parquet":
            _copy_parquet(connection, file, label, target)
            return True
        if kind == "excel":
            file, book = job.scratch / "sheet.csv", file
            options = excel.save_as_csv(book, label, job.settings.sheet, options, file)
        if kind != "json":
            rows = connection.sql(csv_files.select(connection, file, label, options, known))
        elif (found := json_rows.select(connection, file, label, known, options.text)) is None:
            return False
        else:
            rows = found
        _with_label(text_files.storable(rows), label).write_parquet(str(target))
    except BlankCsvError:
        return False
    except TaskError as error:
        raise ingest_error(error.message) from None
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0].replace(str(file), label).rstrip(". ")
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
