"""Saves an attempt's executed notebook while it runs, and bounds its size."""

import html
import json
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from nbformat import NotebookNode

from notebook_platform.base.atomic import write_file
from notebook_platform.execution.attempt import LOG_FILE
from notebook_platform.execution.redaction import Redactor

SAVE_INTERVAL = 1.0
CELL_TEXT = 1_000_000
"""Printed characters that a cell keeps: half from the start, half from the end."""
NOTEBOOK_TEXT = 10_000_000
"""Printed characters in a notebook after which each cell keeps only `SPARING_CELL_TEXT`."""
SPARING_CELL_TEXT = 4_000
NOTEBOOK_DISPLAYS = 64_000_000
"""The most characters of plots, tables and other rich output that a notebook keeps."""
_OUTPUT_OVERHEAD = 200


class ExecutedNotebook:
    """Writes a running notebook to its file. papermill would save all of it around every cell."""

    def __init__(self, notebook: NotebookNode, path: Path, redactor: Redactor) -> None:
        notebook.metadata["papermill"] = NotebookNode()
        notebook.metadata.pop("widgets", None)
        self.nb = notebook
        self.path = path
        self.cell: NotebookNode | None = None
        """The cell that is running, or at which the notebook stopped."""
        self._redactor = redactor
        self.before_write: Callable[[], None] = lambda: None
        self._unsettled: set[PrintedText] = set()
        self._text = 0
        self._displays = 0
        self._changed = False
        self._due = 0.0

    def note_change(self) -> None:
        self._changed = True

    def save_if_due(self) -> None:
        if self._changed and time.monotonic() >= self._due:
            self.write()

    def write(self) -> None:
        began = time.monotonic()
        while self._unsettled:
            self._unsettled.pop().settle()
        self.before_write()
        # nbformat's writer copies, validates and indents in Python, at many times the cost.
        cells = [{**cell, "source": self._redactor.text(cell.source)} for cell in self.nb.cells]
        write_file(self.path, json.dumps({**self.nb, "cells": cells}, ensure_ascii=False))
        self._changed = False
        # Saving takes at most a tenth of the time, however large the notebook grows.
        self._due = time.monotonic() + max(SAVE_INTERVAL, 10 * (time.monotonic() - began))

    def note_text(self, printed: "PrintedText", growth: int) -> None:
        self._unsettled.add(printed)
        self._text += growth
        self._changed = True

    def forget_text(self, printed: "PrintedText") -> None:
        self._unsettled.discard(printed)
        self._text -= printed.size
        self._changed = True

    @property
    def text_allowance(self) -> int:
        return CELL_TEXT if self._text < NOTEBOOK_TEXT else SPARING_CELL_TEXT

    def has_room_for(self, size: int) -> bool:
        """Reserves room for a rich output, and returns False if that would pass the limit."""
        size += _OUTPUT_OVERHEAD
        if self._displays + size > NOTEBOOK_DISPLAYS:
            return False
        self._displays += size
        return True

    def release(self, size: int) -> None:
        self._displays = max(0, self._displays - size - _OUTPUT_OVERHEAD)

    def mark_early_end(self, message: str) -> None:
        """Adds the message to the outputs of the cell that ended the notebook."""
        if self.cell is not None:
            data = NotebookNode({"text/plain": message})
            output = NotebookNode(output_type="display_data", data=data, metadata={})
            self.cell.outputs.append(output)

    def mark_failure(self, message: str) -> None:
        """Puts a banner with the message at the top, which links to the cell that failed."""
        text = html.escape(message).translate({ord(mark): f"&#{ord(mark)};" for mark in "$*_`[\\"})
        self.nb.metadata.papermill["exception"] = True
        banner = f'<span style="color:#c00; font-weight:bold">{text}</span>'
        if self.cell is not None:
            position = next(at for at, cell in enumerate(self.nb.cells) if cell is self.cell)
            anchor = '<span id="papermill-error-cell" style="color:#c00">It failed here.</span>'
            self.nb.cells.insert(position, self._marker("nbp-failed-here", anchor))
            banner += ' <a href="#papermill-error-cell">Go to the cell.</a>'
        self.nb.cells.insert(0, self._marker("nbp-failure", banner))

    def _marker(self, name: str, source: str) -> NotebookNode:
        # With papermill's tag, running this file again drops the marks.
        metadata = NotebookNode(tags=["papermill-error-cell-tag"])
        return NotebookNode(cell_type="markdown", id=name, metadata=metadata, source=source)


class PrintedText:
    """The head and the tail of what one cell prints."""

    def __init__(self, outputs: list[NotebookNode], allowance: int) -> None:
        self.outputs = outputs
        self._half = allowance // 2
        self._head_size = 0
        self._open: tuple[NotebookNode, list[str]] | None = None
        self._end: NotebookNode | None = None
        self._tail: deque[str] = deque()
        self._tail_size = 0
        self._left_out = 0

    @property
    def size(self) -> int:
        return self._head_size + self._tail_size

    def add(self, stream: str, text: str) -> None:
        if (room := self._half - self._head_size) > 0:
            self._add_to_head(stream, text[:room])
            text = text[room:]
        if text:
            self._add_to_tail(stream, text)

    def _add_to_head(self, stream: str, text: str) -> None:
        last = self.outputs[-1] if self.outputs else None
        if not (self._open and self._open[0] is last and last["name"] == stream):
            self.settle()
            self._open = self._append(stream), []
            self._head_size += _OUTPUT_OVERHEAD
        self._open[1].append(text)
        self._head_size += len(text)

    def _add_to_tail(self, stream: str, text: str) -> None:
        self._end = self._end or self._append(stream)
        self._tail.append(text)
        self._tail_size += len(text)
        while (excess := self._tail_size - self._half) > 0:
            oldest = self._tail.popleft()
            if len(oldest) > excess:
                self._tail.appendleft(oldest[excess:])
            self._tail_size -= min(excess, len(oldest))
            self._left_out += min(excess, len(oldest))

    def _append(self, stream: str) -> NotebookNode:
        self.outputs.append(NotebookNode(output_type="stream", name=stream, text=""))
        return self.outputs[-1]

    def end_output(self) -> None:
        self.settle()
        self._open = None

    def settle(self) -> None:
        """Writes the collected text into the cell's outputs."""
        # Joining on every write would be quadratic.
        if self._open:
            self._open[0]["text"] = "".join(self._open[1])
        if self._end:
            gap = f"\n... {self._left_out:,} characters are left out here; {LOG_FILE} has all ...\n"
            self._end["text"] = (gap if self._left_out else "") + "".join(self._tail)
