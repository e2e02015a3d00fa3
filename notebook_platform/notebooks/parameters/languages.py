"""Writes values as literals of a notebook's language, so that no value can become code.

papermill's translators would not serve: they turn dates into text, leave `$` live in Julia, and
dagstermill replaces the one for Python when it is imported.
"""

import json
import keyword
import math
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from notebook_platform.registry.scalars import key_text
from notebook_platform.registry.values import to_text

# Under their own names, these would replace what the notebook imported as `datetime`.
_PYTHON_IMPORTS: dict[type, str] = {
    date: "import datetime as _datetime",
    Decimal: "import decimal as _decimal",
    Path: "import pathlib as _pathlib",
}


@dataclass(frozen=True)
class Language:
    comment: str
    assignment: str
    """The format of an assignment, which takes the name and then the literal."""
    literal: Callable[[Any], str]
    is_name: Callable[[str], bool]
    largest_integer: float = math.inf

    def too_long(self, value: Any) -> int | None:
        """Returns a whole number in the value that this language would round or refuse."""
        if isinstance(value, dict | list):
            items = value.values() if isinstance(value, dict) else value
            return next(filter(None, map(self.too_long, items)), None)
        return value if isinstance(value, int) and abs(value) > self.largest_integer else None


def python_imports(value: Any) -> Iterator[str]:
    """Yields the imports that a value's literal needs."""
    yield from (line for kind, line in _PYTHON_IMPORTS.items() if isinstance(value, kind))
    if isinstance(value, dict | list | tuple):
        for part in value.items() if isinstance(value, dict) else value:
            yield from python_imports(part)


def _python(value: Any) -> str:
    match value:
        case datetime():
            return f"_datetime.datetime.fromisoformat({value.isoformat()!r})"
        case date():
            return f"_datetime.date({value.year}, {value.month}, {value.day})"
        case Path():
            return f"_pathlib.Path({str(value)!r})"
        case Decimal():
            return f"_decimal.Decimal({str(value)!r})"
        case float() if not math.isfinite(value):
            return f"float({str(value)!r})"
        case dict():
            pairs = (f"{_python(key)}: {_python(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        case list():
            return f"[{', '.join(map(_python, value))}]"
        case tuple():
            return f"({', '.join(map(_python, value))}{',' if len(value) == 1 else ''})"
        case set():
            return f"{{{', '.join(sorted(map(_python, value)))}}}" if value else "set()"
    return repr(value)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _number(value: float, nan: str, infinity: str) -> str:
    return repr(value).replace("nan", nan).replace("inf", infinity)


def _r(value: Any) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).upper()
        case int() | float():
            return _number(value, "NaN", "Inf")
        case datetime():
            moment = value.astimezone(UTC) if value.tzinfo else value
            return f'as.POSIXct("{moment:%Y-%m-%d %H:%M:%S.%f}", tz = "UTC")'
        case date():
            return f'as.Date("{value}")'
        case dict():
            keys = map(key_text, value)
            values, names = (", ".join(map(_r, part)) for part in (value.values(), keys))
            return f"setNames(list({values}), c({names}))" if value else "list()"
        case list():
            kinds = {float if type(item) is int else type(item) for item in value}
            is_vector = len(kinds) == 1 and kinds <= {str, float, bool}
            return f"{'c' if is_vector else 'list'}({', '.join(map(_r, value))})"
    return _quoted(value)


def _julia(value: Any) -> str:
    match value:
        case None:
            return "nothing"
        case bool():
            return str(value).lower()
        case int() | float():
            return _number(value, "NaN", "Inf")
        case dict():
            pairs = (f"{_julia(key)} => {_julia(item)}" for key, item in value.items())
            return f"Dict({', '.join(pairs)})"
        case list():
            return f"[{', '.join(map(_julia, value))}]"
    return _quoted(to_text(value)).replace("$", "\\$")


def _scala(value: Any) -> str:
    match value:
        case None:
            return "None"
        case bool():
            return str(value).lower()
        case int():
            return str(value) if -(2**31) <= value < 2**31 else f"{value}L"
        case float():
            return _number(value, "Double.NaN", "Double.PositiveInfinity")
        case dict():
            pairs = (f"{_scala(key)} -> {_scala(item)}" for key, item in value.items())
            return f"Map({', '.join(pairs)})"
        case list():
            return f"Seq({', '.join(map(_scala, value))})"
    return _quoted(to_text(value))


def _javascript(value: Any) -> str:
    return json.dumps(value, default=to_text)


def _bash(value: Any) -> str:
    return shlex.quote("" if value is None else to_text(value))


def _names(reserved: str, pattern: str = r"[A-Za-z_][A-Za-z0-9_]*") -> Callable[[str], bool]:
    words = {"if", "else", "for", "while", *reserved.split()}
    return lambda name: bool(re.fullmatch(pattern, name)) and name not in words


_JAVASCRIPT = Language(
    "//",
    "var {} = {};",
    _javascript,
    _names(
        "await break case catch class const continue debugger default delete do enum export "
        "extends false finally function import in instanceof let new null return static super "
        "switch this throw true try typeof var void with yield"
    ),
    2**53,
)
LANGUAGES = {
    "python": Language(
        "#", "{} = {}", _python, lambda name: name.isidentifier() and not keyword.iskeyword(name)
    ),
    "r": Language(
        "#",
        "{} <- {}",
        _r,
        _names("repeat function in next break TRUE FALSE NULL Inf NaN NA T F", r"[^\W\d_][\w.]*"),
        2**53,
    ),
    "julia": Language(
        "#",
        "{} = {}",
        _julia,
        _names(
            "baremodule begin break catch const continue do elseif end export false finally "
            "function global import let local macro module quote return struct true try using"
        ),
    ),
    "scala": Language(
        "//",
        "val {} = {}",
        _scala,
        _names(
            "abstract case catch class def do extends false final finally implicit import lazy "
            "match new null object override package private protected return sealed super this "
            "throw trait true try type val var with yield"
        ),
        2**63 - 1,
    ),
    "javascript": _JAVASCRIPT,
    "typescript": _JAVASCRIPT,
    "bash": Language("#", "{}={}", _bash, _names("PATH IFS HOME PS1 PS2 UID")),
}
