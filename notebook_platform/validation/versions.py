"""Checks a schedule or a trigger against the workflow file of the version that it pins."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from notebook_platform.registry.checks.schedules import automations, check_values
from notebook_platform.registry.findings import Finding
from notebook_platform.registry.loader import WorkflowFile
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project
from notebook_platform.sources.published_workflows import PinnedVersion, obstacle


def check(workflow: Workflow, project: Project) -> Iterator[Finding]:
    @cache
    def file_at(version: str) -> WorkflowFile | None:
        published = PinnedVersion(version).file_of(project, workflow.name)
        return published.load(project) if published else None

    for path, automation in automations(workflow):
        if (version := automation.version) is None:
            continue
        if (file := file_at(version)) is None:
            yield from check_values(workflow, project, automation, path)
        elif file.errors:
            message = f"Version {version} can no longer run: {file.errors[0].message}"
            hint = "Undo that change to platform.yaml, or publish and pin a newer version."
            yield Finding((*path, "version"), "unusable-version", message, hint)
        elif why := obstacle(workflow, file.require(), is_partial=False):
            message, _, hint = f"Version {version} {why}".partition(". ")
            yield Finding((*path, "version"), "unusable-version", f"{message}.", hint)
        else:
            for found in check_values(file.require(), project, automation, path):
                yield replace(found, message=f"In version {version}: {found.message}")
