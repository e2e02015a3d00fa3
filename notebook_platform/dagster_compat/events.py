"""Writes the events that Dagster would have written for a step or a run whose process is gone."""

from typing import Any

import dagster as dg
from dagster._core.events import StepMaterializationData
from dagster._core.execution.plan.handle import StepHandle
from dagster._core.execution.plan.objects import StepSuccessData
from dagster._core.execution.plan.outputs import StepOutputData, StepOutputHandle

_Kind = dg.DagsterEventType


class StepEvents:
    """Adds to a step's events each one that it does not have yet."""

    def __init__(self, instance: dg.DagsterInstance, run: dg.DagsterRun, key: str) -> None:
        self._instance, self._run, self._key = instance, run, key

    def materialize(self, materialization: dg.AssetMaterialization) -> None:
        kind, asset = _Kind.ASSET_MATERIALIZATION, materialization.asset_key
        if all(event.asset_key != asset for event in self._logged(kind)):
            message = f"Materialized value {asset.to_user_string()}."
            self._report(kind, StepMaterializationData(materialization), message)

    def evaluate(self, evaluation: dg.AssetCheckEvaluation) -> None:
        kind, key = _Kind.ASSET_CHECK_EVALUATION, evaluation.asset_check_key
        # The step may also have judged other data, as in an earlier attempt.
        logged = (event.asset_check_evaluation_data for event in self._logged(kind))
        if all((one.asset_check_key, one.metadata) != (key, evaluation.metadata) for one in logged):
            self._report(kind, evaluation, f"Evaluated the check {key.to_user_string()}.")

    def output(self, name: str) -> None:
        """Lets the steps that wait for this output run, here and in a re-execution."""
        kind = _Kind.STEP_OUTPUT
        if all(event.step_output_data.output_name != name for event in self._logged(kind)):
            data = StepOutputData(StepOutputHandle(self._key, name))
            self._report(kind, data, f'Yielded output "{name}".')

    def succeed(self, seconds: float) -> dg.DagsterEvent:
        message = f'Finished execution of step "{self._key}".'
        return self._report(_Kind.STEP_SUCCESS, StepSuccessData(seconds * 1000), message)

    def _logged(self, kind: dg.DagsterEventType) -> list[dg.DagsterEvent]:
        entries = self._instance.all_logs(self._run.run_id, of_type=kind)
        return [entry.get_dagster_event() for entry in entries if entry.step_key == self._key]

    def _report(self, kind: dg.DagsterEventType, data: Any, message: str) -> dg.DagsterEvent:
        handle = StepHandle.parse_from_key(self._key)
        assert isinstance(handle, StepHandle)
        event = dg.DagsterEvent(
            kind.value,
            self._run.job_name,
            step_handle=handle,
            node_handle=handle.node_handle,
            event_specific_data=data,
            message=message,
        )
        self._instance.report_dagster_event(event, self._run.run_id)
        return event


def every_step_succeeded(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Returns whether each step that the run was to execute has succeeded or was skipped."""
    if run.execution_plan_snapshot_id is None:
        return False
    plan = instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id)
    entries = instance.all_logs(run.run_id, of_type={_Kind.STEP_SUCCESS, _Kind.STEP_SKIPPED})
    return {entry.step_key for entry in entries} >= set(plan.step_keys_to_execute)


def report_run_succeeded(instance: dg.DagsterInstance, run: dg.DagsterRun, message: str) -> None:
    event = dg.DagsterEvent(_Kind.RUN_SUCCESS.value, run.job_name, message=message)
    instance.report_dagster_event(event, run.run_id)
