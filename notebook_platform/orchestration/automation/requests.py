"""What a schedule or a trigger asks Dagster to run."""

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


def dagster_name(workflow_name: str, name: str) -> str:
    """A schedule's or a sensor's name, which Dagster needs to be unique in the whole project."""
    return f"{safe_name(workflow_name)}__{safe_name(name)}"


def latest_or_loaded(project: Project, loaded: Workflow) -> Workflow:
    """The workflow as its file is now.

    If the file has a mistake, the run is still made. It then fails and alerts, where a night
    without a run would go unnoticed.
    """
    try:
        return load_workflow(Project(project.root), loaded.name)
    except NbpError:
        return loaded


def run_request(
    workflow: Workflow,
    automation: Automation,
    *,
    key: str,
    kind: str,
    due: datetime,
    window: str | None,
    details: Mapping[str, Any] | None = None,
) -> dg.RunRequest:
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
        run_config=run_config(workflow, automation.values, automation.environment),
        tags={name: str(value) for name, value in facts.items() if value},
        partition_key=window,
    )
