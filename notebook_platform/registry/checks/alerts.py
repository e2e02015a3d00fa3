"""Finds alerts that could never be raised or delivered."""

from collections.abc import Iterable, Iterator

from notebook_platform.base.errors import suggest
from notebook_platform.registry.findings import Finding, KeyPath, Severity
from notebook_platform.registry.models.alerts import MAIL_SERVER, Alert, is_email_address
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project


def check(workflow: Workflow, project: Project) -> Iterable[Finding]:
    yield from _check_alerts(workflow, (), project)
    for index, task in enumerate(workflow.tasks):
        yield from _check_alerts(task, ("tasks", index), project)


def _check_alerts(owner: Workflow | Task, path: KeyPath, project: Project) -> Iterator[Finding]:
    for index, alert in enumerate(owner.alerts):
        if alert.disabled:
            continue
        place = (*path, "alerts", index)
        yield from _check_recipients(alert, place, project)
        if isinstance(owner, Task):
            yield from _check_workflow_keys(alert, place)
        is_retried = isinstance(owner, Task) and (owner.retry_on_timeout or owner.for_each)
        limit = alert.running_longer_than
        if limit and owner.timeout and limit > owner.timeout and not is_retried:
            yield Finding(
                (*place, "running_longer_than"),
                "unreachable-alert",
                "The timeout ends the work before this threshold is reached.",
                "Make the threshold shorter than the timeout.",
                Severity.WARNING,
            )


def _check_workflow_keys(alert: Alert, place: KeyPath) -> Iterator[Finding]:
    used = {event: "on" for event in ("missed", "invalid") if event in alert.on}
    for word, key in (
        *used.items(),
        *((key, key) for key in ("no_success_by", "no_success_for") if getattr(alert, key)),
    ):
        message = f"{word} is about a whole workflow, and this alert is a task's."
        hint = "Move it to the workflow's own alerts:."
        yield Finding((*place, key), "unreachable-alert", message, hint)


def _check_recipients(alert: Alert, place: KeyPath, project: Project) -> Iterator[Finding]:
    destinations = project.platform.destinations
    for index, recipient in enumerate(alert.to):
        if recipient in destinations:
            continue
        if not is_email_address(recipient):
            message = f'"{recipient}" is not a destination in platform.yaml, or an e-mail address.'
            hint = f"Add it there, as destinations: {{{recipient}: {{url: {{env: ALERT_URL}}}}}}."
            if destinations:
                hint += f" {suggest(recipient, destinations)}"
        elif MAIL_SERVER not in destinations:
            message = f"No mail server is set up to reach {recipient}."
            hint = (
                f"Add one to platform.yaml, as destinations: {{{MAIL_SERVER}: "
                '{url: "mailtos://user:password@smtp.example.com?from=nbp@example.com"}}.'
            )
        else:
            continue
        yield Finding((*place, "to", index), "unknown-destination", message, hint)
