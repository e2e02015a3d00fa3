"""A small client of Kubernetes' API, which returns pods, jobs and events as plain JSON."""

import json
import time
from collections.abc import Callable, Mapping
from typing import Any

from kubernetes import client, config
from urllib3.exceptions import HTTPError

from notebook_platform.base.errors import NbpError

# Some clusters answer 401 while they renew a token, and a 409 is a race for a ResourceQuota.
_PASSING_STATUSES = (401, 408, 409, 429)
_RETRY_SECONDS = 1


class ClusterError(NbpError):
    def __init__(self, error: Exception) -> None:
        self.status: int | None = getattr(error, "status", None)
        self.reason: str | None = None
        try:
            answer = json.loads(getattr(error, "body", None) or "")
            message, self.reason = answer["message"], answer.get("reason")
        except (ValueError, KeyError, TypeError):
            message = " ".join(str(error).split())
        super().__init__(message)

    @property
    def is_passing(self) -> bool:
        """Whether the same request may work later. It may also have taken effect already."""
        if self.reason == "AlreadyExists":
            return False
        return not self.status or self.status >= 500 or self.status in _PASSING_STATUSES


class Cluster:
    """One namespace of a cluster. Every method can raise `ClusterError`.

    A request is repeated for `patience` seconds while its error is a passing one.
    """

    def __init__(self, api: client.ApiClient, namespace: str, patience: float = 0) -> None:
        self._core, self._batch = client.CoreV1Api(api), client.BatchV1Api(api)
        self.namespace, self._patience = namespace, patience

    @classmethod
    def from_inside(cls, namespace: str, patience: float) -> "Cluster":
        settings = client.Configuration()
        config.load_incluster_config(settings)
        return cls(client.ApiClient(settings), namespace, patience)

    def _call(self, method: Callable[..., Any], **arguments: Any) -> Any:
        give_up = time.monotonic() + self._patience
        while True:
            try:
                # Building the client's own models costs far more than the request.
                response = method(
                    namespace=self.namespace,
                    _preload_content=False,
                    _request_timeout=10,
                    **arguments,
                )
                return json.loads(response.data)
            except (client.ApiException, HTTPError, OSError, json.JSONDecodeError) as cause:
                error = ClusterError(cause)
                if not error.is_passing or time.monotonic() >= give_up:
                    raise error from None
            time.sleep(_RETRY_SECONDS)

    def _items(self, method: Callable[..., Any], **arguments: Any) -> list[dict[str, Any]]:
        return self._call(method, **arguments).get("items") or []

    def pod(self, name: str) -> dict[str, Any]:
        pod: dict[str, Any] = self._call(self._core.read_namespaced_pod, name=name)
        return pod

    def pods(self, labels: str) -> list[dict[str, Any]]:
        return self._items(self._core.list_namespaced_pod, label_selector=labels)

    def jobs(self, labels: str) -> list[dict[str, Any]]:
        return self._items(self._batch.list_namespaced_job, label_selector=labels)

    def events(self, about: Mapping[str, Any]) -> list[dict[str, Any]]:
        selector = f"involvedObject.uid={about['metadata']['uid']}"
        return self._items(self._core.list_namespaced_event, field_selector=selector)

    def create_job(self, job: object) -> None:
        """Creates a Job, unless an earlier request whose answer was lost has done so."""
        try:
            self._call(self._batch.create_namespaced_job, body=job)
        except ClusterError as error:
            if error.reason != "AlreadyExists":
                raise

    def try_pod(self, pod: Mapping[str, Any]) -> None:
        """Puts a pod through admission without creating it."""
        self._call(self._core.create_namespaced_pod, body=pod, dry_run="All")

    def delete_jobs(self, labels: str) -> None:
        method = self._batch.delete_collection_namespaced_job
        self._call(method, label_selector=labels, propagation_policy="Background")

    def delete_pods(self, labels: str, grace: int | None = None) -> None:
        method = self._core.delete_collection_namespaced_pod
        self._call(method, label_selector=labels, grace_period_seconds=grace)
