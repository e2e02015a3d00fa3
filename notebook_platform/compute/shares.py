"""Requests and releases one run's shares of compute in the quota ledger."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from notebook_platform.compute.ledger import Claim, Placement, try_grant
from notebook_platform.compute.specification import Specification
from notebook_platform.compute.stores import LedgerStore, LedgerUnreachable

POLL_SECONDS = 0.2
FORGET_TICKS = 3


@dataclass
class _Wait:
    task: str
    reason: str
    checked: float
    unasked_ticks: int = 0


class Shares:
    """One run's claims. It has one place in each queue, so runs take turns whatever their size.

    This object is the truth about its own claims, and writes them all at each update. So they come
    back after an outage in which the others took their holder for dead.
    """

    def __init__(
        self,
        store: LedgerStore,
        run_id: str,
        workflow: str,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._store, self._run_id, self._workflow, self._clock = store, run_id, workflow, clock
        self._claims: dict[str, Claim] = {}
        self._waits: dict[tuple[str, bool], _Wait] = {}
        self._ending: set[str] = set()
        """The tasks that were released while their pods might still run."""
        self._is_stale = False

    def request(self, task: str, spec: Specification, namespace: str | None = None) -> str | None:
        """Takes the task's share, or returns why it must wait. Pods run in the `namespace`."""
        self._ending.discard(task)
        if spec.resource_name is None or (task in self._claims and self._claims[task].granted):
            return None
        now, queue = self._clock(), (spec.resource_name, bool(spec.total_gpu))
        wait = self._waits.setdefault(queue, _Wait(task, "", -POLL_SECONDS))
        if wait.task != task:
            return f'Waiting for compute "{spec.resource_name}", behind others of this run.'
        wait.unasked_ticks = 0
        if now - wait.checked < POLL_SECONDS:
            return wait.reason
        if task not in self._claims:
            self._claims[task] = Claim(
                holder=self._store.holder,
                run_id=self._run_id,
                workflow=self._workflow,
                task=task,
                resource=spec.resource_name,
                cu=spec.total_cu,
                gpu=spec.total_gpu,
                copies=spec.copies,
                since=_now(),
                namespace=namespace,
            )
        try:
            with self._store.claims() as claims:
                claim = self._merge_into(claims)[task]
                if (reason := try_grant(claim, claims, spec.resource)) is None:
                    claim.since = _now()
            self._claims[task] = claim
        except LedgerUnreachable as error:
            reason = f"Waiting for {error}"
        if reason is None:
            del self._waits[queue]
        else:
            wait.reason, wait.checked = reason, now
        return reason

    def placement(self, task: str) -> Placement | None:
        return self._claims[task].placement if task in self._claims else None

    def claim_id(self, task: str) -> str | None:
        return self._claims[task].id if task in self._claims else None

    def release(self, task: str) -> None:
        if (claim := self._claims.get(task)) is None:
            return
        if claim.may_have_pods and self._store.has_pods(claim):
            self._ending.add(task)
            return
        self._ending.discard(task)
        del self._claims[task]
        self._waits = {
            queue: replace(wait, checked=-POLL_SECONDS)
            for queue, wait in self._waits.items()
            if wait.task != task
        }
        self._is_stale = True
        self._sync()

    def maintain(self) -> None:
        # A task that is no longer asked about lacks a slot in its run. If it kept its place, it
        # could block the very child workflow that has that slot.
        for wait in list(self._waits.values()):
            wait.unasked_ticks += 1
            if wait.unasked_ticks > FORGET_TICKS:
                self.release(wait.task)
        for task in list(self._ending):
            self.release(task)
        self._sync()

    def close(self) -> None:
        """Gives up every claim. One that may have pods stays listed, until those are gone."""
        self._is_stale |= bool(self._claims)
        self._claims = {task: one for task, one in self._claims.items() if one.may_have_pods}
        with closing(self._store):
            self._sync()
        self._claims.clear()

    def _sync(self) -> None:
        if self._claims or self._is_stale:
            with suppress(LedgerUnreachable):
                with self._store.claims() as claims:
                    self._merge_into(claims)
                self._is_stale = False

    def _merge_into(self, claims: list[Claim]) -> dict[str, Claim]:
        """Puts copies of this run's claims in the list, each in its old place."""
        own = {task: replace(claim) for task, claim in self._claims.items()}
        unlisted = dict(own)
        kept = [
            unlisted.pop(claim.task, None) if claim.holder == self._store.holder else claim
            for claim in claims
        ]
        claims[:] = [*filter(None, kept), *unlisted.values()]
        return own


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
