"""Makes sure that a run of a version has that version's workflow file, or says why not."""

import dagster as dg

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.dagster_compat.job_swap import is_partial
from notebook_platform.orchestration.context import run_version
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.state import tags
from notebook_platform.registry import last_valid
from notebook_platform.registry.loader import workflow_file
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.published import LIVE_KEYS, without_automation
from notebook_platform.sources.published_workflows import PinnedVersion, obstacle


def why_not_published(
    project: Project,
    instance: dg.DagsterInstance,
    run: dg.DagsterRun,
    name: str,
    version: PinnedVersion,
) -> str | None:
    """Returns why a run that was launched from the live job cannot have its version's tasks."""
    published = version.file_of(project, name)
    workflow = published.load(project).partial if published else None
    live = last_valid.standing_form(project, workflow_file(project, name))
    if workflow is None or live is None:
        return None
    from_failure = (run.tags.get(tag) for tag in (tags.FROM_FAILURE, tags.FROM_ASSET_FAILURE))
    partial = "true" in from_failure or is_partial(instance, run)
    return obstacle(live, workflow, is_partial=partial)


def check(run: RunContext, version: PinnedVersion) -> dict[str, str]:
    """Refuses a mix of today's tasks and a version's code. Returns the commit of the file."""
    project, name = run.project, run.workflow.name
    published = version.file_of(project, name)
    if run_version.runs_as_published(project, run.run_id, name):
        _log(run, f"This run has the tasks, parameters and code of version {version.name}.")
    elif published is None:
        _log(
            run,
            f'Version {version.name} holds no workflow file of "{name}", so this run has its code '
            "with today's tasks and parameters. `nbp publish` makes a version that pins both.",
        )
    elif _pinned_part(published.load(project).require()) != _pinned_part(run.workflow):
        stored = run.instance.get_run_by_id(run.run_id)
        why = stored and why_not_published(project, run.instance, stored, name, version)
        why = why or "differs from the workflow's file, which this launch uses. Launch its own job."
        raise TaskError(ErrorCode.INVALID_WORKFLOW, f'Version {version.name} of "{name}" {why}')
    return dict(published.commits) if published else {}


def _pinned_part(workflow: Workflow) -> str:
    # As text, NaN equals itself.
    plain = without_automation(workflow)
    return repr([one for one in plain if one[0] in Workflow.model_fields.keys() - LIVE_KEYS])


def _log(run: RunContext, message: str) -> None:
    run.instance.report_engine_event(message, run_id=run.run_id, job_name=run.workflow.name)
