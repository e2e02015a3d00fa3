"""Finds the role rules that would give someone nothing, or less than was meant."""

from collections.abc import Iterator

from notebook_platform.base.errors import suggest
from notebook_platform.outputs.environments import environment_names
from notebook_platform.registry.findings import Diagnostic, Finding, Severity
from notebook_platform.registry.loader import workflow_names
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.project import Project


def check_access(project: Project) -> Iterator[Diagnostic]:
    file = project.platform_file
    if file.document and not file.errors and project.platform.access.roles:
        yield from map(file.document.locate, _findings(project))


def _findings(project: Project) -> Iterator[Finding]:
    access, names = project.platform.access, workflow_names(project)
    if access.oidc is None:
        message = "These rules are for people, who cannot sign in without a provider."
        hint = "Add access.oidc, or give out tokens with `nbp tokens create`."
        yield Finding(
            ("access", "roles"), "no-provider", message, hint, Severity.WARNING, at_key=True
        )
    known = {
        "environment": environment_names(project.platform),
        "workflow": [*names, *map(safe_name, names)],
    }
    for index, rule in enumerate(access.roles):
        for kind, given in (("environment", rule.environments), ("workflow", rule.workflows)):
            for at, name in enumerate(given):
                if name not in known[kind]:
                    path, hint = (
                        ("access", "roles", index, f"{kind}s", at),
                        suggest(name, known[kind]),
                    )
                    message = f'There is no {kind} "{name}".'
                    yield Finding(path, f"unknown-{kind}", message, hint, Severity.WARNING)
