"""Follows which of a task's cells a debug session has run."""

from nbformat import NotebookNode

from notebook_platform.notebooks.formats.cells import INJECTED_TAG, PARAMETERS_TAG, has_tag


class CellOrder:
    """Knows a cell by its id where the client sends one, and else by its code."""

    def __init__(self, notebook: NotebookNode) -> None:
        self._cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
        self._next = 0
        self._skipped: set[int] = set()
        self._parameters: dict[int, str] = {}

    @property
    def parameters_given(self) -> list[str]:
        """The code that has set parameters, which a run repeats after `restartPython`."""
        return [code for _, code in sorted(self._parameters.items())]

    def begin(self, code: str, identity: str | None) -> bool:
        """Notes a cell that is about to run. It returns false, once, for one after the end."""
        # Two cells may have the same code, and the one that comes next is the likelier.
        order = [*range(self._next, len(self._cells)), *range(self._next)]
        by_id = (at for at in order if self._cells[at].id == identity)
        by_code = (at for at in order if not identity and self._cells[at].source == code)
        if (index := next(by_id, next(by_code, None))) is None:
            return True
        self._next, cell = index + 1, self._cells[index]
        if index in self._skipped:
            self._skipped.remove(index)
            return False
        if has_tag(cell, PARAMETERS_TAG) or has_tag(cell, INJECTED_TAG):
            self._parameters[index] = code
        return True

    def end(self) -> None:
        """Notes that the notebook has ended itself, so that "Run all" stops where a run does."""
        self._skipped = set(range(self._next, len(self._cells)))
