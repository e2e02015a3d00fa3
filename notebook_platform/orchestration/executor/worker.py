"""The interface of the process or pod that runs a step."""

from typing import Protocol

from notebook_platform.base.errors import TaskError


class Worker(Protocol):
    def is_gone(self) -> bool:
        """Returns whether all its processes have ended, or can never start. It must be quick."""

    def failure(self) -> TaskError:
        """Returns why the worker is gone, for a step that did not report its own end."""

    def stop(self) -> None:
        """Asks it to end its task, keep the notebook and exit."""

    def kill(self) -> None:
        """Ends it at once, when `stop` was not enough."""
