"""Finds the processes that are still at work when a task's code has ended."""

import os
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from notebook_platform.execution.processes import process_tree

QUIET_SECONDS = 1.0
"""A server counts as idle once it has used next to no processor time for this long."""
_QUIET_SHARE = 0.05

Found = list[tuple[int, str]]
"""Each process's id and its command."""


class Leftovers:
    def __init__(self, system_parameters: Mapping[str, str]) -> None:
        self._outputs = [
            os.path.realpath(value)
            for name, value in system_parameters.items()
            if name.partition("_")[0] == "location"
        ]
        self._samples: dict[psutil.Process, tuple[float, float]] = {}
        self.awaited: dict[int, str] = {}
        """The command of each process that was found at work."""

    def working(self, program: int, own: Collection[int] = ()) -> Found:
        """Returns the busy ones among the `own` processes and those that have been detached."""
        parents = process_tree.parent_ids(process_tree.beside(program))
        inside = {program, *(process.pid for process in parents)}
        found = []
        for process, parent in parents.items():
            with suppress(psutil.Error):
                if (process.pid in own or parent not in inside) and not self._is_idle(process):
                    found.append((process.pid, _command(process)))
        self.awaited.update(found)
        return found

    def writing(self, program: int) -> Found:
        """Returns the processes that have a file of an output open for writing."""
        found = []
        for process in process_tree.beside(program) if self._outputs else ():
            with suppress(psutil.Error):
                if self._writes(process):
                    found.append((process.pid, _command(process)))
        return found

    def _writes(self, process: psutil.Process) -> bool:
        # Only Linux tells the mode.
        files = [Path(one.path) for one in process.open_files() if getattr(one, "mode", "") != "r"]
        return any(file.is_relative_to(folder) for file in files for folder in self._outputs)

    def _is_idle(self, root: psutil.Process) -> bool:
        try:
            if root.name() == "sleep":
                return True
            family = [root, *process_tree.descendants(root)]
            return _is_server(family) and not any(map(self._writes, family)) and self._rests(family)
        except psutil.Error:
            return False

    def _rests(self, family: Sequence[psutil.Process]) -> bool:
        now, used = time.monotonic(), sum(sum(one.cpu_times()[:4]) for one in family)
        began, before = self._samples.setdefault(family[0], (now, used))
        if abs(used - before) > _QUIET_SHARE * max(now - began, QUIET_SECONDS):
            self._samples[family[0]] = now, used
            return False
        return now - began >= QUIET_SECONDS


def _is_server(family: Sequence[psutil.Process]) -> bool:
    """Returns whether a process and its descendants only wait to be called."""
    # A job may listen too, as Spark's does, but it is also some server's client, or it sleeps.
    sockets = [one for process in family for one in process.net_connections("tcp")]
    ports = {one.laddr[1] for one in sockets if one.status == psutil.CONN_LISTEN}
    return (
        (bool(ports) or process_tree.listens(family[0]))
        and all(one.laddr[1] in ports for one in sockets if one.status == psutil.CONN_ESTABLISHED)
        and not any(process.name() == "sleep" for process in family)
    )


def _command(process: psutil.Process) -> str:
    return " ".join(process.cmdline()) or process.name()
