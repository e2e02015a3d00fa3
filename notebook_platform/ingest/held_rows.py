"""Takes out of a run's rows those that its output already holds.

A run reads from its cursor's value on, that value included, so it meets some rows again. Comparing
them with the output's own needs no list of keys that could disagree with the data.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from notebook_platform.base.text import counted
from notebook_platform.ingest.cursors import Extent, decoded, is_less
from notebook_platform.ingest.errors import ingest_error
from notebook_platform.ingest.parts import drop_rows
from notebook_platform.outputs import merging, tabular
from notebook_platform.outputs.column_types import canonical
from notebook_platform.outputs.commit_rules import OutputState
from notebook_platform.outputs.manifest import Write
from notebook_platform.outputs.row_files import row_files
from notebook_platform.outputs.schemas import common_type
from notebook_platform.outputs.sql_text import identifier
from notebook_platform.outputs.stored_files import StoredFiles

_SOURCE_PREFIX = re.compile(r"[0-9a-f]{16}_")
_POSITION = "file_row_number"
_PLACE = f"file_index::INTEGER AS nbp_file, {_POSITION} AS nbp_position"

Held = tuple[Path, np.ndarray | None]
"""A file of the output, and the positions of its rows that a later merge has replaced."""


def held_files(
    files: StoredFiles, state: OutputState, extent: Extent, prefix: str
) -> Iterator[Held]:
    """Yields the files that may hold some of the rows. `prefix` starts those of their source."""
    version = state.version
    writes = [write for write in state.writes if write.rows and _may_overlap(write, extent)]
    replaced = merging.replaced_rows(files, state) if version.key and writes else {}
    for write in writes:
        folder = files.folder(version.name, write)
        for name, path in row_files(files, version, write, folder).items():
            is_foreign = _SOURCE_PREFIX.match(name) and not name.startswith(prefix)
            # A merge is keyed across all its sources.
            if version.key or not is_foreign:
                yield path, replaced.get((write.id, name))


def _may_overlap(write: Write, extent: Extent) -> bool:
    return not write.checkpoints or any(
        one.column != extent.column
        or (one.has_nulls and extent.has_nulls)
        or (one.greatest and extent.least is not None and not _is_below(one.greatest, extent))
        for one in write.checkpoints
    )


def _is_below(greatest: str, extent: Extent) -> bool:
    return is_less(decoded(greatest), extent.least)


def drop_held(
    parts: Sequence[Path],
    held: Sequence[Held],
    cursor: str,
    identity: Sequence[str] | None,
    scratch: Path,
    *,
    is_merge: bool,
) -> None:
    """Takes one row out of the parts for each held row that equals it in the identifying columns.

    With no `identity`, those are all the columns that every file has.
    """
    paths = [*parts, *(path for path, _ in held)]
    schemas = list(map(pq.read_schema, paths))
    columns = [{name.casefold() for name in schema.names} for schema in schemas]
    changed = _changed_columns(schemas)
    shared = {*set.intersection(*columns), cursor.casefold()} - changed
    names = identity or [one for one in schemas[0].names if one.casefold() in shared]
    if unlike := [name for name in (cursor, *names) if name.casefold() in changed]:
        if is_merge:
            # Merging a row again does no harm, and publishing applies the output's schema rules.
            return
        raise ingest_error(
            f'The column "{unlike[0]}" identifies rows, and its type has changed. Use --afresh.'
        )
    keys, selected = _aliased(names, cursor)
    is_same = " AND ".join(f"new.k{n} IS NOT DISTINCT FROM old.k{n}" for n in range(len(names)))
    rows = _rows(paths, selected)
    is_new = f"nbp_file < {len(parts)}"
    with merging.spilling_connection(scratch) as connection:
        connection.register("replaced", _replaced(held, len(parts)))
        # As variables, the bounds let DuckDB pass over most row groups by their statistics.
        connection.execute(
            "SET VARIABLE extent = (SELECT {least: min(value), greatest: max(value), "
            f"has_nulls: bool_or(value IS NULL)}} FROM {rows} WHERE {is_new})"
        )
        within = "value BETWEEN getvariable('extent').least AND getvariable('extent').greatest"
        old = f"FROM {rows} ANTI JOIN replaced USING (nbp_file, nbp_position) WHERE NOT {is_new}"
        connection.execute(
            f"CREATE TEMP TABLE old AS SELECT {keys}, count(*) AS copies FROM ({old} AND {within} "
            f"UNION ALL {old} AND value IS NULL AND getvariable('extent').has_nulls) GROUP BY ALL"
        )
        found = connection.execute(
            f"SELECT nbp_file, nbp_position FROM (FROM {rows} WHERE {is_new}) AS new JOIN old "
            f"ON {is_same} QUALIFY row_number() OVER (PARTITION BY old.rowid) <= copies"
        ).fetchnumpy()
    _drop(parts, found)


def keep_latest(parts: Sequence[Path], key: Sequence[str], cursor: str, scratch: Path) -> None:
    """Leaves each key's row with the greatest cursor, or raises if that is not one row."""
    keys, selected = _aliased(key, cursor)
    rows = _rows(parts, selected)
    with merging.spilling_connection(scratch) as connection:
        connection.execute(
            f"CREATE TEMP TABLE repeated AS FROM {rows} JOIN (SELECT {keys}, max(value) AS last "
            f"FROM {rows} GROUP BY ALL HAVING count(*) > 1) USING ({keys})"
        )
        [(unclear,)] = connection.execute(
            "SELECT count(*) FROM (SELECT 1 FROM repeated WHERE value IS NULL OR value = last "
            f"GROUP BY {keys} HAVING count(*) > 1)"
        ).fetchall()
        if unclear:
            raise ingest_error(
                f"For {counted(unclear, 'key')} ({', '.join(key)}) the source has several rows, "
                f'and "{cursor}" does not tell which is the latest. Choose another key.'
            )
        older = "SELECT nbp_file, nbp_position FROM repeated WHERE value < last"
        _drop(parts, connection.execute(older).fetchnumpy())


def _aliased(names: Sequence[str], cursor: str) -> tuple[str, str]:
    """Returns the aliases k0, k1 and so on, and a select list of those and the cursor as value."""
    keys = ", ".join(f"k{number}" for number in range(len(names)))
    selected = ", ".join(f"{identifier(name)} AS k{number}" for number, name in enumerate(names))
    return keys, f"{identifier(cursor)} AS value, {selected}"


def _changed_columns(schemas: Sequence[pa.Schema]) -> set[str]:
    """Returns the casefolded name of each column whose types no single one holds."""
    kinds: dict[str, dict[pa.DataType, None]] = {}
    for field in (field for schema in schemas for field in schema):
        kinds.setdefault(field.name.casefold(), {})[canonical(field.type)] = None
    return {name for name, own in kinds.items() if common_type((one, False) for one in own) is None}


def _rows(paths: Sequence[Path], columns: str) -> str:
    """Returns a subquery for some columns of the files, with each row's file and position."""
    names = {name.casefold() for path in paths for name in pq.read_schema(path).names}
    if clash := {_POSITION, "file_index"} & names:
        raise ingest_error(f'With a cursor, no column can be named "{clash.pop()}". Rename it.')
    listed = tabular.paths(Path("/"), (str(path).lstrip("/") for path in paths))
    # One reader for all the files gives a column one type, though the source's may have widened.
    return (
        f"(SELECT {_PLACE}, {columns} FROM "
        f"read_parquet({listed}, union_by_name = true, hive_partitioning = false))"
    )


def _drop(parts: Sequence[Path], found: Mapping[str, Any]) -> None:
    for number in np.unique(found["nbp_file"]):
        drop_rows(parts[number], found["nbp_position"][found["nbp_file"] == number])


def _replaced(held: Sequence[Held], first: int) -> pa.Table:
    pairs: list[tuple[Any, Any]] = [(np.empty(0, np.int32), np.empty(0, np.int64))]
    for number, (_, positions) in enumerate(held, first):
        if positions is not None:
            pairs.append((np.full(len(positions), number, np.int32), positions))
    numbers, places = map(np.concatenate, zip(*pairs, strict=True))
    return pa.table({"nbp_file": numbers, "nbp_position": places})
