"""Stores an output's Arrow schema, and works out the one that holds all its writes."""

import hashlib
import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

from notebook_platform.outputs import tabular
from notebook_platform.outputs.column_types import TEXT, common
from notebook_platform.outputs.errors import IncompatibleWrite
from notebook_platform.outputs.manifest import Submission, Version, Write
from notebook_platform.outputs.pandas_metadata import is_index, polars_enum, retyped, without_enum

Holding = tuple[pa.DataType, bool]
"""The type of some values, and whether one of them is large, as `column_types.is_large` says."""
NO_COLUMNS = pa.schema([("no_columns", pa.null())])
"""Stands in until a write has columns, since no reader takes a table without any."""


def encode(schema: pa.Schema) -> str:
    return b64encode(schema.serialize()).decode()


@lru_cache(maxsize=64)
def decode(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(b64decode(text)))


def of(version: Version, write: Write | None = None) -> pa.Schema:
    """Returns a version's schema of record, or the schema of one of its writes."""
    key = (write or version).schema_digest
    return decode(version.schemas[key]) if key else pa.schema([])


def reading(field: pa.Field) -> tuple[str, bytes]:
    """Returns what must agree between two files for a column to be read from both."""
    return str(field.type), polars_enum(field)


def digest(schema: pa.Schema) -> str:
    """Returns a hash of the columns' names and types, and of which are pandas's index."""
    columns = [(field.name, reading(field), is_index(field)) for field in schema]
    return hashlib.sha256(repr(columns).encode()).hexdigest()[:16]


def sql_types(schema: pa.Schema) -> dict[str, str]:
    """Returns the type that each column has in SQL."""
    plain = pa.schema([(field.name, field.type) for field in schema])
    return dict(zip(schema.names, _sql_types(encode(plain)), strict=True))


@lru_cache(maxsize=64)
def _sql_types(encoded: str) -> list[str]:
    schema = decode(encoded)
    with TemporaryDirectory() as folder, tabular.connect(threads=1) as connection:
        pq.write_metadata(schema, Path(folder, "a.parquet"))
        found = connection.sql(tabular.select(Path(folder), ["a.parquet"])).types
    return [
        getattr(own, "type_name", str(kind)) for own, kind in zip(schema.types, found, strict=True)
    ]


def type_names(*kinds: pa.DataType) -> list[str]:
    """Returns a name for each type: that of SQL, unless it would not tell them apart."""
    names = list(sql_types(pa.schema([(f"c{n}", kind) for n, kind in enumerate(kinds)])).values())
    return names if len(set(names)) == len(names) else list(map(str, kinds))


def has_sql_only_types(schema: pa.Schema) -> bool:
    """Returns whether a column is of a type that DuckDB writes and Arrow does not know."""
    return any(isinstance(kind, pa.OpaqueType) for kind in schema.types)


def match_names(names: Sequence[str], known: Iterable[str]) -> list[str]:
    """Returns each name as it is already spelled, since SQL and Spark ignore letter case."""
    exact = set(known)
    free = {name.casefold(): name for name in sorted(exact - set(names))}
    return [name if name in exact else free.pop(name.casefold(), name) for name in names]


def holdings(writes: Iterable[Write], schemas: Mapping[str, str]) -> dict[str, list[Holding]]:
    """Returns, for each column that has a value in some write, the types that it has them in."""
    found: dict[str, dict[Holding, None]] = {}
    for key, empty, large in dict.fromkeys((w.schema_digest, w.empty, w.large) for w in writes):
        for field in decode(schemas[key]) if key else ():
            if field.name not in empty:
                found.setdefault(field.name, {})[field.type, field.name in large] = None
    return {name: list(held) for name, held in found.items()}


def common_type(held: Iterable[Holding]) -> pa.DataType | None:
    kind, has_large = pa.null(), False
    for other, is_large in held:
        if (kind := common(kind, other, (has_large, is_large))) is None:
            return None
        has_large |= is_large
    return kind


def widened(record: pa.Schema, held: Mapping[str, list[Holding]], new: Submission) -> pa.Schema:
    """Returns the schema that holds the data that stays and a write's, or refuses the write."""
    own, write = decode(new.arrow_schema), new.write
    if NO_COLUMNS in (record, own):
        return own if record == NO_COLUMNS else record
    fields = {field.name: field for field in record}
    for field, name in zip(own, match_names(own.names, fields), strict=True):
        if name != field.name:
            raise IncompatibleWrite.of(new.name, f'its column "{field.name}" is "{name}" there')
        if name not in fields or (name not in held and name not in write.empty):
            fields[name] = field
        elif name not in write.empty:
            values = [*held[name], (field.type, name in write.large)]
            fields[name] = retyped(fields[name], _holding_type(fields[name], values, new))
            if polars_enum(field) != polars_enum(fields[name]):
                fields[name] = without_enum(fields[name])
    return pa.schema(fields.values())


def _holding_type(field: pa.Field, values: list[Holding], new: Submission) -> pa.DataType:
    # A column that became text is free again once all its windows have been written anew.
    for start in ([(field.type, False)], []):
        if (kind := common_type([*start, *values])) is not None:
            return kind
    found = values[-1][0]
    if found == field.type == TEXT or new.allow_schema_change:
        return TEXT
    before, after = type_names(field.type, found)
    example = f", such as {new.examples[field.name]}" if field.name in new.examples else ""
    cause = f'the column "{field.name}" is {before}, and the new values are {after}{example}'
    if common(field.type, found) is not None:
        is_time = re.match("DATE|TIME", before)
        cause += (
            ", and nanoseconds reach only from 1677 to 2262"
            if is_time
            else ", and a DOUBLE would round its large integers"
        )
    elif found == TEXT and new.write.table_format == "csv":
        cause += (
            ". List what stands for no value under csv: {null_text: [...]}, "
            "and a column of codes under csv: {text: [...]}"
        )
    raise IncompatibleWrite.of(new.name, cause)
