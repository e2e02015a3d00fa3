"""Takes the secrets out of every event that a run's worker or step logs."""

import json
import logging
from typing import Any, TypeVar

import dagster as dg

from notebook_platform.execution.redaction import Redactor

# Names, ids and paths stay, since a run is read back by them, and a secret may be a plain word.
_TEXTS = {"message", "user_message", "traceback", "stack", "description", "parameters"}
_TEXTS |= {"text", "md_str", "data"}
_KEPT = {"values", "output", "outputs", "files"}
"""What later tasks compute with, by names of the user's. `outcomes.without_secrets` judges it."""
_Event = TypeVar("_Event", dg.EventLogEntry, dg.DagsterEvent)


def redact_stored_events(instance: dg.DagsterInstance, redactor: Redactor) -> None:
    """Redacts all that this process and its forks store through the instance from now on."""

    def store(event: dg.EventLogEntry, **options: Any) -> None:
        type(instance).handle_new_event(instance, _redacted(event, redactor), **options)

    # Dagster has no hook between an event's making and its storing.
    instance.handle_new_event = store  # type: ignore[method-assign]


def redact_log(log: logging.Logger, redactor: Redactor) -> None:
    """Redacts a step's log before Dagster's loggers, such as the console's, get it."""

    def redact(record: logging.LogRecord) -> bool:
        record.msg, record.args = redactor.sparing_chance().text(record.getMessage()), ()
        if event := getattr(record, "dagster_event", None):
            record.dagster_event = _redacted(event, redactor)
        return True

    log.addFilter(redact)


def _redacted(event: _Event, redactor: Redactor) -> _Event:
    if not redactor.secrets:
        return event
    stored = json.loads(dg.serialize_value(event))
    shown = _without_secrets(stored, redactor.sparing_chance())
    return event if shown == stored else dg.deserialize_value(json.dumps(shown), type(event))


def _without_secrets(value: Any, redactor: Redactor) -> Any:
    """Returns an event's JSON with the members that people read redacted, at any depth."""
    match value:
        case list():
            return [_without_secrets(item, redactor) for item in value]
        case {"data": {"format": int(), "json": str(text)} as record}:
            inside = _without_secrets(json.loads(text), redactor)
            return value | {"data": record | {"json": json.dumps(inside)}}
        case {"url": str(url), "__class__": _} if not url.startswith("/"):
            return value | {"url": redactor.text(url)}
        case {"__class__": "TableColumn", "name": str(name)}:
            # Dagster refuses a table whose rows have other keys than its columns.
            return value | {"name": redactor.text(name)}
        case dict():
            return {key: _member(key, item, redactor) for key, item in value.items()}
    return value


def _member(key: str, value: Any, redactor: Redactor) -> Any:
    if key in _KEPT:
        return value
    return redactor.data(value) if key in _TEXTS else _without_secrets(value, redactor)
