"""Chooses where the quota ledger is: on PostgreSQL where the instance is, and else in files."""

from functools import partial

import dagster as dg

from notebook_platform.compute.stores import FileStore, LedgerStore
from notebook_platform.orchestration.state.run_pods import has_pods
from notebook_platform.registry.project import Project


def ledger_store(instance: dg.DagsterInstance, project: Project) -> LedgerStore:
    folder, pod_check = project.state / "compute", partial(has_pods, instance)
    if url := getattr(instance.run_storage, "postgres_url", None):
        from notebook_platform.compute.postgres import PostgresStore

        return PostgresStore(url, folder, pod_check)
    return FileStore(folder, pod_check)
