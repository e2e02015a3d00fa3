"""Reads rows through a database's SQLAlchemy driver, and turns them into Arrow."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

import pyarrow as pa
import sqlalchemy as sa
from pyarrow import types

from notebook_platform.ingest.database import MYSQL, Database
from notebook_platform.ingest.exact_values import Decimals, in_range, naming
from notebook_platform.ingest.selection import Selection

Declared: TypeAlias = pa.DataType | Decimals | None
"""What the database says of a column. Where it says nothing, the values decide."""

_FIRST_ROWS, _MOST_ROWS, _BATCH_BYTES = 100, 50_000, 2**23
_INSTANT = pa.timestamp("us", "UTC")
_TIMES = (pa.timestamp("us"), _INSTANT, pa.timestamp("ns"), pa.timestamp("ns", "UTC"))
_BY_PYTHON_TYPE = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
    date: pa.date32(),
    time: pa.time64("us"),
    datetime: pa.timestamp("us"),
}
_MYSQL_TINY = 1
_BY_MYSQL_CODE = {
    4: pa.float32(),
    7: _INSTANT,
    10: pa.date32(),
    11: pa.time64("us"),
    12: pa.timestamp("us"),
    245: pa.json_(),
}


class DriverRows:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._declared: dict[str, Declared] = {}

    def names(self, selection: Selection) -> list[str]:
        database, table = self._database, selection.table
        if table is not None:
            self._declared = {
                one["name"]: _declared(one["type"]) for one in database.columns(table)
            }
        with database.connection.execute(selection.without_rows()) as result:
            if database.backend in MYSQL:
                described: Any = result.cursor.description
                for name, code, _, _, length, *_ in described:
                    is_boolean = (code, length) == (_MYSQL_TINY, 1)
                    if kind := pa.bool_() if is_boolean else _BY_MYSQL_CODE.get(code):
                        self._declared[name] = kind
            return list(result.keys())

    def batches(self, selection: Selection, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yields some of the columns that `names` gave, or all. There is always a first batch."""
        columns: list[Any] = [sa.column(name) for name in names]
        for at, name in enumerate(names):
            if self._declared.get(name) == pa.float32():
                # MySQL prints a FLOAT with six digits, and a DOUBLE with all.
                columns[at] = columns[at].op("+")(sa.text("0e0")).label(name)
        connection = self._database.connection.execution_options(stream_results=True)
        result = connection.execute(selection.statement(columns))
        found = [_Column(name, self._declared.get(name)) for name in result.keys()]  # noqa: SIM118
        rows = result.fetchmany(_FIRST_ROWS)
        while True:
            values = zip(*rows, strict=True) if rows else [()] * len(found)
            arrays = [column.array(one) for column, one in zip(found, values, strict=True)]
            yield (batch := pa.record_batch(arrays, names=[column.name for column in found]))
            size = _BATCH_BYTES * len(rows) // max(batch.nbytes, 1)
            if not (rows := result.fetchmany(max(1, min(size, _MOST_ROWS, 10 * len(rows))))):
                return


def _declared(kind: Any) -> Declared:
    if isinstance(kind, sa.Uuid):
        return pa.uuid()
    if isinstance(kind, sa.JSON):
        return pa.json_()
    if isinstance(kind, sa.Float):
        return pa.float64()
    if isinstance(kind, sa.Numeric):
        return Decimals(kind.precision, kind.scale)
    if isinstance(kind, sa.BigInteger) and getattr(kind, "unsigned", False):
        return pa.uint64()
    if isinstance(kind, sa.DateTime) and kind.timezone:
        return _INSTANT
    with suppress(NotImplementedError):
        return _BY_PYTHON_TYPE.get(kind.python_type)
    return None


class _Column:
    """Converts one column's values, a batch at a time."""

    def __init__(self, name: str, declared: Declared) -> None:
        self.name = name
        self._decimals = declared if isinstance(declared, Decimals) else None
        self._declared = None if self._decimals else declared
        self._last = self._declared or pa.null()

    def array(self, values: Sequence[Any]) -> pa.Array:
        kinds = set(map(type, values)) - {type(None)}
        with naming(self.name):
            if kinds or self._decimals:
                array = in_range(self._converted(values, kinds))
            else:
                array = pa.nulls(len(values), self._last)
        self._last = array.type
        return array

    def _converted(self, values: Sequence[Any], kinds: set[type]) -> pa.Array:
        if (self._decimals or Decimal in kinds) and kinds <= {Decimal, int, float}:
            self._decimals = self._decimals or Decimals()
            texts = (None if one is None else format(Decimal(str(one)), "f") for one in values)
            return self._decimals(pa.array(texts, pa.string()))
        if self._declared == pa.uuid() or UUID in kinds:
            found = (one and UUID(str(one)).bytes for one in values)
            return pa.array(found, pa.binary(16)).cast(pa.uuid())
        if self._declared == pa.json_() or kinds & {dict, list}:
            return pa.array(map(_json_text, values), pa.string()).cast(pa.json_())
        if len(kinds) > 1 and kinds != {int, float}:
            examples = {type(one): one for one in reversed(values) if one is not None}
            raise ValueError("it has both {!r:.60} and {!r:.60}".format(*examples.values()))
        if kinds == {time} and any(one and one.tzinfo for one in values):
            return pa.array([one and one.isoformat() for one in values])
        try:
            return self._as_declared(pa.array(values))
        except OverflowError:
            return pa.array(values, pa.uint64())

    def _as_declared(self, array: pa.Array) -> pa.Array:
        found, declared = array.type, self._declared
        if types.is_timestamp(found) and found.tz:
            return array.cast(_INSTANT)
        if declared is None or found == declared:
            return array
        if types.is_temporal(declared):
            return _as_time(array, declared)
        if types.is_boolean(declared) and types.is_integer(found):
            if odd := set(array.unique().to_pylist()) - {0, 1, None}:
                raise ValueError(f"it is a boolean, and holds {odd.pop()}")
        elif not (types.is_integer(found) or types.is_floating(found)):
            # SQLite lets any column hold text, and a column of MySQL's may have no character set.
            return array
        return array if types.is_binary(declared) else array.cast(declared)


def _as_time(array: pa.Array, declared: pa.DataType) -> pa.Array:
    if types.is_duration(array.type):
        return array.view(declared)
    if types.is_timestamp(array.type):
        return array.cast(declared) if types.is_timestamp(declared) else array
    # SQLite keeps a time as text, or as a number whose unit nothing tells.
    if not types.is_string(array.type):
        return array
    if types.is_time(declared):
        return pa.array([one and time.fromisoformat(one) for one in array.to_pylist()], declared)
    for kind in _TIMES if types.is_timestamp(declared) else (declared, *_TIMES):
        with suppress(pa.ArrowInvalid):
            return array.cast(kind)
    return array.cast(declared)


def _json_text(value: Any) -> str | None:
    if not isinstance(value, str):
        return None if value is None else json.dumps(value, default=str)
    try:
        json.loads(value)
    except ValueError:
        raise ValueError(f"{value!r:.60} is not JSON") from None
    return value
