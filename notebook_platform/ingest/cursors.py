"""Follows a cursor's column through the rows, and works out where the next run starts."""

import math
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from notebook_platform.ingest.errors import ingest_error

_READERS: dict[str, Callable[[str], Any]] = {
    "int": int,
    "float": float,
    "Decimal": Decimal,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "str": str,
    "bytes": bytes.fromhex,
}
_EASTMOST = timedelta(hours=14)


def encoded(value: Any) -> str | None:
    """Returns a cursor's value as a checkpoint stores it: its type, a colon and its text."""
    text = value.hex() if isinstance(value, bytes) else value
    return None if value is None else f"{type(value).__name__}:{text}"


def decoded(stored: str | None) -> Any:
    kind, _, text = (stored or "").partition(":")
    return _READERS[kind](text) if stored else None


def is_less(first: Any, second: Any) -> bool:
    """Returns whether one value is certainly less. The column's type may have changed between."""
    with suppress(TypeError):
        return bool(first < second)
    return False


def start_of(cursor: Any, lookback: float, column: str) -> Any:
    """Returns the least value that a run reads."""
    if not lookback:
        return cursor
    if isinstance(cursor, str):
        with suppress(ValueError):
            cursor = datetime.fromisoformat(cursor)
    try:
        match cursor:
            case datetime():
                return cursor - timedelta(seconds=lookback)
            case date():
                return cursor - timedelta(days=math.ceil(lookback / 86_400))
            case int() | float() | Decimal():
                return cursor - math.ceil(lookback)
    except OverflowError:
        return None
    raise ingest_error(
        f'lookback: needs a cursor of times or numbers, and "{column}" holds other text. Remove it.'
    )


class Extent:
    """What a column's values have come to so far."""

    def __init__(self, column: str, now: datetime | None = None) -> None:
        self.column = column
        self.least: Any = None
        self.greatest: Any = None
        self.reached: Any = None
        """The greatest that is not in the future, where a wrong date would hide all later rows."""
        self.has_nulls = False
        self._now = now or datetime.now(UTC)

    def see(self, batch: pa.RecordBatch) -> None:
        values = batch.column(self.column)
        self.has_nulls |= values.null_count > 0
        if values.null_count == len(values):
            return
        kind = values.type
        if types.is_timestamp(kind):
            values = values.cast(pa.timestamp("us", kind.tz), safe=False)
        elif types.is_floating(kind):
            values = values.filter(pc.is_finite(values))
        if type(values.drop_null()[0].as_py() if len(values) else 0.0).__name__ not in _READERS:
            raise ingest_error(
                f'The cursor "{self.column}" is of the type {kind}, which does not grow with time. '
                "Choose a column of times or numbers."
            )
        least, greatest = pc.min_max(values).as_py().values()
        if is_less(limit := self._limit(greatest), greatest):
            reached = pc.max(values.filter(pc.less_equal(values, limit))).as_py()
        else:
            reached = greatest
        self.least = least if self.least is None or is_less(least, self.least) else self.least
        self.greatest, self.reached = later(self.greatest, greatest), later(self.reached, reached)

    def _limit(self, sample: Any) -> Any:
        """Returns the present in the type of a value, or `None` if that is no time."""
        # A time with no zone may be that of any.
        local = (self._now + _EASTMOST).replace(tzinfo=None)
        match sample:
            case datetime():
                return self._now if sample.tzinfo else local
            case date():
                return local.date()
            case str() if sample[4:5] == "-" and sample[:4].isdecimal():
                return local.isoformat()
        return None


def later(first: Any, second: Any) -> Any:
    """Returns the greater of two values, of which either may be missing."""
    return first if second is None or is_less(second, first) else second
