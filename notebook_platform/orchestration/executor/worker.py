"""What the executor needs of the process or pod that runs a step."""

from typing import Protocol

from notebook_platform.execution.attempt import Outcome


class Worker(Protocol):
    def is_gone(self) -> bool:
        """Whether it has ended with all its processes, or can never start. Asked very often."""

    def death(self) -> Outcome:
        """Why it is gone, for a step that did not report its own end."""

    def stop(self) -> None:
        """Asks it to end its task, keep the notebook and exit."""

    def kill(self) -> None:
        """Ends it at once, when `stop` was not enough."""
