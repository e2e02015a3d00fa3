"""Stores the state of a trigger that is too large for its cursor, which every tick copies."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import dagster as dg

from notebook_platform.base.errors import NbpError
from notebook_platform.base.records import dump_record, load_record

_KEPT_EXCLUSIONS = 50


@dataclass(frozen=True)
class TriggerStore:
    instance: dg.DagsterInstance
    prefix: str
    """The `key_prefix` of the project's location."""
    name: str
    """The name of the Dagster sensor."""

    def load(self, key: str) -> Any:
        stored = self.instance.daemon_cursor_storage.get_cursor_values({self._key(key)})
        label = f"The state of {self.name}"
        return next((load_record(text, label, NbpError)["value"] for text in stored.values()), None)

    def save(self, values: Mapping[str, Any]) -> None:
        if texts := {self._key(key): dump_record({"value": one}) for key, one in values.items()}:
            self.instance.daemon_cursor_storage.set_cursor_values(texts)

    def exclusions(self) -> list[tuple[datetime, str]]:
        stored = self.load("exclusions") or {}
        return [(datetime.fromisoformat(at), why) for at, why in stored.values()]

    def add_exclusions(self, exclusions: Mapping[str, tuple[datetime, str]]) -> None:
        found = {key: [at.isoformat(), why] for key, (at, why) in exclusions.items()}
        kept = list(((self.load("exclusions") or {}) | found).items())
        self.save({"exclusions": dict(kept[-_KEPT_EXCLUSIONS:])})

    def _key(self, key: str) -> str:
        return f"{self.prefix}{self.name}/{key}"
