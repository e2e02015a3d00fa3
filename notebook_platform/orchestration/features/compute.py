"""Holds tasks to their compute: to the quota in the run worker, and to their size in a step."""

import threading

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.compute.grants import save_grant
from notebook_platform.compute.process_limits import NO_GPU, thread_variables
from notebook_platform.compute.resolver import choose_resource, specify
from notebook_platform.compute.shares import Shares
from notebook_platform.compute.spark_settings import spark_settings
from notebook_platform.compute.specification import Specification
from notebook_platform.dagster_compat import outages
from notebook_platform.execution.attempt import Attempt
from notebook_platform.orchestration.compute_resource import allocator_of, require_fit
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features import kubernetes
from notebook_platform.orchestration.features.observer import RunObserver
from notebook_platform.orchestration.state.ledger_store import ledger_store
from notebook_platform.orchestration.state.results import RunResult, TaskResult
from notebook_platform.registry.models.compute import has_gpu_quota
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.names import step_key


def resource_name(run: RunContext, task: Task) -> str | None:
    """Returns the name of the resource that a task runs on in this run. It raises `TaskError`."""
    overrides = allocator_of(run.project, run.settings).overrides(run.workflow)
    chosen = choose_resource(run.project, run.workflow, task, overrides)
    return chosen[0] if chosen else None


class QuotaGate(RunObserver):
    """Refuses a run that can never fit, and holds each task until its share is free."""

    def __init__(self, run_context: RunContext) -> None:
        super().__init__(run_context)
        self._specs: dict[str, Specification] = {}
        self._namespaces: dict[str, str | None] = {}
        self._shares: Shares | None = None

    def run_started(self) -> None:
        run = self.run_context
        overrides = allocator_of(run.project, run.settings).overrides(run.workflow)
        for task in run.planned_tasks():
            if not task.disabled and (spec := specify(run.project, run.workflow, task, overrides)):
                require_fit(task.name, spec)
                kubernetes.check_reachable(run, spec)
                self._specs[task.name] = spec
                self._namespaces[task.name] = kubernetes.namespace_of(run, spec)
        if self._specs:
            store = ledger_store(run.instance, run.project)
            self._shares = Shares(store, run.run_id, run.workflow.name)

    def hold_task(self, task: Task) -> str | None:
        if self._shares is None or (spec := self._specs.get(task.name)) is None:
            return None
        if reason := self._shares.request(task.name, spec, self._namespaces[task.name]):
            return reason
        key = step_key(self.run_context.workflow.name, task.name)
        placement, claim_id = self._shares.placement(task.name), self._shares.claim_id(task.name)
        with outages.ignored():
            save_grant(self.run_context.folder, key, spec, placement, claim_id)
            return None
        self._shares.release(task.name)
        return f"Waiting for room on the disk of {self.run_context.folder}."

    def attempt_ended(self, task: Task) -> None:
        if self._shares:
            self._shares.release(task.name)

    def task_ended(self, task: Task, result: TaskResult) -> None:
        self.attempt_ended(task)

    def tick(self) -> None:
        if self._shares:
            self._shares.maintain()

    def run_ended(self, result: RunResult) -> None:
        try:
            kubernetes.end_pods(self.run_context)
        finally:
            if self._shares:
                self._shares.close()


def prepare(context: TaskContext, attempt: Attempt) -> None:
    """Limits an attempt's memory, threads and GPUs to its grant."""
    if (grant := context.grant) is None:
        if has_gpu_quota(context.run.project.platform.compute):
            attempt.env.update(NO_GPU)
            attempt.on_notice("This task sees no GPU. To get one, ask for it under compute:.")
        return
    spec = grant.spec
    attempt.memory_limit = grant.memory
    for name, value in thread_variables(spec).items():
        if name not in context.task.env:
            attempt.env[name] = value
    # Ray holds back the part of a GPU that is other tasks' on the first one that it sees.
    index, is_share_first = _gpu_index(context, spec.copies), context.task.spec.uses_ray
    attempt.env.update(grant.gpu_variables(index, is_share_first=is_share_first))
    place = f'compute "{spec.resource_name}"' if spec.resource_name else "this machine"
    attempt.on_notice(f"Running on {place}: {spec.in_words()}.")


_loop_threads: dict[tuple[str, str], list[threading.Thread]] = {}
_loop_threads_lock = threading.Lock()


def _gpu_index(context: TaskContext, copies: int) -> int:
    """Returns which of a loop's shares an iteration has, going by the thread that runs it."""
    if copies == 1:
        return 0
    with _loop_threads_lock:
        threads = _loop_threads.setdefault((context.run.run_id, context.task.name), [])
        if threading.current_thread() not in threads:
            threads.append(threading.current_thread())
        return threads.index(threading.current_thread()) % copies


def ray_cluster(context: TaskContext) -> str | None:
    """Returns the name of the Ray resource that a task runs on, if it runs on one."""
    spec = context.grant and context.grant.spec
    return spec.resource_name if spec and spec.resource.kind == "ray" else None


def spark_conf(context: TaskContext) -> dict[str, str]:
    """Returns the Spark settings for a task's grant, if it has one."""
    if (grant := context.grant) is None:
        return {}
    settings = spark_settings(grant.spec)
    if grant.spec.executors and grant.spec.resource.kind == "kubernetes":
        from notebook_platform.compute.spark_driver import SparkDriver

        settings |= SparkDriver(grant.spec).settings()
    return settings


def awaited_executors(context: TaskContext) -> tuple[int, float] | None:
    """Returns how many executors a session must get, and in how many seconds (0: no limit)."""
    grant = context.grant
    if grant and grant.spec.executors and grant.spec.resource.offers_executors:
        return grant.spec.executors.fewest, grant.spec.resource.start_timeout
    return None


def missing_executors(context: TaskContext, registered: int) -> TaskError:
    """Returns the error for a session that got too few executors, on which Spark would hang."""
    grant = context.grant
    assert grant and grant.spec.executors
    spec, executors = grant.spec, grant.spec.executors
    message = (
        f'Spark got {registered} of {executors.fewest} executors on "{spec.resource_name}" '
        f"in {spec.resource.start_timeout:g} s, its start_timeout."
    )
    if spec.resource.kind == "kubernetes":
        from notebook_platform.compute.spark_driver import SparkDriver

        if problem := SparkDriver(spec).why_executors_are_missing():
            return TaskError(problem.code, f"{message} {problem}")
    each = f"{spec.threads(executors.size.cu)} cores and {spec.memory(executors.size.cu) >> 20} MB"
    remedy = f"Each needs {each} free on one worker. Ask for less, or add workers."
    return TaskError(ErrorCode.UNSCHEDULABLE, f"{message} {remedy}")
