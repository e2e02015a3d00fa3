"""Chooses where the quota ledger is: on PostgreSQL where the instance is, and else in files."""

import dagster as dg

from notebook_platform.compute.stores import FileStore, LedgerStore
from notebook_platform.registry.project import Project


def ledger_store(instance: dg.DagsterInstance, project: Project) -> LedgerStore:
    if url := getattr(instance.run_storage, "postgres_url", None):
        from notebook_platform.compute.postgres import PostgresStore

        return PostgresStore(url)
    return FileStore(project.state / "compute")
