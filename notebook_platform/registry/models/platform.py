"""The model of platform.yaml."""

import os
import re
from typing import Annotated

from pydantic import AfterValidator, Field

from notebook_platform.registry.models.access import Access
from notebook_platform.registry.models.alerts import Destination, Heartbeat
from notebook_platform.registry.models.base import Many, Model, Name
from notebook_platform.registry.models.compute import ComputeResource
from notebook_platform.registry.models.ingest import Connections
from notebook_platform.registry.models.outputs import Environments, Retention
from notebook_platform.registry.models.secrets import Secret
from notebook_platform.registry.models.sources import Account, GitConnection
from notebook_platform.registry.models.spark import SparkSettings

_PART = r"[^./` \x00-\x1f\x7f]+"


def _catalog(name: str) -> str:
    if not re.fullmatch(_PART, name):
        raise ValueError(
            f'"{name}" is not the name of a catalog. Write one like dev, with no dot, space, slash '
            "or backtick."
        )
    if name.lower() in ("samples", "system"):
        raise ValueError(f"The catalog {name} is Databricks' own, and is not here. Name another.")
    return name


def _schema(name: str) -> str:
    if not re.fullmatch(rf"({_PART}\.)?{_PART}", name):
        raise ValueError(
            f'"{name}" is not the name of a schema. Write one like dev.sales or sales, with no '
            "space, slash or backtick."
        )
    catalog, _, schema = name.rpartition(".")
    if schema.lower() == "information_schema":
        raise ValueError("Every catalog has information_schema already. Remove this entry.")
    if catalog:
        _catalog(catalog)
    return name


class Limits(Model):
    """Bounds on what a run may use."""

    max_concurrent_tasks: int = Field(default_factory=lambda: max(4, os.cpu_count() or 1), ge=1)
    """Tasks that a run executes at once. By default the number of cores, and at least 4."""


class Platform(Model):
    """Settings that all workflows of a project share. Every key is optional."""

    url: str = Field(default_factory=lambda: os.environ.get("NBP_URL", "http://127.0.0.1:3000"))
    """The address of the web UI, for links in alerts and for `{{workspace.url}}`. The web server
    answers only requests for loopback and for this host. By default the address of the server."""
    access: Access = Field(default_factory=Access)
    """Who may sign in to the server, and with which role."""
    compute: dict[Name, ComputeResource] = {}
    """Compute resources and their quotas."""
    git: dict[Name, GitConnection] = {}
    """Git repositories that hold notebooks."""
    connections: Connections = {}
    """Databases that tasks read."""
    accounts: dict[Name, Account] = {}
    """Identities that a workflow can run as."""
    environments: Environments = {}
    """Separate databases, storage roots and tracking addresses."""
    destinations: dict[Name, Destination] = {}
    """Where alerts go."""
    heartbeat: Heartbeat | None = None
    """An address that the scheduler calls while it is healthy."""
    secrets: dict[Name, dict[Name, Secret]] = {}
    """What `dbutils.secrets.get` reads, by scope and key."""
    python: Annotated[str, Field(min_length=1)] | None = None
    """The virtualenv, conda environment or interpreter of tasks, or `platform` for our own."""
    requirements: dict[Name, Many[str]] = {}
    """Named sets of packages, for a task's `base_requirements`."""
    spark: SparkSettings = Field(default_factory=SparkSettings)
    """Settings for every Spark session."""
    schemas: Many[Annotated[str, AfterValidator(_schema)]] = ()
    """Schemas that jobs take for granted, such as `dev.sales`, made when Spark first needs them."""
    default_catalog: Annotated[str, AfterValidator(_catalog)] | None = None
    """The catalog that a Spark session starts in, with its schema `default`."""
    retention: Retention = Field(default_factory=Retention)
    """What `nbp clean` keeps."""
    limits: Limits = Field(default_factory=Limits)
    """Bounds on what a run may use."""
