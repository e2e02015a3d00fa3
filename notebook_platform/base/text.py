"""Reads the text files that users write."""

from pathlib import Path
from typing import Literal

from notebook_platform.base.errors import NbpError


class UnreadableText(NbpError):
    """A file cannot be read as text. The message is the cause, in words that follow a colon."""

    def __init__(
        self, code: Literal["too-large", "encoding", "unreadable"], cause: str, line: int = 1
    ) -> None:
        super().__init__(cause)
        self.code, self.line = code, line


def read_text(file: Path, max_bytes: int | None = None, errors: str = "strict") -> str:
    """Returns a UTF-8 file's text, with no byte order mark and with plain line ends."""
    try:
        if max_bytes and file.stat().st_size > max_bytes:
            raise UnreadableText("too-large", f"it is larger than {max_bytes >> 20} MiB")
        return file.read_text("utf-8-sig", errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UnreadableText("encoding", "it is not UTF-8 text", line) from None
    except OSError as error:
        raise UnreadableText("unreadable", str(error.strerror)) from error
