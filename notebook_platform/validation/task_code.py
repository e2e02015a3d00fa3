"""A task's code as `nbp validate` reads it: its file, and all that the file includes."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from notebook_platform.base.errors import ErrorCode, TaskError, suggest
from notebook_platform.notebooks.analysis.api_usage import COMMENTED_MAGIC, ApiUsage, api_usage
from notebook_platform.notebooks.analysis.python_cells import parse_python
from notebook_platform.notebooks.analysis.requirements import (
    notebook_requirements,
    script_requirements,
)
from notebook_platform.notebooks.formats.cells import Notebook
from notebook_platform.notebooks.formats.reader import (
    EXTENSIONS,
    is_script,
    read_code,
    read_plain,
)
from notebook_platform.notebooks.includes import Includer
from notebook_platform.registry.findings import Severity
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.project import Project
from notebook_platform.runtime.kernel.magic_syntax import MAX_RUN_DEPTH
from notebook_platform.sources.run_code import find_file


@dataclass(frozen=True)
class Mistake:
    code: str
    message: str
    hint: str = ""
    severity: Severity = Severity.ERROR


@dataclass(frozen=True)
class Part:
    """One file."""

    label: str
    notebook: Notebook | None
    """`None` for a script."""
    usage: ApiUsage

    def place(self, cell: int) -> str:
        return f"Cell {cell} of {self.label}" if self.notebook else self.label


@dataclass
class TaskCode:
    parts: list[Part] = field(default_factory=list)
    mistakes: list[Mistake] = field(default_factory=list)
    callers: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For each included part's label: its caller's, and the path that the caller gives."""
    is_complete: bool = True
    """Every file was read, so what is not in `parts` does not happen."""


class CodeReader:
    """Reads each file once."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._includer = Includer(project.root)
        self._parts: dict[tuple[Path, bool], Part] = {}

    def code_of(self, task: Task) -> TaskCode | None:
        """`None` for another kind of task, and for a file in Git, which only a run fetches."""
        given, kind = task.spec.code, task.spec.code_format
        if given is None or given.git or kind not in ("notebook", "script"):
            return None
        wanted = self._project.resolve(given.path)
        if (path := find_file(wanted, kind)) is None:
            return TaskCode(mistakes=[self._missing(kind, given.path, wanted)], is_complete=False)
        code = TaskCode()
        try:
            self._add(code, [path], as_script=kind == "script")
        except TaskError as error:
            code.mistakes.append(Mistake(f"invalid-{kind}", str(error)))
            code.is_complete = False
        return code

    def _missing(self, kind: str, given: str, wanted: Path) -> Mistake:
        files = []
        with suppress(OSError):
            beside = wanted.parent.iterdir()
            files = [self._includer.label(file) for file in beside if file.suffix in EXTENSIONS]
        hint = suggest(given, files) if files else "A path starts at the project's root."
        return Mistake(f"missing-{kind}", f"{given}: File Does Not Exist at Path", hint)

    def _part(self, path: Path, as_script: bool) -> Part:
        if (path, as_script) not in self._parts:
            label = self._includer.label(path)
            if as_script:
                text = read_code(path, label)
                script_requirements(text, label)
                part = Part(
                    label, None, ApiUsage(buried_magics=[0] if COMMENTED_MAGIC.search(text) else [])
                )
                part.usage.add_python(parse_python(text), 0)
            else:
                notebook = read_plain(path, label)
                notebook_requirements(notebook, label)
                part = Part(label, notebook, api_usage(notebook))
            self._parts[path, as_script] = part
        return self._parts[path, as_script]

    def _add(self, code: TaskCode, chain: list[Path], as_script: bool) -> None:
        part = self._part(chain[-1], as_script)
        if any(known is part for known in code.parts):
            return
        code.parts.append(part)
        for cell, magic in part.usage.foreign_cells:
            message = f"{part.place(cell)} is a %{magic} cell, which fails the task."
            hint = "Rewrite it in Python or SQL, or put %skip on its first line."
            code.mistakes.append(Mistake("unsupported-cell", message, hint, Severity.WARNING))
        for cell in part.usage.buried_magics:
            message = f"{part.place(cell)} has MAGIC lines that are only comments there."
            hint = "Start a new cell above them." if part.notebook else "Run it with notebook:."
            code.mistakes.append(Mistake("buried-magic", message, hint, Severity.WARNING))
        for inclusion in part.usage.inclusions:
            if "$" in inclusion.target or "{" in inclusion.target:
                code.is_complete = False
                continue
            try:
                path = self._includer.locate(inclusion.target, chain[-1])
                self._require_progress(chain, path)
                code.callers.setdefault(self._includer.label(path), (part.label, inclusion.target))
                self._add(code, [*chain, path], is_script(path))
            except TaskError as error:
                # An earlier cell may write the file, or end the notebook.
                message = f"{part.place(inclusion.cell)} cannot %run {inclusion.target}: {error}"
                code.mistakes.append(Mistake("bad-run", message, severity=Severity.WARNING))
                code.is_complete = False

    def _require_progress(self, chain: list[Path], path: Path) -> None:
        if path in chain:
            cycle = " -> ".join(map(self._includer.label, [*chain[chain.index(path) :], path]))
            raise TaskError(ErrorCode.INVALID_NOTEBOOK, f"it goes round in a cycle: {cycle}.")
        if len(chain) > MAX_RUN_DEPTH:
            raise TaskError(ErrorCode.INVALID_NOTEBOOK, f"it is more than {MAX_RUN_DEPTH} deep.")
