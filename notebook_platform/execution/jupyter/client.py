"""Executes a notebook's cells with dagstermill's client."""

import time
from collections.abc import Callable
from contextlib import suppress
from itertools import dropwhile
from typing import Any

from nbformat import NotebookNode

from notebook_platform.base.errors import ErrorCode
from notebook_platform.execution.dagstermill_classes import DagstermillNotebookClient
from notebook_platform.execution.deadline import (
    CLOSING_GRACE,
    INTERRUPT_GRACE,
    POLL_INTERVAL,
    Deadline,
    Stopped,
)
from notebook_platform.execution.failures import Exit, Failure, died, raised
from notebook_platform.execution.jupyter.cell_outputs import CellOutputs
from notebook_platform.execution.jupyter.executed_notebook import ExecutedNotebook
from notebook_platform.execution.jupyter.kernel import Kernel, KernelExited, Message
from notebook_platform.execution.jupyter.kernel_specs import KernelChoice
from notebook_platform.execution.running_attempt import RunningAttempt
from notebook_platform.notebooks.formats.cells import (
    INJECTED_TAG,
    MAY_RAISE_TAG,
    PARAMETERS_TAG,
    SKIP_TAG,
    cell_number,
    has_tag,
)
from notebook_platform.runtime.background import waiting

TEARDOWN_TAG = "injected-teardown"
"""dagstermill's loop appends a cell with this tag, however the notebook ends."""


class _EndedEarly(Exception):
    """Leaves the cell loop of a notebook that has ended itself as a success."""


def _is_run(cell: NotebookNode) -> bool:
    is_skipped = has_tag(cell, SKIP_TAG) or has_tag(cell, TEARDOWN_TAG)
    return cell.cell_type == "code" and bool(cell.source.strip()) and not is_skipped


class TaskClient(DagstermillNotebookClient):
    """Runs dagstermill's cell loop, with each cell on a supervised kernel.

    nbclient's own kernel set-up takes over the process's signals, and gives up on slow output.
    """

    def __init__(self, nb_man: Any, running: RunningAttempt, notebook: ExecutedNotebook) -> None:
        super().__init__(nb_man, record_timing=False)
        self.running = running
        self.notebook = notebook
        self.outputs = CellOutputs(self, notebook, running.log, running.secrets.in_output)
        self.kernel: Kernel | None = None
        running.handlers["later_cells"] = self._later_cells
        self._total = max((cell_number(cell) or 0 for cell in self.nb.cells), default=0)

    def run_on(self, choice: KernelChoice) -> None:
        """Runs the notebook, and raises `Failure` if it fails. No process of the kernel is left."""
        self.choice = choice
        try:
            self._start_kernel()
            self.papermill_execute_cells()
            self._close_kernel(True, self._check)
            self.running.check_own_failure()
        except KernelExited as exited:
            self.running.log.flush()
            limit = self.running.attempt.memory_limit
            raise died("kernel", exited.ended, limit, self.running.log.tail) from None
        except Stopped:
            self._interrupt()
            raise
        except Failure:
            # What goes wrong while closing must not hide the first failure.
            with suppress(Failure, KernelExited):
                self._close_kernel(False, self._check)
            raise
        finally:
            if self.kernel:
                self.kernel.close()
            self.running.log.flush()

    def papermill_execute_cells(self) -> None:
        count = len(self.nb.cells)
        try:
            super().papermill_execute_cells()  # type: ignore[no-untyped-call]
            self.notebook.cell = None
        except _EndedEarly:
            pass
        finally:
            # The teardown cell has not run: it needs Dagster, and hangs after an interrupt.
            del self.nb.cells[count:]

    def execute_cell(self, cell: NotebookNode, index: int) -> None:
        if not _is_run(cell):
            return
        self.notebook.cell = cell
        self.notebook.note_change()
        self.running.deadline.check()
        if self.running.wants_restart:
            self._restart_kernel(self.nb.cells[:index])
        if number := cell_number(cell):
            self.running.attempt.on_cell(number, self._total)
        assert self.kernel
        self.outputs.begin(cell)
        self.kernel.submit(cell.source, cell=index, may_raise=has_tag(cell, MAY_RAISE_TAG))
        self._check_reply(cell, self.kernel.reply(self._check))
        if self.running.ended_early:
            raise _EndedEarly
        for update in self.outputs.widget_updates():
            self.kernel.send(self.kernel.session.msg("comm_msg", update))

    def _later_cells(self) -> list[str]:
        later = dropwhile(lambda cell: cell is not self.notebook.cell, self.nb.cells)
        return [cell.source for cell in list(later)[1:] if _is_run(cell)]

    def _check_reply(self, cell: NotebookNode, reply: Message) -> None:
        self.running.check_own_failure()
        if any(item.get("source") == "ask_exit" for item in reply["content"].get("payload", ())):
            raise Failure(
                ErrorCode.NOTEBOOK_ERROR,
                "The cell asked its kernel to quit, and the kernel does not pass on the status. "
                "Raise an error to fail, or let the notebook run to its end.",
            )
        exited = reply["metadata"].get("nbp", {}).get("exited")
        if not has_tag(cell, MAY_RAISE_TAG):
            if not exited:
                self._require_success(reply)
            # A magic, a widget or a result's display shows its exception, and the reply is "ok".
            if self.outputs.shown_error:
                raise self._failure(self.outputs.shown_error)
        self._check_unseen()
        if exited:
            self.running.ended_early = True

    def _check_unseen(self, ended: Exit | None = None) -> None:
        if failure := self.running.unseen_failure(ended):
            if (index := self.running.unseen_place) is not None:
                self.notebook.cell = self.nb.cells[index]
            raise failure

    def _check(self) -> None:
        self.notebook.save_if_due()
        self.running.deadline.check()

    def _require_success(self, reply: Message) -> None:
        if reply["content"]["status"] != "ok":
            raise self._failure(reply["content"], reply["metadata"].get("nbp", {}).get("error"))

    def _failure(self, content: Message, described: Message | None = None) -> Failure:
        return raised(
            described
            or {"name": content.get("ename", "Aborted"), "text": content.get("evalue", "")},
            "\n".join(content.get("traceback", ())),
            self.running.secrets.in_output,
            self.running.attempt.memory_limit,
        )

    def _run_silently(self, code: str, check: Callable[[], None], **notes: Any) -> None:
        assert self.kernel
        self.kernel.submit(code, silent=True, **notes)
        self._require_success(self.kernel.reply(check))

    def _call(
        self, function: str, *arguments: object, check: Callable[[], None], **notes: Any
    ) -> None:
        if self.choice.is_ours:
            module = "__import__('sys').modules['notebook_platform.runtime.kernel.app']"
            self._run_silently(f"{module}.{function}(*{arguments!r})", check, **notes)

    def _start_kernel(self) -> None:
        self.kc = self.kernel = Kernel(self.choice, self.running.placement, self.outputs.receive)
        self.nb.metadata["language_info"] = self.kernel.greet(self._check)["language_info"]
        allowed = self.running.attempt.task.allow_shell_errors
        self._call("open_task", str(self.running.address), allowed, check=self._check)

    def _close_kernel(self, succeeded: bool, check: Callable[[], None]) -> None:
        if self.kernel is None:
            return
        kernel = self.kernel
        try:
            if self.choice.is_ours:
                self._call("close_task", succeeded, check=check, is_last=succeeded)
            else:
                if succeeded:
                    self._await_detached(kernel, check)
                kernel.shut_down(check)
        finally:
            kernel.close()
            self.kernel = None
        if succeeded:
            self._check_unseen(kernel.tree.exit)

    def _await_detached(self, kernel: Kernel, check: Callable[[], None]) -> None:
        """Waits for what another language's kernel has left running, as ours does itself."""
        deadline = time.monotonic() + waiting.PATIENCE
        while kernel.tree.pid and (found := self.running.leftovers.working(kernel.tree.pid)):
            check()
            if time.monotonic() > deadline:
                text = waiting.overdue(
                    f"The process `{found[0][1]}`", waiting.PATIENCE, "the last cell"
                )
                raise self._failure({}, {"text": text, "ours": True})
            kernel.tree.wait(POLL_INTERVAL)

    def _restart_kernel(self, earlier: list[NotebookNode]) -> None:
        self._close_kernel(True, self._check)
        self.choice = self.choice.restarted or self.choice
        self._start_kernel()
        for cell in earlier:
            gives_parameters = has_tag(cell, PARAMETERS_TAG) or has_tag(cell, INJECTED_TAG)
            if cell.cell_type == "code" and gives_parameters and not has_tag(cell, SKIP_TAG):
                self._run_silently(cell.source, self._check)
        self.running.wants_restart = False

    def _interrupt(self) -> None:
        """Interrupts the cell, and gives its clean-up a moment."""
        self.running.over.set()
        if self.kernel and self.notebook.cell is not None:
            with suppress(Failure, KernelExited):
                self.kernel.tree.interrupt()
                self.kernel.reply(Deadline(INTERRUPT_GRACE).check)
                self._close_kernel(False, Deadline(CLOSING_GRACE).check)
