"""A task's kernel, for a client that sends requests of its own."""

from collections.abc import Callable, Iterator

from notebook_platform.execution.deadline import POLL_INTERVAL
from notebook_platform.execution.jupyter.kernel import Kernel, KernelExited, Message
from notebook_platform.execution.jupyter.kernel_specs import KernelChoice
from notebook_platform.execution.processes.supervised import Placement


class RelayedKernel(Kernel):
    def __init__(
        self, choice: KernelChoice, placement: Placement, on_message: Callable[[Message], None]
    ) -> None:
        super().__init__(choice, placement, on_message)
        # The kernel sends a prompt to the socket that has the name of the one that asked.
        self._shell.close(linger=0)
        self._shell = self.manager.connect_shell(identity=self.session.bsession)
        self._stdin = self.manager.connect_stdin(identity=self.session.bsession)

    def pass_on(self, request: Message) -> None:
        """Sends a request with its own header, by which the client knows what answers it."""
        message = self.session.msg(request["header"]["msg_type"], request["content"])
        message.update(header=request["header"], metadata=request["metadata"])
        self.session.send(self._shell, message, buffers=request["buffers"])

    def answer_prompt(self, content: Message) -> None:
        self.session.send(self._stdin, "input_reply", content)

    def messages(self, other: int) -> Iterator[tuple[str, Message]]:
        """Waits a moment for the kernel or a descriptor, and yields a channel and its message."""
        # Output comes first, so that a prompt follows what was printed before it.
        channels = {"iopub": self._iopub, "shell": self._shell, "stdin": self._stdin}
        self.tree.wait(POLL_INTERVAL, *channels.values(), other)  # type: ignore[arg-type]
        for name, channel in channels.items():
            # A dead kernel's last messages may still be on their way.
            if channel.poll(50 if self.tree.exit else 0):
                yield name, self._read(channel)
                return
        if self.tree.exit:
            raise KernelExited(self.tree.exit)
