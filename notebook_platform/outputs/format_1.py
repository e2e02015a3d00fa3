"""Gives a schema of record to a version in format 1, by reading its files as that format did.

The result is cached, and is stored with the output's next version.
"""

import json
import re
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import pyarrow as pa

from notebook_platform.base.errors import TaskError
from notebook_platform.outputs import schemas, tabular, text_files
from notebook_platform.outputs.column_types import TEXT
from notebook_platform.outputs.commit_rules import Change, OutputState, next_version
from notebook_platform.outputs.manifest import FORMAT, Submission, Version, Write
from notebook_platform.outputs.parquet_files import DataFile, open_files
from notebook_platform.outputs.sql_text import identifier, struct_of, text_literal
from notebook_platform.outputs.stored_files import StoredFiles
from notebook_platform.outputs.survey import is_bundle, survey

_CSV_TYPES = "['BIGINT', 'HUGEINT', 'DOUBLE', 'DATE', 'TIMESTAMP', 'VARCHAR']"
_SPARK_FILE = re.compile(r"part-\d{5}-[0-9a-f-]{36}[.-]c\d{3}")
# A tie goes to the one that is least likely to be part of a column's name.
_DELIMITERS = "\t;|,"
_HEADER_BYTES = 2**16


def upgraded(files: StoredFiles, state: OutputState) -> OutputState:
    def save(file: Path) -> None:
        with TemporaryDirectory(dir=file.parent) as scratch:
            file.write_text(json.dumps(_surveyed(files, state, Path(scratch))))

    version = state.version
    identity = ("format 1", version.columns, *(write.id for write in state.writes))
    facts, by_write = json.loads(files.derived_file(version.name, identity, save).read_text())
    writes = (
        Write.model_validate(write.model_dump() | {"schema_digest": ""} | own)
        for write, own in zip(state.writes, by_write, strict=True)
    )
    version = version.model_copy(update={"format": FORMAT, **facts})
    return OutputState(version, tuple(writes), is_upgraded=True)


def upgraded_submission(files: StoredFiles, submission: Submission) -> Submission:
    """Returns a write that a publisher of format 1 had accepted, and died before publishing."""
    facts = {"name": submission.name, "action": submission.write.mode, "columns": {}}
    version = next_version(None, Change((submission.write,), facts))
    state = upgraded(files, OutputState(version, (submission.write,)))
    schema = state.version.schemas.get(state.version.schema_digest, "")
    changes = {"write": state.writes[0], "arrow_schema": schema, "allow_schema_change": True}
    return submission.model_copy(update=changes)


def _surveyed(
    files: StoredFiles, state: OutputState, scratch: Path
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Returns the fields that the version and each of its writes lack."""
    name, by_write = state.version.name, [dict[str, Any]() for _ in state.writes]

    def read(texts: Collection[str]) -> list[Sequence[DataFile]]:
        found: list[Sequence[DataFile]] = []
        for write, own in zip(state.writes, by_write, strict=True):
            folder, kind = files.folder(name, write), write.table_format
            paths = {
                one: folder / one for one in tabular.data_files(write.files, kind or "parquet")
            }
            try:
                if kind in ("csv", "json"):
                    paths = _parse(write, folder, scratch / write.id, texts)
                found.append(open_files(paths) if kind else ())
            except TaskError as error:
                own["problem"] = error.message
                found.append(())
        return found

    groups = read(())
    result = survey([file for group in groups for file in group], pa.schema([]))
    if result.clashes:
        groups = read({column.casefold() for column in result.clashes})
        result = survey([file for group in groups for file in group], pa.schema([]))
    for write, own, group in zip(state.writes, by_write, groups, strict=True):
        if group:
            own |= result.facts(group) | {"is_bundle": is_bundle(write.files, group)}
    schema = result.schema or _from_sql(state.version, scratch)
    if not schema:
        return {"columns": {}}, by_write
    digest = schemas.digest(schema)
    formats = [write.table_format for write in state.writes if write.table_format]
    return {
        "columns": schemas.sql_types(schema),
        "schema_digest": digest,
        "schemas": {digest: schemas.encode(schema)},
        "table_format": formats[-1] if formats else None,
    }, by_write


def _from_sql(version: Version, scratch: Path) -> pa.Schema:
    """Returns the columns that a version recorded, for when it has no rows."""
    if not version.columns:
        return pa.schema([])
    columns = (f"NULL::{kind} AS {identifier(name)}" for name, kind in version.columns.items())
    query = f"SELECT {', '.join(columns)} WHERE false"
    return open_files(text_files.parse(["none"], lambda *_: query, scratch, scratch))[0].schema


def parsed_files(files: StoredFiles, version: Version, write: Write) -> dict[str, Path]:
    """Returns cached Parquet files with the rows of a write of CSV or JSON files."""
    assert write.table_format
    folder = files.folder(version.name, write)
    texts = sorted(one.name.casefold() for one in schemas.of(version, write) if one.type == TEXT)

    def parse(name: str, file: Path) -> None:
        select = partial(_select, write, folder, texts)
        with TemporaryDirectory(dir=file.parent) as scratch:
            text_files.parse([name], select, folder, Path(scratch))[f"{name}.parquet"].rename(file)

    return {
        f"{name}.parquet": files.derived_file(
            version.name, ("parsed", write.id, name, texts), partial(parse, name)
        )
        for name in tabular.data_files(write.files, write.table_format)
    }


def _parse(write: Write, folder: Path, target: Path, texts: Collection[str]) -> dict[str, Path]:
    assert write.table_format
    names = tabular.data_files(write.files, write.table_format)
    return text_files.parse(names, partial(_select, write, folder, texts), folder, target)


def _select(
    write: Write,
    folder: Path,
    texts: Collection[str],
    connection: duckdb.DuckDBPyConnection,
    name: str,
) -> str:
    file = folder / name
    if write.table_format == "json":
        return text_files.select_json(connection, file, texts)
    # Spark writes a header only when asked, and escapes a quote with a backslash.
    layout = "escape = '\\'" if _SPARK_FILE.match(file.name) else "escape = '\"', header = true"
    source = (
        f"{tabular.paths(folder, [name])}, hive_partitioning = false, {text_files.TYPING}, "
        f"auto_type_candidates = {_CSV_TYPES}, delim = {text_literal(_delimiter(file))}, {layout}, "
        "quote = '\"', comment = '', skip = 0"
    )
    columns = connection.sql(f"FROM read_csv({source})").columns if texts else ()
    if kinds := {column: "VARCHAR" for column in columns if column.casefold() in texts}:
        source += f", types = {struct_of(kinds)}"
    return f"FROM read_csv({source})"


def _delimiter(file: Path) -> str:
    """Returns a CSV file's delimiter, judged by its first line, since the data may hold any."""
    if ".tsv" in file.name.lower():
        return "\t"
    if file.suffix.lower() != ".csv":
        return ","
    with file.open("rb") as stream:
        header = re.sub(rb'"[^"]*"', b"", stream.readline(_HEADER_BYTES))
    counts = {delimiter: header.count(delimiter.encode()) for delimiter in _DELIMITERS}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else ","
