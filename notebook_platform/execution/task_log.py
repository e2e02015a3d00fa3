"""Writes an attempt's log file, and passes on its live output."""

import threading
from collections.abc import Callable
from pathlib import Path

from notebook_platform.execution.redaction import Redactor

Listener = Callable[[str, str], None]


class TaskLog:
    """Redacts what is printed, writes all of it to the file, and tells the listeners."""

    def __init__(self, path: Path, redactor: Redactor, listener: Listener) -> None:
        self.listeners = [listener]
        self._file = path.open("ab", buffering=0)
        self.redactor = redactor
        self._held: dict[tuple[str, str], str] = {}
        self._lock = threading.RLock()
        self._tail = ""

    def write(self, stream: str, text: str, channel: str = "descriptor") -> None:
        """Logs printed text. A secret is redacted even if split across one channel's writes."""
        with self._lock:
            key = stream, channel
            ready, self._held[key] = self.redactor.split(self._held.get(key, "") + text)
            self._emit(stream, ready)

    def flush(self) -> None:
        with self._lock:
            while self._held:
                (stream, _), text = self._held.popitem()
                self._emit(stream, self.redactor.text(text))

    def note(self, stream: str, text: str) -> None:
        """Logs redacted text that the notebook shows in another way, or not at all."""
        with self._lock:
            self._file.write(text.encode(errors="backslashreplace"))
            self.listeners[0](stream, text)

    def _emit(self, stream: str, text: str) -> None:
        if text:
            self._tail = (self._tail + text)[-4000:]
            self.note(stream, text)
            for listener in self.listeners[1:]:
                listener(stream, text)

    @property
    def tail(self) -> str:
        """The end of the printed text, which often says why a program failed."""
        return self._tail.strip()

    def close(self) -> None:
        self.flush()
        self._file.close()
