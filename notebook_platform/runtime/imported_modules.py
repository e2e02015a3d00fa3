"""Tells the step which of the project's modules a task has imported, whatever named them."""

import sys
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

from notebook_platform.runtime.installed import is_installed
from notebook_platform.runtime.session import Session


def install(session: Session, settings: None) -> Callable[[bool], None]:
    root, seen = f"{session.root}/", set(sys.modules)

    def report(*unused: Any) -> None:
        new = sys.modules.keys() - seen
        seen.update(new)
        files = [
            file
            for file in (_file_of(sys.modules.get(name)) for name in new)
            if file.startswith(root) and file.endswith(".py") and not is_installed(file)
        ]
        if files:
            # A forked child of the task may outlive the step.
            with suppress(OSError):
                session.call("imported_modules", files)

    if session.shell:
        session.shell.events.register("post_execute", report)
    return report


def _file_of(module: object) -> str:
    # A lazy module would be loaded by any attribute that is asked of it.
    if not issubclass(type(module), ModuleType):
        return ""
    file = object.__getattribute__(module, "__dict__").get("__file__")
    return file if isinstance(file, str) else ""
