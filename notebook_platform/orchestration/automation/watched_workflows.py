"""Keeps the workflows that have alerts at hand, since the scheduler looks every few seconds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from notebook_platform.orchestration.automation.registry_changes import stamps_of
from notebook_platform.registry import last_valid
from notebook_platform.registry.findings import Diagnostic
from notebook_platform.registry.loader import load_registry, own_errors
from notebook_platform.registry.models.alerts import MAIL_SERVER, Alert, is_email_address
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project


@dataclass(frozen=True)
class Watched:
    """A workflow as it is or, with mistakes, as it last was valid."""

    label: str
    workflow: Workflow
    alerts: Sequence[Alert]
    """Its own alerts that are on, without its tasks'."""
    errors: Sequence[Diagnostic]


def watched_workflows(project: Project) -> list[Watched]:
    """Returns the workflows with alerts of their own or of a task. An edit has them read again."""
    return _read(project.root, repr(stamps_of(project)))


def all_alerts(workflow: Workflow) -> list[Alert]:
    """Returns the alerts of a workflow and of its tasks that are on."""
    holders = (workflow.alerts, *(task.alerts for task in workflow.tasks))
    return [alert for alerts in holders for alert in alerts if not alert.disabled]


@lru_cache(maxsize=1)
def _read(root: Path, stamps: str) -> list[Watched]:
    project, watched = Project(root), []
    for file in load_registry(project).files if last_valid.may_have_alerts(project) else ():
        last_valid.remember(project, file)
        if (workflow := last_valid.standing_form(project, file)) and all_alerts(workflow):
            label = str(file.file.relative_to(root))
            alerts = [alert for alert in workflow.alerts if not alert.disabled]
            watched.append(Watched(label, workflow, alerts, own_errors(project, file)))
    needed = {name for one in watched for alert in all_alerts(one.workflow) for name in alert.to}
    needed |= {MAIL_SERVER for name in needed if is_email_address(name)}
    last_valid.remember_alert_settings(project, needed)
    return watched
