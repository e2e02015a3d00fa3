"""Writes several files' rows so that they add up to one table."""

import secrets
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

import pyarrow as pa

from notebook_platform.base.text import counted
from notebook_platform.ingest import file_rows
from notebook_platform.ingest.errors import ingest_error
from notebook_platform.ingest.file_choice import Listed
from notebook_platform.ingest.job import Job
from notebook_platform.ingest.parts import Meter, drop_rows, rows_in
from notebook_platform.outputs import merging, schemas, tabular
from notebook_platform.outputs.parquet_files import DataFile
from notebook_platform.outputs.survey import survey

_NAMED_FILES = 100


def write_files(job: Job, contents: Mapping[Listed, Path]) -> int:
    """Writes a Parquet file for each one, and returns the number of rows. The oldest is first."""
    record, held, known = pa.schema([]), dict[str, object](), {}
    if state := job.state:
        record = schemas.of(state.version)
        held |= schemas.holdings(state.writes, state.version.schemas)
        known = {name.casefold(): state.version.columns[name] for name in held}
    known.pop(file_rows.FILE_COLUMN, None)
    write = partial(_convert, job, contents, secrets.token_hex(6))
    files = write(known)
    if clashes := survey(list(files.values()), record, held).clashes:
        # In text, a column is a number or a date only if all its values are.
        print(f"Reading the files again, with {', '.join(clashes)} as text.")
        files = write(known | {name.casefold(): "VARCHAR" for name in clashes})
    found = survey(list(files.values()), record, held)
    if found.clashes and not job.output.allow_schema_change:
        clash = next(iter(found.clashes.values()))
        for listed, file in files.items():
            clash = clash.replace(file.name, listed.label)
        raise ingest_error(f"{clash}. Give it one type, or set allow_schema_change: true.")
    if not job.output.allow_schema_change:
        _refuse_strangers(job, files, known)
        _refuse_misfits(job, files, record, held, found.examples)
    if job.output.key_columns:
        _keep_newest(job, list(files.values()), found.schema)
    return rows_in(file.path for file in files.values())


def _convert(
    job: Job, contents: Mapping[Listed, Path], stem: str, known: Mapping[str, str]
) -> dict[Listed, DataFile]:
    files, meter = {}, Meter()
    with tabular.connect() as connection:
        for number, (listed, content) in enumerate(contents.items()):
            rows, target = 0, job.location / f"{stem}-{number:06}.parquet"
            if file_rows.convert(connection, job, content, listed.label, known, target):
                files[listed] = _placed(job, listed, target)
                rows = files[listed].rows
            if number < _NAMED_FILES:
                print(f"{listed.label}: {counted(rows, 'row')}.")
            meter.add(rows)
    meter.report()
    return files


def _placed(job: Job, listed: Listed, file: Path) -> DataFile:
    """Puts a file into its source's folders like country=FI, but for columns that it has itself."""
    own = {name.casefold() for name in DataFile(file, file.name).stored.names}
    pairs = (part for part in listed.inner.split("/")[:-1] if "=" in part)
    folders = (part for part in pairs if part.partition("=")[0].casefold() not in own)
    name = "/".join([*folders, file.name])
    (job.location / name).parent.mkdir(parents=True, exist_ok=True)
    return DataFile(file.replace(job.location / name), name)


def _refuse_strangers(job: Job, files: Mapping[Listed, DataFile], known: Collection[str]) -> None:
    for listed, file in files.items() if known else ():
        if {*map(str.casefold, file.stored.names)}.isdisjoint(known):
            raise ingest_error(
                f'{listed.label} has none of the columns of "{job.output.name}": its first is '
                f"{file.stored.names[0]!r:.60}. Give it its header, remove it, or set "
                "allow_schema_change: true."
            )


def _refuse_misfits(
    job: Job,
    files: Mapping[Listed, DataFile],
    record: pa.Schema,
    held: Collection[str],
    suspects: Collection[str],
) -> None:
    """Names the file whose column the output cannot take, which publishing could not."""
    for listed, file in files.items() if suspects else ():
        own = survey([file], record, held)
        for name, example in own.examples.items():
            kinds = (record.field(name).type, own.schema.field(name).type)
            if schemas.common_type((kind, False) for kind in kinds) is None:
                before, after = schemas.type_names(*kinds)
                raise ingest_error(
                    f'The column "{name}" is {before} in "{job.output.name}", and {after} in '
                    f"{listed.label}, such as {example}. Correct the file, list what stands for no "
                    "value under csv: {null_text: [...]}, or set allow_schema_change: true."
                )


def _keep_newest(job: Job, files: list[DataFile], schema: pa.Schema) -> None:
    """Leaves each key in the last file that has it, as if each file had been a run of its own."""
    if len(files := [file for file in files if file.rows]) < 2:
        return
    key = merging.key_schema(job.output.name, job.output.key_columns, schema)
    found = job.scratch / "replaced.parquet"
    merging.find_replaced([(file, schema) for file in files], key, range(len(files)), found)
    for file, positions in zip(files, merging.positions_in(found, len(files)), strict=True):
        if len(positions):
            drop_rows(file.path, positions)
