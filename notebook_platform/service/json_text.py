"""Writes what a service returns as JSON, for `--json` and the API alike."""

import dataclasses
import json
from functools import partial
from typing import Any

from pydantic import BaseModel

from notebook_platform.base.json_values import json_value


def json_text(document: Any, indent: int | None = None, *, every_field: bool = False) -> str:
    """With `every_field`, models keep what their dumps leave out, so they can be rebuilt."""
    as_data = partial(_as_data, every_field=every_field)
    text = json.dumps(document, indent=indent, ensure_ascii=False, default=as_data)
    if "NaN" in text or "Infinity" in text:
        # JSON has no such numbers, so they become text, as in a SQL task's result.
        data = json.loads(text, parse_constant=lambda word: json_value(float(word)))
        text = json.dumps(data, indent=indent, ensure_ascii=False)
    return text


def _as_data(value: Any, every_field: bool) -> Any:
    if isinstance(value, BaseModel):
        return dict(value) if every_field else value.model_dump()
    if dataclasses.is_dataclass(value):
        return vars(value)
    return str(value.isoformat() if hasattr(value, "isoformat") else value)
