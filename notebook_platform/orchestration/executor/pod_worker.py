"""Runs tasks as pods, where the instance launches its runs on Kubernetes."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.compute import pods
from notebook_platform.compute.grants import load_grant
from notebook_platform.compute.specification import UNLIMITED
from notebook_platform.dagster_compat import kubernetes_steps
from notebook_platform.orchestration.context.run_as import account_of
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.executor.worker import Worker
from notebook_platform.registry.models.compute import has_gpu_quota
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.names import step_key


def start_pod(
    run_context: RunContext, task: Task, context: Any, env: Mapping[str, str]
) -> Worker | None:
    """Starts a task's pod, or returns `None` for a task that runs locally. Raises `TaskError`.

    `context` is Dagster's `StepHandlerContext`. A task with no compute gets a pod of the run
    launcher's size.
    """
    instance, run = run_context.instance, context.dagster_run
    if "compute" not in task.spec.accepts or not kubernetes_steps.launches_on_kubernetes(instance):
        return None
    grant = load_grant(run_context.folder, step_key(run_context.workflow.name, task.name))
    spec = grant.spec if grant else None
    if spec and spec.resource_name and spec.resource.kind != "kubernetes":
        return None
    from notebook_platform.compute.cluster import Cluster
    from notebook_platform.compute.pod_watch import PodWatch

    resource = spec.resource if spec else UNLIMITED
    name = pods.job_name(run_context.run_id, task.name)
    run_as = account_of(run_context)
    account = run_as.account.service_account if run_as else None
    hides_gpus = not spec.gpu if spec else has_gpu_quota(run_context.project.platform.compute)
    if hides_gpus:
        env = {**env, **pods.NO_DEVICES}
    claim_id = grant.claim_id if grant else None
    try:
        namespace = resource.namespace or kubernetes_steps.default_namespace(instance, run)
        settings = pods.task_pod(name, task.name, spec, env, account, claim_id)
        job = kubernetes_steps.step_job(context, name, namespace, settings)
    except Exception as error:
        # dagster-k8s raises bare exceptions for bad settings.
        raise TaskError(
            ErrorCode.ENVIRONMENT_ERROR,
            f"The task's pod cannot be described ({error}). Check the resource in platform.yaml "
            "and the run launcher in dagster.yaml.",
        ) from error
    pods.add_shared_memory(job["spec"]["template"])
    cluster = Cluster(kubernetes_steps.api_client(instance), namespace)
    report = partial(kubernetes_steps.report, context)
    return PodWatch(cluster, job, resource.start_timeout, report)
