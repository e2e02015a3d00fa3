"""Stores users' data in Dagster's events and run config, as JSON text.

Dagster would sort the keys of a mapping, and take one such as `__class__` for its own.
"""

import json
import math
import re
from textwrap import indent
from typing import Any

import dagster as dg

from notebook_platform.base.errors import NbpError
from notebook_platform.base.records import FORMAT, load_record

_WRAPPED = "$json"
# Text that one version of YAML takes for a boolean or a number, and the other leaves unquoted.
_READ_TWO_WAYS = re.compile(
    r"(?i:yes|no|on|off)|=|<<|[-+]?(0[xob]\w+|0\d*[89]\d*|[\d.]+[eE][-+]?\d+|[\d.]+[_:][\d_:.]*)"
    r"|[-+]\.\d+"
)


def as_record(data: Any) -> dg.JsonMetadataValue:
    return dg.MetadataValue.json({"format": FORMAT, "json": json.dumps(data)})


def from_record(record: Any, run_id: str) -> Any:
    """Returns the data of a record in a run's event."""
    return json.loads(load_record(record.value, f"An event of the run {run_id}", NbpError)["json"])


def for_display(data: Any) -> dg.MarkdownMetadataValue:
    # Unlike a fence, an indented block cannot be ended by its own text.
    return dg.MetadataValue.md(indent(json.dumps(data, indent=2, ensure_ascii=False), "    "))


def as_config(value: Any) -> Any:
    """Returns a value for run config: as it is, or as JSON text if Dagster would change it."""
    if not isinstance(value, dict | list):
        return value
    text = json.dumps(value)
    is_safe = text == json.dumps(value, sort_keys=True) and '"__' not in text
    return value if is_safe and f'"{_WRAPPED}"' not in text else {_WRAPPED: text}


def from_config(value: Any) -> Any:
    is_wrapped = isinstance(value, dict) and value.keys() == {_WRAPPED}
    return json.loads(value[_WRAPPED]) if is_wrapped else value


def survives_launchpad(value: Any) -> bool:
    """Returns whether a default survives the launchpad's JavaScript and two versions of YAML."""
    match value:
        case dict():
            parts = (*value.keys(), *value.values())
            return as_config(value) is value and all(map(survives_launchpad, parts))
        case list():
            return all(map(survives_launchpad, value))
        case int():
            return abs(value) <= 2**53
        case float():
            return type(value) is float and math.isfinite(value) and "e" not in repr(value)
        case str():
            return not _READ_TWO_WAYS.fullmatch(value)
    return True
