"""Writes an attempt's log file, and passes on its live output."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from pathlib import Path

from notebook_platform.base.progress import Progress, Screen
from notebook_platform.execution.redaction import Redactor

Listener = Callable[[str, str], None]


class TaskLog:
    """Redacts what is printed, and writes it to the file with progress bars as a few lines."""

    def __init__(self, path: Path, redactor: Redactor, listener: Listener) -> None:
        self.on_printed: Callable[[str, str, str], None] = lambda stream, text, channel: None
        """This is given the redacted text as it was printed, with every step of a bar."""
        self._listener = listener
        self._file = path.open("ab", buffering=0)
        self.redactor = redactor
        self._held: dict[tuple[str, str], str] = {}
        self._bars: dict[str, Progress] = defaultdict(Progress)
        self._screens: dict[str, Screen] = {}
        self._timer: threading.Timer | None = None
        self._lock = threading.RLock()
        self._tail = ""
        self._open_lines: set[str] = set()

    def write(self, stream: str, text: str, channel: str = "descriptor") -> None:
        """Logs printed text. A secret is redacted even if split across one channel's writes."""
        with self._lock:
            key = stream, channel
            ready, held = self.redactor.split(self._held.pop(key, "") + text)
            if held:
                self._held[key] = held
            self._emit(stream, ready, channel)

    def flush(self) -> None:
        with self._lock:
            while self._held:
                (stream, channel), text = self._held.popitem()
                self._emit(stream, self.redactor.text(text), channel)
            for stream, screen in self._screens.items():
                self._note_printed(stream, screen.flush())
            for stream, bars in self._bars.items():
                self._note_bars(stream, bars.flush())
            self._stop_timer()

    def note(self, stream: str, text: str) -> None:
        """Logs redacted text that the notebook shows in another way, or not at all."""
        if not text:
            return
        with self._lock:
            (self._open_lines.discard if text[-1] == "\n" else self._open_lines.add)(stream)
            self._file.write(text.encode(errors="backslashreplace"))
            self._listener(stream, text)

    def update_bar(self, bar: Hashable, text: str) -> None:
        """Takes the state of a progress bar that is displayed, and not printed."""
        with self._lock:
            self._bars["stdout"].update(bar, self.redactor.text(text))
            self._note_due_bars()

    def finish_bar(self, bar: Hashable, *, keep: bool) -> None:
        with self._lock:
            last = self._bars["stdout"].finish(bar)
            self._note_bars("stdout", last if keep else "")

    def _emit(self, stream: str, text: str, channel: str) -> None:
        if text:
            if stream not in self._screens:
                self._screens[stream] = Screen(self._bars[stream])
            self._note_printed(stream, self._screens[stream].feed(text))
            self._note_due_bars()
            self.on_printed(stream, text, channel)

    def _note_printed(self, stream: str, text: str) -> None:
        self._tail = (self._tail + text)[-4000:]
        self.note(stream, text)

    def _note_bars(self, stream: str, lines: str) -> None:
        self.note(stream, f"\n{lines}" if lines and stream in self._open_lines else lines)

    def _note_due_bars(self) -> None:
        now = time.monotonic()
        for stream, bars in self._bars.items():
            self._note_bars(stream, bars.take_if_due(now))
            # A bar that stalls must still show where.
            if bars.is_waiting and not self._timer:
                self._timer = threading.Timer(bars.due - now, self._wake)
                self._timer.daemon = True
                self._timer.start()

    def _wake(self) -> None:
        with self._lock:
            if self._timer is threading.current_thread():
                self._timer = None
                self._note_due_bars()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    @property
    def tail(self) -> str:
        """The end of the printed text, which often says why a program failed."""
        return self._tail.strip()

    def close(self) -> None:
        self.flush()
        self._file.close()
