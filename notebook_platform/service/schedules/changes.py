"""Describes a change to a schedule, and applies it to a workflow's YAML."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from pydantic import ConfigDict

from notebook_platform.base.errors import NbpError, suggest
from notebook_platform.registry.editor import Editor
from notebook_platform.registry.findings import KeyPath
from notebook_platform.registry.models.schedules import Schedule
from notebook_platform.registry.scalars import Plain
from notebook_platform.service.base import ServiceModel, as_texts

KINDS = ("cron", "every", "once")
_KEYS = (*KINDS, "interval", "on", "at", "timezone", "start", "end", "environment", "version")


class ScheduleChanges(ServiceModel):
    """Holds the options of `nbp schedule add` and `edit`. What is left out does not change."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    cron: str | None = None
    every: str | None = None
    once: str | None = None
    interval: str | None = None
    on: str | list[str] = []
    at: str | list[str] = []
    timezone: str | None = None
    start: str | None = None
    end: str | None = None
    environment: str | None = None
    version: str | None = None
    parameters: dict[str, Any] = {}
    formulas: dict[str, str] = {}
    compute: dict[str, Any] = {}
    alert: str | list[str] = []
    alert_on: str | list[str] = []

    def schedule_keys(self) -> dict[str, Any]:
        """Returns the schedule's own keys as registry data. Refuses options that do not fit."""
        keys = {}
        for key in _KEYS:
            value = getattr(self, key)
            if key in ("on", "at"):
                items = _split(value)
                value = items[0] if len(items) == 1 else items or None
            if value is not None:
                keys[key] = Plain(value) if isinstance(value, str) else value
        if len(kinds := [kind for kind in KINDS if kind in keys]) > 1:
            raise NbpError(f"--{kinds[0]} and --{kinds[1]} each say when. Give one of them.")
        if self.alert_on and not self.alert:
            raise NbpError("--alert-on needs someone to tell. Add --alert ADDRESS.")
        return keys

    def parameter_values(self) -> dict[str, Any]:
        """Returns the parameters and the formulas as registry data."""
        values = {name: Plain(text) for name, text in as_texts(self.parameters).items()}
        return values | {name: {"formula": text} for name, text in self.formulas.items()}

    def apply_to_workflow(self, editor: Editor) -> None:
        """Writes the compute and the alert, which belong to the workflow as a whole."""
        if self.compute and isinstance(short := editor.get(("compute",)), str):
            editor.set(("compute",), {"resource": short})
        for key, text in as_texts(self.compute).items():
            editor.set(("compute", key), Plain(text))
        alert = {"on": _split(self.alert_on or "failure"), "to": _split(self.alert)}
        present = editor.get(("alerts",))
        if self.alert and alert not in (present if isinstance(present, list) else [present]):
            editor.append("alerts", alert)


def _split(given: str | Sequence[str]) -> list[Plain]:
    items = (given if isinstance(given, str) else ",".join(given)).split(",")
    return [Plain(item.strip()) for item in items if item.strip()]


def require_future(keys: Mapping[str, Any]) -> None:
    """Refuses times that have all passed. Other mistakes are left to the file's checks."""
    try:
        schedule = Schedule.model_validate(keys)
    except ValueError:
        return
    if next(schedule.times_after(datetime.now(UTC)), None) is None:
        raise NbpError(f"This would never fire: {schedule.in_words()}. Choose a time to come.")


def unset_key(editor: Editor, path: KeyPath, key: str) -> None:
    schedule = editor.get(path)
    present = [*schedule, *(f"parameters.{name}" for name in schedule.get("parameters") or ())]
    present = [one for one in present if one not in ("name", *KINDS)]
    if key not in present:
        raise NbpError(f'The schedule has no "{key}" to remove. {suggest(key, present)}')
    editor.remove((*path, *key.split(".", 1)))


def set_keys(editor: Editor, path: KeyPath, keys: dict[str, Any]) -> None:
    old_period = str(editor.get((*path, "every"))).lower()
    for key, value in keys.items():
        editor.set((*path, key), value)
    if not keys.keys() & KINDS:
        return
    # A time of day carries over between days, weeks and months. The other details do not.
    period = str(keys.get("every")).lower()
    by_day = {period, old_period} <= {"day", "week", "month"}
    kept = {"on", "at", "interval"} if period == old_period else {"at"} if by_day else set()
    for key in (*KINDS, "on", "at", "interval"):
        if key not in keys and key not in kept:
            editor.remove((*path, key))
