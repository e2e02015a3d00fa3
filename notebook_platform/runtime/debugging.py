"""Adds what a debug notebook's cells need to the task's kernel."""

import sys
from typing import Any

from notebook_platform.runtime.session import Session

LOCATIONS = "debug_locations"
"""This variable holds the system parameters that are new in each session."""


def install(session: Session, settings: dict[str, Any]) -> None:
    session.shell.push({LOCATIONS: settings["locations"]}, interactive=False)
    if (arguments := settings["script_arguments"]) is None:
        return
    # A script gets its system parameters only from the environment, and its own folder first.
    for name in session.system_parameters:
        session.shell.user_ns.pop(name, None)
    session.shell.user_ns["__file__"] = str(session.path)
    sys.argv = [str(session.path), *arguments]
    sys.path[:0] = session.import_folders
