"""Finds and loads a project's workflows. A mistake in one file never hides another."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from notebook_platform.base.errors import NotFound, suggest
from notebook_platform.base.text import UnreadableText, read_text
from notebook_platform.registry import published
from notebook_platform.registry.checks import (
    alerts,
    collisions,
    compute,
    control,
    graph,
    ingest,
    options,
    output_checks,
    outputs,
    references,
    schedules,
    sources,
)
from notebook_platform.registry.document import MAX_BYTES
from notebook_platform.registry.findings import Diagnostic, Finding, RegistryError
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.parser import Parsed, parse_workflow
from notebook_platform.registry.project import Project

WorkflowFile = Parsed[Workflow]
Check = Callable[[Workflow, Project], Iterable[Finding]]

_CHECKS = (
    graph.check,
    collisions.check,
    options.check,
    references.check,
    control.check,
    schedules.check,
    sources.check,
    alerts.check,
    outputs.check,
    output_checks.check,
    compute.check,
    ingest.check,
)
_FILE_NAME = re.compile(r"[^.].*\.ya?ml", re.IGNORECASE)
_TASKS_LINE = re.compile(r"^tasks:", re.MULTILINE)
# Captures a one-word name, and nothing where the line needs a YAML parser.
_NAME_LINE = re.compile(r"""^(?:name: +([\w-]+) *$(?!\n[ \t])|["']?name\b|<<)""", re.MULTILINE)
_BUNDLE_KEYS = {"bundle", "resources", "targets", "variables"}
_PROJECT_CHECKS = (
    control.check_across_workflows,
    schedules.check_across_workflows,
    outputs.check_across_workflows,
)


@dataclass(frozen=True)
class Registry:
    files: tuple[WorkflowFile, ...]

    @property
    def workflows(self) -> dict[str, Workflow]:
        """The workflows that have no error, by name."""
        healthy = [file.require() for file in self.files if not file.errors]
        return {workflow.name: workflow for workflow in healthy}


def name_of(file: WorkflowFile) -> str:
    """Returns the name in a workflow file, even a broken one, or else the file's stem."""
    data = file.document.data if file.document else None
    name = data.get("name") if isinstance(data, dict) else None
    return str(name) if isinstance(name, str) and name.strip() else file.file.stem


def load_file(project: Project, file: Path) -> WorkflowFile:
    """Parses one file, and checks all that needs no other workflow and no notebook."""
    label = str(Path("workflows") / file.relative_to(project.workflows_folder))
    parsed = parse_workflow(file, label)
    if parsed.partial is None:
        return parsed
    is_published = project.pinned_workflows is not None and published.is_published(file)
    workflow = published.without_automation(parsed.partial) if is_published else parsed.partial
    parsed = parsed.with_findings(run_checks(_CHECKS, workflow, project))
    if is_published:
        parsed = replace(parsed, partial=published.with_live_settings(workflow, file))
    return replace(parsed, diagnostics=(*project.platform_file.errors, *parsed.diagnostics))


def own_errors(project: Project, file: WorkflowFile) -> list[Diagnostic]:
    """Returns a file's errors without those of platform.yaml, which every file carries."""
    return [error for error in file.errors if error not in project.platform_file.errors]


def run_checks(checks: Iterable[Check], workflow: Workflow, project: Project) -> Iterator[Finding]:
    """Yields what each check finds in a workflow."""
    for check in checks:
        # A check that needs a broken platform.yaml stops early, and `load_file` reports that file.
        with suppress(RegistryError):
            yield from check(workflow, project)


def load_registry(project: Project) -> Registry:
    files = _refuse_duplicates(_load(project, workflow_files(project)))
    # A file with errors still defines its name, so that its dependants get no error of their own.
    readable = {name_of(file): file.partial for file in files if file.partial}
    findings = defaultdict(list)
    for check in _PROJECT_CHECKS:
        with suppress(RegistryError):
            for name, finding in check(readable, project):
                findings[name].append(finding)
    return Registry(tuple(file.with_findings(findings[name_of(file)]) for file in files))


def workflow_file(project: Project, name: str, *, quickly: bool = False) -> WorkflowFile:
    """Returns the file of a workflow, given its name or its job's name. It may have errors.

    Only files that hold the name are parsed, and then, unless `quickly`, the rest.
    """
    for is_thorough in (False,) if quickly else (False, True):
        files = workflow_files(project) if is_thorough else _files_mentioning(project, name)
        loaded = _load(project, files)
        matches = [file for file in loaded if name in (name_of(file), safe_name(name_of(file)))]
        if matches:
            return _refuse_duplicates(matches)[0]
    # A file that is no YAML tells no name, but may well be the one that is meant.
    declares = re.compile(rf"""^name:\s*["']?{re.escape(name)}["']?\s*(#|$)""", re.MULTILINE)
    for file in loaded:
        if file.document is None and declares.search(_text_of(file.file)):
            return file
    hint = suggest(name, map(name_of, loaded))
    raise NotFound(f'There is no workflow "{name}" in {project.workflows_folder}. {hint}')


def load_workflow(project: Project, name: str) -> Workflow:
    return workflow_file(project, name).require()


def workflow_names(project: Project) -> list[str]:
    """Returns every workflow's name. A file in the usual layout is not parsed for it."""
    names: list[str] = []
    for file in workflow_files(project):
        text = _text_of(file)
        name_lines = _NAME_LINE.findall(text)
        if not _TASKS_LINE.search(text) or "" in name_lines or len(name_lines) > 1:
            names += map(name_of, _load(project, [file]))
        else:
            names.append(name_lines[0] if name_lines else file.stem)
    return names


def workflows_mentioning(project: Project, word: str) -> list[Workflow]:
    """Returns the valid workflows whose file holds a word, in any case. No other file is parsed."""
    files = _load(project, _files_mentioning(project, word))
    return [file.require() for file in files if not file.errors]


def _load(project: Project, files: Iterable[Path]) -> list[WorkflowFile]:
    loaded = (load_file(project, file) for file in files)
    return [file for file in loaded if not _is_from_a_bundle(file)]


def _is_from_a_bundle(file: WorkflowFile) -> bool:
    """Returns whether a file is a Databricks bundle's. Many bundles use workflows/ too."""
    data = file.document.data if file.document else None
    return isinstance(data, dict) and "tasks" not in data and bool(_BUNDLE_KEYS & data.keys())


def workflow_files(project: Project) -> list[Path]:
    files = []
    for folder, subfolders, names in os.walk(project.workflows_folder):
        # Hidden files and folders are editors' locks and backups, such as .ipynb_checkpoints.
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        parent = Path(folder)
        files += [parent / name for name in sorted(names) if _FILE_NAME.fullmatch(name)]
    return files


def _files_mentioning(project: Project, word: str) -> Iterator[Path]:
    pattern = re.compile(rf"(?<!\w){re.escape(word)}(?!\w)", re.IGNORECASE)
    for file in workflow_files(project):
        text = _text_of(file)
        if file.stem == word or (word.lower() in text.lower() and pattern.search(text)):
            yield file


def _text_of(file: Path) -> str:
    """Returns a file's text to search in, or nothing if it is unreadable, which loading reports."""
    with suppress(UnreadableText):
        return read_text(file, MAX_BYTES, "replace")
    return ""


def _refuse_duplicates(files: list[WorkflowFile]) -> list[WorkflowFile]:
    by_name = defaultdict(list)
    for file in files:
        by_name[safe_name(name_of(file))].append(file)

    def clashes(file: WorkflowFile) -> Iterator[Finding]:
        for other in by_name[safe_name(name_of(file))]:
            if name_of(other) != name_of(file):
                yield collisions.clash(("name",), name_of(file), name_of(other))
            elif other is not file:
                place = other.document.label if other.document else other.file.name
                message = f'The workflow "{name_of(file)}" is also defined in {place}.'
                hint = "Give one of them another name:."
                yield Finding(("name",), "duplicate-workflow", message, hint)

    return [file.with_findings(clashes(file)) for file in files]
