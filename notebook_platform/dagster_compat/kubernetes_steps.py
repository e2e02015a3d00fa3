"""Builds a step's Kubernetes Job through dagster-k8s, with settings chosen for that attempt."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import dagster as dg
from dagster._core.launcher.base import CheckRunHealthResult as CheckRunHealthResult
from dagster._core.launcher.base import WorkerStatus as WorkerStatus

from notebook_platform.runtime.integrations.patches import require

if TYPE_CHECKING:
    from dagster._core.executor.step_delegating import StepHandlerContext
    from kubernetes.client import ApiClient


def launches_on_kubernetes(instance: dg.DagsterInstance) -> bool:
    """Returns whether the instance launches runs on Kubernetes, without importing its client."""
    launcher = instance.get_ref().run_launcher_data if instance.is_persistent else None
    return launcher is not None and launcher.class_name.endswith("K8sRunLauncher")


def api_client(instance: dg.DagsterInstance) -> "ApiClient":
    launcher: Any = instance.run_launcher
    return launcher._api_client.core_api.api_client


def default_namespace(instance: dg.DagsterInstance, run: dg.DagsterRun) -> str:
    launcher: Any = instance.run_launcher
    return str(launcher.get_container_context_for_run(run).namespace)


def replace_job_creation(launcher: Any, create: Callable[["ApiClient", str, object], None]) -> None:
    """Makes a launcher or a step handler pass each Job that it builds to `create`, unsent."""
    client = launcher._api_client
    require(type(client), "create_namespaced_job_with_retries")
    client.create_namespaced_job_with_retries = lambda body, namespace: create(
        client.core_api.api_client, namespace, body
    )


def could_not_ask(health: CheckRunHealthResult) -> bool:
    """Returns whether dagster-k8s got an error from the API, and no word on a run's Job."""
    is_missing = (health.msg or "").endswith("could not be found")
    return health.status is WorkerStatus.UNKNOWN and not is_missing


def step_job(
    context: "StepHandlerContext", name: str, namespace: str, settings: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns the Job. `settings`, shaped as a `dagster-k8s/config` tag, outrank the launcher's."""
    from dagster_k8s.container_context import K8sContainerContext
    from dagster_k8s.executor import K8sStepHandler
    from dagster_k8s.job import UserDefinedDagsterK8sConfig

    require(K8sStepHandler, "_get_k8s_step_job_name")

    class NamedStepHandler(K8sStepHandler):
        def _get_k8s_step_job_name(self, step_handler_context: "StepHandlerContext") -> str:
            return name

    launcher: Any = context.instance.run_launcher
    handler = NamedStepHandler(
        image=None,
        container_context=K8sContainerContext(
            namespace=namespace, run_k8s_config=UserDefinedDagsterK8sConfig.from_dict(settings)
        ),
        load_incluster_config=launcher.load_incluster_config,
        kubeconfig_file=launcher.kubeconfig_file,
        k8s_client_batch_api=launcher._api_client.batch_api,
        k8s_client_core_api=launcher._api_client.core_api,
    )
    jobs: list[dict[str, Any]] = []
    replace_job_creation(
        handler, lambda api, _, job: jobs.append(api.sanitize_for_serialization(job))
    )
    # Making an event also logs it.
    list(handler.launch_step(context))
    return jobs[0]


def report(context: "StepHandlerContext", message: str) -> None:
    (step_key,) = context.execute_step_args.step_keys_to_execute or ()
    context.instance.report_engine_event(message, context.dagster_run, step_key=step_key)
