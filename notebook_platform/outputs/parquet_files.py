"""Reads one Parquet file of an output, and writes it again in another schema."""

import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from notebook_platform.outputs import column_types, pandas_metadata, schemas, tabular
from notebook_platform.outputs.column_types import TEXT, canonical, convert
from notebook_platform.outputs.errors import output_error
from notebook_platform.outputs.partitions import partition_values
from notebook_platform.outputs.sql_text import identifier, literal, text_literal

if TYPE_CHECKING:
    import numpy as np

_BATCH_ROWS, _BATCH_BYTES = 2**18, 2**25
# Arrow would write these back as bytes, a time with no zone, and a struct.
_SQL_ONLY = re.compile(r"\(Interval\)|\(Time\(isAdjustedToUTC=true|\(Variant")
_SQL_ONLY_NAMES = re.compile(r"\b(INTERVAL|TIME WITH TIME ZONE|VARIANT)\b")


@dataclass(frozen=True)
class Contents:
    """What a file's column holds."""

    has_values: bool
    has_nulls: bool
    is_large: bool = False


class DataFile:
    """A Parquet file, whose `name` in its write may give it partition columns."""

    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = name
        self.partitions = partition_values(name)
        with self._open() as file:
            self._metadata, self.stored = file.metadata, file.schema_arrow
        self.rows: int = self._metadata.num_rows

    def _open(self) -> pq.ParquetFile:
        # As nanoseconds, the year 9999 of old Spark's timestamps would read as 1816.
        return pq.ParquetFile(self.path, coerce_int96_timestamp_unit="us", pre_buffer=False)

    @cached_property
    def schema(self) -> pa.Schema:
        """Its columns. Those of its partition folders come last, as text."""
        in_folders = {key.casefold() for key in self.partitions}
        fields = [
            field.with_type(self._sql_only.get(field.name) or canonical(field.type))
            for field in pandas_metadata.annotated(self.stored)
            if field.name.casefold() not in in_folders
        ]
        return pa.schema([*fields, *((key, TEXT) for key in sorted(self.partitions))])

    @cached_property
    def _layout(self) -> str:
        return str(self._metadata.schema)

    @cached_property
    def _sql_only(self) -> dict[str, pa.DataType]:
        if not _SQL_ONLY.search(self._layout):
            return {}
        with tabular.connect(threads=1) as connection:
            kinds = map(str, connection.sql(self._query).types)
        return {
            name: pa.opaque(pa.binary(), kind, "duckdb")
            for name, kind in zip(self.stored.names, kinds, strict=True)
            if _SQL_ONLY_NAMES.search(kind)
        }

    @property
    def _query(self) -> str:
        return tabular.select(self.path.parent, [self.path.name])

    def is_stored_as(self, schema: pa.Schema) -> bool:
        """Returns whether every reader finds just these columns in it, but for its partitions."""
        wanted, found = (
            {one.name: schemas.reading(one) for one in fields if one.name not in self.partitions}
            for fields in (schema, self.schema)
        )
        return found == wanted and self.stored.names == [*found] and " int96 " not in self._layout

    @cached_property
    def contents(self) -> dict[str, Contents]:
        """What each column holds, from the file's statistics where it has them."""
        found = dict.fromkeys(self.schema.names, Contents(self.rows > 0, False))
        groups = [self._metadata.row_group(n) for n in range(self._metadata.num_row_groups)]
        position = 0
        for field in self.stored:
            parts = []
            for kind in column_types.leaves(field.type):
                parts += [(kind, one.column(position).statistics) for one in groups if one.num_rows]
                position += 1
            found[field.name] = self._contents(field, parts)
        for key, value in self.partitions.items():
            found[key] = Contents(value is not None, value is None)
        return found

    def _contents(
        self, field: pa.Field, parts: Sequence[tuple[pa.DataType, pq.Statistics | None]]
    ) -> Contents:
        known = [one for _, one in parts if one is not None and one.has_null_count]
        has_values = any(one.num_values for one in known)
        has_nulls = any(one.null_count for one in known)
        # In a nested column, an empty list counts as a null.
        if len(known) < len(parts) or (field.type.num_fields and not has_values):
            with self._open() as file:
                batches = file.iter_batches(self._batch_rows, columns=[field.name])
                nulls = sum(batch.column(field.name).null_count for batch in batches)
            has_values, has_nulls = nulls < self.rows, nulls > 0
        is_large = any(_may_be_large(*part) for part in parts)
        return Contents(has_values, has_nulls, has_values and is_large)

    @property
    def _batch_rows(self) -> int:
        group = self._metadata.row_group(0) if self._metadata.num_row_groups else None
        width = group.total_byte_size // max(group.num_rows, 1) if group else 0
        return max(1, min(_BATCH_ROWS, _BATCH_BYTES // max(width, 1)))

    def batches(self, names: Sequence[str], size: int = 0) -> Iterator[list[pa.Array]]:
        """Yields some of its columns in their own types, or as nulls where it lacks them."""
        stored = [name for name in names if name in self.stored.names]
        start = 0
        with self._open() as file:
            for batch in file.iter_batches(size or self._batch_rows, columns=stored):
                yield [self._column(batch, name, start) for name in names]
                start += len(batch)

    def _column(self, batch: pa.RecordBatch, name: str, start: int) -> pa.Array:
        if name in self.partitions:
            return pa.repeat(pa.scalar(self.partitions[name], TEXT), len(batch))
        if name in self.stored.names:
            values = batch.column(name)
            return values.storage if isinstance(values.type, pa.ExtensionType) else values
        index = pandas_metadata.range_index(self.stored)
        if index and name == str(index["name"] or pandas_metadata.UNNAMED_INDEX):
            first, step = index["start"] + start * index["step"], index["step"]
            return pa.arange(first, first + len(batch) * step, step)
        return pa.nulls(len(batch))

    def own_names(self, schema: pa.Schema) -> dict[str, str]:
        """Returns how the file spells each of a schema's columns."""
        matched = schemas.match_names(self.schema.names, schema.names)
        own = dict(zip(matched, self.schema.names, strict=True))
        return {name: own.get(name, name) for name in schema.names}

    def read(self, own: pa.Schema, target: pa.Schema, size: int = 0) -> Iterator[pa.RecordBatch]:
        """Yields its rows in a schema. `own` is that of its write, which they are known to fit."""
        names = self.own_names(pa.schema([*own, *(f for f in target if f.name not in own.names)]))
        steps = [
            (own.field(field.name).type if field.name in own.names else field.type, field.type)
            for field in target
        ]
        for columns in self.batches([names[name] for name in target.names], size):
            arrays = [
                convert(convert(values, first), second)
                for values, (first, second) in zip(columns, steps, strict=True)
            ]
            yield pa.RecordBatch.from_arrays(arrays, schema=target)

    def rewrite(
        self,
        own: pa.Schema,
        target: pa.Schema,
        file: Path,
        without: "np.ndarray | None" = None,
        limit: int = 0,
    ) -> None:
        """Writes its rows in a schema, up to a limit or but for those at some sorted positions."""
        if schemas.has_sql_only_types(own) or schemas.has_sql_only_types(target):
            self._rewrite_in_sql(target, file, without, limit)
            return
        import numpy as np

        # Spark would believe its own note of the old columns.
        notes = {k: v for k, v in (self.stored.metadata or {}).items() if b"spark" not in k}
        target = target.with_metadata(notes | pandas_metadata.notes_of(target))
        # A dictionary of numbers costs more time than it saves space.
        texts = [one.name for one in target if not pa.types.is_primitive(one.type)]
        with (
            pq.ParquetWriter(file, target, use_dictionary=texts) as writer,
            ThreadPoolExecutor(1) as pool,
        ):
            start, writing = 0, None
            for batch in islice(self.read(own, target, limit), 1 if limit else None):
                end = start + len(batch)
                if without is not None:
                    keep = np.ones(len(batch), bool)
                    keep[without[slice(*without.searchsorted([start, end]))] - start] = False
                    batch = batch.filter(keep)
                # One batch is written while the next is read.
                if writing:
                    writing.result()
                start, writing = end, pool.submit(writer.write_batch, batch)
            if writing:
                writing.result()

    def _rewrite_in_sql(
        self, target: pa.Schema, file: Path, without: "np.ndarray | None", limit: int
    ) -> None:
        values = {name: identifier(name) for name in self.stored.names}
        values |= {key: literal(value) for key, value in self.partitions.items()}
        names = self.own_names(target)
        columns = _casts(target, {name: values.get(own, "NULL") for name, own in names.items()})
        query = f"SELECT {columns} FROM ({self._query})" + (f" LIMIT {limit}" if limit else "")
        with tabular.connect() as connection:
            if without is not None:
                connection.register("dropped", pa.table({"position": without}))
                query += " QUALIFY row_number() OVER () - 1 NOT IN (FROM dropped)"
            connection.execute(f"COPY ({query}) TO {text_literal(str(file))} (FORMAT parquet)")


def write_empty(schema: pa.Schema, file: Path) -> None:
    if not schemas.has_sql_only_types(schema):
        pq.write_metadata(schema, file)
        return
    with tabular.connect(threads=1) as connection:
        columns = _casts(schema, dict.fromkeys(schema.names, "NULL"))
        connection.sql(f"SELECT {columns} WHERE false").write_parquet(str(file))


def _casts(schema: pa.Schema, values: Mapping[str, str]) -> str:
    kinds = schemas.sql_types(schema)
    return ", ".join(f"{values[name]}::{kinds[name]} AS {identifier(name)}" for name in kinds)


def _may_be_large(kind: pa.DataType, statistics: pq.Statistics | None) -> bool:
    kind = getattr(kind, "storage_type", kind)
    if not column_types.can_be_large(kind):
        return False
    if statistics is None or not statistics.has_min_max:
        return statistics is None or statistics.num_values > 0
    return any(column_types.is_large(kind, end) for end in (statistics.min_raw, statistics.max_raw))


def open_files(paths: Mapping[str, Path]) -> list[DataFile]:
    """Opens Parquet files by their names, and refuses one that no reader could open."""
    files = []
    for name, path in paths.items():
        try:
            files.append(DataFile(path, name))
        except (pa.ArrowException, OSError) as error:
            raise output_error(
                f"The file {name} is not whole Parquet ({str(error).strip('. ')}). "
                "Close its writer before the task ends."
            ) from None
    return files
