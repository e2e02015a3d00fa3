"""Parses Databricks' magics, for the kernel and for the code that analyses notebooks."""

import re
import shlex
from dataclasses import dataclass

MAX_RUN_DEPTH = 32
MARKDOWN_MAGICS = frozenset({"md", "md-sandbox"})
FOREIGN_MAGICS = frozenset({"scala", "r"})
PYTHON_MAGICS = frozenset({"python", "py"})
CELL_MAGICS = MARKDOWN_MAGICS | FOREIGN_MAGICS | PYTHON_MAGICS | {"sql", "sh", "fs", "skip"}
"""These magics claim the whole cell, though they are written with one percent sign."""

_MAGIC = re.compile(r"%([A-Za-z][\w-]*)[ \t]*")
_RUN_ARGUMENT = re.compile(r"""(?:^|\s)\$([\w.-]+)\s*=\s*("(?:[^"\\]|\\.)*"|'[^']*'|\S*)""")


def leading_magic(source: str) -> tuple[str | None, str]:
    """Returns the magic that opens a cell, past blank lines and comments, and the text after it."""
    start = 0
    for line in source.split("\n"):
        bare = line.lstrip()
        if bare and not bare.startswith("#"):
            if found := _MAGIC.match(source, start + len(line) - len(bare)):
                return found[1], source[found.end() :]
            break
        start += len(line) + 1
    return None, source


def join_run_lines(source: str) -> str:
    """Puts on one line a `%run` whose path or arguments stand on the lines below it."""
    name, rest = leading_magic(source)
    if name != "run":
        return source
    lines = rest.strip().split("\n")
    end = 1
    while end < len(lines) and lines[end].strip()[:1] in ("$", ""):
        end += 1
    return "\n".join([f"%run {' '.join(line.strip() for line in lines[:end])}", *lines[end:]])


@dataclass(frozen=True)
class RunLine:
    """Holds the words and the arguments that follow `%run`."""

    words: list[str]
    """These are the path, or for IPython's own `%run` the options, script and arguments."""
    arguments: dict[str, str]

    @classmethod
    def parse(cls, line: str) -> "RunLine":
        arguments = {name: _unquoted(value) for name, value in _RUN_ARGUMENT.findall(line)}
        rest = re.sub(r"\s#.*", "", _RUN_ARGUMENT.sub("", line))
        try:
            return cls(shlex.split(rest), arguments)
        except ValueError:
            # An apostrophe in an unquoted path.
            return cls(rest.split(), arguments)

    @property
    def target(self) -> str | None:
        """Returns the path, unquoted spaces included, if the line holds nothing else."""
        if not self.words or self.words[0].startswith("-"):
            return None
        if len(self.words) > 1 and self.words[0].endswith((".py", ".ipy")):
            return None
        return " ".join(self.words)

    @property
    def file(self) -> str | None:
        """Returns the script or notebook among the arguments of IPython's own `%run`."""
        files = (word for word in self.words if word.endswith((".py", ".ipy", ".ipynb")))
        return None if "-m" in self.words else next(files, None)


def _unquoted(value: str) -> str:
    if len(value) > 1 and value[0] == value[-1] == '"':
        return re.sub(r'\\(["\\])', r"\1", value[1:-1])
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] == "'" else value
