"""Logs requests that are turned away before they become an action, and bounds their number."""

import time
from collections import Counter
from http import HTTPStatus
from pathlib import Path

from starlette.types import Scope

from notebook_platform.access import audit
from notebook_platform.access.roles import Actor
from notebook_platform.registry.project import Project

TRIES_PER_MINUTE = 10
"""So many tries are admitted from one sender, and ten times that from all."""
_CHANGING_METHODS = ("POST", "PUT", "PATCH", "DELETE")


class Tries:
    """Counts the tries of the present minute."""

    def __init__(self) -> None:
        self._minute_began, self._counts = float("-inf"), Counter[str | None]()

    def admit(self, sender: str | None) -> bool:
        """Counts one more, unless there have been too many, and returns whether it did."""
        if time.monotonic() - self._minute_began >= 60:
            self._minute_began, self._counts = time.monotonic(), Counter()
        if (
            self._counts[sender] >= TRIES_PER_MINUTE
            or self._counts.total() >= 10 * TRIES_PER_MINUTE
        ):
            return False
        self._counts[sender] += 1
        return True


def could_change(scope: Scope) -> bool:
    return scope.get("method") in _CHANGING_METHODS


def log_refusal(root: Path, actor: Actor, scope: Scope, status: int) -> None:
    """Logs the method, the path and the answer's status. The query and body may hold secrets."""
    entry = audit.entry_by(
        actor,
        audit.REQUEST,
        outcome="refused",
        target=f"{scope['method']} {scope['path'].removeprefix(scope['app_root_path'])}",
        detail=f"{status} {HTTPStatus(status).phrase}",
    )
    audit.append(Project(root), entry)
