"""Reads from Kubernetes' objects why a pod has not started, or why it ended. Pure functions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from kubernetes.utils import parse_quantity

from notebook_platform.base.errors import ErrorCode
from notebook_platform.compute.pods import CONTAINER, task_container

Object = Mapping[str, Any]
_QUOTA = re.compile(r"requested: (\S+), used: \S+, limited: (\S+)")
SECONDS_PAST_GRACE = 60
"""How long a deleted pod counts as running. One on a lost node is never reported as ended."""
_FATAL_REASONS = ("ErrImageNeverPull", "InvalidImageName")
# A kubelet that is slow to read a Secret or a ConfigMap gives the same reason, and tries again.
_FATAL_CONFIG = re.compile("not found|couldn't find key|runAsNonRoot|non-root")
# These can name a quota, or something that is forbidden or not found, and yet judge no pod.
_NO_VERDICT = re.compile("^Internal error|the object has been modified|not yet ready to handle")
_STARTING_REASONS = ("ContainerCreating", "PodInitializing")


@dataclass(frozen=True)
class PodProblem:
    code: ErrorCode
    cause: str
    remedy: str
    is_transient: bool = False
    """Whether waiting can help: other pods may end, or an autoscaler may add a node."""

    def __str__(self) -> str:
        return f"{self.cause.rstrip('. ')}. {self.remedy}"


def refusal(message: str) -> PodProblem:
    """Returns the problem behind the API server's refusal to create a pod or a job."""
    message = message.removeprefix("Error creating: ")
    # Each try has a new name, which would make one cause look like many.
    message = re.sub(r'^pods "[^"]*" is forbidden: ', "forbidden: ", message)
    cause = f"The cluster refuses the pod ({message})"
    if _NO_VERDICT.search(message):
        return unavailable(message)
    if "forbidden" in message and ("quota" in message or " usage per " in message):
        return PodProblem(
            ErrorCode.QUOTA_EXCEEDED,
            f"The cluster's quota refuses the pod ({message})",
            "Ask for less, or raise the namespace's ResourceQuota or LimitRange.",
            is_transient=_fits_an_empty_quota(message),
        )
    if "forbidden" in message or "denied" in message:
        remedy = "Check the service account, its role and the namespace's policies."
        return PodProblem(ErrorCode.PERMISSION_DENIED, cause, remedy)
    remedy = "Check the resource in platform.yaml and the run launcher in dagster.yaml."
    is_permanent = re.search("is invalid|not found|cannot be handled", message)
    return PodProblem(ErrorCode.ENVIRONMENT_ERROR, cause, remedy, is_transient=not is_permanent)


def unavailable(message: str) -> PodProblem:
    """Returns the problem behind an error that is the API server's own, and may pass."""
    cause = f"The cluster cannot take the pod just now ({message})"
    remedy = "Check its API server and admission webhooks, and the run launcher's credentials."
    return PodProblem(ErrorCode.ENVIRONMENT_ERROR, cause, remedy, is_transient=True)


def _fits_an_empty_quota(message: str) -> bool:
    if (found := _QUOTA.search(message)) is None:
        return "status unknown" in message
    wanted, limits = (dict(item.split("=") for item in part.split(",")) for part in found.groups())
    return all(parse_quantity(wanted[name]) <= parse_quantity(limits[name]) for name in limits)


def last_warning(events: Sequence[Object]) -> str | None:
    warnings = [event for event in events if event.get("type") == "Warning"]
    latest = max(warnings, key=lambda event: event.get("lastTimestamp") or "", default=None)
    return latest.get("message") if latest else None


def _state(pod: Object) -> Object:
    statuses = pod["status"].get("containerStatuses", [])
    return next((status["state"] for status in statuses if status["name"] == CONTAINER), {})


def is_running(pod: Object) -> bool:
    return "running" in _state(pod)


def has_ended(pod: Object) -> bool:
    return "terminated" in _state(pod) or pod["status"].get("phase") in ("Succeeded", "Failed")


def is_active(pod: Object, now: datetime) -> bool:
    """Returns whether a pod runs, or may yet start."""
    # This is the time at which the pod's grace ends.
    due = pod["metadata"].get("deletionTimestamp")
    is_lost = due and (now - datetime.fromisoformat(due)).total_seconds() > SECONDS_PAST_GRACE
    return not (has_ended(pod) or is_lost)


def is_finished(job: Object) -> bool:
    return any(_condition(job, kind, "True") for kind in ("Complete", "Failed"))


def _condition(found: Object, kind: str, status: str) -> Object | None:
    conditions = found["status"].get("conditions", [])
    return next((one for one in conditions if (one["type"], one["status"]) == (kind, status)), None)


def why_pending(pod: Object, events: Sequence[Object]) -> PodProblem | None:
    """Returns why a pod has not started, or `None` while nothing is known to be wrong."""
    if unplaced := _condition(pod, "PodScheduled", "False"):
        requests = task_container(pod).get("resources", {}).get("requests", {})
        needs = ", ".join(f"{name} {value}" for name, value in requests.items())
        reason = unplaced.get("message", "").partition(" preemption:")[0].rstrip(".,")
        return PodProblem(
            ErrorCode.UNSCHEDULABLE,
            f"The pod{f', which needs {needs},' if needs else ''} cannot be scheduled: {reason}",
            "Ask for less, or add a node that has room.",
            is_transient=True,
        )
    remedy = "Check its image, volumes and secrets."
    waiting = _state(pod).get("waiting", {})
    if waiting.get("reason", _STARTING_REASONS[0]) not in _STARTING_REASONS:
        cause = f"The pod cannot start: {waiting['reason']}: {waiting.get('message', '')}"
        is_fatal = waiting["reason"] in _FATAL_REASONS or (
            waiting["reason"] == "CreateContainerConfigError" and _FATAL_CONFIG.search(cause)
        )
        return PodProblem(ErrorCode.ENVIRONMENT_ERROR, cause, remedy, is_transient=not is_fatal)
    if warning := last_warning([one for one in events if one.get("reason") != "FailedScheduling"]):
        cause = f"The pod cannot start: {warning}"
        return PodProblem(ErrorCode.ENVIRONMENT_ERROR, cause, remedy, is_transient=True)
    return None


def why_ended(pod: Object) -> PodProblem:
    name, status = pod["metadata"]["name"], pod["status"]
    ended = _state(pod).get("terminated", {})
    if ended.get("reason") == "OOMKilled":
        limit = task_container(pod).get("resources", {}).get("limits", {}).get("memory")
        cause = f"Pod {name} was killed for using more than {limit or 'its node has'} of memory"
        remedy = "Give the task a larger size under compute:."
        return PodProblem(ErrorCode.OUT_OF_MEMORY, cause, remedy)
    disruption = _condition(pod, "DisruptionTarget", "True") or status
    if reason := disruption.get("reason"):
        message = disruption.get("message", "")
        if "maximum request size for shared resources" in message:
            cause = f"The node's GPUs are shared, and it refuses pod {name}: {message}"
            remedy = "Set the resource's gpu_slices, and ask for one slice."
            return PodProblem(ErrorCode.ENVIRONMENT_ERROR, cause, remedy)
        code = ErrorCode.OUT_OF_MEMORY if "resource: memory" in message else ErrorCode.WORKER_DIED
        cause = f"The cluster ended pod {name}: {reason}: {message}"
        return PodProblem(code, cause, "Set retries: to outlast this.")
    if "deletionTimestamp" in pod["metadata"]:
        return deleted(name)
    last_line = ended.get("message", "").strip().rpartition("\n")[2][:300]
    cause = f"Pod {name} exited with code {ended.get('exitCode')} before the task had a result"
    cause += f": {last_line}" if last_line else ""
    remedy = f"See `kubectl logs -n {pod['metadata']['namespace']} {name}`."
    return PodProblem(ErrorCode.WORKER_DIED, cause, remedy)


def deleted(name: str) -> PodProblem:
    cause = f"The pod of {name} was deleted, or its node was lost, before the task had a result"
    return PodProblem(ErrorCode.WORKER_DIED, cause, "Repair the run, or set retries:.")
