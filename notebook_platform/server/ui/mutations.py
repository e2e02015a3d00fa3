"""Says which action each of Dagster's mutations is, and checks and logs it as one."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from inspect import isawaitable
from pathlib import Path
from typing import Any

from graphql import GraphQLSchema

from notebook_platform.access.audit import Act, acting
from notebook_platform.access.roles import ANYTHING, Action
from notebook_platform.base.errors import Forbidden
from notebook_platform.dagster_compat import graphql_schema
from notebook_platform.orchestration.automation import upkeep
from notebook_platform.registry.project import Project
from notebook_platform.server.ui.launches import launching
from notebook_platform.server.ui.subjects import Caller

Arguments = Mapping[str, Any]
Check = Callable[[Caller, Act, Arguments], None]


def _launch(caller: Caller, act: Act, arguments: Arguments) -> None:
    """Leaves the check to the moment at which a run or a backfill is stored."""


def _runs(caller: Caller, act: Act, arguments: Arguments) -> None:
    run_ids = arguments["runIds"] if "runIds" in arguments else [arguments["runId"]]
    act.entry.target = ", ".join(run_ids)
    act.on(*caller.of_runs(run_ids))


def _backfill(caller: Caller, act: Act, arguments: Arguments) -> None:
    act.entry.target = arguments["backfillId"]
    act.on(*caller.of_backfill(arguments["backfillId"]))


def _selected(caller: Caller, act: Act, arguments: Arguments) -> None:
    (selector,) = (value for value in arguments.values() if isinstance(value, Mapping))
    name = selector.get("scheduleName", selector.get("sensorName"))
    _instigators(caller, act, [(selector["repositoryLocationName"], name)])


def _stopped(caller: Caller, act: Act, arguments: Arguments) -> None:
    _instigators(caller, act, list(graphql_schema.instigators_to_stop(caller.context, arguments)))


def _instigators(caller: Caller, act: Act, found: list[tuple[str, str]]) -> None:
    act.entry.target = ", ".join(names := [name for _, name in found])
    if upkeep.NAME in names:
        act.on(needs=Action.ADMINISTER)
    act.on(*(caller.of_instigator(*one) for one in found))


def _anywhere(caller: Caller, act: Act, arguments: Arguments) -> None:
    act.on(ANYTHING)


def _everything(caller: Caller, act: Act, arguments: Arguments) -> None:
    ranges = arguments.get("assetPartitionRanges") or [arguments.get("eventParams")]
    act.entry.target = ", ".join("/".join(one["assetKey"]["path"]) for one in ranges if one) or None
    act.on()


_TABLE: dict[str, tuple[Action, Check]] = {
    "launchRun launchPipelineExecution launchMultipleRuns": (Action.START, _launch),
    "launchRunReexecution launchPipelineReexecution": (Action.REPAIR, _launch),
    "terminateRun terminateRuns terminatePipelineExecution": (Action.CANCEL, _runs),
    "deleteRun deletePipelineRun": (Action.DELETE_RUN, _runs),
    "launchPartitionBackfill reexecutePartitionBackfill": (Action.BACKFILL, _launch),
    "resumePartitionBackfill": (Action.BACKFILL, _backfill),
    "cancelPartitionBackfill": (Action.CANCEL_BACKFILL, _backfill),
    "startSchedule startSensor": (Action.RESUME, _selected),
    "stopRunningSchedule stopSensor": (Action.PAUSE, _stopped),
    "resetSchedule resetSensor": (Action.RESET_SCHEDULE, _selected),
    "scheduleDryRun sensorDryRun": (Action.PREVIEW, _selected),
    "setSensorCursor": (Action.SET_CURSOR, _selected),
    "reloadRepositoryLocation reloadWorkspace": (Action.RELOAD, _anywhere),
    "reportRunlessAssetEvents reportAssetCheckEvaluations": (Action.REPORT_ASSET, _everything),
    "wipeAssets": (Action.WIPE_ASSETS, _everything),
}
MUTATIONS = {name: rule for names, rule in _TABLE.items() for name in names.split()}
"""Any mutation that is not here, such as one that a new Dagster adds, is for admins."""
HARMLESS = ("logTelemetry", "setNuxSeen")
"""The web UI sends these by itself, for anyone."""


def guard_mutations(schema: GraphQLSchema, root: Path) -> None:
    assert schema.mutation_type
    for name, field in schema.mutation_type.fields.items():
        if name not in HARMLESS:
            field.resolve = _guarded(name, field.resolve, root)


def _guarded(name: str, stock: Any, root: Path) -> Any:
    action, check = MUTATIONS.get(name, (Action.ADMINISTER, _everything))

    async def resolve(parent: Any, info: Any, **arguments: Any) -> Any:
        caller = Caller(Project(root), info.context)
        try:
            with acting(caller.project, caller.actor, action) as act:
                act.entry.detail = None if name in MUTATIONS else name
                check(caller, act, arguments)
                with launching(caller, act, arguments) if check is _launch else nullcontext():
                    result = stock(parent, info, **arguments)
                    result = await result if isawaitable(result) else result
                kind = graphql_schema.type_name(result) or ""
                if action is Action.PREVIEW:
                    act.changes_nothing()
                elif check is _launch or kind.endswith(("Error", "Failure", "NotFound")):
                    # A launch that stored anything has its own entries.
                    act.record("refused" if kind == "UnauthorizedError" else "failed")
                return result
        except Forbidden as error:
            if value := graphql_schema.error_value(info, str(error)):
                return value
            raise

    return resolve
