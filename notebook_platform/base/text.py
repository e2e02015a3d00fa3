"""Reads the text files that users write, and words a count for them."""

from importlib.util import decode_source
from pathlib import Path
from typing import Literal

from notebook_platform.base.errors import NbpError
from notebook_platform.base.lfs import POINTER_CAUSE, is_pointer_text


class UnreadableText(NbpError):
    """A file cannot be read as text. The message is the cause, in words that follow a colon."""

    def __init__(
        self, code: Literal["too-large", "encoding", "unreadable"], cause: str, line: int = 1
    ) -> None:
        super().__init__(cause)
        self.code, self.line = code, line


def read_text(
    file: Path, max_bytes: int | None = None, errors: str = "strict", *, is_python: bool = False
) -> str:
    """Returns a file's text, with no byte order mark and with plain line ends.

    The file is UTF-8, unless it is Python source whose coding comment names another encoding.
    """
    try:
        if max_bytes and file.stat().st_size > max_bytes:
            raise UnreadableText("too-large", f"it is larger than {max_bytes >> 20} MiB")
        if is_python:
            text = decode_source(file.read_bytes())
        else:
            text = file.read_text("utf-8-sig", errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UnreadableText("encoding", f"it is not {error.encoding.upper()} text", line) from None
    except (SyntaxError, LookupError, UnicodeError) as error:
        raise UnreadableText("encoding", str(error)) from None
    except OSError as error:
        raise UnreadableText("unreadable", str(error.strerror)) from error
    if is_pointer_text(text):
        raise UnreadableText("unreadable", POINTER_CAUSE)
    return text


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
