"""Finds and ends the pods that no run worker watches any more."""

from datetime import UTC, datetime

from notebook_platform.compute import diagnosis
from notebook_platform.compute.cluster import Cluster
from notebook_platform.compute.diagnosis import Object
from notebook_platform.compute.pods import JOB_LABEL, ROLE_LABEL


def active_jobs(cluster: Cluster, labels: str) -> set[str]:
    """Returns the names of the tasks' Jobs of which a pod or an executor runs, or may yet start."""
    labels, now = f"{labels},{JOB_LABEL}", datetime.now(UTC)
    # Jobs come first, so that the pod of one that is deleted just now cannot be missed.
    jobs, pods = cluster.jobs(labels), cluster.pods(labels)
    # A job's own status lags behind its pod's, so it counts only while it has no pod.
    with_pod = {_job_of(pod) for pod in pods if ROLE_LABEL not in pod["metadata"]["labels"]}
    waiting = {_job_of(job) for job in jobs if not diagnosis.is_finished(job)} - with_pod
    return waiting | {_job_of(pod) for pod in pods if diagnosis.is_active(pod, now)}


def end_jobs(cluster: Cluster, labels: str) -> None:
    """Deletes the Jobs that still run or wait. The others stay, for their logs."""
    for name in active_jobs(cluster, labels):
        cluster.delete_jobs(f"{JOB_LABEL}={name}")
        # The garbage collector would miss a pod whose Job was deleted without it.
        cluster.delete_pods(f"{JOB_LABEL}={name}")


def _job_of(found: Object) -> str:
    return str(found["metadata"]["labels"][JOB_LABEL])
