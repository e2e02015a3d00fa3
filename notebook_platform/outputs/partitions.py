"""Reads the columns that Hive partition folders, such as `country=FI/`, stand for."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from urllib.parse import unquote

_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_CALENDAR = re.compile(r"(.*_)?(month|week|day|hour|minute|mm|dd|hh)", re.IGNORECASE)
# pandas, polars or Spark takes each of these for something else than text.
_LOOKS_TYPED = re.compile(
    r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?[df]?|\d{4}-\d\d-\d\d([ T].*)?"
    r"|true|false|nan|[-+]?inf(inity)?|0x[0-9a-f]+",
    re.IGNORECASE,
)


def partition_values(name: str) -> dict[str, str | None]:
    pairs = (part.split("=") for part in name.split("/")[:-1] if part.count("=") == 1)
    return {key: None if value == _NULL else unquote(value) for key, value in pairs}


def partition_types(names: Iterable[str], integers: Collection[str] = ()) -> dict[str, str]:
    """Returns each partition column's type. It is text unless every value converts exactly.

    `integers` names, in lower case, the columns that are integers so far.
    """
    return {
        key: "BIGINT"
        if key.casefold() in integers and _is_calendar(key, values)
        else _type_of([value for value in values if value is not None])
        for key, values in _values_by_key(names).items()
    }


def _is_calendar(key: str, values: Iterable[str | None]) -> bool:
    """Returns whether these are months or the like, where 01 is the same as 1 and follows 12."""
    return bool(_CALENDAR.fullmatch(key)) and all(
        re.fullmatch("[0-9]{1,2}", v or "") for v in values
    )


def _values_by_key(names: Iterable[str]) -> dict[str, set[str | None]]:
    seen: dict[str, set[str | None]] = defaultdict(set)
    for name in names:
        for key, value in partition_values(name).items():
            seen[key].add(value)
    return seen


def _type_of(values: Sequence[str]) -> str:
    if values and all(_INTEGER.fullmatch(one) and abs(int(one)) < 2**63 for one in values):
        return "BIGINT"
    with suppress(ValueError):
        if values and all(date.fromisoformat(value).isoformat() == value for value in values):
            return "DATE"
    return "VARCHAR"


def kept_partitions(names: Sequence[str], columns: Mapping[str, str]) -> dict[str, str]:
    """Returns the files' partition columns, or none if a plain reader would get one wrong.

    Readers guess a partition's type from its folders' names, and so make 120 of `zip=00120`.
    """
    if len({tuple(partition_values(name)) for name in names}) > 1:
        return {}
    found = _values_by_key(names)
    if all(_reads_right(key, values, columns.get(key)) for key, values in found.items()):
        return {key: columns[key] for key in found}
    return {}


def _reads_right(key: str, values: set[str | None], kind: str | None) -> bool:
    if kind in ("BIGINT", "VARCHAR") and _is_calendar(key, values):
        return True
    texts = [value for value in values if value]
    if len(texts) < len(values):
        return False
    if kind == "VARCHAR":
        return not all(map(_LOOKS_TYPED.fullmatch, texts))
    # Arrow takes an integer of more than 32 bits for text.
    return kind == _type_of(texts) and (kind == "DATE" or all(abs(int(t)) < 2**31 for t in texts))


def flat_name(name: str) -> str:
    """Returns a path whose partition folders have become a part of the file's name."""
    *folders, file = name.split("/")
    plain = [folder for folder in folders if folder.count("=") != 1]
    parts = "-".join(folder for folder in folders if folder.count("=") == 1).replace("=", "-")
    # A name has at most 255 bytes, and _ or a dot in front would hide the file.
    prefix = parts.lstrip("_.").encode()[:120].decode(errors="ignore")
    return "/".join([*plain, f"{prefix}-{file}" if prefix else file])
