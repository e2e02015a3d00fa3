"""Holds the outputs of one cell or one Output widget, within the notebook's limits."""

from nbformat import NotebookNode

from notebook_platform.execution.attempt import LOG_FILE
from notebook_platform.execution.jupyter.executed_notebook import (
    NOTEBOOK_DISPLAYS,
    ExecutedNotebook,
    PrintedText,
)


class OutputArea:
    def __init__(self, notebook: ExecutedNotebook, outputs: list[NotebookNode]) -> None:
        self.outputs = outputs
        self.by_display_id: dict[str, list[NotebookNode]] = {}
        self.is_redrawn = False
        """It has been cleared, as a progress bar is before each step."""
        self._notebook = notebook
        self._printed = PrintedText(outputs, notebook.text_allowance)
        self._displays: list[int] = []
        self._full = False
        self._clear_next = False

    def clear(self, *, wait: bool = False) -> None:
        """Empties the area, or with `wait` lets the next output do so."""
        self._clear_next = self.is_redrawn = True
        if not wait:
            self._clear_if_asked()

    def add_text(self, stream: str, text: str) -> None:
        self._clear_if_asked()
        before = self._printed.size
        self._printed.add(stream, text)
        self._notebook.note_text(self._printed, self._printed.size - before)

    def end_text(self) -> None:
        """Brings `outputs` up to date, and gives any further text an output of its own."""
        self._printed.end_output()

    def add(self, output: NotebookNode, display_id: str | None = None) -> bool:
        """Adds a display or an error, and returns False if there is no room for it."""
        self._clear_if_asked()
        self._notebook.note_change()
        if "data" in output:
            size = sum(len(str(form)) for form in output["data"].values())
            if not self._notebook.has_room_for(size):
                self._say_full()
                return False
            self._displays.append(size)
        self.outputs.append(output)
        if display_id:
            self.by_display_id.setdefault(display_id, []).append(output)
        return True

    def _say_full(self) -> None:
        if not self._full:
            self._full = True
            text = (
                f"Output is left out here: a notebook keeps {NOTEBOOK_DISPLAYS // 10**6} MB of "
                f"plots and tables. Its text is in {LOG_FILE}.\n"
            )
            self.outputs.append(NotebookNode(output_type="stream", name="stderr", text=text))

    def _clear_if_asked(self) -> None:
        if self._clear_next:
            self._clear_next = self._full = False
            self.outputs.clear()
            self.by_display_id.clear()
            self._notebook.forget_text(self._printed)
            self._printed = PrintedText(self.outputs, self._notebook.text_allowance)
            while self._displays:
                self._notebook.release(self._displays.pop())
