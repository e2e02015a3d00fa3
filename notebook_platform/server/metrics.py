"""Answers `/metrics` in Prometheus' format, from what is stored at that moment."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from http import HTTPStatus
from pathlib import Path
from typing import Any

import dagster as dg
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from notebook_platform.access.roles import Action
from notebook_platform.alerts.outbox import waiting_outboxes
from notebook_platform.base.errors import Forbidden
from notebook_platform.orchestration.automation.status import Status
from notebook_platform.registry.models.schedules import Schedule
from notebook_platform.registry.project import Project
from notebook_platform.server.credentials import actor_of
from notebook_platform.server.healthz import HealthCheck
from notebook_platform.service import Platform
from notebook_platform.service.schedules.selection import all_entries

_Status = dg.DagsterRunStatus
_STATES = {
    "QUEUED": [_Status.NOT_STARTED, _Status.QUEUED, _Status.STARTING],
    "RUNNING": [_Status.STARTED, _Status.CANCELING],
    "SUCCESS": [_Status.SUCCESS],
    "FAILED": [_Status.FAILURE],
    "CANCELED": [_Status.CANCELED],
}


class Metrics(Collector):
    def __init__(self, root: Path, instance: dg.DagsterInstance, health: HealthCheck) -> None:
        self._root, self._instance, self._health = root, instance, health

    def endpoint(self, request: Request) -> Response:
        try:
            actor_of(request).require(Action.VIEW)
        except Forbidden as error:
            return PlainTextResponse(f"{error}\n", HTTPStatus.FORBIDDEN)
        return Response(generate_latest(self), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        project, checks = Project(self._root), self._health.results()
        passing = {(name,): float(passes) for name, passes in checks.items()}
        yield _gauge("nbp_healthy", "1 if this check of /healthz passes.", passing, "check")
        alerts = sum(len(outbox.pending()) for outbox in waiting_outboxes(project))
        yield _gauge("nbp_alerts_undelivered", "Alerts that await delivery.", {(): alerts})
        if checks["database"]:
            yield from self._runs()
            yield self._lateness(project)
            if not project.platform_file.errors:
                yield from self._quotas()

    def _runs(self) -> Iterator[GaugeMetricFamily]:
        counts = {
            (state,): self._instance.get_runs_count(dg.RunsFilter(statuses=statuses))
            for state, statuses in _STATES.items()
        }
        yield _gauge("nbp_runs", "Runs in the history.", counts, "state")
        yield _gauge("nbp_queue_runs", "Runs that wait to start.", {(): counts["QUEUED",]})
        waiting = dg.RunsFilter(statuses=_STATES["QUEUED"])
        oldest = self._instance.get_run_records(waiting, limit=1, ascending=True)
        waited = (datetime.now(UTC) - oldest[0].create_timestamp).total_seconds() if oldest else 0
        yield _gauge("nbp_queue_oldest_seconds", "The age of the oldest of them.", {(): waited})

    def _lateness(self, project: Project) -> GaugeMetricFamily:
        status, now = Status(project, self._instance), datetime.now(UTC)
        late = {
            (one.workflow.name, schedule.name): status.lateness(one.workflow.name, schedule, now)
            for one in all_entries(project)
            if isinstance(schedule := one.automation, Schedule)
            and status.is_on(one.workflow.name, schedule)
        }
        text = "How late the schedule's latest run started, or how long it has been due."
        return _gauge("nbp_schedule_lateness_seconds", text, late, "workflow", "schedule")

    def _quotas(self) -> Iterator[GaugeMetricFamily]:
        resources = Platform(self._root, instance=self._instance).compute.usage()
        shares = {
            (one.name, unit): getattr(one, unit) for one in resources for unit in ("cu", "gpu")
        }
        quotas = {labels: share.quota for labels, share in shares.items()}
        yield _gauge("nbp_quota", "A compute resource's quota.", quotas, "resource", "unit")
        used = {labels: share.used for labels, share in shares.items()}
        yield _gauge("nbp_quota_used", "What tasks hold of it.", used, "resource", "unit")
        waiting = {(one.name,): len(one.waiting) for one in resources}
        yield _gauge("nbp_quota_waiting_tasks", "Tasks that wait for a share.", waiting, "resource")


def _gauge(name: str, text: str, values: Mapping[Any, float], *labels: str) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, text, labels=labels)
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family
