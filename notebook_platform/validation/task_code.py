"""Reads a task's notebook or script, and every file that it includes with `%run`."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from notebook_platform.base.errors import ErrorCode, TaskError, suggest
from notebook_platform.notebooks.analysis.api_usage import (
    ApiUsage,
    WidgetRead,
    api_usage,
    script_usage,
)
from notebook_platform.notebooks.analysis.leading_pip import leading_pip
from notebook_platform.notebooks.analysis.python_cells import parse_python
from notebook_platform.notebooks.analysis.requirements import (
    Requirements,
    notebook_requirements,
    script_requirements,
)
from notebook_platform.notebooks.analysis.syntax import compiled_cells
from notebook_platform.notebooks.formats.cells import Cell, Notebook
from notebook_platform.notebooks.formats.reader import (
    EXTENSIONS,
    is_script,
    read_plain,
    read_script,
)
from notebook_platform.notebooks.includes import Includer
from notebook_platform.notebooks.parameters.defaults import declared_defaults
from notebook_platform.registry.findings import Finding, Severity
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.project import Project
from notebook_platform.runtime.kernel.magic_syntax import MAX_RUN_DEPTH
from notebook_platform.sources.run_code import RunCode, find_file
from notebook_platform.sources.source import Source


@dataclass(frozen=True)
class CodeFile:
    path: Path
    label: str
    notebook: Notebook | None
    usage: ApiUsage
    script: str = ""
    """The text of a script, which has no `notebook`."""
    cells: Sequence[tuple[Cell, str]] = ()
    """The notebook's cells that are compiled, each with its Python."""
    requirements: Requirements = field(default_factory=Requirements)
    """What its PEP 723 block or its Databricks metadata asks for."""

    @cached_property
    def pip(self) -> tuple[str, ...]:
        """The leading `%pip install` lines, which are installed before the kernel starts."""
        commands = leading_pip(self.notebook).commands if self.cells and self.notebook else ()
        return tuple(command.text for command in commands)

    def place(self, cell: int) -> str:
        return f"Cell {cell} of {self.label}" if self.notebook else self.label


@dataclass
class TaskCode:
    source: Source | None = None
    files: list[CodeFile] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    callers: dict[str, tuple[str, str]] = field(default_factory=dict)
    """Maps an included file's label to its caller's label, and the path that the caller gives."""
    is_complete: bool = True
    """Whether every file was read, so that what is not in `files` does not happen."""

    @property
    def usages(self) -> list[ApiUsage]:
        return [file.usage for file in self.files]

    @property
    def notebooks(self) -> dict[str, Notebook]:
        return {file.label: file.notebook for file in self.files if file.notebook}

    @property
    def widget_reads(self) -> list[WidgetRead]:
        return [read for usage in self.usages for read in usage.widget_reads]

    def warn(self, code: str, message: str, hint: str = "") -> None:
        self.findings.append(Finding((), code, message, hint, Severity.WARNING))


class CodeReader:
    """Reads tasks' code, and each file only once."""

    def __init__(self, project: Project, fetched: RunCode | None = None) -> None:
        self._project = project
        self._fetched = fetched
        self._files: dict[tuple[Path, bool], CodeFile] = {}

    def code_of(self, task: Task) -> TaskCode | None:
        """Returns `None` if the task has no notebook or script, or only a run can fetch it."""
        given, code_format = task.spec.code, task.spec.code_format
        if given is None or code_format not in ("notebook", "script"):
            return None
        if not isinstance(source := self.source_of(task), Source):
            return TaskCode(findings=[source], is_complete=False) if source else None
        code = TaskCode(source)
        try:
            self._add(code, Includer(source.root), [source.path], code_format == "script")
        except TaskError as error:
            code.findings.append(Finding((), f"invalid-{code_format}", str(error)))
            code.is_complete = False
        return code

    def source_of(self, task: Task) -> Source | Finding | None:
        """Returns a task's file, or why it is missing, or `None` if it has not been fetched."""
        given, code_format = task.spec.code, task.spec.code_format
        if given is None:
            return None
        if given.git is None:
            wanted = self._project.resolve(given.path)
            path = find_file(wanted, code_format)
            root = self._project.root
            return Source(root, path) if path else self._missing(code_format, given.path, wanted)
        if not self._fetched or task.disabled or given.git not in self._project.platform.git:
            return None
        try:
            return self._fetched.source(given, code_format)
        except TaskError as error:
            is_path = error.code is ErrorCode.INVALID_GIT_PATH
            return Finding((), "invalid-git-path" if is_path else "git-error", str(error))

    def parameter_names(self, tasks: Iterable[Task]) -> set[str]:
        """Returns the names that the tasks' code declares or reads, which a launch may give."""
        names = set[str]()
        for code in filter(None, map(self.code_of, tasks)):
            names.update(read.name or "" for read in code.widget_reads)
            names.update(name for usage in code.usages for name in usage.widgets)
            for notebook in code.notebooks.values():
                names.update(default.name for default in declared_defaults(notebook))
        return names - {""}

    def _missing(self, code_format: str, given: str, wanted: Path) -> Finding:
        if code_format == "package":
            hint = "Name a wheel, or a folder with pyproject.toml or setup.py."
            return Finding((), "missing-package", f"{given}: File Does Not Exist at Path", hint)
        files = []
        with suppress(OSError):
            beside = wanted.parent.iterdir()
            label = Includer(self._project.root).label
            files = [label(one) for one in beside if one.suffix in EXTENSIONS]
        hint = suggest(given, files) if files else "A path starts at the project's root."
        return Finding((), f"missing-{code_format}", f"{given}: File Does Not Exist at Path", hint)

    def _read(self, path: Path, label: str, as_script: bool) -> CodeFile:
        if (path, as_script) not in self._files:
            if as_script:
                text = read_script(path, label)
                asked = script_requirements(text, label)
                file = CodeFile(path, label, None, script_usage(text), text, requirements=asked)
            else:
                notebook = read_plain(path, label)
                asked, cells = notebook_requirements(notebook, label), [*compiled_cells(notebook)]
                file = CodeFile(path, label, notebook, api_usage(notebook), "", cells, asked)
            _allow_for_unparsed(file)
            self._files[path, as_script] = file
        return self._files[path, as_script]

    def _add(self, code: TaskCode, includer: Includer, chain: list[Path], as_script: bool) -> None:
        file = self._read(chain[-1], includer.label(chain[-1]), as_script)
        if any(known is file for known in code.files):
            return
        code.files.append(file)
        for cell, magic in file.usage.foreign_cells:
            message = f"{file.place(cell)} is a %{magic} cell, which fails the task."
            hint = "Rewrite it in Python or SQL, or put %skip on its first line."
            code.warn("unsupported-cell", message, hint)
        for cell in file.usage.buried_magics:
            message = f"{file.place(cell)} has MAGIC lines that are only comments there."
            hint = "Start a new cell above them." if file.notebook else "Run it with notebook:."
            code.warn("buried-magic", message, hint)
        for inclusion in file.usage.inclusions:
            if "$" in inclusion.target or "{" in inclusion.target:
                code.is_complete = False
                continue
            try:
                path = includer.locate(inclusion.target, chain[-1])
                _require_progress(includer, chain, path)
                code.callers.setdefault(includer.label(path), (file.label, inclusion.target))
                self._add(code, includer, [*chain, path], is_script(path))
            except TaskError as error:
                # An earlier cell may write the file, or end the notebook.
                message = f"{file.place(inclusion.cell)} cannot %run {inclusion.target}: {error}"
                code.warn("bad-run", message)
                code.is_complete = False


def _allow_for_unparsed(file: CodeFile) -> None:
    """Assumes the most of code that has a syntax error, or is written for a newer Python."""
    for python in (file.script, *(python for _, python in file.cells)):
        declares, sets = "widgets." in python, "taskValues.set" in python
        if (declares or sets) and not parse_python(python).body:
            file.usage.declares_unknown_widgets |= declares
            file.usage.sets_unknown_values |= sets


def _require_progress(includer: Includer, chain: list[Path], path: Path) -> None:
    if path in chain:
        cycle = " -> ".join(map(includer.label, [*chain[chain.index(path) :], path]))
        raise TaskError(ErrorCode.INVALID_NOTEBOOK, f"it goes round in a cycle: {cycle}.")
    if len(chain) > MAX_RUN_DEPTH:
        raise TaskError(ErrorCode.INVALID_NOTEBOOK, f"it is more than {MAX_RUN_DEPTH} deep.")
