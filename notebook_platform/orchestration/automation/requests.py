"""Builds the run requests that schedules and triggers give to Dagster."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import dagster as dg

from notebook_platform.base.errors import NbpError
from notebook_platform.orchestration.context.run_config import run_config
from notebook_platform.orchestration.state import tags
from notebook_platform.registry.loader import load_workflow
from notebook_platform.registry.models.schedules import Automation
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.project import Project
from notebook_platform.sources.published_workflows import PinnedVersion, workflow_at


def dagster_name(workflow_name: str, name: str) -> str:
    """Returns a schedule's or a sensor's name in Dagster, which is unique in the project."""
    return f"{safe_name(workflow_name)}__{safe_name(name)}"


def latest_or_loaded(project: Project, loaded: Workflow) -> Workflow:
    """Returns the workflow as its file is now or, if that has a mistake, as it was loaded.

    The run is then still made, and fails and alerts. A night without a run would go unnoticed.
    """
    try:
        return load_workflow(Project(project.root), loaded.name)
    except NbpError:
        return loaded


def preview_of(requests: Mapping[str, dg.RunRequest]) -> str:
    """Returns what a preview shows in place of its requests, which are given by their causes.

    The web UI would launch a request without its run key and its hidden tags, beside the run that
    the scheduler starts.
    """
    lines = ["The scheduler would start these runs. A preview starts none, and changes nothing."]
    for cause, request in requests.items():
        window = f", the window {request.partition_key}" if request.partition_key else ""
        (settings,) = request.run_config["resources"].values()
        config = f", with {json.dumps(settings['config'], default=str)}"
        lines.append(f"- One for {cause}{window}{config if settings['config'] else ''}.")
    return "\n".join(lines)


def run_request(
    project: Project,
    workflow: Workflow,
    automation: Automation,
    kind: str,
    key: str,
    due: datetime,
    window: str | None,
    details: Mapping[str, Any] | None = None,
) -> dg.RunRequest:
    typed = _as_both_declare(project, workflow, automation)
    facts = {
        tags.TRIGGER_TYPE: kind,
        tags.TRIGGER_TIME: due.astimezone(automation.zone).isoformat(),
        tags.TRIGGER_ZONE: automation.timezone,
        **tags.spread(tags.TRIGGER_DETAILS, details),
        **tags.spread(tags.FORMULAS, automation.formulas),
        tags.VERSION: automation.version,
    }
    return dg.RunRequest(
        run_key=key,
        run_config=run_config(typed, automation.values, automation.environment),
        tags={name: str(value) for name, value in facts.items() if value},
        partition_key=window,
    )


def _as_both_declare(project: Project, live: Workflow, automation: Automation) -> Workflow:
    """Returns the workflow with only the parameters that have the same type in its pinned version.

    Dagster checks a request against the live job. The other values go as text, which the run
    converts by its version's types.
    """
    if not (automation.version and automation.values):
        return live
    try:
        pinned = workflow_at(project, live.name, PinnedVersion(automation.version)).parameters
    except NbpError:
        return live
    shared = {
        name: one
        for name, one in live.parameters.items()
        if name in pinned and pinned[name].type is one.type
    }
    return live.model_copy(update={"parameters": shared})
