"""Warns of a pinned version that does not exist, and of a path that `run_as` may not run."""

from collections.abc import Iterable, Iterator

from notebook_platform.base.errors import TaskError
from notebook_platform.registry.checks.schedules import automations
from notebook_platform.registry.findings import Finding, Severity
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project
from notebook_platform.sources.permissions import RunAs
from notebook_platform.sources.run_code import find_file
from notebook_platform.sources.snapshots import find_snapshot
from notebook_platform.sources.source import Source, enclosing_checkout
from notebook_platform.validation import versions

_LONGEST_NUMBER = 3
"""More digits than this are likelier a Git tag, such as a date, than a snapshot's number."""


def check(workflow: Workflow, project: Project) -> Iterable[Finding]:
    yield from _check_versions(workflow, project)
    yield from versions.check(workflow, project)
    if workflow.run_as and (account := project.platform.accounts.get(workflow.run_as)):
        yield from _check_paths(workflow, project, RunAs(workflow.run_as, account))


def _check_versions(workflow: Workflow, project: Project) -> Iterator[Finding]:
    for path, automation in automations(workflow):
        version = automation.version
        if version is None or find_snapshot(project, workflow.name, version):
            continue
        codes = (task.spec.code for task in workflow.tasks if task.spec.code)
        own = [project.resolve(code.path) for code in codes if code.git is None]
        if version.isdecimal() and len(version) <= _LONGEST_NUMBER:
            message = f'Version {version} of "{workflow.name}" has not been published here.'
        elif not all(map(enclosing_checkout, own)):
            message = f'"{version}" would be a Git tag or commit, but the project is not in Git.'
        else:
            continue
        hint = f"Run `nbp publish {workflow.name}`, and pin the number that it prints."
        yield Finding((*path, "version"), "unknown-version", message, hint, Severity.WARNING)


def _check_paths(workflow: Workflow, project: Project, run_as: RunAs) -> Iterator[Finding]:
    for index, task in enumerate(workflow.tasks):
        code = task.spec.code
        if code is None or code.git or task.is_unreadable or task.disabled:
            continue
        path = project.resolve(code.path)
        source = Source(project.root, find_file(path, task.spec.code_format) or path)
        try:
            run_as.check_path(project, source, None)
        except TaskError as error:
            message, _, hint = error.message.rpartition(". ")
            place = ("tasks", index, task.spec.key)
            yield Finding(place, "not-allowed", f"{message}.", hint, Severity.WARNING)
