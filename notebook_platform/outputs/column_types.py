"""Says which Arrow type holds the values of two others, and converts values without loss."""

import json
from bisect import bisect_left
from collections.abc import Callable, Iterator

import pyarrow as pa
from pyarrow import types

TEXT = pa.string()
_UNITS = ("s", "ms", "us", "ns")
_DECIMAL_DIGITS = 38


def canonical(kind: pa.DataType) -> pa.DataType:
    """Returns one type for all those that Parquet's readers treat alike."""
    if isinstance(kind, pa.ExtensionType):
        # Whether such a type is known depends on what this process has imported.
        return canonical(kind.storage_type)
    if types.is_large_string(kind) or types.is_string_view(kind):
        return TEXT
    if types.is_large_binary(kind) or types.is_binary_view(kind):
        return pa.binary()
    if types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, canonical(kind.value_type), kind.ordered)
    return _with_children(kind, canonical)


def in_microseconds(kind: pa.DataType) -> pa.DataType:
    """Returns a type without nanosecond timestamps, which Spark cannot read."""
    if types.is_timestamp(kind) and kind.unit == "ns":
        return pa.timestamp("us", kind.tz)
    return _with_children(kind, in_microseconds)


def _with_children(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    if types.is_struct(kind):
        return pa.struct([(field.name, change(field.type)) for field in kind])
    if types.is_map(kind):
        return pa.map_(change(kind.key_type), change(kind.item_type))
    if types.is_fixed_size_list(kind):
        return pa.list_(change(kind.value_type), kind.list_size)
    return pa.list_(change(kind.value_type)) if _is_list(kind) else kind


def leaves(kind: pa.DataType) -> Iterator[pa.DataType]:
    """Yields the type of each Parquet column that stores a part of this one."""
    stored = getattr(kind, "storage_type", kind)
    if not stored.num_fields:
        yield kind
    for position in range(stored.num_fields):
        yield from leaves(stored.field(position).type)


def is_large(kind: pa.DataType, value: int) -> bool:
    """Returns whether a stored integer is beyond a double, or a time beyond nanoseconds."""
    if types.is_timestamp(kind):
        return abs(value) * (10**9, 10**6, 10**3, 1)[_UNITS.index(kind.unit)] >= 2**63
    if types.is_date(kind):
        return abs(value) * 86_400 * 10**9 >= 2**63
    # Parquet gives the upper half of an unsigned type as negative numbers.
    return abs(value) > 2**53 or (value < 0 and kind == pa.uint64())


def can_be_large(kind: pa.DataType) -> bool:
    return bool(types.is_integer(kind)) or _is_moment(kind)


def common(
    first: pa.DataType, second: pa.DataType, is_large: tuple[bool, bool] = (False, False)
) -> pa.DataType | None:
    """Returns the type that holds every value of both, as near to the first as can be.

    `is_large` tells for each whether it holds a value for which the function of that name is true.
    """
    pair = (first, second)
    if first == second or types.is_null(second):
        return first
    if types.is_null(first):
        return second
    if types.is_dictionary(first):
        values = common(first.value_type, second)
        return None if values is None else pa.dictionary(pa.int32(), values, first.ordered)
    if types.is_dictionary(second):
        return common(first, second.value_type)
    if all(map(_is_number, pair)):
        return _common_number(first, second, is_large)
    if all(map(_is_moment, pair)):
        return _common_moment(first, second, is_large)
    if all(map(types.is_time, pair)) or all(map(types.is_duration, pair)):
        finer = max(pair, key=lambda kind: _UNITS.index(kind.unit))
        # SQL and Spark read a duration as a count of its unit, which a finer one would multiply.
        return finer if finer == first or types.is_time(first) else None
    if all(kind == TEXT or isinstance(kind, pa.JsonType) for kind in pair):
        return TEXT
    if all(types.is_binary(kind) or types.is_fixed_size_binary(kind) for kind in pair):
        return pa.binary()
    return _common_nested(first, second, is_large)


def _common_number(
    first: pa.DataType, second: pa.DataType, is_large: tuple[bool, bool]
) -> pa.DataType | None:
    pair = (first, second)
    if all(map(types.is_floating, pair)):
        return max(pair, key=lambda kind: kind.bit_width)
    if any(map(types.is_floating, pair)):
        other = types.is_floating(first)
        return pa.float64() if types.is_integer(pair[other]) and not is_large[other] else None
    if all(map(types.is_integer, pair)):
        if types.is_signed_integer(first) == types.is_signed_integer(second):
            return max(pair, key=lambda kind: kind.bit_width)
        bits = max(kind.bit_width << types.is_unsigned_integer(kind) for kind in pair)
        if bits <= 64:
            return pa.type_for_alias(f"int{bits}")
    scale = max(getattr(kind, "scale", 0) for kind in pair)
    precision = max(map(_whole_digits, pair)) + scale
    return pa.decimal128(precision, scale) if precision <= _DECIMAL_DIGITS else None


def _whole_digits(kind: pa.DataType) -> int:
    if types.is_decimal(kind):
        return int(kind.precision - kind.scale)
    return len(str(2 ** (kind.bit_width - types.is_signed_integer(kind))))


def _common_moment(
    first: pa.DataType, second: pa.DataType, is_large: tuple[bool, bool]
) -> pa.DataType | None:
    zones = [getattr(kind, "tz", None) for kind in (first, second)]
    if any(zones) != all(zones):
        return None
    units = [getattr(kind, "unit", "ms") for kind in (first, second)]
    unit = max(units, key=_UNITS.index)
    if unit == "ns" and any(
        large and one != "ns" for large, one in zip(is_large, units, strict=True)
    ):
        return None
    return pa.timestamp(unit, zones[0])


def _common_nested(
    first: pa.DataType, second: pa.DataType, is_large: tuple[bool, bool]
) -> pa.DataType | None:
    if types.is_map(first) and types.is_map(second):
        key = common(first.key_type, second.key_type, is_large)
        item = common(first.item_type, second.item_type, is_large)
        return None if key is None or item is None else pa.map_(key, item)
    if _is_list(first) and _is_list(second):
        item = common(first.value_type, second.value_type, is_large)
        return None if item is None else pa.list_(item)
    if not (types.is_struct(first) and types.is_struct(second)):
        return None
    fields = {field.name: field.type for field in first}
    for field in second:
        fields[field.name] = common(fields.get(field.name, pa.null()), field.type, is_large)
    return None if any(kind is None for kind in fields.values()) else pa.struct(fields)


def may_convert(source: pa.DataType, target: pa.DataType) -> bool:
    """Returns whether some values of a type could be held by another. No text is a number."""
    if types.is_decimal(source) and types.is_floating(target):
        # A narrower float's error would be rounded away on the way back, and so go unnoticed.
        return bool(target == pa.float64())
    if any(is_kind(source) and is_kind(target) for is_kind in (_is_number, types.is_duration)):
        return True
    # A cast checks neither that categories fit their codes nor that a text is JSON.
    if types.is_dictionary(target) or any(isinstance(one, pa.JsonType) for one in leaves(target)):
        return False
    return common(source, target) is not None


def first_loss(values: pa.Array, target: pa.DataType) -> int | None:
    """Returns the position of the first value that would not come back from a type unchanged."""

    def is_lost(end: int) -> bool:
        part = values.slice(0, end + 1)
        try:
            return not convert(convert(part, target), values.type).equals(part)
        except pa.ArrowException:
            return True

    if values.null_count == len(values) or not is_lost(len(values)):
        return None
    return bisect_left(range(len(values)), True, key=is_lost)


def convert(values: pa.Array, target: pa.DataType) -> pa.Array:
    if values.type == target:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), target)
    is_bytes = types.is_binary(values.type) or isinstance(values.type, pa.UuidType)
    if target == TEXT and (values.type.num_fields or is_bytes):
        return pa.array(map(_as_text, values.to_pylist()), TEXT)
    if types.is_decimal(values.type) and types.is_floating(target):
        # Arrow's own cast makes 19.990000000000002 of 19.99.
        values = values.cast(TEXT)
    return values.cast(target)


def _as_text(value: object) -> str | None:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if value is None else str(value)


def _is_number(kind: pa.DataType) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def _is_moment(kind: pa.DataType) -> bool:
    return bool(types.is_timestamp(kind) or types.is_date(kind))


def _is_list(kind: pa.DataType) -> bool:
    return kind.num_fields == 1 and not (types.is_struct(kind) or types.is_map(kind))
