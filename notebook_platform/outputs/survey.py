"""Finds the schema that holds every value of some files, as near to the recorded one as can be."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from pyarrow import types

from notebook_platform.outputs import schemas
from notebook_platform.outputs.column_types import (
    TEXT,
    common,
    first_loss,
    in_microseconds,
    may_convert,
)
from notebook_platform.outputs.errors import Mask, shown
from notebook_platform.outputs.pandas_metadata import (
    UNNAMED_INDEX,
    polars_enum,
    retyped,
    without_enum,
)
from notebook_platform.outputs.parquet_files import Contents, DataFile
from notebook_platform.outputs.partitions import partition_types
from notebook_platform.outputs.tabular import has_log

_PARTITION_TYPES = {"BIGINT": pa.int64(), "DATE": pa.date32(), "VARCHAR": TEXT}


@dataclass(frozen=True)
class _Part:
    """One file's share of a column."""

    file: DataFile
    field: pa.Field

    @property
    def contents(self) -> Contents:
        return self.file.contents[self.field.name]

    def misfit(self, target: pa.DataType) -> object:
        """Returns a value that a type cannot hold, or `None`."""
        kind = self.field.type
        if common(target, kind, (False, self.contents.is_large)) == target:
            return None
        for (values,) in self.file.batches([self.field.name]):
            if self.field.name in self.file.partitions:
                values = values.cast(kind)
            if may_convert(kind, target):
                position = first_loss(values, target)
            else:
                values = values.drop_null()
                position = 0 if len(values) else None
            if position is not None:
                return values[position].as_py()
        return None


@dataclass
class Survey:
    schema: pa.Schema = field(default_factory=lambda: pa.schema([]))
    examples: dict[str, str] = field(default_factory=dict)
    """A value of each column that does not fit its recorded type."""
    clashes: dict[str, str] = field(default_factory=dict)
    """For each column that is text because the files disagree: how they do."""

    def facts(self, files: Sequence[DataFile]) -> dict[str, Any]:
        """Returns the fields of a `Write` that describe some of the files."""
        found: dict[str, list[Contents]] = {name: [] for name in self.schema.names}
        for file in files:
            for name, own in file.own_names(self.schema).items():
                found[name].append(file.contents.get(own) or Contents(False, file.rows > 0))
        integers = [one.name for one in self.schema if types.is_integer(one.type)]
        return {
            "rows": sum(file.rows for file in files),
            "schema_digest": schemas.digest(self.schema),
            "is_exact": all(file.is_stored_as(self.schema) for file in files),
            "empty": tuple(n for n in found if not any(one.has_values for one in found[n])),
            "sparse": tuple(n for n in integers if any(one.has_nulls for one in found[n])),
            "large": tuple(n for n in found if any(one.is_large for one in found[n])),
        }


def survey(
    files: Sequence[DataFile], record: pa.Schema, held: Collection[str] = (), mask: Mask = list
) -> Survey:
    """Surveys files that follow a schema, in whose `held` columns earlier values stay."""
    result = Survey()
    fields = []
    for name, parts in _columns(files, record, held).items():
        recorded = record.field(name) if name in record.names else None
        filled = [part for part in parts if part.contents.has_values]
        if not filled:
            first = parts[0].field.with_name(name)
            fields.append(recorded or retyped(first, in_microseconds(first.type)))
            continue
        wanted = recorded.type if recorded else None
        candidates = _candidates(filled, wanted, name in held)
        kind = next((c for c in candidates if all(p.misfit(c) is None for p in filled)), None)
        if kind is None:
            kind, result.clashes[name] = TEXT, _clash(name, filled, mask)
        if name in held and kind != wanted:
            examples = (value for part in filled if (value := part.misfit(wanted)) is not None)
            if (example := next(examples, None)) is not None:
                result.examples[name] = shown(example, mask)
        first = retyped(filled[0].field.with_name(name), kind)
        is_one_enum = len({polars_enum(part.field) for part in filled}) == 1
        fields.append(first if is_one_enum else without_enum(first))
    result.schema = pa.schema(fields)
    return result


def _columns(
    files: Sequence[DataFile], record: pa.Schema, held: Collection[str]
) -> dict[str, list[_Part]]:
    integers = [name.casefold() for name in held if types.is_integer(record.field(name).type)]
    guessed = partition_types((file.name for file in files), integers)
    columns: dict[str, list[_Part]] = {}
    for file in files:
        known = [*(record.names if held else ()), *columns]
        names = schemas.match_names(file.schema.names, known)
        for name, own in zip(names, file.schema, strict=True):
            is_text = name in held and record.field(name).type == TEXT
            if own.name in file.partitions and not is_text:
                own = own.with_type(_PARTITION_TYPES[guessed[own.name]])
            columns.setdefault(name, []).append(_Part(file, own))
    return columns


def _candidates(
    parts: Sequence[_Part], recorded: pa.DataType | None, is_held: bool
) -> Iterator[pa.DataType]:
    """Yields the types that a column could take, best first."""
    held = list(dict.fromkeys((part.field.type, part.contents.is_large) for part in parts))
    kinds = [kind for kind, _ in held]
    was_integer = recorded is not None and types.is_integer(recorded)
    # pandas turns integers into floats to make room for a null.
    has_gaps = any(types.is_floating(p.field.type) and p.contents.has_nulls for p in parts)
    if is_held or (was_integer and has_gaps):
        wide = schemas.common_type([(recorded, False), *held])
        for is_kind in (types.is_integer, types.is_floating):
            if wide is not None and all(map(is_kind, (recorded, wide, *kinds))):
                yield wide
        yield recorded
        if types.is_floating(recorded):
            yield pa.float64()
    if any(map(types.is_floating, kinds)) and (
        (was_integer and (is_held or has_gaps)) or any(map(types.is_integer, kinds))
    ):
        yield pa.int64()
    if (own := schemas.common_type(held)) is not None:
        yield from (in_microseconds(own), own)
    yield from kinds


def _clash(name: str, parts: Sequence[_Part], mask: Mask) -> str:
    first = parts[0]
    other, example = next((p, v) for p in parts if (v := p.misfit(first.field.type)) is not None)
    before, after = schemas.type_names(first.field.type, other.field.type)
    return (
        f'The column "{name}" is {before} in {first.file.name} and {after} in {other.file.name}, '
        f"which holds {shown(example, mask)}"
    )


def is_bundle(names: Iterable[str], files: Sequence[DataFile]) -> bool:
    """Returns whether some files are several tables, or one that other files describe."""
    if has_log(names):
        return True
    # The parts of one table differ in a number or a hash, and train and test in a word.
    words = {re.sub(r"[^/]*=[^/]*/|[0-9a-f_.-]", "", file.name.lower()) for file in files}
    columns = {frozenset(map(str.casefold, file.schema.names)) - {UNNAMED_INDEX} for file in files}
    return len(words) > 1 and len(columns) > 1
