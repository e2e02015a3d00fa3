"""Keeps the notes from which pandas restores a Parquet file's index and column types.

pandas takes them from a folder's first file alone. In a schema of record, each column has its own.
"""

import json
from collections.abc import Collection
from typing import Any

import pyarrow as pa

UNNAMED_INDEX = "__index_level_0__"
_ENTRY, _INDEX = b"pandas", b"pandas_index"


def annotated(schema: pa.Schema) -> list[pa.Field]:
    """Returns a file's columns with their notes, and a named index that only the notes hold."""
    notes = schema.pandas_metadata or {}
    entries = {entry.get("field_name"): entry for entry in notes.get("columns", ())}
    indexes = [one for one in notes.get("index_columns", ()) if isinstance(one, str)]
    fields = list(schema)
    if (name := range_index(schema).get("name")) and str(name) not in schema.names:
        fields.append(pa.field(str(name), pa.int64()))
        indexes.append(str(name))
    for position, field in enumerate(fields):
        own = {key: value for key, value in (field.metadata or {}).items() if b"extension" in key}
        if field.name in entries:
            own[_ENTRY] = json.dumps(entries[field.name])
        if field.name in indexes:
            own[_INDEX] = b""
        fields[position] = pa.field(field.name, field.type, metadata=own or None)
    return fields


def range_index(schema: pa.Schema) -> dict[str, Any]:
    """Returns the `name`, `start` and `step` of evenly spaced row labels, which are no column."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", ())
    return next((one for one in indexes if isinstance(one, dict)), {})


def retyped(field: pa.Field, kind: pa.DataType) -> pa.Field:
    if field.type == kind:
        return field
    return pa.field(field.name, kind, metadata={_INDEX: b""} if is_index(field) else None)


def notes_of(schema: pa.Schema, with_nulls: Collection[str] = ()) -> dict[bytes, bytes]:
    """Returns the metadata for a file. An integer column with nulls would else become floats."""
    entries = []
    for field in schema:
        entry = _entry(field) | {"field_name": field.name}
        if entry["name"] is not None or not is_index(field):
            entry["name"] = None if field.name == UNNAMED_INDEX else field.name
        if field.name in with_nulls and not _keeps_nulls(field):
            entry["numpy_type"] = str(field.type).replace("int", "Int").replace("u", "U")
        entries.append(entry)
    indexes = [field.name for field in schema if is_index(field)]
    notes = {"index_columns": indexes, "column_indexes": [], "columns": entries}
    return {b"pandas": json.dumps(notes).encode()}


def to_pandas(rows: pa.Table) -> Any:
    """Returns a DataFrame in which integers with nulls are still integers."""
    with_nulls = [name for name in rows.column_names if rows[name].null_count]
    return rows.replace_schema_metadata(notes_of(rows.schema, with_nulls)).to_pandas()


def describes(file: pa.Schema, record: pa.Schema, with_nulls: Collection[str]) -> bool:
    """Returns whether pandas, going by one file's notes, would read a whole folder right."""
    own = {field.name: field for field in annotated(file)}
    return list(own) == record.names and all(
        is_index(own[field.name]) == is_index(field)
        and (field.name not in with_nulls or _keeps_nulls(own[field.name]))
        for field in record
    )


def _entry(field: pa.Field) -> dict[str, Any]:
    plain = {"name": field.name, "pandas_type": "object", "numpy_type": "object", "metadata": None}
    return {**plain, **json.loads((field.metadata or {}).get(_ENTRY, "{}"))}


def is_index(field: pa.Field) -> bool:
    return _INDEX in (field.metadata or {})


def _keeps_nulls(field: pa.Field) -> bool:
    name = _entry(field)["numpy_type"]
    is_nullable = name.startswith(("Int", "UInt", "period")) or name.endswith("[pyarrow]")
    return is_nullable or not pa.types.is_integer(field.type)
