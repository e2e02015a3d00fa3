"""Connects a debug session to the notebook that is open in Jupyter."""

import os
import queue
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from notebook_platform.execution.redaction import Redactor
from notebook_platform.interactive.debugging.bridge import Connection, Message


class FrontEnd:
    """Collects the notebook's requests, and sends it replies and output."""

    def __init__(self, stream: socket.socket) -> None:
        self._connection = Connection(stream)
        self.opening = self._connection.receive()
        """The request of the first cell, which names the attempt."""
        self.cell: Message = self.opening["header"] if self.opening else {}
        """The header of the latest cell, which shows whatever names no cell of its own."""
        self.left = threading.Event()
        """Set once the notebook's kernel has ended, or wants another session."""
        self.is_open = False
        self.signal, self._wake = os.pipe()
        """This descriptor can be read while a request waits."""
        os.set_blocking(self.signal, False)
        self._requests = queue.SimpleQueue[Message]()
        self._held: dict[str, tuple[str, Message]] = {}
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        # An interrupt of the first cell gives the session up.
        while (request := self._connection.receive()) and self.is_open:
            self._requests.put(request)
            os.write(self._wake, b".")
        self.left.set()

    def requests(self) -> Iterator[Message]:
        with suppress(BlockingIOError):
            while os.read(self.signal, 1):
                yield self._requests.get()

    def send(self, channel: str, kind: str, content: Message, to: Message, **more: Any) -> None:
        parts = {"channel": channel, "msg_type": kind, "content": content, "parent_header": to}
        self._connection.send(parts | more)

    def reply(self, content: Message, to: Message) -> None:
        self.send("shell", "reply", content, to)

    def show(self, stream: str, text: str, to: Message | None = None) -> None:
        """Shows text that has been redacted."""
        if text:
            self.send("iopub", "stream", {"name": stream, "text": text}, to or self.cell)

    def show_piece(self, stream: str, text: str, to: Message, redactor: Redactor) -> None:
        """Shows printed text, but holds back an end that may be the start of a secret."""
        ready, held = redactor.split(self._held.pop(stream, ("", to))[0] + text)
        self._held[stream] = held, to
        self.show(stream, ready, to)

    def show_rest(self, redactor: Redactor) -> None:
        while self._held:
            stream, (text, to) = self._held.popitem()
            self.show(stream, redactor.text(text), to)

    def fail(self, name: str, message: str, to: Message) -> Message:
        """Shows an error that no kernel has shown, and returns the reply that goes with it."""
        content = {"ename": name, "evalue": message, "traceback": [f"{name}: {message}"]}
        self.send("iopub", "error", content, to)
        return {"status": "error", **content}
