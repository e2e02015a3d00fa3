"""Extends Dagster's step bookkeeping, so that the caller chooses when a gated step runs."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import dagster as dg
from dagster._core.events import EngineEventData
from dagster._core.execution.api import execute_plan_iterator
from dagster._core.execution.context.system import PlanOrchestrationContext
from dagster._core.execution.plan.active import ActiveExecution
from dagster._core.execution.plan.instance_concurrency_context import InstanceConcurrencyContext
from dagster._core.execution.plan.objects import StepFailureData, StepRetryData
from dagster._core.execution.plan.plan import ExecutionPlan
from dagster._core.execution.retries import RetryMode
from dagster._core.executor.step_delegating import StepHandlerContext
from dagster._core.system_config.objects import ResolvedRunConfig
from dagster._grpc.types import ExecuteStepArgs
from dagster_shared.error import SerializableErrorInfo

from notebook_platform.runtime.integrations.patches import require

__all__ = ["ExecutionPlan", "GatedPlan", "PlanOrchestrationContext", "RetryMode", "gate"]

require(ActiveExecution, "_update", "is_complete")


class GatedPlan(ActiveExecution):
    """Holds each gated step until `begin`, `skip` or `leave`. Others follow Dagster's rules."""

    def __init__(
        self,
        context: PlanOrchestrationContext,
        plan: ExecutionPlan,
        gated: Collection[str],
        pools: InstanceConcurrencyContext,
    ) -> None:
        self.context = context
        self.upstream_steps = plan.get_executable_step_deps()
        self._gated = gated
        self._held: set[str] = set()
        self._resolved_config = ResolvedRunConfig.build(
            context.job.get_definition(), context.run_config
        )
        super().__init__(plan, RetryMode.ENABLED, instance_concurrency_context=pools)

    def _update(self) -> None:
        for key in [key for key in self._pending if key in self._gated]:
            del self._pending[key]
            self._held.add(key)
        super()._update()

    @property
    def is_complete(self) -> bool:
        return not self._held and super().is_complete

    def has_ended(self, key: str) -> bool:
        return key in self._success or key in self._skipped or self.has_failed(key)

    def has_failed(self, key: str) -> bool:
        return key in self._failed or key in self._abandoned

    def begin(self, key: str) -> None:
        self._held.remove(key)
        self._in_flight.add(key)

    def skip(self, key: str) -> None:
        """Ends a held step in a way that "re-execute from failure" keeps."""
        self.begin(key)
        dg.DagsterEvent.step_skipped_event(self._step_context(key))
        self.mark_skipped(key)

    def leave(self, key: str) -> None:
        """Ends a held step as never executed, which "re-execute from failure" decides afresh."""
        self.begin(key)
        self.mark_abandoned(key)

    def end(self, event: dg.DagsterEvent) -> None:
        """Takes the event that ended a step's attempt. A gated step's retry is held again."""
        if event.is_step_up_for_retry and event.step_key in self._gated:
            self.mark_up_for_retry(str(event.step_key))
            self._update()
        else:
            self.handle_event(event)

    def replay(self) -> dict[str, dg.DagsterEvent]:
        """Takes in the outputs that an earlier worker logged, and returns each step's last end."""
        kind = dg.DagsterEventType
        wanted = {kind.STEP_OUTPUT, kind.STEP_SUCCESS, kind.STEP_FAILURE}
        ends = {}
        for entry in self.context.instance.all_logs(self.context.run_id, of_type=wanted):
            event = entry.get_dagster_event()
            if event.is_successful_output:
                self.handle_event(event)
            else:
                ends[str(event.step_key)] = event
        return ends

    def count_attempts(self, key: str, attempts: int) -> None:
        """Counts the attempts that a held step had under an earlier worker."""
        for _ in range(attempts):
            self._retry_state.mark_attempt(key)

    def report(self, key: str | None, message: str, metadata: Mapping[str, Any]) -> None:
        context = self._step_context(key) if key else self.context
        dg.DagsterEvent.engine_event(context, message, EngineEventData(metadata=metadata))

    def report_failure(self, key: str, message: str, *, retries: bool = False) -> dg.DagsterEvent:
        error, context = SerializableErrorInfo(message, [], None), self._step_context(key)
        if retries:
            return dg.DagsterEvent.step_retry_event(context, StepRetryData(error))
        return dg.DagsterEvent.step_failure_event(context, StepFailureData(error, None))

    def report_death(self, key: str, message: str) -> dg.DagsterEvent:
        """Fails a step that is not gated, or retries it by its own policy."""
        return self.context.executor.log_failure_or_retry_event_after_error(
            self._step_context(key),
            SerializableErrorInfo(message, [], None),
            self.get_known_state(),
        )

    def execute_here(self, key: str) -> None:
        """Runs one step in this process, from the job and the plan that are already in memory."""
        context = self.context
        plan = self._plan._replace(known_state=self.get_known_state()).build_subset_plan(
            [key], context.job.get_definition(), self._resolved_config
        )
        arguments = (context.job, context.dagster_run, context.instance, RetryMode.DEFERRED)
        for _ in execute_plan_iterator(plan, *arguments, context.run_config):
            pass

    def handler_context(self, key: str) -> StepHandlerContext:
        """Returns what another process or a pod needs in order to run one step."""
        context = self.context
        arguments = ExecuteStepArgs(
            job_origin=context.reconstructable_job.get_python_origin(),
            run_id=context.run_id,
            step_keys_to_execute=[key],
            instance_ref=context.instance.get_ref(),
            retry_mode=RetryMode.DEFERRED,
            known_state=self.get_known_state(),
            print_serialized_events=False,
        )
        steps = [self.get_step_by_key(key)]
        return StepHandlerContext(context.instance, context, steps, arguments, context.dagster_run)

    def _step_context(self, key: str) -> Any:
        return self.context.for_step(self.get_step_by_key(key))


@contextmanager
def gate(
    context: PlanOrchestrationContext, plan: ExecutionPlan, gated: Collection[str]
) -> Iterator[GatedPlan]:
    with ExitStack() as stack:
        pools = stack.enter_context(
            InstanceConcurrencyContext(context.instance, context.dagster_run)
        )
        yield stack.enter_context(GatedPlan(context, plan, gated, pools))


def materializing_steps(plan: ExecutionPlan) -> set[str]:
    """Returns the keys of the planned steps that have an asset selected, and not only checks."""
    return {
        step.key
        for step in plan.get_steps_to_execute_in_topo_order()
        if any(output.properties.asset_key for output in step.step_outputs)
    }


def execute_step_command(arguments: list[str]) -> None:
    """Runs the command line from `ExecuteStepArgs.get_command_args` in this process."""
    from dagster._cli.api import execute_step_command as command

    command(arguments[arguments.index("execute_step") + 1 :], standalone_mode=False)


def report_from_step(
    context: dg.AssetExecutionContext, message: str, metadata: Mapping[str, Any]
) -> None:
    step = context.get_step_execution_context()
    dg.DagsterEvent.engine_event(step, message, EngineEventData(metadata=metadata))
