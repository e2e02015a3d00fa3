"""Passes a notebook's requests to the task's kernel, and what comes back with no secret in it."""

import os
import signal
import threading
from contextlib import suppress
from dataclasses import dataclass

from nbformat import NotebookNode

from notebook_platform.base.errors import ErrorCode
from notebook_platform.execution.deadline import CLOSING_GRACE, Deadline
from notebook_platform.execution.failures import Failure, died
from notebook_platform.execution.jupyter.cell_outputs import redacted_display, redacted_error
from notebook_platform.execution.jupyter.kernel import KernelExited, Message
from notebook_platform.execution.jupyter.kernel_specs import KernelChoice
from notebook_platform.execution.running_attempt import RunningAttempt
from notebook_platform.interactive.debugging.cell_order import CellOrder
from notebook_platform.interactive.debugging.front_end import FrontEnd
from notebook_platform.interactive.debugging.relayed_kernel import RelayedKernel

_APP = "__import__('sys').modules['notebook_platform.runtime.kernel.app']"
_SKIPPED = "Skipped, since the notebook has ended itself. Run the cell again to run it anyway.\n"


@dataclass
class _Pending:
    """A request is over when it has its reply, if it takes one, and the kernel is idle again."""

    header: Message
    reply: Message | None
    is_idle: bool = False


class Relay:
    def __init__(
        self, running: RunningAttempt, notebook: NotebookNode, choice: KernelChoice, front: FrontEnd
    ) -> None:
        self._running, self._choice, self._front = running, choice, front
        self._redactor = running.secrets.in_output
        self._cells = CellOrder(notebook)
        self._pending: dict[str, _Pending] = {}
        self._has_shown_unseen = False
        self._kernel = RelayedKernel(choice, running.placement, self._show_own)

    def run(self) -> None:
        """Serves the notebook until it leaves or the kernel dies."""
        front, running = self._front, self._running
        try:
            self._open()
            front.show("stdout", f"Ready, in {running.placement.folder}\n")
            front.is_open = True
            front.reply({"status": "ok"}, front.cell)
            while not front.left.is_set():
                for request in front.requests():
                    self._take(request)
                for channel, message in self._kernel.messages(front.signal):
                    self._hear(channel, message)
            self._interrupt()
            with suppress(Failure, KernelExited):
                self._run_silently(f"{_APP}.close_task(False)", Deadline(CLOSING_GRACE))
        except KernelExited as exited:
            running.log.flush()
            failure = died("kernel", exited.ended, running.attempt.memory_limit, "")
            if not front.is_open:
                raise failure from None
            failure.message += " Run the notebook's first cell to start again."
            for pending in self._pending.values():
                front.reply(self._show_failure(failure, pending.header), pending.header)
        finally:
            self._kernel.close()

    def _open(self) -> None:
        running = self._running
        self._kernel.greet(running.deadline.check)
        arguments = (str(running.address), running.attempt.task.allow_shell_errors)
        self._run_silently(f"{_APP}.open_task(*{arguments!r})")
        self._count = 1

    def _run_silently(self, code: str, deadline: Deadline | None = None, **notes: bool) -> None:
        self._kernel.submit(code, silent=True, **notes)
        content = self._kernel.reply((deadline or self._running.deadline).check)["content"]
        if content["status"] != "ok":
            cause = f"{content.get('ename')}: {content.get('evalue')}"
            raise Failure(ErrorCode.NOTEBOOK_ERROR, self._redactor.text(cause))

    def _restart(self) -> None:
        self._run_silently(f"{_APP}.close_task(True)", is_last=True)
        self._kernel.close()
        self._choice = self._choice.restarted or self._choice
        self._kernel = RelayedKernel(self._choice, self._running.placement, self._show_own)
        self._open()
        for code in self._cells.parameters_given:
            self._run_silently(code)
        self._running.wants_restart = False

    def _interrupt(self) -> None:
        # This also ends the notebooks that `notebook.run` has started, and lets later ones run.
        over, self._running.over = self._running.over, threading.Event()
        over.set()
        if self._pending and (pid := self._kernel.tree.pid):
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGINT)

    def _take(self, request: Message) -> None:
        header, content = request["header"], request["content"]
        kind = header["msg_type"]
        if kind == "interrupt_request":
            self._interrupt()
        elif kind == "input_reply":
            self._kernel.answer_prompt(content)
        elif kind == "execute_request" and not self._begin_cell(request):
            self._front.show("stdout", _SKIPPED)
            self._front.reply({"status": "ok", "payload": [], "user_expressions": {}}, header)
        else:
            reply = None if kind.endswith("_request") else {"content": {"status": "ok"}}
            self._pending[header["msg_id"]] = _Pending(header, reply)
            self._kernel.pass_on(request)

    def _begin_cell(self, request: Message) -> bool:
        """Gets the kernel ready for a cell, and returns whether the cell is to run."""
        content = request["content"]
        # The notebook's own kernel drops the cells that wait behind a failure.
        content["stop_on_error"] = False
        if content["silent"]:
            return True
        self._front.cell = request["header"]
        if not self._cells.begin(content["code"], request["metadata"].get("cellId")):
            return False
        if self._running.wants_restart:
            self._restart()
        if request["count"] != self._count:
            self._run_silently(f"get_ipython().execution_count = {request['count']:d}")
        is_counted = content.get("store_history", True) and content["code"].strip()
        self._count = request["count"] + bool(is_counted)
        return True

    def _hear(self, channel: str, message: Message) -> None:
        to, content = message["parent_header"], message["content"]
        pending = self._pending.get(to.get("msg_id"))
        if channel == "stdin":
            self._front.show_rest(self._redactor)
            self._front.send("stdin", "input_request", self._redactor.data(content), to)
        elif channel == "iopub" and message["msg_type"] != "status":
            self._show(message, to)
        elif pending and channel == "shell":
            pending.reply = message
        elif pending:
            pending.is_idle = content["execution_state"] == "idle"
        if pending and pending.reply and pending.is_idle:
            del self._pending[to["msg_id"]]
            self._kernel.tree.read_output()
            self._running.log.flush()
            self._front.show_rest(self._redactor)
            self._front.reply(self._judged(pending.reply, to), to)

    def _show_own(self, message: Message) -> None:
        self._show(message, self._front.cell)

    def _show(self, message: Message, to: Message) -> None:
        kind, content = message["msg_type"], message["content"]
        if kind == "stream":
            self._front.show_piece(content["name"], content["text"], to, self._redactor)
        elif kind != "execute_input":
            redact = redacted_error if kind == "error" else redacted_display
            more = {"metadata": message["metadata"], "buffers": message["buffers"]}
            self._front.send("iopub", kind, redact(content, self._redactor), to, **more)

    def _judged(self, reply: Message, to: Message) -> Message:
        """Returns a reply's content, with the verdict that a run gives a cell."""
        running, content = self._running, reply["content"]
        is_ok = content["status"] == "ok"
        if content["status"] == "error" and "traceback" in content:
            content = redacted_error(content, self._redactor)
        for part in content.keys() & {"data", "payload", "matches", "metadata", "user_expressions"}:
            content[part] = self._redactor.data(content[part])
        if to["msg_type"] != "execute_request":
            return dict(content)
        try:
            running.check_own_failure()
        except Failure as failure:
            running.own_failure = None
            return self._show_failure(failure, to) if is_ok else dict(content)
        if not self._has_shown_unseen and (unseen := running.unseen_failure()):
            self._has_shown_unseen = True
            return self._show_failure(unseen, to)
        if running.ended_early or reply["metadata"].get("nbp", {}).get("exited"):
            value = self._redactor.text(running.outcome.exit_value or "")
            self._front.show("stdout", f"The notebook ends here{f': {value}' if value else '.'}\n")
            running.ended_early, running.outcome.exit_value = False, None
            self._cells.end()
            return {"status": "ok", "payload": [], "user_expressions": {}}
        return dict(content)

    def _show_failure(self, failure: Failure, to: Message) -> Message:
        return self._front.fail(failure.code, failure.message, to)
