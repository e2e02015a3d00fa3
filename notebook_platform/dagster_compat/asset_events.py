"""Keeps a run out of what Dagster knows about assets, their partitions and their checks."""

from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import dagster as dg
from dagster._core.events import ASSET_CHECK_EVENTS, ASSET_EVENTS

from notebook_platform.runtime.integrations.patches import Patch, apply, require

_DROPPED = ASSET_EVENTS | ASSET_CHECK_EVENTS
_dropping = WeakKeyDictionary[dg.DagsterInstance, set[str]]()


def drop_asset_events(instance: dg.DagsterInstance, run_id: str) -> None:
    """Drops those of a run that this process and its forks would store through the instance."""
    require(dg.DagsterInstance, "should_store_event")
    if instance not in _dropping:
        # A server would otherwise add a call to the chain for each scratch run that it queues.
        _dropping[instance] = run_ids = set[str]()
        stock = instance.should_store_event

        def should_store(event: dg.EventLogEntry) -> bool:
            is_dropped = event.run_id in run_ids and event.dagster_event_type in _DROPPED
            return not is_dropped and stock(event)

        instance.should_store_event = should_store  # type: ignore[method-assign]
    _dropping[instance].add(run_id)


def plan_no_assets(is_wanted: Callable[[Mapping[str, Any]], bool]) -> None:
    """Makes a code server name no asset in the plans of the run configs that `is_wanted` picks.

    Whichever web server or daemon creates a run logs the assets in its plan as under way. The
    run's worker plans again, and so still has them.
    """

    def snapshot(stock: Any, repository: Any, job_name: str, arguments: Any) -> Any:
        plan = stock(repository, job_name, arguments)
        if not is_wanted(arguments.run_config):
            return plan
        steps = [step._replace(outputs=list(map(_plain, step.outputs))) for step in plan.steps]
        return plan._replace(steps=steps)

    apply(Patch("dagster._grpc.server", ["get_external_execution_plan_snapshot"], snapshot))


def _plain(output: Any) -> Any:
    properties = output.properties._replace(asset_key=None, asset_check_key=None)
    return output._replace(properties=properties)
