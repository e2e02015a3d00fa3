"""Turns text that redraws itself, as a progress bar does, into a few ordinary lines."""

import re
from collections.abc import Hashable
from dataclasses import dataclass

FIRST_PAUSE = 5.0
LONGEST_PAUSE = 300.0
LONGEST_ROW = 10_000
"""A longer line is no progress bar, and is not held back."""
_MOST_ROWS = 200
_REDRAWS = re.compile(r"\r(?!\n)|\x08|\x1b\[\d*[AFG]")
_CONTROL = re.compile(r"(\r?\n|\r|\x08+|\x1b\[\d*[AFGJK]|\x1b\[\?25[hl])")
_UNFINISHED_CODE = re.compile(r"\x1b(\[[?\d]{0,4})?\Z")
_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Progress:
    """Holds each bar's latest state, and gives the new ones out at intervals that double."""

    def __init__(self) -> None:
        self.due = 0.0
        self._pause = FIRST_PAUSE
        self._shown: dict[Hashable, str] = {}
        self._waiting: dict[Hashable, str] = {}

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting)

    def update(self, bar: Hashable, text: str) -> None:
        if text == self._shown.get(bar):
            self._waiting.pop(bar, None)
        else:
            self._waiting[bar] = text

    def note_shown(self, bar: Hashable, text: str) -> None:
        self._shown[bar] = text

    def finish(self, bar: Hashable) -> str:
        """Forgets a bar, and returns its last state unless that has been given out."""
        self._shown.pop(bar, None)
        return f"{self._waiting.pop(bar)}\n" if bar in self._waiting else ""

    def take_if_due(self, now: float) -> str:
        if not self._waiting or now < self.due:
            return ""
        self.due, self._pause = now + self._pause, min(2 * self._pause, LONGEST_PAUSE)
        return self._take()

    def flush(self) -> str:
        """Returns all that is waiting, and makes the next state due at once."""
        self.due, self._pause = 0.0, FIRST_PAUSE
        return self._take()

    def _take(self) -> str:
        waiting, self._waiting = self._waiting, {}
        self._shown.update(waiting)
        return "".join(f"{text}\n" for text in waiting.values())


@dataclass(eq=False)
class _Row:
    text: str = ""
    column: int = 0
    is_redrawn: bool = False
    passed_on: int = 0
    """So many characters have been given out, and their line has no end yet."""


class Screen:
    """Follows a terminal's cursor. Ordinary text passes at once, and redrawn rows are bars."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._rows = [_Row()]
        self._at = 0
        self._unfinished = ""

    def feed(self, text: str) -> str:
        """Returns the part of the text that is final."""
        text, self._unfinished = self._unfinished + text, ""
        if unfinished := _UNFINISHED_CODE.search(text, max(0, len(text) - 8)):
            text, self._unfinished = text[: unfinished.start()], unfinished[0]
        if self._is_plain and not _may_redraw(text):
            _, ended, rest = text.rpartition("\n")
            line = (rest if ended else self._rows[0].text + rest)[-LONGEST_ROW:]
            self._rows[0] = _Row(line, len(line), passed_on=len(line))
            return text
        parts = enumerate(_CONTROL.split(text))
        final = [self._control(part) if at % 2 else self._write(part) for at, part in parts]
        if self._is_plain:
            row = self._rows[0]
            final.append(row.text[row.passed_on :])
            row.passed_on = len(row.text)
        return "".join(final)

    def flush(self) -> str:
        """Ends the bars, and returns their last states."""
        rest, self._unfinished = self._unfinished, ""
        return rest if self._is_plain else self._finish_rows() + rest

    @property
    def _is_plain(self) -> bool:
        return len(self._rows) == 1 and not self._rows[0].is_redrawn

    def _write(self, text: str) -> str:
        row = self._rows[self._at]
        if text:
            row.text = row.text[: row.column] + text
            row.column = len(row.text)
        if not text or self._is_plain:
            return ""
        self._note(row)
        return self._finish_rows() if row.column > LONGEST_ROW else ""

    def _note(self, row: _Row) -> None:
        # A bar that wipes itself out keeps its last state.
        if without_codes(row.text).strip():
            self._progress.update(row, row.text.rstrip())

    def _control(self, code: str) -> str:
        row = self._rows[self._at]
        if code[-1] == "\n":
            if self._is_plain:
                self._rows = [_Row()]
                return row.text[row.passed_on :] + code
            if self._at + 1 == len(self._rows):
                return self._finish_rows()
            self._at += 1
            self._rows[self._at].column = 0
            return ""
        # A write replaces the rest of its row anyway, so erasing changes nothing.
        if code[-1] in "JKhl":
            return ""
        final = self._begin_redrawing(row)
        if code[0] == "\b":
            row.column = max(0, row.column - len(code))
            return final
        if code[-1] in "AF":
            self._at -= int(code[2:-1][:4] or 1)
            above = min(-self._at, _MOST_ROWS - len(self._rows))
            self._rows[:0] = [_Row(is_redrawn=True) for _ in range(above)]
            self._at = max(0, self._at)
        self._rows[self._at].column = 0
        return final

    def _begin_redrawing(self, row: _Row) -> str:
        if row.is_redrawn:
            return ""
        row.is_redrawn = True
        if not row.passed_on:
            self._note(row)
            return ""
        self._progress.note_shown(row, row.text.rstrip())
        return row.text[row.passed_on :] + "\n"

    def _finish_rows(self) -> str:
        rows, self._rows, self._at = self._rows, [_Row()], 0
        return "".join(map(self._progress.finish, rows))


def _may_redraw(text: str) -> bool:
    # Looking for one character is many times quicker than the pattern.
    return any(mark in text for mark in "\r\b\x1b") and bool(_REDRAWS.search(text))


def without_codes(text: str) -> str:
    """Returns text without a terminal's colours and other escape codes."""
    return _CODES.sub("", text)


def final_text(text: str) -> str:
    """Returns text as a terminal would leave it, with only the last state of each bar."""
    screen = Screen(Progress())
    return without_codes(screen.feed(text) + screen.flush()).replace("\r\n", "\n")
