"""Reads an attempt's files as a table, and describes them for the output's next version."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import pyarrow as pa

from notebook_platform.base.atomic import discard
from notebook_platform.base.errors import TaskError
from notebook_platform.outputs import csv_files, json_types, schemas, tabular, text_files
from notebook_platform.outputs.commit_rules import OutputState
from notebook_platform.outputs.errors import Mask, output_error
from notebook_platform.outputs.manifest import TableFormat, Write
from notebook_platform.outputs.parquet_files import DataFile, open_files
from notebook_platform.outputs.stored_files import PARSED
from notebook_platform.outputs.survey import Survey, is_bundle, survey
from notebook_platform.registry.models.outputs import Mode, Output

PREVIEW_ROWS = 10
_PREVIEW_WIDTH = 10_000


@dataclass(frozen=True)
class Intake:
    """A write's files as a table. Those of a write that is no table have only `facts`."""

    facts: dict[str, Any]
    """The fields of its `Write`."""
    files: list[DataFile] = field(default_factory=list)
    found: Survey = field(default_factory=Survey)


class _NoTable(Exception):
    """Files that are named like a table do not add up to one."""


def take_in(
    folder: Path, write: Write, output: Output, kept: OutputState | None, mask: Mask
) -> Intake:
    """Reads staged files, which are to follow the writes that stay."""
    kind = tabular.format_of(write.files)
    assert kind
    refusal = f'The output "{output.name}" cannot be published.'
    try:
        return _read(folder, write, output, kind, kept, mask)
    except _NoTable as error:
        [[problem]] = mask([[str(error)]])
    except TaskError as error:
        raise output_error(f"{refusal} {error.message}") from None
    # A model and its notes, say, are a good output. Only a table's reader is refused.
    if write.mode is Mode.REPLACE and kind != "csv" and not (output.checks or output.date_column):
        discard(folder / PARSED)
        return Intake({"problem": problem})
    raise output_error(
        f"{refusal} {problem} If its files are not meant as one table, set table: false on it."
    )


def _read(
    folder: Path,
    write: Write,
    output: Output,
    kind: TableFormat,
    kept: OutputState | None,
    mask: Mask,
) -> Intake:
    record = schemas.of(kept.version) if kept else pa.schema([])
    held = schemas.holdings(kept.writes, kept.version.schemas) if kept else {}
    names = tabular.data_files(write.files, kind)
    known = {name.casefold(): kept.version.columns[name] for name in held} if kept else {}

    def read(texts: Collection[str] = ()) -> tuple[list[DataFile], Survey]:
        paths = {name: folder / name for name in names}
        if kind != "parquet":
            wanted = known | {name.casefold(): "VARCHAR" for name in texts}
            paths = _parse(folder, names, kind, output, wanted)
        files = open_files(paths)
        return files, survey(files, record, held, mask)

    files, found = read()
    if kind != "parquet" and found.clashes:
        # In these formats a column is a number or a date only if all its values are.
        files, found = read(found.clashes)
    elif found.clashes and not output.allow_schema_change:
        raise _NoTable(f"{next(iter(found.clashes.values()))}. Write it in one type.")
    if any(len({*one.stored.names}) < len(one.stored) for one in files):
        raise _NoTable("A file has two columns of the same name. Give each its own.")
    # A quiet day's `pd.DataFrame([])` or `[]` has not even columns.
    found.schema = found.schema or record or schemas.NO_COLUMNS
    facts = found.facts(files)
    if kind == "parquet":
        facts["is_bundle"] = write.mode is not Mode.MERGE and is_bundle(write.files, files)
    else:
        facts["parsed"] = {f"{PARSED}/{one.name}": one.path.stat().st_size for one in files}
    return Intake(facts, files, found)


def _parse(
    folder: Path, names: list[str], kind: TableFormat, output: Output, known: Mapping[str, str]
) -> dict[str, Path]:
    def select(connection: duckdb.DuckDBPyConnection, name: str) -> str:
        if kind == "csv":
            return csv_files.select(connection, folder / name, name, output.csv, known)
        texts = [column for column, sql_type in known.items() if sql_type == "VARCHAR"]
        return text_files.select_json(connection, folder / name, texts)

    try:
        parsed = text_files.parse(names, select, folder, folder / PARSED)
    except TaskError as error:
        raise _NoTable(error.message) from None
    if kind == "json":
        json_types.settle(parsed.values(), known)
    return parsed


def preview(intake: Intake) -> list[tuple[str | None, ...]]:
    """Returns the first rows as text, read in the write's schema."""
    schema, rows = intake.found.schema, list[tuple[str | None, ...]]()
    cells = f"left(COLUMNS(*)::VARCHAR, {_PREVIEW_WIDTH})"
    with TemporaryDirectory() as scratch, tabular.connect(threads=1) as connection:
        for file in intake.files:
            if file.rows and len(rows) < PREVIEW_ROWS:
                file.rewrite(schema, schema, Path(scratch, "a"), limit=PREVIEW_ROWS - len(rows))
                query = f"SELECT {cells} FROM ({tabular.select(Path(scratch), ['a'])})"
                rows += connection.execute(query).fetchall()
    return rows
