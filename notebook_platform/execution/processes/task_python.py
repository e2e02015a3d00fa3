"""Builds the commands that run the platform's programs on a task's Python."""

import sys
from dataclasses import dataclass

from notebook_platform.runtime import start

KERNEL = "notebook_platform.runtime.kernel.app"
SCRIPT = "notebook_platform.runtime.script"
FORK_SERVER = "notebook_platform.execution.processes.fork_server"


@dataclass(frozen=True)
class TaskPython:
    program: str
    version: str
    """Its Python version, such as `3.11`."""
    brought: str = ""
    """The folder of the packages that the platform brings, if the environment lacks any."""

    def is_at_least(self, *version: int) -> bool:
        return tuple(map(int, self.version.split("."))) >= version

    def command(self, module: str, *arguments: str) -> list[str]:
        """Returns the command that calls a module's `main` with the arguments."""
        options = ["-P"] if self.is_at_least(3, 11) else []
        return [self.program, *options, start.__file__, module, self.brought, *arguments]


PLATFORMS = TaskPython(sys.executable, "{}.{}".format(*sys.version_info))
