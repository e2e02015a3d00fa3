"""Checks the environments' own parameters and secrets against the workflows."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache

from notebook_platform.base.errors import suggest
from notebook_platform.notebooks.formats.cells import code_text
from notebook_platform.notebooks.parameters.injection import Binding
from notebook_platform.registry.checks.formulas import check_formulas
from notebook_platform.registry.checks.references import check_text
from notebook_platform.registry.checks.schedules import automations
from notebook_platform.registry.environment_parameters import (
    is_computed,
    offered_arguments,
    with_value,
)
from notebook_platform.registry.environment_secrets import only_elsewhere, secret_sources
from notebook_platform.registry.findings import Diagnostic, Finding, Severity
from notebook_platform.registry.models.parameters import formula_in
from notebook_platform.registry.models.platform import Platform
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.parser import Parsed
from notebook_platform.registry.project import Project
from notebook_platform.registry.references import find_references
from notebook_platform.validation.previews import names_read
from notebook_platform.validation.task_code import CodeReader

_SECRET_READ = re.compile(
    r"""(?m)^[^#\n]*\bsecrets\.get(?:Bytes)?\(\s*(?:scope\s*=\s*)?["']([^"'\n]+)["']\s*,"""
    r"""\s*(?:key\s*=\s*)?["']([^"'\n]+)["']\s*[,)]"""
)


def check_environments(
    project: Project, files: Iterable[Parsed[Workflow]], reader: CodeReader
) -> Iterator[Diagnostic]:
    """Yields the mistakes that only platform.yaml and the workflows together show."""
    settings = project.platform_file
    if settings.errors or not settings.document or not project.platform.environments:
        return
    readable = [(file, file.partial) for file in files if file.partial]
    workflows = {workflow.name: workflow for _, workflow in readable}
    found = [*_shared_sources(project.platform), *_parameters(project.platform, workflows, reader)]
    yield from map(settings.document.locate, found)
    if any(one.secrets for one in project.platform.environments.values()):
        for file, workflow in readable:
            assert file.document is not None
            missing = _missing_secrets(project.platform, workflow, workflows, reader)
            yield from map(file.document.locate, missing)


def _parameters(
    platform: Platform, workflows: Mapping[str, Workflow], reader: CodeReader
) -> Iterator[Finding]:
    declared = {name for workflow in workflows.values() for name in workflow.parameters}

    @cache
    def in_code() -> set[str]:
        tasks = (task for workflow in workflows.values() for task in workflow.tasks)
        return {name for task in tasks for name in names_read(reader, task)}

    for environment, settings in platform.environments.items():
        found = [
            finding
            for workflow in workflows.values()
            for finding in _misfits(workflow, settings.parameters, reader)
        ]
        for name, value in settings.parameters.items():
            if name not in declared and (is_computed(value) or name not in in_code()):
                message = f'No workflow declares the parameter "{name}", so it has no effect.'
                hint = suggest(name, declared | in_code() - {name})
                path = ("parameters", name)
                found.append(
                    Finding(path, "unknown-parameter", message, hint, Severity.WARNING, at_key=True)
                )
        yield from (one.under("environments", environment) for one in found)


def _misfits(
    workflow: Workflow, values: Mapping[str, object], reader: CodeReader
) -> Iterator[Finding]:
    changed = {}
    for name in filter(workflow.parameters.__contains__, values):
        path = ("parameters", name)
        try:
            changed[name] = with_value(workflow.parameters[name], values[name])
        except ValueError as error:
            message = f'"{workflow.name}" cannot take this value for "{name}": {error}.'
            yield Finding(path, "wrong-type", message, "Change the value, or the parameter's type.")
            continue
        if changed[name].has_references:
            yield from check_text(workflow, None, path, changed[name].default)
    for found in check_formulas(workflow.parameters | changed) if changed else ():
        name = str(found.path[1])
        place = found.path if formula_in(values.get(name)) else ("parameters",)
        yield replace(found, path=place, message=f'"{name}" of "{workflow.name}": {found.message}')
    offered = offered_arguments(workflow, values)
    for task in workflow.tasks if offered else ():
        code = reader.code_of(task)
        reaching = {name: one for name, one in offered.items() if name not in task.parameters}
        for label, notebook in code.notebooks.items() if code and not task.disabled else ():
            yield from Binding(notebook, reaching, {}, label).findings()


def _shared_sources(platform: Platform) -> Iterator[Finding]:
    """Finds an environment's secret whose variable or file other runs can read all the same."""
    readers = {"every environment": [platform.secrets, platform.spark.conf]} | {
        f'"{name}"': [one.secrets, one.storage_options]
        for name, one in platform.environments.items()
    }
    for name, environment in platform.environments.items():
        for scope, keys in environment.secrets.items():
            for key, source in keys.items():
                for reader, settings in readers.items():
                    is_other = reader != f'"{name}"' and source.value is None
                    if is_other and source in secret_sources(settings):
                        yield Finding(
                            ("environments", name, "secrets", scope, key),
                            "shared-secret",
                            f'"{scope}/{key}" is not only for "{name}": the settings of {reader} '
                            f"name {source.env or source.file} too.",
                            "Give each its own, or keep it only in the top-level secrets.",
                            Severity.WARNING,
                        )


def _missing_secrets(
    platform: Platform, workflow: Workflow, workflows: Mapping[str, Workflow], reader: CodeReader
) -> Iterator[Finding]:
    for path, automation in automations(workflow):
        for task, scope, key in _secrets_read(workflow, workflows, reader):
            environment = automation.environment or next(iter(platform.environments))
            if cause := only_elsewhere(platform, environment, scope, key):
                message = f'"{automation.name}" would fail in the task "{task}". {cause}'
                hint = f'Give "{environment}" a secret of that name in platform.yaml.'
                place = (*path, "environment")
                yield Finding(place, "unknown-secret", message, hint, Severity.WARNING)


def _secrets_read(
    workflow: Workflow, workflows: Mapping[str, Workflow], reader: CodeReader
) -> Iterator[tuple[str, str, str]]:
    """Yields the task, scope and key of each secret that a run reads, with those that it calls."""
    family = [workflow.name]
    for name in family:
        family += sorted(workflows[name].called_workflows & workflows.keys() - set(family))
        for task in (task for task in workflows[name].tasks if not task.disabled):
            label = task.name if name == workflow.name else f"{name}/{task.name}"
            paths = (found.path for _, text in task.texts() for found in find_references(text))
            yield from ((label, path[1], path[2]) for path in paths if path[0] == "secrets")
            for file in code.files if (code := reader.code_of(task)) else ():
                text = code_text(file.notebook) if file.notebook else file.script
                yield from ((label, scope, key) for scope, key in _SECRET_READ.findall(text))
