"""Says which action each of Dagster's mutations is, and checks and logs it as one."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from inspect import isawaitable
from pathlib import Path
from typing import Any

from graphql import GraphQLSchema

from notebook_platform.access.audit import acting
from notebook_platform.access.roles import ANY, ANYTHING, Action, Subject
from notebook_platform.base.errors import Forbidden
from notebook_platform.dagster_compat import graphql_schema
from notebook_platform.orchestration.automation import upkeep
from notebook_platform.orchestration.state import subjects
from notebook_platform.registry.project import Project
from notebook_platform.server.ui.launches import launching
from notebook_platform.server.ui.subjects import Caller

Arguments = Mapping[str, Any]
Found = tuple[str | None, list[Subject]]
"""This is a mutation's target in words, and its subjects."""
Finder = Callable[[Caller, Arguments], Found]


def _launch(caller: Caller, arguments: Arguments) -> Found:
    """Returns what a launch says that it is of. What counts is what it goes on to store."""
    found = []
    for one in arguments.get("executionParamsList") or [arguments.get("executionParams")]:
        if job := one and (one["selector"].get("jobName") or one["selector"].get("pipelineName")):
            workflow = subjects.workflow_of_job(caller.project, job)
            found.append(Subject(workflow.name if workflow else job, ANY))
    if parent := (arguments.get("reexecutionParams") or {}).get("parentRunId"):
        return parent, caller.of_runs([parent])
    return None, found


def _runs(caller: Caller, arguments: Arguments) -> Found:
    run_ids = arguments["runIds"] if "runIds" in arguments else [arguments["runId"]]
    return ", ".join(run_ids), caller.of_runs(run_ids)


def _backfill(caller: Caller, arguments: Arguments) -> Found:
    return arguments["backfillId"], caller.of_backfill(arguments["backfillId"])


def _selected(caller: Caller, arguments: Arguments) -> Found:
    (selector,) = (value for value in arguments.values() if isinstance(value, Mapping))
    name = selector.get("scheduleName", selector.get("sensorName"))
    return name, [caller.of_instigator(selector["repositoryLocationName"], name)]


def _stopped(caller: Caller, arguments: Arguments) -> Found:
    found = list(graphql_schema.instigators_to_stop(caller.context, arguments))
    return ", ".join(name for _, name in found), [caller.of_instigator(*one) for one in found]


def _anywhere(caller: Caller, arguments: Arguments) -> Found:
    return None, [ANYTHING]


def _everything(caller: Caller, arguments: Arguments) -> Found:
    ranges = arguments.get("assetPartitionRanges") or [arguments.get("eventParams")]
    return ", ".join("/".join(one["assetKey"]["path"]) for one in ranges if one) or None, []


_TABLE: dict[str, tuple[Action, Finder]] = {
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
    action, find = MUTATIONS.get(name, (Action.ADMINISTER, _everything))

    async def resolve(parent: Any, info: Any, **arguments: Any) -> Any:
        caller = Caller(Project(root), info.context)
        try:
            target, about = find(caller, arguments)
            with acting(caller.project, caller.actor, action, target, lambda: about) as act:
                act.entry.detail = None if name in MUTATIONS else name
                if upkeep.NAME in (target or "").split(", "):
                    act.on(needs=Action.ADMINISTER)
                if find is not _launch:
                    act.on(*about)
                with launching(caller, act, arguments) if find is _launch else nullcontext():
                    result = stock(parent, info, **arguments)
                    result = await result if isawaitable(result) else result
                kind = graphql_schema.type_name(result) or ""
                if action is Action.PREVIEW:
                    act.changes_nothing()
                elif find is _launch or kind.endswith(("Error", "Failure", "NotFound")):
                    # A launch that stored anything has its own entries.
                    act.record("refused" if kind == "UnauthorizedError" else "failed")
                return result
        except Forbidden as error:
            caller.note_refusal(str(error))
            if value := graphql_schema.error_value(info, str(error)):
                return value
            raise

    return resolve
