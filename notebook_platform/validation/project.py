"""Runs every check of `nbp validate`: the loader's, and those that read the tasks' code."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from notebook_platform.registry.findings import Diagnostic, Finding
from notebook_platform.registry.loader import (
    Check,
    Registry,
    WorkflowFile,
    load_registry,
    run_checks,
)
from notebook_platform.registry.models.workflow import UNREADABLE
from notebook_platform.registry.project import Project
from notebook_platform.validation import (
    compute,
    notebooks,
    output_checks,
    outputs,
    schedules,
    sources,
    table_triggers,
)
from notebook_platform.validation.access import check_access
from notebook_platform.validation.environments import check_environments
from notebook_platform.validation.git_code import fetched
from notebook_platform.validation.python_code import check_python
from notebook_platform.validation.task_code import CodeReader

_CHECKS = (
    schedules.check,
    table_triggers.check,
    sources.check,
    output_checks.check,
    compute.check,
)


def validate(
    project: Project, registry: Registry | None = None, *, fetch: bool = False
) -> list[Diagnostic]:
    found = list(project.platform_file.diagnostics)
    files = (registry or load_registry(project)).files
    for file in _checked(project, files, fetch):
        found.extend(file.diagnostics)
    found.extend(check_environments(project, files, CodeReader(project)))
    found.extend(check_access(project))
    return list(dict.fromkeys(found))


def check_deeply(project: Project, file: WorkflowFile) -> WorkflowFile:
    """Adds the mistakes that fail a task or a launch, but leave the workflow loadable."""
    return _checked(project, [file], fetch=False)[0]


def _checked(project: Project, files: Sequence[WorkflowFile], fetch: bool) -> list[WorkflowFile]:
    workflows = {at: file.partial for at, file in enumerate(files) if file.partial}
    checked = list(files)
    with fetched(project, workflows.values()) if fetch else nullcontext() as git_code:
        reader = CodeReader(project, git_code)
        of_code = partial(notebooks.check, reader=reader), partial(outputs.check, reader=reader)
        checks: tuple[Check, ...] = (*of_code, *_CHECKS)
        in_python = check_python(workflows, project, reader, build=fetch)
        for at, workflow in workflows.items():
            found = [*run_checks(checks, workflow, project), *in_python[at]]
            in_file = (one for one in found if isinstance(one, Finding))
            file = files[at].with_findings(one for one in in_file if UNREADABLE not in one.message)
            in_code = (one for one in found if isinstance(one, Diagnostic))
            checked[at] = replace(file, diagnostics=(*file.diagnostics, *in_code))
    return checked
