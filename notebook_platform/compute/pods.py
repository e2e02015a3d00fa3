"""Turns a task's compute into the settings of its pod and of its Spark executors' pods."""

import copy
import re
import secrets
from collections.abc import Mapping
from typing import Any

from notebook_platform.compute.process_limits import NO_GPU
from notebook_platform.compute.specification import Specification
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.scalars import json_data

JOB_LABEL = "nbp/job"
"""The label, on a task's pod and its executors, that holds the name of the task's Job."""
TASK_LABEL = "nbp/task"
CLAIM_LABEL = "nbp/claim"
"""The label, on a task's Job, pod and executors, that holds the id of its claim in the ledger."""
ROLE_LABEL = "spark-role"
CONTAINER = "task"
POD_NAME, POD_NAMESPACE, POD_IP = "NBP_POD_NAME", "NBP_POD_NAMESPACE", "NBP_POD_IP"
_DOWNWARD = {POD_NAME: "metadata.name", POD_NAMESPACE: "metadata.namespace", POD_IP: "status.podIP"}
# What the API server or the scheduler filled in for the driver alone.
_NOT_INHERITED = ("nodeName", "hostname", "subdomain", "priority", "preemptionPolicy", "overhead")
_TOKEN_VOLUME = "kube-api-access-"
NO_DEVICES = {**NO_GPU, "NVIDIA_VISIBLE_DEVICES": "void"}
"""The variables of a pod with no GPU. NVIDIA's images ask its runtime for all of the node's."""
_SHARED_MEMORY = {"name": "nbp-shm", "mountPath": "/dev/shm"}


def job_name(run_id: str, task: str) -> str:
    return f"nbp-{_slug(task)}-{run_id[:8]}-{secrets.token_hex(3)}"


def _slug(task: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", safe_name(task).lower())[:30].strip("-")


def resources(spec: Specification, cu: int, gpu: float, copies: int = 1) -> dict[str, Any]:
    """Returns equal requests and limits, so that a pod has exactly what the quota counted."""
    amounts = {
        "cpu": f"{round(spec.cores(cu * copies) * 1000)}m",
        "memory": f"{spec.memory(cu * copies) // 2**20}Mi",
    }
    if gpu:
        amounts[spec.resource.gpu_resource] = str(spec.gpu_units(gpu) * copies)
    return {"requests": amounts, "limits": dict(amounts)}


def task_pod(
    name: str,
    task: str,
    spec: Specification | None,
    env: Mapping[str, str],
    service_account: str | None,
    claim_id: str | None = None,
) -> dict[str, Any]:
    """Returns a task pod's settings, which dagster-k8s merges onto the run launcher's."""
    container: dict[str, Any] = {
        "name": CONTAINER,
        "env": [
            # Kubernetes would expand $(NAME) in a value.
            *({"name": key, "value": value.replace("$", "$$")} for key, value in env.items()),
            *(
                {"name": key, "value_from": {"field_ref": {"field_path": path}}}
                for key, path in _DOWNWARD.items()
            ),
        ],
        "termination_message_policy": "FallbackToLogsOnError",
    }
    # The pause container is then process 1, and reaps what a notebook orphans.
    pod: dict[str, Any] = {"share_process_namespace": True, "restart_policy": "Never"}
    if spec:
        container["resources"] = resources(spec, spec.size.cu, spec.gpu, spec.copies)
        if spec.resource.image:
            container["image"] = spec.resource.image
        pod = {**json_data(spec.resource.pod), **pod}
    if account := service_account or (spec and spec.resource.service_account):
        pod.pop("serviceAccountName", None)
        pod["service_account_name"] = account
    elif not (spec and spec.executors):
        # The run launcher's token can start pods under any identity, which a notebook must not.
        pod["automount_service_account_token"] = False
    labels = {JOB_LABEL: name, TASK_LABEL: _slug(task)}
    if claim_id:
        labels[CLAIM_LABEL] = claim_id
    return {
        "container_config": container,
        "pod_spec_config": pod,
        "pod_template_spec_metadata": {"labels": labels},
        "job_metadata": {"labels": dict(labels)},
        "job_spec_config": {"backoff_limit": 0},
    }


def task_container(pod: Mapping[str, Any]) -> dict[str, Any]:
    containers: list[dict[str, Any]] = pod["spec"]["containers"]
    return next(container for container in containers if container["name"] == CONTAINER)


def add_shared_memory(pod: Mapping[str, Any]) -> None:
    """Lifts the 64 MB limit of `/dev/shm` to the pod's memory, unless its settings provide one."""
    mounts = task_container(pod).setdefault("volumeMounts", [])
    paths = {mount["mountPath"].rstrip("/") for mount in mounts}
    if _SHARED_MEMORY["mountPath"] not in paths and not pod["spec"].get("hostIPC"):
        mounts.append(dict(_SHARED_MEMORY))
        volume = {"name": _SHARED_MEMORY["name"], "emptyDir": {"medium": "Memory"}}
        pod["spec"].setdefault("volumes", []).append(volume)


def executor_pod(driver: Mapping[str, Any], spec: Specification, python: str) -> dict[str, Any]:
    """Returns Spark's template for executors: the driver's pod, without its API token."""
    assert spec.executors
    pod = copy.deepcopy(driver["spec"])
    own = task_container({"spec": pod})
    units = spec.gpu_units(spec.executors.gpu)
    env = [
        item
        for item in own.get("env", [])
        if not item["name"].startswith("DAGSTER_") and item["name"] not in NO_DEVICES
    ]
    if not units:
        env += [{"name": name, "value": value} for name, value in NO_DEVICES.items()]
    container = {
        **{key: value for key, value in own.items() if key not in ("args", "ports")},
        "command": [python, "-m", "notebook_platform.compute.spark_executor", str(units)],
        "env": env,
        "resources": resources(spec, spec.executors.size.cu, spec.executors.gpu),
        "volumeMounts": _without_token(own.get("volumeMounts", [])),
    }
    for key in _NOT_INHERITED:
        pod.pop(key, None)
    pod |= {
        "containers": [container],
        "initContainers": [],
        "volumes": _without_token(pod.get("volumes", [])),
        "automountServiceAccountToken": False,
    }
    labels = driver["metadata"]["labels"]
    inherited = {JOB_LABEL, TASK_LABEL, CLAIM_LABEL, "dagster/run-id"}
    kept = {key: value for key, value in labels.items() if key in inherited}
    metadata = {"generateName": "nbp-executor-", "labels": kept}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod}


def _without_token(volumes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [volume for volume in volumes if not volume["name"].startswith(_TOKEN_VOLUME)]


def driver_settings(
    driver: Mapping[str, Any], environ: Mapping[str, str], template_file: str
) -> dict[str, str]:
    """Returns the settings for Spark's client mode, with the driver in the task's pod."""
    host = environ["KUBERNETES_SERVICE_HOST"]
    host = f"[{host}]" if ":" in host else host
    container = task_container(driver)
    return {
        "spark.master": f"k8s://https://{host}:{environ['KUBERNETES_SERVICE_PORT']}",
        "spark.driver.host": environ[POD_IP],
        "spark.driver.bindAddress": environ[POD_IP],
        # Other pods can reach those ports. Spark makes a secret and hands it to the executors.
        "spark.authenticate": "true",
        # Pods on the host's network would otherwise contend for one port.
        "spark.blockManager.port": "0",
        "spark.kubernetes.namespace": environ[POD_NAMESPACE],
        "spark.kubernetes.driver.pod.name": environ[POD_NAME],
        "spark.kubernetes.container.image": container["image"],
        "spark.kubernetes.container.image.pullPolicy": container["imagePullPolicy"],
        "spark.kubernetes.executor.podTemplateFile": template_file,
        # With these, the driver needs rights on pods alone.
        "spark.kubernetes.executor.disableConfigMap": "true",
        "spark.kubernetes.driver.service.deleteOnTermination": "false",
        "spark.kubernetes.driver.ownPersistentVolumeClaim": "false",
        "spark.kubernetes.driver.reusePersistentVolumeClaim": "false",
    }
