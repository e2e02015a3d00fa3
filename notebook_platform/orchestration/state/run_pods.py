"""Asks the cluster whether a claim in the quota ledger still has pods."""

from contextlib import suppress

import dagster as dg

from notebook_platform.compute.ledger import Claim
from notebook_platform.dagster_compat import kubernetes_steps, outages


def has_pods(instance: dg.DagsterInstance, claim: Claim) -> bool:
    """Returns whether any pod of a claim may still run, and ends those of a run that is over."""
    if not kubernetes_steps.launches_on_kubernetes(instance):
        return not _is_over(instance, claim)
    from notebook_platform.compute.cluster import Cluster, ClusterError
    from notebook_platform.compute.left_pods import active_jobs, end_jobs
    from notebook_platform.compute.pods import CLAIM_LABEL

    cluster = Cluster(kubernetes_steps.api_client(instance), str(claim.namespace))
    labels = f"{CLAIM_LABEL}={claim.id}"
    try:
        if not active_jobs(cluster, labels):
            return False
    except ClusterError as error:
        # A namespace that was deleted, with its roles, never answers again.
        return error.is_passing or not _is_over(instance, claim)
    if _is_over(instance, claim):
        with suppress(ClusterError):
            end_jobs(cluster, labels)
    return True


def _is_over(instance: dg.DagsterInstance, claim: Claim) -> bool:
    with outages.ignored():
        run = instance.get_run_by_id(claim.run_id)
        return run is None or run.is_finished
    return False
