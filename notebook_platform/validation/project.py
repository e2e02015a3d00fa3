"""All that `nbp validate` checks: what loading does, and what only a task's run would meet."""

from contextlib import suppress

from notebook_platform.registry.findings import Diagnostic, Finding, RegistryError
from notebook_platform.registry.loader import Registry, WorkflowFile, load_registry
from notebook_platform.registry.models.workflow import UNREADABLE
from notebook_platform.registry.project import Project
from notebook_platform.validation import compute as compute_checks
from notebook_platform.validation import notebooks as notebook_checks
from notebook_platform.validation import outputs as output_checks
from notebook_platform.validation import schedules
from notebook_platform.validation import sources as source_checks

_CHECKS = (
    notebook_checks.check,
    schedules.check,
    source_checks.check,
    output_checks.check,
    compute_checks.check,
)


def validate(project: Project) -> list[Diagnostic]:
    return diagnostics_of(project, load_registry(project))


def diagnostics_of(project: Project, registry: Registry) -> list[Diagnostic]:
    found = list(project.platform_file.diagnostics)
    for file in registry.files:
        found.extend(check_deeply(project, file).diagnostics)
    return list(dict.fromkeys(found))


def check_deeply(project: Project, file: WorkflowFile) -> WorkflowFile:
    """Adds the mistakes that fail a task or a launch, but leave the workflow loadable."""
    if file.partial is None:
        return file
    findings: list[Finding] = []
    for check in _CHECKS:
        with suppress(RegistryError):
            findings.extend(check(file.partial, project))
    return file.with_findings(found for found in findings if UNREADABLE not in found.message)
