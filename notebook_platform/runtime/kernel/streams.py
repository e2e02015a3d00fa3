"""Provides a kernel's stdout and stderr, which send promptly, bound memory and lose nothing."""

import codecs
import io
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from ipykernel.iostream import OutStream

from notebook_platform.runtime.integrations.patches import require
from notebook_platform.runtime.kernel.names import named_as_its_base

CHUNK = 64 * 1024
PROMPT_LINES = 50
"""So many lines a second are sent one by one, so that a crash does not lose the last ones."""

require(OutStream, "flush_timeout", "_flush_buffers", "_schedule_flush")


@named_as_its_base
class TaskStream(OutStream):
    # The step always reads, so a long wait is back-pressure and no reason to give up.
    flush_timeout = 24 * 3600

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # ipykernel sorts each write by the cell that it came from, which is most of a print's cost.
        self._pending: deque[str] = deque()
        self._unsent = 0
        self._in_child = False
        self._second = 0
        self._lines = 0
        self.buffer = _Bytes(self)
        os.register_at_fork(after_in_child=self._become_child)

    def _become_child(self) -> None:
        self._in_child = True
        self._pending.clear()

    def fileno(self) -> int:
        # The step reads the process's own descriptors as well.
        return 1 if self.name == "stdout" else 2

    def detach(self) -> Any:
        """Returns the buffer, and stays usable for the kernel."""
        return self.buffer

    def reconfigure(self, **options: Any) -> None:
        """Changes nothing, since the stream takes any character and sends it promptly."""

    def close(self) -> None:
        """Stays open, because the kernel needs it to report on the cell."""

    def write(self, string: str) -> int:
        if not isinstance(string, str):
            raise TypeError(f"write() argument must be str, not {type(string).__name__}")
        if (size := len(string)) > CHUNK:
            return sum(self.write(string[at : at + CHUNK]) for at in range(0, size, CHUNK))
        self._pending.append(string)
        self._unsent += size
        if self._unsent >= CHUNK or (string[-1:] == "\n" and self._is_prompt()):
            self.flush()
        elif not (self._flush_pending or self._in_child):
            self._schedule_flush()
        return size

    def _is_prompt(self) -> bool:
        if (second := int(time.monotonic())) != self._second:
            self._second, self._lines = second, 0
        self._lines += 1
        return self._lines <= PROMPT_LINES or self._in_child

    def _flush_buffers(self) -> Iterator[tuple[dict[str, Any], str]]:
        text = "".join([self._pending.popleft() for _ in range(len(self._pending))])
        # A lone surrogate would make the whole message unsendable.
        yield self.parent_header, text.encode(errors="backslashreplace").decode()

    def flush(self) -> None:
        # Even if the timer has just taken the text, it may not have queued its message yet.
        had_text, self._unsent = self._unsent > 0, 0
        if self._in_child:
            # Swapped first, so that another thread's flush cannot take the same pieces.
            pieces, self._pending = self._pending, deque()
            data = "".join(pieces).encode(errors="backslashreplace")
            while data:
                data = data[os.write(self.fileno(), data) :]
            return
        if had_text or self._pending:
            super().flush()
        # `display` flushes first, so this also keeps a loop of plots from outrunning the step.
        self._wait_until_sent()

    def _wait_until_sent(self) -> None:
        if self.pub_thread.thread is not threading.current_thread():
            sent = threading.Event()
            self.pub_thread.schedule(sent.set)
            sent.wait()


class _Bytes(io.BufferedIOBase):
    """Decodes what is written to a stream's `buffer`, which keeps it in order with the text."""

    mode = "wb"

    def __init__(self, stream: TaskStream) -> None:
        self._stream = stream
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self.name = f"<{stream.name}>"

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stream.fileno()

    def write(self, data: Any) -> int:
        raw = memoryview(data).tobytes()
        self._stream.write(self._decode(raw))
        return len(raw)

    def flush(self) -> None:
        self._stream.flush()

    def close(self) -> None:
        """Stays open, also when a `TextIOWrapper` around it is collected."""
