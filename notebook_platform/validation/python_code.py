"""Finds syntax errors and missing imports, by asking the Python that each task runs on."""

import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from notebook_platform.base.errors import NbpError
from notebook_platform.base.text import read_text
from notebook_platform.notebooks.analysis.python_cells import as_python
from notebook_platform.notebooks.analysis.syntax import is_automagic, line_in_file, line_in_source
from notebook_platform.notebooks.formats.cells import Cell, cell_number
from notebook_platform.notebooks.includes import Includer
from notebook_platform.registry.findings import Diagnostic, Finding, KeyPath, Severity
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.sources.source import Source
from notebook_platform.validation import probe
from notebook_platform.validation.missing_imports import LateModules, import_folders, text_of
from notebook_platform.validation.task_code import CodeFile, CodeReader, TaskCode
from notebook_platform.validation.task_python import TaskPython, TaskPythons

_PROBE_SECONDS = 300
_EXCERPT_LENGTH = 200


@dataclass(frozen=True)
class _Piece:
    file: CodeFile
    cell: Cell | None
    python: str
    is_cell: bool


@dataclass(frozen=True)
class _Subject:
    workflow: int
    path: KeyPath
    task: Task
    source: Source
    python: TaskPython
    pieces: list[_Piece]
    folders: list[Path]
    late: LateModules

    @property
    def program(self) -> probe.Program:
        pieces = [(piece.python, piece.is_cell) for piece in self.pieces]
        return probe.Program(pieces, list(map(str, self.folders)), str(self.source.root))


def check_python(
    workflows: Mapping[int, Workflow], project: Project, reader: CodeReader, build: bool
) -> dict[int, list[Finding | Diagnostic]]:
    """Returns each workflow's findings. All the tasks that share a Python cost one process."""
    found: dict[int, list[Finding | Diagnostic]] = {at: [] for at in workflows}
    if project.platform_file.errors:
        return found
    pythons, by_python = TaskPythons(project, build), defaultdict(list)
    for at, workflow in workflows.items():
        for subject in _subjects(at, workflow, reader, pythons):
            if isinstance(subject, Finding):
                found[at].append(subject)
            else:
                by_python[subject.python.venv.python].append(subject)
    for subjects in by_python.values():
        try:
            answers = _probed(subjects[0].python, [subject.program for subject in subjects])
        except NbpError as error:
            found[subjects[0].workflow].append(Finding(subjects[0].path, "bad-python", str(error)))
            continue
        for subject, faults in zip(subjects, answers, strict=True):
            reports = (_report(subject, probe.Fault(*fault)) for fault in faults)
            found[subject.workflow] += filter(None, reports)
    return found


def _subjects(
    at: int, workflow: Workflow, reader: CodeReader, pythons: TaskPythons
) -> Iterator[_Subject | Finding]:
    codes = {task.name: code for task in workflow.tasks if (code := reader.code_of(task))}
    for index, task in enumerate(workflow.tasks):
        code, path = codes.get(task.name), ("tasks", index, task.spec.key)
        if task.disabled or not (code and code.source and (pieces := list(_pieces(code)))):
            continue
        python = pythons.of(workflow, task, code.source, code.files[0])
        if python.finding:
            yield python.finding.under(*path[:2], "python" if task.python else task.spec.key)
        folders = import_folders(task, code.source, text_of(code))
        late = LateModules(task, code, codes.values())
        yield _Subject(
            at, path, task, code.source, python, pieces, [*folders, *python.folders], late
        )


def _pieces(code: TaskCode) -> Iterator[_Piece]:
    for file in code.files:
        yield from (_Piece(file, cell, python, True) for cell, python in file.cells)
        if file.notebook is None:
            # Without its extension it is Databricks' %run, which runs the file as a cell.
            is_cell = not code.callers.get(file.label, ("", ".py"))[1].endswith(".py")
            yield _Piece(file, None, as_python(file.script) if is_cell else file.script, is_cell)


def _probed(python: TaskPython, programs: list[probe.Program]) -> list[list[list[Any]]]:
    try:
        done = subprocess.run(
            [python.venv.python, "-B", probe.__file__],
            input=json.dumps(programs).encode(),
            capture_output=True,
            env=python.variables,
            cwd="/",
            timeout=_PROBE_SECONDS,
        )
        answer: list[list[list[Any]]] = json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = str(error)
    except (IndexError, ValueError):
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    else:
        return answer
    raise NbpError(f"{python.venv.python} could not read the code: {cause}")


def _report(subject: _Subject, fault: probe.Fault) -> Finding | Diagnostic | None:
    python, version = subject.python, subject.python.venv.version
    piece = subject.pieces[fault.place] if isinstance(fault.place, int) else None
    if fault.is_import:
        if not python.has_packages or subject.late.may_provide(fault.text):
            return None
        what = f'it imports "{fault.text}", which {python.name} does not have'
        found = Finding((), "missing-import", what, python.remedy(fault.text), Severity.WARNING)
    elif piece and piece.cell and is_automagic(piece.cell["source"], piece.file.notebook or {}):
        return None
    else:
        hint = "Correct it."
        if piece and piece.cell:
            hint = "Correct it, or put %skip on the first line of a cell that is not meant to run."
        found = Finding((), "syntax-error", fault.text.rstrip("."), hint)
        if python.is_stand_in:
            hint += f" It was read as Python {version}, since the task's own is not at hand."
            found = replace(found, hint=hint, severity=Severity.WARNING)
        elif version != "{}.{}".format(*sys.version_info):
            found = replace(found, message=f"{found.message} (on Python {version})")
    located = _located(found, subject.source.root, piece, fault)
    if subject.task.spec.code and subject.task.spec.code.git:
        # The file is not in this repository, so the task stands for it.
        return replace(found, path=subject.path, message=located.message)
    return located


def _located(found: Finding, root: Path, piece: _Piece | None, fault: probe.Fault) -> Diagnostic:
    path = piece.file.path if piece else Path(str(fault.place))
    label, text = Includer(root).label(path), read_text(path, errors="replace")
    source = piece.cell["source"] if piece and piece.cell else text
    line = line_in_source(source, piece.python if piece else text, fault.line)
    place, in_file, column = f"Line {line} of {label}", line, fault.column
    if piece and piece.cell and piece.file.notebook:
        place = f"Cell {cell_number(piece.cell)}, line {line} of {label}"
        in_file = line_in_file(text, piece.file.notebook, piece.cell, line) or 1
        column = 1 if path.suffix == ".ipynb" else column
    excerpt = source.split("\n")[line - 1].rstrip()[:_EXCERPT_LENGTH]
    message = f"{place}: {found.message}."
    return Diagnostic(
        label, in_file, column, found.code, message, found.hint, excerpt, found.severity
    )
