"""Checks that a run can reach Kubernetes, and ends the pods that it leaves behind."""

from contextlib import suppress

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.compute.specification import Specification
from notebook_platform.dagster_compat import kubernetes_steps
from notebook_platform.orchestration.context.run_context import RunContext

_ENDING_SECONDS = 30


def check_reachable(run: RunContext, spec: Specification) -> None:
    """Raises `TaskError` for a Kubernetes specification that this instance cannot run."""
    if spec.resource.kind != "kubernetes":
        return
    if not kubernetes_steps.launches_on_kubernetes(run.instance):
        raise TaskError(
            ErrorCode.ENVIRONMENT_ERROR,
            f'Compute "{spec.resource_name}" is Kubernetes, but this Dagster instance has no '
            "K8sRunLauncher. Launch the run in the deployment, or pass --compute resource=NAME "
            "with a local resource.",
        )
    if spec.executors and spec.executors.gpu and not spec.resource.gpu_resource.endswith("/gpu"):
        raise TaskError(
            ErrorCode.ENVIRONMENT_ERROR,
            f"Spark asks for executors' GPUs as VENDOR/gpu, not {spec.resource.gpu_resource}. "
            "Use a resource whose gpu_resource has that form.",
        )


def namespace_of(run_context: RunContext, spec: Specification) -> str | None:
    """Returns where a specification's pods run, or `None` if its resource is not Kubernetes."""
    if spec.resource.kind != "kubernetes":
        return None
    run = run_context.instance.get_run_by_id(run_context.run_id)
    assert run
    return spec.resource.namespace or kubernetes_steps.default_namespace(run_context.instance, run)


def end_pods(run_context: RunContext) -> None:
    """Ends the tasks that a killed run worker left running."""
    instance = run_context.instance
    if not kubernetes_steps.launches_on_kubernetes(instance):
        return
    from notebook_platform.compute.cluster import Cluster, ClusterError
    from notebook_platform.compute.left_pods import end_jobs

    run = instance.get_run_by_id(run_context.run_id)
    named = {resource.namespace for resource in run_context.project.platform.compute.values()}
    default = run and kubernetes_steps.default_namespace(instance, run)
    for namespace in filter(None, {default, *named}):
        cluster = Cluster(kubernetes_steps.api_client(instance), str(namespace), _ENDING_SECONDS)
        with suppress(ClusterError):
            end_jobs(cluster, f"dagster/run-id={run_context.run_id}")
