"""Describes what the checks find: a `Finding` points into a model, a `Diagnostic` into a file."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

from notebook_platform.base.errors import NbpError

KeyPath = tuple[str | int, ...]
"""The keys and list indexes that lead to a value, such as `("tasks", 2, "depends_on", 0)`."""


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    HINT = "hint"


@dataclass(frozen=True)
class Finding:
    """An error, a warning or a hint that a check reports. The loader finds its line."""

    path: KeyPath
    code: str
    """The rule's name, in lower case with hyphens, such as `unknown-task`."""
    message: str
    hint: str = ""
    severity: Severity = Severity.ERROR
    offset: int = 0
    """How many characters into the value the mistake starts, if the value is a text."""
    at_key: bool = False
    """Whether it points at the last key of the path rather than at its value."""

    def under(self, *parent: str | int) -> "Finding":
        """Returns the finding with `parent` put before its path."""
        return replace(self, path=(*parent, *self.path))

    def __str__(self) -> str:
        return f"{self.message} {self.hint}"


@dataclass(frozen=True)
class Diagnostic:
    """A finding with its place in a file. Lines and columns count from 1."""

    file: str
    line: int
    column: int
    code: str
    message: str
    hint: str = ""
    excerpt: str = ""
    severity: Severity = Severity.ERROR

    def __post_init__(self) -> None:
        # A file's name or a notebook's text may hold a lone surrogate, which cannot be printed.
        for name in ("file", "message", "hint"):
            printable = getattr(self, name).encode(errors="backslashreplace").decode()
            object.__setattr__(self, name, printable)

    def __str__(self) -> str:
        label = "" if self.severity is Severity.ERROR else f"{self.severity}: "
        lines = [f"{self.file}:{self.line}:{self.column}: {label}{self.code}: {self.message}"]
        if self.excerpt:
            lines.append(f"  {self.line} | {self.excerpt}")
        if self.hint:
            lines.append(f"  {self.hint}")
        return "\n".join(lines)


class RegistryError(NbpError):
    """A registry file cannot be used."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))
