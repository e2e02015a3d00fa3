"""Finds and resolves dynamic references such as `{{tasks.load.values.rows}}`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from dateutil.relativedelta import relativedelta

from notebook_platform.base.errors import ErrorCode, TaskError, suggest
from notebook_platform.registry.scalars import key_text
from notebook_platform.registry.values import Argument, to_text

OLDER_NAMES = (
    "job_id",
    "run_id",
    "parent_run_id",
    "start_date",
    "start_time",
    "task_key",
    "task_retry_count",
)
ROOTS = ("job", "workflow", "task", "tasks", "workspace", "backfill", "input", *OLDER_NAMES)

BRACES = re.compile(r"\{\{([^{}]*)\}\}")
_SEGMENT = r"`[^`]+`|[^.`\s](?:[^.`\n]*[^.`\s])?"
_PATH = re.compile(rf"(?:{_SEGMENT})(?:\.(?:{_SEGMENT}))*")
_SHIFTED = re.compile(
    r"\(\s*([\w.]+)\s*([-+])\s*(\d{1,4})\.(second|minute|hour|day|week|month|year)s?\s*\)\.(\w+)"
)
_SECRET = re.compile(r"secrets/([^/]+)/(.+)")


@dataclass(frozen=True)
class Reference:
    path: tuple[str, ...]
    start: int
    end: int
    shift: relativedelta | None = None
    """The offset in a reference such as `(job.start_time - 1.day).iso_date`."""

    def __str__(self) -> str:
        return "{{" + ("/" if self.path[0] == "secrets" else ".").join(self.path) + "}}"


@dataclass(frozen=True)
class Moment:
    """A time, whose members a reference can read."""

    time: datetime
    pads_month: bool = False

    def members(self, shift: relativedelta | None = None) -> dict[str, Any]:
        time = self.time.astimezone(UTC) + (shift or relativedelta())
        return time_members(time) | {
            "month": f"{time.month:02}" if self.pads_month else time.month,
            "iso_datetime": time.strftime("%Y-%m-%dT%H:%M:%S"),
        }


def time_members(time: datetime) -> dict[str, Any]:
    """Returns the parts of a time that a reference can read, in the time's own zone."""
    return {
        "year": time.year,
        "month": time.month,
        "day": time.day,
        "hour": time.hour,
        "minute": time.minute,
        "second": time.second,
        "iso_date": time.date().isoformat(),
        "iso_datetime": time.isoformat(),
        "iso_weekday": time.isoweekday(),
        "is_weekday": time.isoweekday() <= 5,
        "timestamp_ms": round(time.timestamp() * 1000),
    }


@dataclass(frozen=True)
class Unavailable:
    """A placeholder for a valid member that has no value in this run."""

    reason: str


def find_references(text: str) -> list[Reference]:
    """Returns the references in a text, ignoring malformed braces and unknown roots."""
    return [found for match in BRACES.finditer(text) if (found := _parse(match))]


def _parse(match: re.Match[str]) -> Reference | None:
    inner, shift = match[1].strip(), None
    if secret := _SECRET.fullmatch(inner):
        return Reference(("secrets", *secret.groups()), *match.span())
    if shifted := _SHIFTED.fullmatch(inner):
        base, sign, count, unit, member = shifted.groups()
        amount: dict[str, Any] = {f"{unit}s": int(sign + count)}
        inner, shift = f"{base}.{member}", relativedelta(**amount)
    if not _PATH.fullmatch(inner):
        return None
    path = tuple(segment.strip("`") for segment in re.findall(_SEGMENT, inner))
    return Reference(path, *match.span(), shift) if path[0] in ROOTS else None


def look_up(reference: Reference, scope: Mapping[str, Any]) -> Any:
    """Returns the value that a reference names, in a tree of mappings, lists and moments."""
    value: Any = scope
    rest: Sequence[str] = reference.path
    while rest:
        if isinstance(value, Argument):
            value = value.value
        members = value.members(reference.shift) if isinstance(value, Moment) else value
        if isinstance(members, list):
            members = {str(index): item for index, item in enumerate(members)}
        if not isinstance(members, Mapping):
            members = {}
        elif isinstance(members, dict):
            members = {key_text(key): item for key, item in members.items()}
        # A parameter's name or a value's key may itself hold dots.
        length = next((n for n in range(len(rest), 0, -1) if ".".join(rest[:n]) in members), 0)
        if not length:
            holder = ".".join(reference.path[: -len(rest)]) or "this run"
            raise TaskError(
                ErrorCode.INVALID_REFERENCE,
                f'{reference} has no value: {holder} has no "{rest[0]}". '
                f"{suggest(rest[0], members)}",
            )
        value, rest = members[".".join(rest[:length])], rest[length:]
        if isinstance(value, Unavailable):
            break
    if missing := _unavailable_in(value):
        raise TaskError(ErrorCode.INVALID_REFERENCE, f"{reference} has no value. {missing.reason}")
    return value


def _unavailable_in(value: Any) -> Unavailable | None:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return next(filter(None, map(_unavailable_in, items)), None)
    return value if isinstance(value, Unavailable) else None


def render(text: str, scope: Mapping[str, Any]) -> str:
    """Replaces each reference in one pass, so that braces in a value stay text."""
    pieces, position = [], 0
    for reference in find_references(text):
        pieces += [text[position : reference.start], _as_argument(look_up(reference, scope)).text]
        position = reference.end
    return "".join(pieces) + text[position:]


def resolve(text: str, scope: Mapping[str, Any]) -> Argument:
    """Replaces the references in a text. A text that is one reference keeps its value's type."""
    references = find_references(text)
    if len(references) == 1 and (references[0].start, references[0].end) == (0, len(text)):
        path = references[0].path
        if path[0] == "secrets":
            return Argument("", "", secret=(path[1], path[2]))
        return _as_argument(look_up(references[0], scope))
    rendered = render(text, scope)
    return Argument(rendered, rendered)


def texts_in(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], str]]:
    """Yields each text inside nested lists and mappings, with the keys that lead to it."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts_in(item, (*path, key))


def _as_argument(value: Any) -> Argument:
    if isinstance(value, Argument):
        return Argument(value.text, value.value)
    return Argument(to_text(value), value)
