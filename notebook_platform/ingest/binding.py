"""Turns the parameters in a `query` or a `where` into bound values."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from notebook_platform.base.sql_lexer import DUCKDB, MYSQL, Token
from notebook_platform.registry.references import find_references
from notebook_platform.registry.values import Argument
from notebook_platform.sql.parameters import Binder, parameter_error, typed_value

_LEXERS = {"mysql": MYSQL, "mariadb": MYSQL}
"""The other databases quote as the standard says, and so as DuckDB does."""
_IN = re.compile(r"(?i)\b(not\s+)?in\s*$")
_MARKER = re.compile(r"\$\{[^{}]*\}|\{\{[^{}]*\}\}")


@dataclass(frozen=True)
class Clause:
    """Some SQL in the form of SQLAlchemy's `text`, with the value of each of its placeholders."""

    text: str
    values: dict[str, Any] = field(default_factory=dict)


def bound(
    sql: str,
    key: str,
    backend: str,
    values: Mapping[str, Argument],
    resolve: Callable[[str], Argument],
) -> Clause:
    """Returns the SQL under a key with placeholders named for that key, or raises `TaskError`."""
    statements = _LEXERS.get(backend, DUCKDB).statements(sql)
    if len(statements) != 1:
        token = statements[1][0] if statements else Token("space", "")
        raise parameter_error(token, f"{key}: must hold one statement. Remove the others.")
    binder, found, parts = Binder(values, resolve), dict[str, Any](), []
    tokens = list(binder.reclassified(statements[0]))
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.kind == "unclosed":
            raise parameter_error(token, "a quote or a comment is never closed. Close it.")
        # A name may hold a dollar sign, as Oracle's v$session does.
        is_in_name = before and before.kind == "word" and token.text[0] == "$"
        if token.kind == "placeholder" and not is_in_name:
            value = _plain(typed_value(binder.value(token.text, token)))
        elif token.kind == "string" and (marker := _marker_in(token, values)):
            value = binder.value(marker, token).text
        else:
            parts.append(token.text.replace(":", r"\:"))
            continue
        if value == [] and backend == "postgresql" and (test := _IN.search(text := "".join(parts))):
            # SQLAlchemy's empty list is one of integers, which no other column compares with.
            parts = [text[: test.start()], "<> ALL('{}') " if test[1] else "= ANY('{}') "]
            continue
        found[name := f"{key}_{len(found)}"] = value
        parts.append(f" :{name} ")
    # A comment in the last line must not swallow what follows.
    return Clause("".join(parts) + "\n", found)


def _marker_in(token: Token, values: Mapping[str, Argument]) -> str | None:
    """Returns the placeholder that is all of a string. One that is only a part is refused."""
    text = token.text[1:-1]
    if text[:1] in (":", "$") and text[1:] in values:
        return text
    for marker in _MARKER.findall(text):
        if marker[0] == "$" or find_references(marker) or marker.strip("{} ") in values:
            if marker != text:
                raise parameter_error(
                    token, f"{marker} is a bound value, and cannot be part of a string. Use concat."
                )
            return text
    return None


def _plain(value: Any) -> Any:
    """Returns a value in a built-in type, since drivers refuse their subclasses."""
    match value:
        case dict():
            return json.dumps(value, ensure_ascii=False)
        case list():
            return list(map(_plain, value))
        case bool():
            return value
    kind = next((kind for kind in (str, int, float) if isinstance(value, kind)), None)
    return kind(value) if kind else value
