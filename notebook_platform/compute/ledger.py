"""Decides which claims on a compute resource are granted, and which wait. Pure functions."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from notebook_platform.compute.specification import amount
from notebook_platform.registry.models.compute import ComputeResource

Placement = list[dict[str, float]]
"""For each copy of a task, its share of each local GPU, by the GPU's position."""
_SLACK = 1e-4


@dataclass
class Claim:
    """One task's request for compute, waiting or granted. A ledger lists claims oldest first."""

    holder: str
    """The id of the run worker. Its claims end when it and its pods do."""
    run_id: str
    workflow: str
    task: str
    resource: str
    cu: int
    gpu: float
    copies: int
    since: str
    granted: bool = False
    placement: Placement | None = None
    namespace: str | None = None
    """Where the task's pods run, if its resource is Kubernetes."""

    @property
    def id(self) -> str:
        """The label by which the claim's pods are found."""
        return hashlib.sha256(f"{self.holder}/{self.task!a}".encode()).hexdigest()[:32]

    @property
    def may_have_pods(self) -> bool:
        return self.granted and self.namespace is not None


def in_use(claims: Iterable[Claim], resource: str) -> tuple[int, float]:
    held = [claim for claim in claims if claim.granted and claim.resource == resource]
    return sum(claim.cu for claim in held), round(sum(claim.gpu for claim in held), 3)


def usage(name: str, resource: ComputeResource, claims: Sequence[Claim]) -> dict[str, Any]:
    """Returns a resource's quota, use and claims, as `nbp compute` reports them."""
    report: dict[str, Any] = {"name": name, "kind": resource.kind}
    quotas = {"cu": resource.cu, "gpu": resource.gpu}
    for (unit, quota), used in zip(quotas.items(), in_use(claims, name), strict=True):
        report[unit] = {"quota": quota, "used": used, "free": round(max(quota - used, 0), 3)}
    shown = ("workflow", "task", "run_id", "cu", "gpu", "since")
    for state, granted in (("running", True), ("waiting", False)):
        report[state] = [
            {key: getattr(claim, key) for key in shown}
            for claim in claims
            if claim.resource == name and claim.granted == granted
        ]
    return report


def try_grant(claim: Claim, claims: Sequence[Claim], resource: ComputeResource) -> str | None:
    """Grants a claim that is in the list, or returns why it must wait.

    A claim may pass earlier ones only on what is left once their needs are set aside. So a stream
    of small tasks cannot starve a large one, and a wait for a GPU holds up no task that needs none.
    """
    queue = [other for other in claims if other.resource == claim.resource]
    ahead = [other for other in queue[: queue.index(claim)] if not other.granted]
    used_cu, used_gpu = in_use(queue, claim.resource)
    free_cu, free_gpu = max(resource.cu - used_cu, 0), max(resource.gpu - used_gpu, 0)
    wants = f'{_share(claim.cu, claim.gpu)} of compute "{claim.resource}"'
    if claim.cu > free_cu:
        return f"Waiting for {wants}: {free_cu} of {resource.cu} CU free."
    if claim.gpu > free_gpu + _SLACK:
        return f"Waiting for {wants}: {amount(free_gpu)} of {amount(resource.gpu)} GPU free."
    for other in ahead:
        free_cu -= other.cu
        if claim.cu > free_cu or (claim.gpu and other.gpu):
            return (
                f"Waiting for {wants}: {other.workflow}/{other.task} asked first, "
                f"for {_share(other.cu, other.gpu)}."
            )
    if claim.gpu and resource.kind == "local":
        taken = [other.placement for other in queue if other.placement]
        claim.placement = place(claim.gpu / claim.copies, claim.copies, resource.gpu, taken)
        if claim.placement is None:
            return f"Waiting for {wants}: what is free is split between devices."
    claim.granted = True
    return None


def _share(cu: int, gpu: float) -> str:
    return f"{cu} CU and {amount(gpu)} GPU" if gpu else f"{cu} CU"


def place(
    gpu: float, copies: int, quota: float, taken: Iterable[Placement] = ()
) -> Placement | None:
    """Returns each copy's GPUs, or `None`. A fraction goes on the fullest device with room."""
    room = {str(position): min(1.0, quota - position) for position in range(math.ceil(quota))}
    for shares in (shares for placement in taken for shares in placement):
        for device in shares.keys() & room.keys():
            room[device] -= shares[device]
    whole, fraction = divmod(round(gpu * 1000), 1000)
    placement: Placement = []
    for _ in range(copies):
        shares = {}
        for piece in [1.0] * whole + [fraction / 1000] * bool(fraction):
            fitting = [device for device in room if room[device] + _SLACK >= piece]
            if not fitting:
                return None
            device = min(fitting, key=lambda device: round(room[device], 3))
            room[device] -= piece
            shares[device] = piece
        placement.append(shares)
    return placement
