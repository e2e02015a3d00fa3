"""Tells whoever runs the server whether schedules can fire, each time that changes."""

import threading
import time
from collections.abc import Callable

import dagster as dg

from notebook_platform.dagster_compat.health import SILENCE_SECONDS, LocationProbe, silent_daemons
from notebook_platform.orchestration.automation.registry_changes import stamps_of
from notebook_platform.registry.project import Project

_POLL_SECONDS = 2


class HealthMonitor:
    """Reports what it has seen of the code location and of the daemon."""

    def __init__(
        self,
        project: Project,
        instance: dg.DagsterInstance,
        probe: LocationProbe,
        daemon_start: Callable[[], float],
    ) -> None:
        self._project, self._instance, self._probe = project, instance, probe
        self._daemon_start = daemon_start
        self._stamps = stamps_of(project)

    def watch(self, say: Callable[[str], None], stop: threading.Event) -> None:
        """Says each new status until it is stopped."""
        said = None
        while not stop.is_set():
            try:
                status = self.status()
            except Exception as error:
                status = f"Cannot tell whether schedules and triggers are on: {error}"
            if status and status != said and not stop.is_set():
                say(status)
            said = status
            stop.wait(_POLL_SECONDS)

    def status(self) -> str | None:
        """Returns the health in words, or `None` while the daemon is still starting."""
        load = self._probe.load()
        if load is None:
            return "Schedules and triggers may be off: the code server does not answer."
        if load.error:
            # The sensor that reloads after an edit is part of what did not load.
            if (stamps := stamps_of(Project(self._project.root))) != self._stamps:
                self._stamps = stamps
                self._probe.reload(self._instance.code_server_reload_timeout)
                return self.status()
            return f"Schedules and triggers are OFF: the project did not load.\n{load.error}"
        # The heartbeats of an earlier daemon stay in the instance.
        started, long_ago = self._daemon_start(), time.time() - SILENCE_SECONDS
        if silent := silent_daemons(self._instance, max(started, long_ago)):
            if started > long_ago:
                return None
            return f"Schedules and triggers may be off: no heartbeat from {', '.join(silent)}."
        if not load.marks:
            return "Schedules and triggers are on."
        names = ", ".join(f'"{name}"' for name in load.marks)
        return (
            f"Schedules and triggers are on, but these workflows are broken: {names}. "
            "Each one's job in the web UI says why."
        )
