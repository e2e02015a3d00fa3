"""Writes names and values so that DuckDB reads them as nothing else."""

import json
from collections.abc import Mapping
from datetime import date, datetime
from typing import Any


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def text_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def struct_of(kinds: Mapping[str, str]) -> str:
    """Returns the struct of names and types that the options of a reader take."""
    pairs = (f"{text_literal(name)}: {text_literal(kind)}" for name, kind in kinds.items())
    return f"{{{', '.join(pairs)}}}"


def literal(value: Any) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return "TRUE" if value else "FALSE"
        case int():
            # After a minus, a second one would start a comment.
            return f"({value})" if value < 0 else str(value)
        case float():
            return f"('{value!r}'::DOUBLE)"
        case datetime():
            return f"(TIMESTAMPTZ '{value.isoformat()}')"
        case date():
            return f"(DATE '{value.isoformat()}')"
        case list():
            return f"[{', '.join(map(literal, value))}]"
        case dict():
            return f"({text_literal(json.dumps(value, ensure_ascii=False))}::JSON)"
    return text_literal(value)
