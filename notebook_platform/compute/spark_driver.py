"""Sets up and diagnoses a distributed task's Spark executors, from inside the task's pod."""

import json
import os
import sys
import tempfile

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.compute import diagnosis, pods
from notebook_platform.compute.cluster import Cluster, ClusterError
from notebook_platform.compute.diagnosis import PodProblem
from notebook_platform.compute.specification import Specification


class SparkDriver:
    def __init__(self, spec: Specification) -> None:
        patience = spec.resource.start_timeout or float("inf")
        self._cluster = Cluster.from_inside(os.environ[pods.POD_NAMESPACE], patience)
        try:
            self._pod = self._cluster.pod(os.environ[pods.POD_NAME])
        except ClusterError as error:
            if error.is_passing:
                problem = diagnosis.unavailable(str(error))
                raise TaskError(problem.code, f"Spark cannot start executors. {problem}") from None
            message = (
                f"A distributed task manages its executors' pods, and this one cannot: {error}. "
                "Bind the role nbp-spark-driver to its service account."
            )
            raise TaskError(ErrorCode.PERMISSION_DENIED, message) from None
        self._executor = pods.executor_pod(self._pod, spec, sys.executable)

    def settings(self) -> dict[str, str]:
        # Spark would retry a refused pod for ever, and say so only in its own log.
        if (problem := self._refusal()) and not problem.is_transient:
            raise TaskError(problem.code, f"Spark cannot start an executor. {problem}")
        with tempfile.NamedTemporaryFile("w", suffix=".json", delete=False) as template:
            json.dump(self._executor, template)
        return pods.driver_settings(self._pod, os.environ, template.name)

    def why_executors_are_missing(self) -> PodProblem | None:
        job = self._pod["metadata"]["labels"][pods.JOB_LABEL]
        for pod in self._cluster.pods(f"{pods.JOB_LABEL}={job},{pods.ROLE_LABEL}"):
            if diagnosis.has_ended(pod):
                return diagnosis.why_ended(pod)
            if problem := diagnosis.why_pending(pod, ()):
                return problem
        return self._refusal()

    def _refusal(self) -> PodProblem | None:
        try:
            self._cluster.try_pod(self._executor)
        except ClusterError as error:
            return (diagnosis.unavailable if error.is_passing else diagnosis.refusal)(str(error))
        return None
