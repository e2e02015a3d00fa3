"""Creates one task's Kubernetes Job, and follows it until nothing of it runs."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.compute import diagnosis
from notebook_platform.compute.cluster import Cluster, ClusterError
from notebook_platform.compute.diagnosis import SECONDS_PAST_GRACE, Object, PodProblem
from notebook_platform.compute.pods import JOB_LABEL, ROLE_LABEL

POLL_SECONDS = 0.5
# An API server that has just started denies requests until it has read the roles.
_DENIED_SECONDS = 30


class PodWatch:
    def __init__(
        self,
        cluster: Cluster,
        job: Object,
        start_timeout: float,
        report: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._cluster, self._job, self._name = cluster, job, job["metadata"]["name"]
        self._labels = f"{JOB_LABEL}={self._name}"
        self._start_timeout, self._report, self._clock = start_timeout, report, clock
        self._waits_since = self._polled = self._next_poll = clock()
        self._abandon_at = self._give_up_at = float("inf")
        self._reported: set[str] = set()
        self._is_gone = self._is_stopping = self._had_pod = False
        self._was_sent = self._was_created = False
        self.problem: PodProblem | None = None
        """Why the pod ended or never started. It is used if the task reported no result."""

    def is_gone(self) -> bool:
        if not self._is_gone and self._clock() >= self._next_poll:
            try:
                self._is_gone = self._poll()
                self._give_up_at = float("inf")
            except ClusterError as error:
                self._wait_for_api(error)
            self._polled = self._clock()
            self._is_gone |= self._polled > self._abandon_at
            self._next_poll = self._polled + POLL_SECONDS
        if self._is_gone and self.problem is None:
            self.problem = diagnosis.deleted(self._name)
        return self._is_gone

    def failure(self) -> TaskError:
        assert self.problem
        return TaskError(self.problem.code, str(self.problem))

    def stop(self) -> None:
        self._is_stopping = True
        with suppress(ClusterError):
            self._cluster.delete_jobs(self._labels)

    def kill(self) -> None:
        self.stop()
        self._abandon_after(1)
        with suppress(ClusterError):
            # With no grace at all, the API would forget the pod before its processes had ended.
            self._cluster.delete_pods(self._labels, grace=1)

    def _abandon_after(self, grace: float) -> None:
        self._abandon_at = min(self._abandon_at, self._clock() + grace + SECONDS_PAST_GRACE)

    def _wait_for_api(self, error: ClusterError) -> None:
        # The time of an outage is not the pod's to answer for.
        self._waits_since += self._clock() - self._polled
        if error.status == 403:
            self._give_up_at = min(self._give_up_at, self._clock() + _DENIED_SECONDS)
        else:
            self._give_up_at = float("inf")
            # The pod may well be running, so a retry must not start beside it.
            self._report_once("Cannot see the task's pod: the Kubernetes API does not answer.")
        if self._clock() > self._give_up_at:
            self._give_up(diagnosis.refusal(str(error)))
            self._is_gone = True

    def _create(self) -> None:
        # A request that failed may have made the Job all the same, and its task may be running.
        if not (self._was_sent and self._cluster.jobs(self._labels)):
            self._was_sent = True
            try:
                self._cluster.create_job(self._job)
            except ClusterError as error:
                diagnose = diagnosis.unavailable if error.is_passing else diagnosis.refusal
                problem = diagnose(str(error))
                is_transient = error.is_passing or (problem.is_transient and error.status == 403)
                self._wait_for_start(replace(problem, is_transient=is_transient))
                return
        self._was_created = True

    def _poll(self) -> bool:
        if not (self._was_created or self._is_stopping):
            self._create()
            return False
        pods = self._cluster.pods(self._labels)
        pod = next((pod for pod in pods if ROLE_LABEL not in pod["metadata"]["labels"]), None)
        self._had_pod |= pod is not None
        if pod and not diagnosis.has_ended(pod):
            if "deletionTimestamp" in pod["metadata"]:
                self.problem = self.problem or diagnosis.why_ended(pod)
                self._abandon_after(pod["metadata"].get("deletionGracePeriodSeconds", 0))
            elif self._is_stopping:
                self.stop()
            elif not diagnosis.is_running(pod):
                self._wait_for_start(diagnosis.why_pending(pod, self._cluster.events(pod)))
            return False
        if pod:
            self.problem = self.problem or diagnosis.why_ended(pod)
        elif jobs := self._cluster.jobs(self._labels):
            if self._had_pod or self._is_stopping or jobs[0]["status"].get("failed"):
                self.stop()
            else:
                warning = diagnosis.last_warning(self._cluster.events(jobs[0]))
                self._wait_for_start(diagnosis.refusal(warning) if warning else None)
            return False
        return self._executors_are_gone([other for other in pods if other is not pod])

    def _executors_are_gone(self, executors: list[Object]) -> bool:
        if executors:
            self._abandon_after(1)
            self._cluster.delete_pods(f"{self._labels},{ROLE_LABEL}", grace=1)
        return not executors

    def _wait_for_start(self, problem: PodProblem | None) -> None:
        waited = f"{self._start_timeout:g} s, the resource's start_timeout"
        if problem and not problem.is_transient:
            self._give_up(problem)
        elif self._start_timeout and self._clock() - self._waits_since > self._start_timeout:
            problem = problem or PodProblem(
                ErrorCode.UNSCHEDULABLE, "The pod did not start", "Its image may be slow to pull."
            )
            self._give_up(replace(problem, remedy=f"Gave up after {waited}. {problem.remedy}"))
        elif problem:
            limit = f" for up to {waited}" if self._start_timeout else ""
            self._report_once(f"{problem.cause}. Waiting{limit}.")

    def _give_up(self, problem: PodProblem) -> None:
        self.problem = problem
        self.stop()

    def _report_once(self, message: str) -> None:
        if message not in self._reported:
            self._reported.add(message)
            self._report(message)
