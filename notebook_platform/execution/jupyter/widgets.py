"""Plays the front end's part for Jupyter's Output widgets.

nbclient's own forgets what the kernel appends, and sends its copy back after each message, which
overwrites that text in the kernel too.
"""

from copy import deepcopy
from typing import Any

from notebook_platform.execution.jupyter.output_area import OutputArea


class OutputWidget:
    """Merges the outputs that a widget captures with the list that the kernel has of them."""

    def __init__(self, area: OutputArea) -> None:
        self.area = area
        self.is_ahead = False
        """The area has changes that the kernel has not been sent."""
        self._in_kernel: list[Any] = []
        self._sent: list[Any] | None = None

    def news_in(self, outputs: list[Any]) -> list[Any]:
        """Takes the kernel's whole list, and returns the outputs to add to the area."""
        known, self._in_kernel = self._in_kernel, outputs
        # What is on its way to the kernel will overwrite a thread's addition there.
        self.is_ahead = self.is_ahead or self._sent is not None
        if outputs[: len(known)] == known:
            return outputs[len(known) :]
        self.area.clear()
        return outputs

    def to_send(self) -> list[Any]:
        self.area.end_text()
        self.is_ahead, self._sent = False, deepcopy(self.area.outputs)
        return self._sent

    def note_arrival(self) -> None:
        """Notes that the kernel now has what it was sent."""
        if self._sent is not None:
            self._in_kernel, self._sent = self._sent, None
