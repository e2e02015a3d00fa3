"""Stored JSON records, each of which carries the version of its format.

Callers name the error to raise, because a kernel's Python may be too old for `errors`.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

FORMAT = 1
"""The format that this release writes and the newest that it reads, for most kinds of record."""


def dump_record(data: Mapping[str, Any], indent: int | None = None) -> str:
    """Returns a record as JSON, with its format."""
    return json.dumps({"format": FORMAT, **data}, indent=indent)


def load_record(
    stored: str | bytes | Mapping[str, Any],
    name: object,
    error: Callable[[str], Exception],
    newer_error: Callable[[str], Exception] | None = None,
    newest: int = FORMAT,
) -> dict[str, Any]:
    """Returns a record's data. A damaged or a newer record is refused, by its name."""
    try:
        data = dict(stored if isinstance(stored, Mapping) else json.loads(stored))
        is_known = data["format"] <= newest
    except (ValueError, KeyError, TypeError):
        raise error(f"{name} is damaged. Restore it from a backup.") from None
    if not is_known:
        raise (newer_error or error)(
            f"{name} is in format {data['format']}, from a newer Notebook Platform. This one reads "
            f"format {newest}. Upgrade it, and run the same release everywhere."
        )
    return data
