"""Makes Arrow columns that every reader of an output gives back unchanged, or refuses a value."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from notebook_platform.ingest.errors import ingest_error

DIGITS = 38
"""SQL and Spark read no longer decimals exactly."""
_USUAL_WHOLE_DIGITS = 18
_DAY = 86_400 * 10**6
_EPOCH = date(1970, 1, 1).toordinal()
_DAYS = (date.min.toordinal() - _EPOCH, datetime.max.toordinal() + 1 - _EPOCH)


@contextmanager
def naming(column: str) -> Iterator[None]:
    """Turns the block's refusal of a value into an error that names the column."""
    try:
        yield
    except (ValueError, TypeError, ArithmeticError, pa.ArrowException) as error:
        raise ingest_error(
            f'The column "{column}" holds a value that cannot be kept: {str(error)[:200]}. '
            "Convert it in a query:, as with a cast to text, or leave it out with columns:."
        ) from None


class Decimals:
    """Reads one column's numbers from text, in its declared type or else in one that holds them."""

    def __init__(self, precision: int | None = None, scale: int | None = None) -> None:
        whole, scale = (precision or 0) - (scale or 0), max(scale or 0, 0)
        fits = precision and max(whole, 0) + scale <= DIGITS
        self._whole, self._scale = (max(whole, 0), scale) if fits else (0, 0)

    def __call__(self, texts: pa.Array) -> pa.Array:
        if self._whole + self._scale:
            # Arrow's cast lets a number of more than 38 digits wrap around.
            longest = pc.max(pc.binary_length(texts)).as_py() or 0
            try:
                if longest + self._scale <= DIGITS:
                    return texts.cast(self._type)
            except pa.ArrowInvalid:
                pass
        texts = pc.replace_substring_regex(texts, r"(\.\d*[1-9])0+$|\.0+$", r"\1")
        parts = pc.extract_regex(texts, r"^-?0*(?P<whole>\d*)\.?(?P<fraction>\d*)$")
        if odd := texts.filter(pc.is_null(parts)).drop_null():
            raise ValueError(f"{odd[0]} is not a finite number")
        whole, scale = (
            pc.max(pc.binary_length(pc.struct_field(parts, at))).as_py() or 0 for at in (0, 1)
        )
        if whole + scale > DIGITS:
            raise ValueError(
                f"its numbers have {whole} digits before the point and {scale} after it, and a "
                f"decimal has room for {DIGITS}"
            )
        # A type with room to spare seldom has to be widened, and the types of all parts agree.
        scale = max(scale, min(self._scale, DIGITS - whole))
        whole = max(whole, min(self._whole or _USUAL_WHOLE_DIGITS, DIGITS - scale))
        self._whole, self._scale = whole, scale
        return texts.cast(self._type)

    @property
    def _type(self) -> pa.DataType:
        return pa.decimal128(self._whole + self._scale, self._scale)


def in_range(values: pa.Array) -> pa.Array:
    """Returns a column, unless it has a time such as infinity that readers cannot give."""
    kind = values.type
    if types.is_date32(kind):
        numbers, (least, end) = values.view(pa.int32()), _DAYS
    elif types.is_timestamp(kind) and kind.unit == "us":
        numbers, (least, end) = values.view(pa.int64()), (day * _DAY for day in _DAYS)
    elif kind == pa.time64("us"):
        numbers, least, end = values.view(pa.int64()), 0, _DAY
    else:
        return values
    if any(
        one is not None and not least <= one < end for one in pc.min_max(numbers).as_py().values()
    ):
        is_time = types.is_time(kind)
        raise ValueError(
            "a time outside the 24 hours of a day"
            if is_time
            else "infinity, or a date outside the years 1 to 9999"
        )
    return values
