"""The Dagster executor: finds a run's workflows, and sets up what their tasks need."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import dagster as dg

from notebook_platform.dagster_compat import outages
from notebook_platform.dagster_compat.plan import (
    ExecutionPlan,
    PlanOrchestrationContext,
    RetryMode,
    gate,
    materializing_steps,
)
from notebook_platform.execution.processes.warm_kernels import warm_kernels
from notebook_platform.orchestration.context import pinned_workflow
from notebook_platform.orchestration.context.run_config import LoadedWorkflow
from notebook_platform.orchestration.executor.run_loop import RunLoop, resumed_after_outage
from notebook_platform.orchestration.features.settings import Settings
from notebook_platform.orchestration.runs import dead_workers, scratch
from notebook_platform.orchestration.state import tags
from notebook_platform.registry.names import step_key


class NotebookExecutor(dg.Executor):
    @property
    def retries(self) -> RetryMode:
        return RetryMode.ENABLED

    def execute(
        self, plan_context: PlanOrchestrationContext, execution_plan: ExecutionPlan
    ) -> Iterator[dg.DagsterEvent]:
        if plan_context.resume_from_failure:
            raise dg.Failure("The run's worker died. Repair the run to keep what succeeded.")
        # A step with only checks selected is an ordinary step: its task does not run.
        planned = materializing_steps(execution_plan)
        resources = plan_context.job.get_definition().resource_defs.values()
        workflows = [
            resource.loaded
            for resource in resources
            if isinstance(resource, Settings) and planned & _step_keys(resource.loaded)
        ]
        gated = planned & {key for loaded in workflows for key in _step_keys(loaded)}
        instance, run = plan_context.instance, plan_context.dagster_run
        if workflows and tags.WORKFLOW not in run.tags:
            facts = {tags.WORKFLOW: workflows[0].workflow.name} if len(workflows) == 1 else {}
            instance.add_run_tags(run.run_id, facts)
        # A queued run, or the run that this one repeats, may be from before a move.
        if workflows and run.tags.get(tags.PROJECT) != (root := str(workflows[0].project.root)):
            instance.add_run_tags(run.run_id, {tags.PROJECT: root})
        is_plain = gated == {
            step.key for step in execution_plan.get_steps_to_execute_in_topo_order()
        }
        scratch.admit(instance, run, [loaded.project for loaded in workflows], is_plain)
        outages.wait_for_postgres()
        with resumed_after_outage(run), ExitStack() as stack:
            for loaded in workflows:
                pinned_workflow.pin(loaded, run.run_id)
            if workflows:
                stack.enter_context(warm_kernels())
            for project in {loaded.project for loaded in workflows}:
                stack.enter_context(dead_workers.watched(project, instance, run.run_id))
            plan = stack.enter_context(gate(plan_context, execution_plan, gated))
            yield from RunLoop(plan, workflows, planned).run()


@dg.executor(name="notebook_platform", requirements=dg.multiple_process_executor_requirements())
def notebook_executor(context: dg.InitExecutorContext) -> dg.Executor:
    """Runs each task in a process or pod of its own, when its run condition is met."""
    return NotebookExecutor()


def beside(other: dg.ExecutorDefinition) -> dg.ExecutorDefinition:
    """Returns an executor that hands each run without a task, and its config, to `other`."""

    def choose(context: dg.InitExecutorContext) -> dg.Executor:
        ops = context.job.get_definition().graph.iterate_op_defs()
        if any(tags.TASK in one.tags for one in ops):
            return NotebookExecutor()
        assert other.executor_creation_fn
        return other.executor_creation_fn(context)

    schema: Any = other.config_schema
    return dg.ExecutorDefinition(other.name, schema, other.get_requirements, choose)


def _step_keys(loaded: LoadedWorkflow) -> set[str]:
    return {step_key(loaded.workflow.name, task.name) for task in loaded.workflow.tasks}
