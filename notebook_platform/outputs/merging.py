"""Finds the rows of a merged output that a later write has replaced.

A merge stores only its own rows, as an append does. So it can be run again or out of order, and
the rows that it replaced come back if it no longer holds their keys.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from notebook_platform.base.errors import suggest
from notebook_platform.outputs import schemas, tabular
from notebook_platform.outputs.commit_rules import OutputState, in_merge_order
from notebook_platform.outputs.errors import Mask, output_error, shown
from notebook_platform.outputs.manifest import Version, Write
from notebook_platform.outputs.parquet_files import DataFile
from notebook_platform.outputs.row_files import row_files
from notebook_platform.outputs.sql_text import text_literal
from notebook_platform.outputs.stored_files import StoredFiles
from notebook_platform.registry.models.outputs import Output

_MEMORY = "512MB"
Source = tuple[DataFile, pa.Schema]
"""A file and the schema of its write."""


def replaced_rows(files: StoredFiles, state: OutputState) -> dict[tuple[str, str], np.ndarray]:
    """Returns the replaced rows' positions, in order, by their write's id and their file's name."""
    version = state.version
    writes = [write for write in in_merge_order(state.writes) if write.rows]
    if len(writes) < 2:
        return {}
    listed = [
        (rank, write, name, path)
        for rank, write in enumerate(writes)
        for name, path in row_files(
            files, version, write, files.folder(version.name, write)
        ).items()
    ]

    def search(found: Path) -> None:
        key = key_schema(version.name, version.key, schemas.of(version))
        sources = [(DataFile(path, name), schemas.of(version, w)) for _, w, name, path in listed]
        find_replaced(sources, key, [rank for rank, *_ in listed], found)

    identity = ("replaced", version.key, version.schema_digest, *(write.id for write in writes))
    found = positions_in(files.derived_file(version.name, identity, search), len(listed))
    return {
        (write.id, name): positions
        for (_, write, name, _), positions in zip(listed, found, strict=True)
        if len(positions)
    }


def find_replaced(
    sources: Sequence[Source], key: pa.Schema, ranks: Sequence[int], found: Path
) -> None:
    """Writes the file and the position of each row whose key a file of a higher rank has."""
    columns = _key_columns(key)
    with spilling_connection(found.parent) as connection:
        # The first write, often a full load, replaces nothing, so its keys take no memory.
        connection.register("later", _keys(sources, key, ranks, ranks.count(0)))
        connection.execute(
            f"CREATE TEMP TABLE latest AS SELECT {columns}, max(rank) AS last FROM later "
            "GROUP BY ALL; SET disabled_optimizers = 'join_order, build_side_probe_side'"
        )
        connection.register("earlier", _keys(sources, key, ranks, 0, ranks.index(ranks[-1])))
        connection.execute(
            f"COPY (SELECT file, position FROM earlier JOIN latest USING ({columns}) "
            f"WHERE rank < last ORDER BY ALL) TO {text_literal(str(found))} (FORMAT parquet)"
        )


def positions_in(found: Path, files: int) -> list[np.ndarray]:
    """Returns each file's positions from what `find_replaced` wrote."""
    with pq.ParquetFile(found) as file:
        numbers, positions = (column.to_numpy() for column in file.read().columns)
    return np.split(positions, numbers.searchsorted(np.arange(1, files)))


def key_schema(name: str, key: Sequence[str], schema: pa.Schema) -> pa.Schema:
    columns = schemas.match_names(key, schema.names)
    for column in columns:
        if column not in schema.names:
            raise output_error(
                f'The data of "{name}" has no column "{column}", which its key names. '
                + suggest(column, schema.names)
            )
    # Two files' dictionaries differ, and DuckDB would read them as two types.
    fields = map(schema.field, columns)
    return pa.schema(
        [(f.name, f.type.value_type if pa.types.is_dictionary(f.type) else f.type) for f in fields]
    )


def check_keys(
    files: StoredFiles,
    output: Output,
    written: Sequence[Source],
    kept: OutputState | None,
    mask: Mask,
) -> None:
    """Refuses a write unless its keys identify its rows, and those of data that is not merged."""
    name, key = output.name, output.key_columns
    if any(file.rows for file, _ in written):
        fault = _key_fault(written, key_schema(name, key, written[0][1]), files.cache, mask)
        if fault:
            raise output_error(
                f'The new data of "{name}" cannot be merged: {fault}. '
                "Write one row for each key, and no null in a key."
            )
    if kept is None or kept.version.key or not any(write.rows for write in kept.writes):
        return
    earlier = [source for write in kept.writes for source in _sources(files, kept.version, write)]
    columns = key_schema(name, key, schemas.of(kept.version))
    if fault := _key_fault(earlier, columns, files.cache, mask):
        raise output_error(
            f'The earlier data of "{name}" cannot be merged into: {fault}. '
            "Give the output a new name, or publish it once with mode: replace."
        )


def _sources(files: StoredFiles, version: Version, write: Write) -> list[Source]:
    paths = row_files(files, version, write, files.folder(version.name, write))
    return [(DataFile(path, name), schemas.of(version, write)) for name, path in paths.items()]


def _key_fault(sources: Sequence[Source], key: pa.Schema, scratch: Path, mask: Mask) -> str | None:
    """Returns how some files' keys fail to identify their rows, if they do."""
    columns = _key_columns(key)
    has_null = " OR ".join(f"k{n} IS NULL" for n in range(len(key)))
    texts = ", ".join(f"k{n}::VARCHAR" for n in range(len(key)))
    with spilling_connection(scratch) as connection:
        connection.register("written", _keys(sources, key, [0] * len(sources)))
        found = connection.execute(
            f"SELECT {has_null} AS is_null, count(*), sum(times), min([{texts}]) FROM (SELECT "
            f"{columns}, count(*) AS times FROM written GROUP BY ALL) WHERE times > 1 OR is_null "
            "GROUP BY ALL ORDER BY is_null DESC"
        ).fetchall()
    if not found:
        return None
    (is_null, keys, rows, example), names = found[0], ", ".join(key.names)
    if is_null:
        return f"the key ({names}) has a null in {rows:,} of the rows"
    values = ", ".join(shown(text, mask)[1:-1] for text in example)
    return f"{rows:,} rows share {keys:,} of the keys, such as {names} = {values}"


def _key_columns(key: pa.Schema) -> str:
    return ", ".join(f"k{n}" for n in range(len(key)))


def _keys(
    sources: Sequence[Source],
    key: pa.Schema,
    ranks: Sequence[int],
    first: int = 0,
    end: int | None = None,
) -> pa.RecordBatchReader:
    """Returns the keys of a range of files, under names that no column of theirs can disturb."""
    places = [("rank", pa.int32()), ("file", pa.int32()), ("position", pa.int64())]
    schema = pa.schema([*((f"k{n}", kind) for n, kind in enumerate(key.types)), *places])

    def batches() -> Iterator[pa.RecordBatch]:
        for number in range(len(sources))[first:end]:
            (file, own), start = sources[number], 0
            for batch in file.read(own, key):
                size = len(batch)
                constants = (np.full(size, one, np.int32) for one in (ranks[number], number))
                arrays = [*batch.columns, *constants, np.arange(start, start + size)]
                yield pa.record_batch(arrays, schema)
                start += size

    return pa.RecordBatchReader.from_batches(schema, batches())


@contextmanager
def spilling_connection(scratch: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    scratch.mkdir(parents=True, exist_ok=True)
    with (
        TemporaryDirectory(dir=scratch) as spill,
        tabular.connect(memory_limit=_MEMORY, temp_directory=spill, threads=2) as connection,
    ):
        yield connection
