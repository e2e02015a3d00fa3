"""Keeps the notes from which pandas restores a Parquet file's index and column types.

pandas takes them from a folder's first file alone. In a schema of record, each column has its own.
"""

import json
import re
from collections.abc import Collection
from typing import Any

import pyarrow as pa

UNNAMED_INDEX = "__index_level_0__"
_ENTRY, _INDEX, _LABELS = b"pandas", b"pandas_index", b"pandas_labels"
_ENUM = b"_PL_ENUM_VALUES"
# pandas fails to read back other column labels, such as categories, unless they are left as text.
_RESTORABLE = re.compile(r"unicode|u?int\d+|float\d+|datetime.*")


def annotated(schema: pa.Schema) -> list[pa.Field]:
    """Returns a file's columns with their notes, and a named index that only the notes hold."""
    notes = schema.pandas_metadata or {}
    entries = {entry.get("field_name"): entry for entry in notes.get("columns", ())}
    indexes = [one for one in notes.get("index_columns", ()) if isinstance(one, str)]
    levels = notes.get("column_indexes", ())
    kinds = [str(one.get("pandas_type")) for one in levels]
    has_labels = kinds not in ([], ["unicode"]) and all(map(_RESTORABLE.fullmatch, kinds))
    fields = list(schema)
    if (name := range_index(schema).get("name")) and str(name) not in schema.names:
        fields.append(pa.field(str(name), pa.int64()))
        indexes.append(str(name))
    for position, field in enumerate(fields):
        own = {k: v for k, v in (field.metadata or {}).items() if b"extension" in k or _ENUM in k}
        if field.name in entries:
            own[_ENTRY] = json.dumps(entries[field.name])
        if field.name in indexes:
            own[_INDEX] = b""
        elif has_labels:
            own[_LABELS] = json.dumps(levels)
        fields[position] = pa.field(field.name, field.type, metadata=own or None)
    return fields


def range_index(schema: pa.Schema) -> dict[str, Any]:
    """Returns the `name`, `start` and `step` of evenly spaced row labels, which are no column."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", ())
    return next((one for one in indexes if isinstance(one, dict)), {})


def retyped(field: pa.Field, kind: pa.DataType) -> pa.Field:
    if field.type == kind:
        return field
    kept = {key: value for key, value in (field.metadata or {}).items() if key in (_INDEX, _LABELS)}
    return pa.field(field.name, kind, metadata=kept or None)


def polars_enum(field: pa.Field) -> bytes:
    """Returns the values of a polars `Enum`, which must be the same in all files of a folder."""
    return b"".join(value for key, value in (field.metadata or {}).items() if _ENUM in key)


def without_enum(field: pa.Field) -> pa.Field:
    return field.with_metadata({k: v for k, v in (field.metadata or {}).items() if _ENUM not in k})


def notes_of(schema: pa.Schema, with_nulls: Collection[str] = ()) -> dict[bytes, bytes]:
    """Returns the metadata for a file. An integer column with nulls would else become floats."""
    entries = []
    for field in schema:
        entry = _entry(field) | {"field_name": field.name}
        is_unnamed = is_index(field) and (entry["name"] is None or field.name == UNNAMED_INDEX)
        entry["name"] = None if is_unnamed else field.name
        if field.name in with_nulls and not _keeps_nulls(field):
            entry["numpy_type"] = str(field.type).replace("int", "Int").replace("u", "U")
        entries.append(entry)
    indexes = [field.name for field in schema if is_index(field)]
    # Labels such as numbers or tuples are restored only if every column has the same kind.
    labels = {(one.metadata or {}).get(_LABELS, "[]") for one in schema if not is_index(one)}
    levels = json.loads(labels.pop()) if len(labels) == 1 else []
    notes = {"index_columns": indexes, "column_indexes": levels, "columns": entries}
    return {b"pandas": json.dumps(notes).encode()}


def to_pandas(rows: pa.Table) -> Any:
    """Returns a DataFrame in which integers with nulls are still integers."""
    with_nulls = [name for name in rows.column_names if rows[name].null_count]
    return rows.replace_schema_metadata(notes_of(rows.schema, with_nulls)).to_pandas()


def describes(file: pa.Schema, record: pa.Schema, with_nulls: Collection[str]) -> bool:
    """Returns whether pandas, going by one file's notes, would read a whole folder right."""
    own = {field.name: field for field in annotated(file)}
    # pandas cannot give a partition folder's categories a nullable type.
    entries = (file.pandas_metadata or {}).get("columns", ())
    if any(one.get("field_name") not in own and _is_nullable(one) for one in entries):
        return False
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
    return _is_nullable(_entry(field)) or not pa.types.is_integer(field.type)


def _is_nullable(entry: dict[str, Any]) -> bool:
    name = str(entry.get("numpy_type"))
    return name.startswith(("Int", "UInt", "period")) or name.endswith("[pyarrow]")
