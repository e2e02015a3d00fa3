"""Makes the files of an output's writes agree with its schema of record.

Published files never change. One that differs from the record, or has rows that a merge has
replaced, is written again into the cache, once for all its readers.
"""

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa

from notebook_platform.outputs import pandas_metadata, schemas
from notebook_platform.outputs.commit_rules import OutputState
from notebook_platform.outputs.manifest import Write
from notebook_platform.outputs.parquet_files import DataFile, write_empty
from notebook_platform.outputs.partitions import partition_values
from notebook_platform.outputs.stored_files import StoredFiles

_THREADS = 4


def _columns(schema: pa.Schema) -> dict[str, object]:
    return {field.name: schemas.reading(field) for field in schema}


class Fitting:
    """The schema that every file of a folder must have: that of record, less its partitions."""

    def __init__(self, files: StoredFiles, state: OutputState, partitions: Collection[str]) -> None:
        self._files, self._state, self._partitions = files, state, partitions
        self._record = schemas.of(state.version)
        self._target = pa.schema([one for one in self._record if one.name not in partitions])
        self._identity = schemas.encode(self._target)

    def fitted(self, tables: Sequence[tuple[Write, Mapping[str, Path]]]) -> list[dict[str, Path]]:
        """Returns each write's Parquet files, with a copy in place of each that does not fit."""
        version, replaced = self._state.version, {}
        if version.key:
            from notebook_platform.outputs.merging import replaced_rows

            replaced = replaced_rows(self._files, self._state)
        own = {write.schema_digest: schemas.of(version, write) for write, _ in tables}
        alike = {key for key, schema in own.items() if _columns(schema) == _columns(self._record)}

        def copy(write: Write, name: str, path: Path) -> Path:
            without = replaced.get((write.id, name))
            rows = without is not None and hashlib.sha256(without.tobytes()).hexdigest()

            def rewrite(file: Path) -> None:
                DataFile(path, name).rewrite(own[write.schema_digest], self._target, file, without)

            identity = ("fitted", write.id, name, self._identity, rows)
            return self._files.derived_file(version.name, identity, rewrite)

        with ThreadPoolExecutor(_THREADS) as pool:
            copies = {
                (write.id, name): pool.submit(copy, write, name, path)
                for write, paths in tables
                for name, path in paths.items()
                if not (write.is_exact and write.schema_digest in alike)
                or (write.id, name) in replaced
                or partition_values(name).keys() != {*self._partitions}
            }
        return [
            {
                name: copies[write.id, name].result() if (write.id, name) in copies else path
                for name, path in paths.items()
            }
            for write, paths in tables
        ]

    def first_file(self, first: Path | None) -> Path | None:
        """Returns a file with no rows to put before a folder's first, if that one would mislead.

        Arrow and pandas take the columns, the index and the kind of integers from the first file.
        """
        state = self._state
        with_nulls = {name for write in state.writes for name in write.sparse}
        with_nulls |= {name for write in state.writes if write.rows for name in write.empty}
        for write in {one.schema_digest: one for one in state.writes if one.rows}.values():
            with_nulls |= {*self._target.names} - {*schemas.of(state.version, write).names}
        file = DataFile(first, "") if first else None
        # Arrow cannot read a later file's null into a struct's field that has none in the first.
        if file and any(re.search("struct<.* not null", str(kind)) for kind in file.stored.types):
            file = None
        if (
            file
            and file.is_stored_as(self._target)
            and pandas_metadata.describes(file.stored, self._target, with_nulls)
        ):
            return None
        schema = self._target.with_metadata(pandas_metadata.notes_of(self._target, with_nulls))
        identity = ("columns", schemas.encode(schema))
        return self._files.derived_file(
            state.version.name, identity, lambda f: write_empty(schema, f)
        )
