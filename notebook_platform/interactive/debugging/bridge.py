"""Makes the Jupyter kernel that runs this file pass all further cells to a debug session.

It is run by its path and imports nothing of the platform, so any Python with ipykernel will do.
"""

import base64
import json
import queue
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from typing import Any

Message = dict[str, Any]
_HOST = "notebook_platform.interactive.debugging.host"
_OWN_NAME = "debugging/bridge.py"
_SAVED = "_nbp_debug"
_UNANSWERED = ("comm_open", "comm_msg", "comm_close")
_AGAIN = "Run the notebook's first cell to start it again."


class DebugSessionError(Exception):
    def _render_traceback_(self) -> list[str]:
        return [f"{type(self).__name__}: {self}"]


class Connection:
    """Sends and receives Jupyter's messages over a socket, as lines of JSON."""

    def __init__(self, stream: socket.socket) -> None:
        self._stream = stream
        self._lines = stream.makefile("rb")
        self._lock = threading.Lock()

    def send(self, message: Message) -> None:
        buffers = [base64.b64encode(one).decode() for one in message.get("buffers") or ()]
        line = json.dumps({**message, "buffers": buffers}, default=lambda date: date.isoformat())
        # The reader is the one that reports an end.
        with self._lock, suppress(OSError):
            self._stream.sendall(line.encode() + b"\n")

    def receive(self) -> Message | None:
        """Returns the next message, or `None` once the other side has ended."""
        with suppress(OSError):
            if (line := self._lines.readline()).endswith(b"\n"):
                message = json.loads(line)
                return {**message, "buffers": list(map(base64.b64decode, message["buffers"]))}
        self._lines.close()
        self._stream.close()
        return None

    def hang_up(self) -> None:
        with suppress(OSError):
            self._stream.shutdown(socket.SHUT_WR)


class Host:
    """The process that holds a session. It ends when this kernel does, however that happens."""

    def __init__(self, kernel: Any, python: str) -> None:
        self._kernel = kernel
        self._waiting: dict[str, queue.SimpleQueue[Message | None]] = {}
        self.ending: str | None = None
        """Says why the session is over, once it is."""
        ours, theirs = socket.socketpair()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            # In a session of its own, it gets no interrupt, and can clean up after a kill.
            self._process = subprocess.Popen(
                [python, "-P", "-m", _HOST],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=self._errors,
                start_new_session=True,
            )
        self._connection = Connection(ours)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def end(self) -> None:
        self._connection.hang_up()
        self._reader.join()

    def ask(self, request: Message) -> Message | None:
        """Returns the content of a request's reply, or `None` if the session is over."""
        identity = request["header"]["msg_id"]
        answers = self._waiting[identity] = queue.SimpleQueue()
        try:
            if self.ending:
                return None
            self._connection.send(request)
            while True:
                try:
                    if (answer := answers.get()) is None or answer["channel"] == "shell":
                        return answer and answer["content"]
                    self._send("input_reply", value=self._input(**answer["content"]))
                except KeyboardInterrupt:
                    self._send("interrupt_request")
        finally:
            del self._waiting[identity]

    def _send(self, kind: str, **content: Any) -> None:
        self._connection.send({"header": {"msg_type": kind}, "content": content})

    def _input(self, prompt: str, password: bool) -> str:
        self._kernel._allow_stdin = True
        try:
            return str(self._kernel.getpass(prompt) if password else self._kernel.raw_input(prompt))
        except EOFError:
            return "\x04"

    def _read(self) -> None:
        while message := self._connection.receive():
            if message["channel"] == "iopub":
                self._kernel.session.send(
                    self._kernel.iopub_socket,
                    message["msg_type"],
                    message["content"],
                    message["parent_header"],
                    metadata=message.get("metadata"),
                    buffers=message["buffers"],
                )
            elif answers := self._waiting.get(message["parent_header"].get("msg_id")):
                answers.put(message)
        with self._errors:
            has_failed = self._process.wait() != 0
            self._errors.seek(0)
            cause = self._errors.read()[-4000:].decode(errors="replace") if has_failed else ""
        self.ending = f"The debug session is over. {_AGAIN}\n{cause}".strip()
        for answers in list(self._waiting.values()):
            answers.put(None)


class Bridge:
    """Takes over a kernel's requests, so that no cell runs in the wrong Python."""

    def __init__(self, kernel: Any) -> None:
        self.host: Host | None = None
        self._kernel = kernel
        self._execute_here = kernel.do_execute
        kernel.do_execute = self._execute
        kernel.do_complete = kernel.do_inspect = self._look_up
        for kind in (*_UNANSWERED, "comm_info_request"):
            kernel.shell_handlers[kind] = self._pass_on

    def open(self, python: str, place: Message) -> None:
        if self.host:
            self.host.end()
        self.host = None
        self.host = Host(self._kernel, python)
        reply = self.host.ask({"header": self._kernel.get_parent()["header"], "content": place})
        if not reply or reply["status"] != "ok":
            self.host.end()
            raise DebugSessionError(reply["evalue"] if reply else self.host.ending)

    def _ask(self, request: Message, **added: Any) -> Message:
        parts = {key: request[key] for key in ("header", "content", "metadata", "buffers")}
        if reply := self.host and self.host.ask(parts | added):
            return reply
        error = DebugSessionError(self.host.ending if self.host else f"No session. {_AGAIN}")
        content = {
            "ename": type(error).__name__,
            "evalue": str(error),
            "traceback": error._render_traceback_(),
        }
        if request["header"]["msg_type"] == "execute_request" and not request["content"]["silent"]:
            self._kernel.session.send(self._kernel.iopub_socket, "error", content, request)
        return {"status": "error", **content}

    def _execute(self, code: str, silent: bool, store_history: bool, **options: Any) -> Any:
        if _OWN_NAME in code:
            return self._execute_here(code, silent, store_history, **options)
        shell = self._kernel.shell
        count = shell.execution_count
        shell.execution_count += bool(store_history and not silent and code.strip())
        return {**self._ask(self._kernel.get_parent(), count=count), "execution_count": count}

    def _look_up(self, *arguments: Any, **options: Any) -> Message:
        return self._ask(self._kernel.get_parent())

    def _pass_on(self, stream: Any, identity: Any, request: Message) -> None:
        reply = self._ask(request)
        if request["header"]["msg_type"] not in _UNANSWERED:
            self._kernel.session.send(stream, "comm_info_reply", reply, request, identity)


def attach(python: str, **place: Any) -> None:
    """Starts a fresh session at an attempt's place. `python` is the platform's interpreter."""
    ipython = sys.modules.get("IPython")
    kernel: Any = getattr(ipython and ipython.get_ipython(), "kernel", None)
    if not hasattr(kernel, "shell_handlers") or type(kernel).__module__.startswith("notebook_pl"):
        raise DebugSessionError(
            "A debug notebook needs Jupyter's ordinary Python kernel, ipykernel, from any "
            "environment. Open it in JupyterLab or VS Code, or run it with `jupyter execute`."
        )
    if not hasattr(kernel, _SAVED):
        setattr(kernel, _SAVED, Bridge(kernel))
    try:
        getattr(kernel, _SAVED).open(python, place)
    except OSError as error:
        raise DebugSessionError(
            f"Cannot start {python}: {error.strerror}. Run `nbp debug` again on this machine."
        ) from None
