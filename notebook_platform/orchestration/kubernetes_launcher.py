"""The run launcher that a Kubernetes deployment names in its dagster.yaml."""

from contextlib import suppress
from typing import Any

import dagster as dg
from dagster_k8s import K8sRunLauncher

from notebook_platform.base.locks import try_lock
from notebook_platform.compute.cluster import Cluster
from notebook_platform.dagster_compat import kubernetes_steps
from notebook_platform.dagster_compat.kubernetes_steps import CheckRunHealthResult, WorkerStatus
from notebook_platform.registry.project import Project, find_project

_LAUNCH_SECONDS = 240


class NotebookK8sRunLauncher(K8sRunLauncher):
    """A launcher that outlasts passing API errors, and also judges runs that have no Job.

    Those are `nbp run`, `nbp repair` and child workflows. Dagster's run monitoring fails a run for
    which its own launcher finds no Job, or gets no answer.
    """

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        kubernetes_steps.replace_job_creation(
            self, lambda api, where, job: Cluster(api, where, _LAUNCH_SECONDS).create_job(job)
        )

    def check_run_worker_health(self, run: dg.DagsterRun) -> CheckRunHealthResult:
        if self._instance.get_run_stats(run.run_id).launch_time:
            health: CheckRunHealthResult = super().check_run_worker_health(run)
            if not kubernetes_steps.could_not_ask(health):
                return health
        if _worker_has_died(find_project(), run.run_id):
            return CheckRunHealthResult(WorkerStatus.NOT_FOUND, "The process that ran it is gone.")
        return CheckRunHealthResult(WorkerStatus.RUNNING)


def _worker_has_died(project: Project, run_id: str) -> bool:
    """Returns whether the run's lock file is left unlocked, which a living worker never does."""
    for path in (project.state / "workers").glob(f"{run_id}@*"):
        with suppress(FileNotFoundError), path.open() as lock:
            if try_lock(lock, shared=True):
                return path.exists()
    return False
