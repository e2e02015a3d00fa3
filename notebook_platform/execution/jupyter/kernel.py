"""Starts a supervised kernel, and talks to it over Jupyter's protocol."""

import hmac
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from string import Template
from typing import Any

import zmq
from jupyter_client.manager import KernelManager

from notebook_platform.base.errors import ErrorCode
from notebook_platform.execution.deadline import POLL_INTERVAL
from notebook_platform.execution.failures import Exit, Failure
from notebook_platform.execution.jupyter.kernel_specs import KernelChoice
from notebook_platform.execution.processes.supervised import Placement, ProcessTree

Message = dict[str, Any]
START_LIMIT = 300
SHUTDOWN_LIMIT = 10
_QUEUED_MESSAGES = 32
_RECONNECT_MILLISECONDS = 5


class KernelExited(Exception):
    def __init__(self, ended: Exit) -> None:
        self.ended = ended


class Kernel:
    def __init__(
        self, choice: KernelChoice, placement: Placement, on_message: Callable[[Message], None]
    ) -> None:
        self._on_message = on_message
        self._request: str | None = None
        self._reply: Message | None = None
        self._idle = True
        self._heard = False
        folder = Path(tempfile.mkdtemp(prefix="k", dir=placement.scratch))
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        # The sockets connect before the kernel listens, and would try again only after 100 ms.
        self._context.setsockopt(zmq.RECONNECT_IVL, _RECONNECT_MILLISECONDS)
        # Our kernel waits for a slow reader. Others drop messages, so those must all be queued.
        self._context.setsockopt(zmq.RCVHWM, _QUEUED_MESSAGES if choice.is_ours else 0)
        self.manager = KernelManager(
            transport="ipc",
            ip=str(folder / "ipc"),
            connection_file=str(folder / "kernel.json"),
            context=self._context,
        )
        # `start_kernel` would set these two, and then start a process that nothing supervises.
        self.manager._kernel_spec, self.manager._launch_args = choice.spec, {}
        self.manager.write_connection_file()
        env = {
            name: Template(value).safe_substitute(placement.env)
            for name, value in choice.spec.env.items()
        }
        command = self.manager.format_kernel_cmd()
        self.tree = ProcessTree(command, placement.with_env(env), choice.forkable)
        # Plain sockets, so that one poll can wait for them, the process's pipes and its exit.
        self.session = self.manager.session
        self._shell = self.manager.connect_shell()
        self._iopub = self.manager.connect_iopub()

    @property
    def shell_channel(self) -> "Kernel":
        # nbclient's output widgets use only this, `session` and `send` of a kernel client.
        return self

    def send(self, message: Message) -> None:
        self.session.send(self._shell, message)

    def close(self) -> None:
        try:
            self.tree.end()
        finally:
            self._context.destroy(linger=0)

    def greet(self, check: Callable[[], None]) -> Message:
        """Waits until the kernel answers on both channels, and returns its `kernel_info`."""
        began = time.monotonic()

        def check_start() -> None:
            check()
            if time.monotonic() - began > START_LIMIT:
                message = f"The kernel did not answer within {START_LIMIT} seconds of its start."
                raise Failure(ErrorCode.KERNEL_DIED, message)

        # What the kernel publishes before our subscription reaches it is lost, so ask until heard.
        while True:
            self._ask(self._shell, "kernel_info_request")
            while not self._reply:
                check_start()
                self._receive(POLL_INTERVAL)
            if not self._heard:
                self._receive(0.02)
            if self._heard:
                self._idle = True
                return dict(self._reply["content"])

    def submit(self, code: str, *, silent: bool = False, **notes: Any) -> None:
        """Sends code to run. The notes are the request's metadata, which our kernel reads."""
        self._ask(
            self._shell,
            "execute_request",
            notes,
            code=code,
            silent=silent,
            store_history=not silent,
            user_expressions={},
            allow_stdin=False,
            stop_on_error=False,
        )

    def reply(self, check: Callable[[], None]) -> Message:
        """Waits for the submitted code to end and for all its output. `check` may raise."""
        while not (self._reply and self._idle):
            check()
            self._receive(POLL_INTERVAL)
        self.tree.read_output()
        return self._reply

    def shut_down(self, check: Callable[[], None]) -> None:
        """Lets another language's kernel close its files by exiting in its own way."""
        control = self.manager.connect_control()
        self._ask(control, "shutdown_request", restart=False)
        end = time.monotonic() + SHUTDOWN_LIMIT
        while not self.tree.exit and time.monotonic() < end:
            check()
            self.tree.wait(POLL_INTERVAL)

    def _ask(
        self, channel: zmq.Socket[bytes], kind: str, notes: Message | None = None, **content: Any
    ) -> None:
        message = self.session.msg(kind, content, metadata=notes)
        self._request, self._reply, self._idle = message["header"]["msg_id"], None, False
        self.session.send(channel, message)

    def _receive(self, seconds: float) -> None:
        self.tree.wait(seconds, self._iopub, self._shell)
        # A dead kernel's last messages may still be on their way.
        if self._iopub.poll(50 if self.tree.exit else 0):
            message = self._read(self._iopub)
            self._heard = True
            if message["msg_type"] != "status":
                self._on_message(message)
            elif self._answers(message):
                self._idle = message["content"]["execution_state"] == "idle"
        elif self._shell.poll(0):
            if self._answers(message := self._read(self._shell)):
                self._reply = message
        elif self.tree.exit:
            raise KernelExited(self.tree.exit)

    def _answers(self, message: Message) -> bool:
        return bool(message["parent_header"].get("msg_id") == self._request)

    def _read(self, channel: zmq.Socket[bytes]) -> Message:
        _, parts = self.session.feed_identities(channel.recv_multipart())
        # Session.deserialize spends most of its time on parsing dates, which nothing here reads.
        signature, frames, buffers = parts[0], parts[1:5], parts[5:]
        if not hmac.compare_digest(signature, self.session.sign(frames)):
            raise Failure(
                ErrorCode.KERNEL_DIED, "The kernel sent a message with a wrong signature."
            )
        header, parent, metadata, content = map(self.session.unpack, frames)
        return {
            "msg_type": header["msg_type"],
            "header": header,
            "parent_header": parent or {},
            "metadata": metadata or {},
            "content": content,
            "buffers": buffers,
        }
