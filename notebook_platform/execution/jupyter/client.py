"""Executes a notebook's cells, on dagstermill's client."""

import time
from collections.abc import Callable
from contextlib import suppress

from nbformat import NotebookNode, from_dict

from notebook_platform.base.errors import ErrorCode
from notebook_platform.execution.deadline import CLOSING_GRACE, INTERRUPT_GRACE, Stopped
from notebook_platform.execution.failures import Failure, died, raised
from notebook_platform.execution.jupyter.cell_outputs import CellOutputs
from notebook_platform.execution.jupyter.engine_classes import DagstermillNotebookClient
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


class TaskClient(DagstermillNotebookClient):
    """Replaces the cell loop, whose teardown cell needs Dagster and hangs after an interrupt, and
    nbclient's kernel set-up, which takes over the process's signals and gives up on slow output.
    """

    def __init__(self, running: RunningAttempt, notebook: ExecutedNotebook) -> None:
        super().__init__(notebook, record_timing=False)
        self.underway = running
        self.outputs = CellOutputs(self, notebook, running.log, running.secrets.in_output)
        self.cell: NotebookNode | None = None
        """The cell that is running, or at which the notebook stopped."""
        self.kernel: Kernel | None = None

    def run_on(self, choice: KernelChoice) -> None:
        """Raises `Failure`. Either way, no process of the kernel is left afterwards."""
        self.choice = choice
        try:
            self._start_kernel()
            self.papermill_execute_cells()
            self._close_kernel(True, self._check)
            self.underway.check_own_failure()
        except KernelExited as exited:
            self.underway.log.flush()
            limit = self.underway.attempt.memory_limit
            raise died("kernel", exited.ended, limit, self.underway.log.tail) from None
        except Stopped:
            self._wind_down()
            raise
        except Failure:
            # What goes wrong while closing must not hide the first failure.
            with suppress(Failure, KernelExited):
                self._close_kernel(False, self._check)
            raise
        finally:
            if self.kernel:
                self.kernel.close()
            self.underway.log.flush()
            self.set_widgets_metadata()

    def papermill_execute_cells(self) -> None:
        total = max((cell_number(cell) or 0 for cell in self.nb.cells), default=0)
        for index, cell in enumerate(self.nb.cells):
            if cell.cell_type != "code" or not cell.source.strip() or has_tag(cell, SKIP_TAG):
                continue
            self.cell = cell
            self.underway.deadline.check()
            if self.underway.wants_restart:
                self._restart_kernel(self.nb.cells[:index])
            if number := cell_number(cell):
                self.underway.attempt.on_cell(number, total)
            self._run_cell(cell, index)
            if self.underway.ended_early:
                return
        self.cell = None

    def _run_cell(self, cell: NotebookNode, index: int) -> None:
        assert self.kernel
        self.outputs.begin(cell, index)
        self.nb_man.cell_start(cell, index)
        try:
            self.kernel.submit(cell.source)
            reply = self.kernel.reply(self._check)
        finally:
            self.nb_man.cell_complete(cell, index)
        self.underway.check_own_failure()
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
        if exited:
            self.underway.ended_early = True

    def _check(self) -> None:
        self.nb_man.save_if_due()
        self.underway.deadline.check()

    def _require_success(self, reply: Message) -> None:
        if reply["content"]["status"] != "ok":
            raise self._failure(reply["content"], reply["metadata"].get("nbp", {}).get("error"))

    def _failure(self, content: Message, described: Message | None = None) -> Failure:
        return raised(
            described
            or {"name": content.get("ename", "Aborted"), "text": content.get("evalue", "")},
            "\n".join(content.get("traceback", ())),
            self.underway.secrets.in_output,
            self.underway.attempt.memory_limit,
        )

    def _run_silently(self, code: str, check: Callable[[], None]) -> None:
        assert self.kernel
        self.kernel.submit(code, silent=True)
        self._require_success(self.kernel.reply(check))

    def _call(self, function: str, *arguments: object, check: Callable[[], None]) -> None:
        if self.choice.is_ours:
            module = "__import__('sys').modules['notebook_platform.runtime.kernel.app']"
            self._run_silently(f"{module}.{function}(*{arguments!r})", check)

    def _start_kernel(self) -> None:
        self.kernel = Kernel(self.choice, self.underway.placement, self.outputs.receive)
        self.km, self.kc = self.kernel.manager, self.kernel
        self.nb.metadata["language_info"] = from_dict(
            self.kernel.greet(self._check)["language_info"]
        )
        allowed = self.underway.attempt.task.allow_shell_errors
        self._call("open_task", str(self.underway.address), allowed, check=self._check)

    def _close_kernel(self, succeeded: bool, check: Callable[[], None]) -> None:
        if self.kernel:
            try:
                if self.choice.is_ours:
                    self._call("close_task", succeeded, check=check)
                else:
                    self.kernel.shut_down(check)
            except Stopped:
                self.kernel.close()
                self.kernel = None
                raise
            self.kernel.close()
            self.kernel = None

    def _restart_kernel(self, earlier: list[NotebookNode]) -> None:
        self.underway.wants_restart = False
        self._close_kernel(True, self._check)
        self.choice = self.choice.restarted or self.choice
        self._start_kernel()
        for cell in earlier:
            gives_parameters = has_tag(cell, PARAMETERS_TAG) or has_tag(cell, INJECTED_TAG)
            if cell.cell_type == "code" and gives_parameters and not has_tag(cell, SKIP_TAG):
                self._run_silently(cell.source, self._check)
        self.underway.wants_restart = False

    def _wind_down(self) -> None:
        """Interrupts the cell, and gives its clean-up a moment."""
        self.underway.over.set()
        if self.kernel and self.cell is not None:
            with suppress(Failure, KernelExited):
                self.kernel.tree.interrupt()
                self.kernel.reply(_patience(INTERRUPT_GRACE))
                self._close_kernel(False, _patience(CLOSING_GRACE))


def _patience(seconds: float) -> Callable[[], None]:
    end = time.monotonic() + seconds

    def check() -> None:
        if time.monotonic() > end:
            raise Failure(ErrorCode.TIMEOUT, "The kernel did not stop in time.")

    return check
