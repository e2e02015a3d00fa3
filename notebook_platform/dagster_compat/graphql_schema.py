"""Reads the values that Dagster's GraphQL resolvers take and give, and makes its error values."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import dagster as dg
from dagster._core.definitions.assets.job.asset_job import is_reserved_asset_job_name
from dagster._core.remote_representation.external_data import job_name_for_partition_set_snap_name
from dagster._core.remote_representation.handle import CompoundID
from dagster_graphql.implementation.utils import UserFacingGraphQLError
from dagster_graphql.schema import errors
from dagster_graphql.schema.backfill import GrapheneBackfillNotFoundError
from graphql import GraphQLUnionType, get_named_type

from notebook_platform.dagster_compat.backfills import PartitionBackfill


def type_name(value: Any) -> str | None:
    """Returns the GraphQL type of a resolver's result, if that is an object."""
    return getattr(getattr(value, "_meta", None), "name", None)


def field_of(value: Any, name: str, info: Any) -> Any:
    """Returns a field that takes no argument, or `None` if the value has no such field."""
    if name not in getattr(getattr(value, "_meta", None), "fields", ()):
        return None
    resolver = getattr(value, f"resolve_{name}", None)
    return resolver(info) if resolver else getattr(value, name, None)


def instigator_of(value: Any, info: Any) -> tuple[str, str]:
    """Returns the location and the name of a schedule, a sensor, or the state of one."""
    if type_name(value) == "InstigationState":
        return field_of(value, "repositoryLocationName", info), field_of(value, "name", info)
    remote = value._remote_schedule if type_name(value) == "Schedule" else value._remote_sensor
    return remote.handle.location_name, remote.name


def stored_run(value: Any) -> dg.DagsterRun | None:
    return value.dagster_run if type_name(value) == "Run" else None


def stored_backfill(value: Any) -> PartitionBackfill | None:
    return value._backfill_job if type_name(value) == "PartitionBackfill" else None


def error_value(info: Any, message: str, identifier: str = "") -> Any:
    """Returns the member of the field's union that best tells a refusal, or `None` if none does."""
    union = get_named_type(info.return_type)
    members = {one.name for one in union.types} if isinstance(union, GraphQLUnionType) else set()
    makers: dict[str, Callable[[], Any]] = {
        "UnauthorizedError": lambda: errors.GrapheneUnauthorizedError(message),
        "RunNotFoundError": lambda: errors.GrapheneRunNotFoundError(identifier),
        "RunGroupNotFoundError": lambda: errors.GrapheneRunGroupNotFoundError(identifier),
        "BackfillNotFoundError": lambda: GrapheneBackfillNotFoundError(identifier),
    }
    return next((make() for name, make in makers.items() if name in members), None)


def refusal(message: str) -> Exception:
    """Returns the exception that Dagster's resolvers turn into an `UnauthorizedError`."""
    return UserFacingGraphQLError(errors.GrapheneUnauthorizedError(message))


def instigators_to_stop(context: Any, arguments: Mapping[str, Any]) -> Iterable[tuple[str, str]]:
    """Yields the location and name of each schedule or sensor that a stop's ids could mean."""
    given = set()
    for text in filter(None, arguments.values()):
        both = CompoundID.from_string(text) if CompoundID.is_valid_string(text) else None
        given |= {both.remote_origin_id, both.selector_id} if both else {text}
    for location in context.code_locations:
        for repository in location.get_repositories().values():
            for one in (*repository.get_schedules(), *repository.get_sensors()):
                if given & {one.get_remote_origin_id(), one.selector_id}:
                    yield location.name, one.name


def backfilled_job(backfill: PartitionBackfill) -> tuple[str, str] | None:
    """Returns the location and name of the job that a backfill runs, unless it runs assets."""
    if origin := backfill.partition_set_origin:
        job = job_name_for_partition_set_snap_name(origin.partition_set_name)
        location = origin.repository_origin.code_location_origin.location_name
        return None if is_reserved_asset_job_name(job) else (location, job)
    return None


def backfilled_steps(context: Any, backfill: PartitionBackfill) -> list[tuple[str, str]]:
    """Returns the location and key of each step that a backfill of assets may run."""
    graph, keys = context.asset_graph, backfill.asset_selection
    if backfill.is_asset_backfill:
        keys = list(backfill.get_asset_backfill_data(graph).target_subset.asset_keys)
    nodes = (graph.get(key).resolve_to_singular_repo_scoped_node() for key in keys or ())
    return [
        (node.repository_handle.location_name, step)
        for node in nodes
        for step in node.asset_node_snap.op_names or [""]
    ]


def check_before_storing(
    instance: dg.DagsterInstance,
    run: Callable[[dg.DagsterRun], dg.DagsterRun],
    backfill: Callable[[PartitionBackfill], PartitionBackfill],
) -> None:
    """Has every new run and backfill pass a function, which may change or refuse it."""
    storage: Any = instance.run_storage
    add_run, add_backfill = storage.add_run, storage.add_backfill
    storage.add_run = lambda dagster_run: add_run(run(dagster_run))
    storage.add_backfill = lambda partition_backfill: add_backfill(backfill(partition_backfill))
