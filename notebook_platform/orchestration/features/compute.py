"""Compute as run config, as a gate in the run worker, and as limits in a step."""

import os
import threading

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.compute.grants import Grant, load_grant, save_grant
from notebook_platform.compute.overrides import from_config
from notebook_platform.compute.process_limits import gpu_variables, thread_variables
from notebook_platform.compute.quota import excess
from notebook_platform.compute.resolver import choose_resource, specify
from notebook_platform.compute.shares import Shares
from notebook_platform.compute.spark_settings import spark_settings
from notebook_platform.compute.specification import Specification
from notebook_platform.execution.attempt import Attempt
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features import kubernetes
from notebook_platform.orchestration.features.ledger_store import ledger_store
from notebook_platform.orchestration.features.observer import RunObserver
from notebook_platform.orchestration.state.results import RunResult, TaskResult
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.names import step_key


def _may_have_compute(run_context: RunContext, task: Task) -> bool:
    return bool(task.compute or run_context.workflow.compute or run_context.settings.get("compute"))


def resource_name(run_context: RunContext, task: Task) -> str | None:
    """With the launch's changes. Raises `TaskError`."""
    if not _may_have_compute(run_context, task):
        return None
    overrides = from_config(run_context.workflow, run_context.settings.get("compute"))
    chosen = choose_resource(run_context.project, run_context.workflow, task, overrides)
    return chosen[0] if chosen else None


class QuotaGate(RunObserver):
    """Refuses a run that can never fit, and holds each task until its share is free."""

    def __init__(self, run_context: RunContext) -> None:
        super().__init__(run_context)
        self._specs: dict[str, Specification] = {}
        self._shares: Shares | None = None

    def run_started(self) -> None:
        run_context = self.run_context
        overrides = from_config(run_context.workflow, run_context.settings.get("compute"))
        tasks = [
            task for task in run_context.workflow.tasks if _may_have_compute(run_context, task)
        ]
        for task in self._selected(tasks) if tasks else ():
            if spec := specify(run_context.project, run_context.workflow, task, overrides):
                if problem := excess(spec):
                    message = f'Task "{task.name}" {" ".join(problem)}'
                    raise TaskError(ErrorCode.QUOTA_EXCEEDED, message)
                kubernetes.check_reachable(run_context, spec)
                self._specs[task.name] = spec
        if self._specs:
            store = ledger_store(run_context.instance, run_context.project)
            self._shares = Shares(store, run_context.run_id, run_context.workflow.name)

    def _selected(self, tasks: list[Task]) -> list[Task]:
        run = self.run_context.instance.get_run_by_id(self.run_context.run_id)
        keys = set(run.step_keys_to_execute or ()) if run else set()
        return [
            task
            for task in tasks
            if not task.disabled
            and (not keys or step_key(self.run_context.workflow.name, task.name) in keys)
        ]

    def hold_task(self, task: Task) -> str | None:
        if self._shares is None or (spec := self._specs.get(task.name)) is None:
            return None
        if reason := self._shares.request(task.name, spec):
            return reason
        key = step_key(self.run_context.workflow.name, task.name)
        save_grant(self.run_context.folder, key, spec, self._shares.placement(task.name))
        return None

    def attempt_ended(self, task: Task) -> None:
        if self._shares:
            self._shares.release(task.name)

    def task_ended(self, task: Task, result: TaskResult) -> None:
        self.attempt_ended(task)

    def tick(self) -> None:
        if self._shares:
            self._shares.maintain()

    def run_ended(self, result: RunResult) -> None:
        kubernetes.end_pods(self.run_context)
        if self._shares:
            self._shares.close()


def granted(context: TaskContext) -> Grant | None:
    run_context, task = context.run, context.task
    if not _may_have_compute(run_context, task):
        return None
    return load_grant(run_context.folder, step_key(run_context.workflow.name, task.name))


def loop_width(context: TaskContext) -> int:
    """How many iterations may run at once: the loop's concurrency, or as many as fit the quota."""
    if grant := granted(context):
        return grant.spec.copies
    return context.task.for_each.concurrency if context.task.for_each else 1


def threads_and_memory(context: TaskContext) -> tuple[int, int] | None:
    """The task's cores and bytes, for an engine that runs inside the step."""
    if (grant := granted(context)) is None:
        return None
    return grant.spec.threads(grant.spec.process_cu), grant.spec.memory(grant.spec.process_cu)


def prepare(context: TaskContext, attempt: Attempt) -> None:
    if (grant := granted(context)) is None:
        return
    spec = grant.spec
    attempt.memory_limit = spec.memory(spec.process_cu)
    for name, value in thread_variables(spec).items():
        if name not in context.task.env:
            attempt.env[name] = value
    positions = grant.placement[_seat(context, spec.copies)] if grant.placement else {}
    attempt.env.update(gpu_variables(spec, positions, os.environ))
    place = f'compute "{spec.resource_name}"' if spec.resource_name else "this machine"
    attempt.on_notice(f"Running on {place}: {spec.in_words()}.")


_seats: dict[tuple[str, str], list[threading.Thread]] = {}
_seats_lock = threading.Lock()


def _seat(context: TaskContext, copies: int) -> int:
    """Which of a loop's shares this iteration has. A thread runs one iteration at a time."""
    if copies == 1:
        return 0
    with _seats_lock:
        threads = _seats.setdefault((context.run.run_id, context.task.name), [])
        if threading.current_thread() not in threads:
            threads.append(threading.current_thread())
        return threads.index(threading.current_thread()) % copies


def spark_conf(context: TaskContext) -> dict[str, str]:
    """Empty for a task with no compute."""
    if (grant := granted(context)) is None:
        return {}
    settings = spark_settings(grant.spec)
    if grant.spec.executors and grant.spec.resource.kind == "kubernetes":
        from notebook_platform.compute.spark_driver import SparkDriver

        settings |= SparkDriver(grant.spec).settings()
    return settings


def awaited_executors(context: TaskContext) -> tuple[int, float] | None:
    """How many executors a new session must get, and in how many seconds (0 for no limit)."""
    grant = granted(context)
    if grant and grant.spec.executors and grant.spec.resource.offers_executors:
        return grant.spec.executors.fewest, grant.spec.resource.start_timeout
    return None


def missing_executors(context: TaskContext, registered: int) -> TaskError:
    """Why a session got too few executors in time. Spark itself would wait for ever."""
    grant = granted(context)
    assert grant and grant.spec.executors
    spec, executors = grant.spec, grant.spec.executors
    message = (
        f'Spark got {registered} of {executors.fewest} executors on "{spec.resource_name}" '
        f"in {spec.resource.start_timeout:g} s, its start_timeout."
    )
    if spec.resource.kind == "kubernetes":
        from notebook_platform.compute.spark_driver import SparkDriver

        if trouble := SparkDriver(spec).why_executors_are_missing():
            return TaskError(trouble.code, f"{message} {trouble}")
    each = f"{spec.threads(executors.size.cu)} cores and {spec.memory(executors.size.cu) >> 20} MB"
    remedy = f"Each needs {each} free on one worker. Ask for less, or add workers."
    return TaskError(ErrorCode.UNSCHEDULABLE, f"{message} {remedy}")
