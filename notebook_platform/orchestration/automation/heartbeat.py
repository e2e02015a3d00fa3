"""Tells an outside monitor, again and again, that the scheduler is healthy."""

import logging
import threading
import time
from pathlib import Path

import dagster as dg

from notebook_platform.alerts import webhook
from notebook_platform.base.errors import NbpError
from notebook_platform.dagster_compat.health import SILENCE_SECONDS, silent_daemons
from notebook_platform.registry.models.alerts import Heartbeat
from notebook_platform.registry.project import Project

_latest: dict[Path, tuple[float, threading.Thread]] = {}
"""When each project's latest call began, and the thread that makes it."""


def beat(project: Project, instance: dg.DagsterInstance) -> None:
    """Starts a call of the heartbeat's URL if one is due and runs can start. It does not wait."""
    # No workflow can run while platform.yaml has a mistake.
    if project.platform_file.errors or not (heartbeat := project.platform.heartbeat):
        return
    if latest := _latest.get(project.root):
        began, thread = latest
        if thread.is_alive() or time.monotonic() - began < heartbeat.every:
            return
    if not silent_daemons(instance, time.time() - SILENCE_SECONDS):
        thread = threading.Thread(target=_call, args=(project, heartbeat), daemon=True)
        thread.start()
        _latest[project.root] = time.monotonic(), thread


def _call(project: Project, heartbeat: Heartbeat) -> None:
    try:
        webhook.call(heartbeat.url.reveal(project.root).strip())
    except NbpError as error:
        logging.getLogger(__name__).warning("The heartbeat was not delivered. %s", error)
