"""Makes a restored history the new project's own, with no run left that waits for a worker."""

from pathlib import Path

import dagster as dg

from notebook_platform.backup.manifest import Manifest
from notebook_platform.orchestration.runs import abandoned_runs
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.identity import note_identity
from notebook_platform.orchestration.state.instance import LOCATION_NAME
from notebook_platform.orchestration.state.locations import hand_over
from notebook_platform.registry.project import Project

_Kind, _Status = dg.DagsterEventType, dg.DagsterRunStatus
_UNFINISHED = [
    _Status.QUEUED,
    _Status.NOT_STARTED,
    _Status.STARTING,
    _Status.STARTED,
    _Status.CANCELING,
]


def take_over(project: Project, instance: dg.DagsterInstance, manifest: Manifest) -> list[str]:
    """Returns the runs that were under way or queued. Each has now ended, or is still queued."""
    note_identity(project, instance)
    hand_over(instance, manifest.root, project)
    # A new daemon would take them for a rival's.
    instance.wipe_daemon_heartbeats()
    _forget_other_projects(instance, manifest)
    runs = instance.get_runs(dg.RunsFilter(statuses=_UNFINISHED), ascending=True)
    message = f"The project was restored from its backup of {manifest.taken:%F %T} UTC."
    for run in runs:
        instance.report_engine_event(message, run)
        if str(project.root) != manifest.root and _would_load_original(run):
            reason = "The run would load its definitions from where the original has them."
            instance.report_run_failed(run, reason)
        elif not _awaits_scheduler(run):
            # The original may still run it. Resuming it would share its id, and so its pods, and
            # the observers would end its pods and its runs on an MLflow server.
            abandoned_runs.settle(project, instance, run, may_resume=False, is_observed=False)
    if not Path(instance.root_directory).is_relative_to(project.state):
        # In an instance outside the project, a run's folder is what shows that it is ours.
        for run_id in instance.get_run_ids():
            project.run_folder(run_id).mkdir(parents=True, exist_ok=True)
    return [run.run_id for run in runs]


def _would_load_original(run: dg.DagsterRun) -> bool:
    """Returns whether a run that has not begun is of a team's own `Definitions`.

    It names their file, which names the project. Our own module takes the launcher's project.
    """
    if run.status in (_Status.STARTED, _Status.CANCELING) or run.job_code_origin is None:
        return False
    code = run.job_code_origin.repository_origin.code_pointer
    return getattr(code, "module", None) != LOCATION_NAME


def _awaits_scheduler(run: dg.DagsterRun) -> bool:
    """Returns whether a tick has made the run, so that the scheduler will queue it."""
    return run.status is _Status.NOT_STARTED and tags.is_from_tick(run.parent_run_id, run.tags)


def _forget_other_projects(instance: dg.DagsterInstance, manifest: Manifest) -> None:
    """Deletes their runs and switches. The queue would start such a run in its own folder."""
    ends = (_Kind.RUN_SUCCESS, _Kind.RUN_FAILURE, _Kind.RUN_CANCELED)
    last = {one.run_id for end in ends for one in instance.fetch_run_status_changes(end, 1).records}
    for run_id in manifest.other_runs:
        if run_id in last:
            # SQLite would give its events' numbers out again, behind the cursors that hold them.
            instance.run_storage.delete_run(run_id)
        else:
            instance.delete_run(run_id)
    for state in instance.all_instigator_state():
        if state.selector.location_name in manifest.other_locations:
            instance.delete_instigator_state(state.instigator_origin_id, state.selector_id)
