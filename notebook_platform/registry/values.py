"""Parameter types, and conversion between their values and text."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from enum import StrEnum
from typing import Any

from notebook_platform.registry.scalars import (
    LossError,
    Plain,
    SpelledNumber,
    json_data,
    key_text,
    read_float,
    read_timestamp,
)


class ValueType(StrEnum):
    STRING = "string"
    INTEGER = "integer"
    DOUBLE = "double"
    BOOLEAN = "boolean"
    DATE = "date"
    TIMESTAMP = "timestamp"
    JSON = "json"


_EXAMPLES = {
    ValueType.INTEGER: "an integer, such as 42",
    ValueType.DOUBLE: "a number, such as 0.5",
    ValueType.BOOLEAN: "true or false",
    ValueType.DATE: "a date, such as 2026-01-31",
    ValueType.TIMESTAMP: "a timestamp, such as 2026-01-31T06:00:00+02:00",
    ValueType.JSON: 'JSON, such as ["a", "b"]',
}
NONE_WORDS = ("None", "null")
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)


@dataclass(frozen=True)
class Argument:
    """A parameter's value for a task, as text and as a Python value."""

    text: str
    """The text that a widget or a reference gives."""
    value: Any
    """A variable's value, unless `declared` is false and the notebook's default has a type."""
    declared: bool = False
    """Whether the registry gave the type. If not, `text` takes that of the notebook's default."""
    own: bool = False
    """Whether it was given for this task, rather than for the whole workflow."""
    secret: tuple[str, str] | None = None
    """The scope and key of a secret that the kernel resolves in memory, in place of a value."""
    is_typed_in: bool = False
    """Whether it is a launch's text, which has no other way to say None than by that word."""
    is_offered: bool = False
    """Whether it is an environment's, for which the workflow does not ask, though its code may."""


def type_of(value: Any) -> ValueType:
    """Returns the parameter type of a Python value. `None` counts as a string."""
    match value:
        case bool():
            return ValueType.BOOLEAN
        case int():
            return ValueType.INTEGER
        case float():
            return ValueType.DOUBLE
        case datetime():
            return ValueType.TIMESTAMP
        case date():
            return ValueType.DATE
        case str() | None:
            return ValueType.STRING
    return ValueType.JSON


def to_text(value: Any) -> str:
    """Returns a value's text, as a widget, a reference or a command line shows it."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, date):
        return value.isoformat()
    return value.text if isinstance(value, SpelledNumber) else _json_text(value)


def _json_text(value: Any) -> str:
    """Returns what `json.dumps` does, but with each number's own digits."""
    match value:
        case SpelledNumber() if _JSON_NUMBER.fullmatch(value.text):
            return value.text
        case list() | tuple():
            return f"[{', '.join(map(_json_text, value))}]"
        case dict():
            pairs = (
                f"{_json_text(key_text(key))}: {_json_text(one)}" for key, one in value.items()
            )
            return f"{{{', '.join(pairs)}}}"
    return json.dumps(value, ensure_ascii=False)


def from_text(text: str, kind: ValueType) -> Any:
    """Converts text to a value of the given type, or raises `ValueError` with an example."""
    if kind is ValueType.STRING:
        return str(text)
    bare = text.strip()
    try:
        match kind:
            # Python would read "2026_01" as a number.
            case ValueType.INTEGER if re.fullmatch(r"[-+]?[0-9]+", bare):
                return int(bare)
            case ValueType.DOUBLE:
                return read_float(bare)
            case ValueType.BOOLEAN if bare.lower() in _BOOLEANS:
                return _BOOLEANS[bare.lower()]
            case ValueType.DATE:
                return date.fromisoformat(bare)
            case ValueType.TIMESTAMP:
                moment = read_timestamp(bare)
                return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
            case ValueType.JSON:
                return json.loads(bare, parse_float=read_float, object_pairs_hook=_object)
    except LossError as error:
        raise ValueError(f"{text[:80]!r} is not {_EXAMPLES[kind]}: {error}") from None
    except (ValueError, RecursionError):
        pass
    raise ValueError(f"{text[:80]!r} is not {_EXAMPLES[kind]}")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise LossError("it has a key twice")
    return found


def keyed_like(value: Any, sample: Any) -> Any:
    """Returns data whose keys have the types of a sample's, which JSON's text keys have lost."""
    if isinstance(value, list) and isinstance(sample, list) and sample:
        return [keyed_like(one, sample[min(at, len(sample) - 1)]) for at, one in enumerate(value)]
    if not (isinstance(value, dict) and isinstance(sample, dict) and sample):
        return value
    known = {key_text(key): key for key in sample}
    kinds = {type_of(key) for key in sample}
    usual = usual_item(sample)
    found = {}
    for given, item in value.items():
        text = key_text(given)
        key = known[text] if text in known else _key_as(given, kinds)
        if key in found:
            raise ValueError(f"it has the key {key!r} twice")
        found[key] = keyed_like(item, sample.get(key, usual))
    return found


def usual_item(sample: dict[Any, Any]) -> Any:
    """Returns an item of a sample whose items all have one type, for the keys that it lacks."""
    is_uniform = len({type(item) for item in sample.values()}) == 1
    return next(iter(sample.values())) if is_uniform else None


def _key_as(key: Any, kinds: set[ValueType]) -> Any:
    if ValueType.STRING in kinds:
        return key_text(key) if len(kinds) == 1 else key
    if ValueType.INTEGER in kinds:
        kinds = kinds | {ValueType.DOUBLE}
    for kind in (kind for kind in ValueType if kind in kinds):
        with suppress(ValueError):
            read = from_text(key_text(key), kind)
            return datetime.fromisoformat(key) if kind is ValueType.TIMESTAMP else read
    return key


def untyped_argument(raw: Any, *, own: bool = False) -> Argument:
    """Returns the argument for a registry or command-line value that has no declared type."""
    if isinstance(raw, Plain):
        return Argument(str(raw), raw.guess(), own=own)
    text = "" if raw is None else to_text(json_data(raw))
    return Argument(text, json_data(raw, typed_keys=True), own=own)


def typed_argument(raw: Any, kind: ValueType) -> Argument:
    """Returns the argument for a registry, command-line or formula value of a declared type."""
    if raw is None:
        return Argument("", None, declared=True)
    if kind is ValueType.JSON and (isinstance(raw, Plain) or not isinstance(raw, str)):
        text = _json_text(json_data(raw))
        return Argument(text, json_data(raw, typed_keys=True), declared=True)
    text = to_text(json_data(raw) if isinstance(raw, dict | list) else raw)
    value = from_text(text, kind)
    keeps_text = kind in (ValueType.DOUBLE, ValueType.JSON)
    return Argument(text if keeps_text else to_text(value), value, declared=True)
