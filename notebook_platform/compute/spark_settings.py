"""Turns a task's compute into Spark settings."""

import math

from notebook_platform.compute.process_limits import NO_GPU
from notebook_platform.compute.specification import Executors, Specification

MIB = 2**20
# What Spark itself allows beside the heap of a JVM that runs Python.
_OVERHEAD_FACTOR = 0.4
SIZING_KEYS = frozenset(
    {
        "spark.master",
        "spark.cores.max",
        "spark.driver.cores",
        "spark.driver.memory",
        "spark.executor.cores",
        "spark.executor.instances",
        "spark.executor.memory",
        "spark.executor.resource.gpu.amount",
        "spark.dynamicAllocation.enabled",
        "spark.dynamicAllocation.initialExecutors",
        "spark.dynamicAllocation.minExecutors",
        "spark.dynamicAllocation.maxExecutors",
    }
)


def spark_settings(spec: Specification) -> dict[str, str]:
    """Returns a task's Spark settings, except those that only the driver's pod knows."""
    threads = spec.threads(spec.process_cu)
    settings: dict[str, object] = {
        "spark.driver.cores": threads,
        "spark.driver.memory": f"{_heap(spec.memory(spec.process_cu))}m",
    }
    if spec.executors is None or not spec.resource.offers_executors:
        settings["spark.master"] = f"local[{threads}]"
    else:
        settings |= _executors(spec, spec.executors)
        on_cluster = _standalone if spec.resource.kind == "spark" else _kubernetes
        settings |= on_cluster(spec, spec.executors)
    return {key: str(value) for key, value in settings.items()}


def _heap(memory: int) -> int:
    return int(memory / MIB / (1 + _OVERHEAD_FACTOR))


def _executors(spec: Specification, executors: Executors) -> dict[str, object]:
    cores = spec.threads(executors.size.cu)
    settings: dict[str, object] = {
        "spark.executor.cores": cores,
        "spark.executor.instances": executors.fewest,
        "spark.dynamicAllocation.enabled": str(executors.dynamic).lower(),
    }
    if executors.dynamic:
        settings |= {
            "spark.dynamicAllocation.initialExecutors": executors.fewest,
            "spark.dynamicAllocation.minExecutors": executors.fewest,
            "spark.dynamicAllocation.maxExecutors": executors.most,
            "spark.dynamicAllocation.shuffleTracking.enabled": "true",
        }
    if executors.gpu:
        units = spec.gpu_units(executors.gpu)
        settings["spark.executor.resource.gpu.amount"] = units
        settings["spark.task.resource.gpu.amount"] = _task_share(units, cores)
    return settings


def _task_share(gpus: int, cores: int) -> float:
    """Returns the GPU share of one Spark task that keeps every core busy."""
    # Spark takes a whole number, or a fraction of at most a half.
    if gpus >= cores:
        return gpus // cores
    return math.floor(10_000 / math.ceil(cores / gpus)) / 10_000


def _standalone(spec: Specification, executors: Executors) -> dict[str, object]:
    hidden = NO_GPU if spec.resource.gpu and not executors.gpu else {}
    return {
        **{f"spark.executorEnv.{name}": value for name, value in hidden.items()},
        "spark.master": spec.resource.master,
        "spark.executor.memory": f"{spec.memory(executors.size.cu) // MIB}m",
        # A standalone master ignores the number of instances, and hands out cores up to this.
        "spark.cores.max": spec.threads(executors.size.cu) * executors.most,
    }


def _kubernetes(spec: Specification, executors: Executors) -> dict[str, object]:
    memory = spec.memory(executors.size.cu)
    cores = f"{round(spec.cores(executors.size.cu) * 1000)}m"
    settings: dict[str, object] = {
        # Spark asks for the sum of these two, which must be no more than the quota counted.
        "spark.executor.memory": f"{_heap(memory)}m",
        "spark.executor.memoryOverhead": f"{memory // MIB - _heap(memory)}m",
        "spark.kubernetes.executor.request.cores": cores,
        "spark.kubernetes.executor.limit.cores": cores,
    }
    if executors.gpu:
        vendor = spec.resource.gpu_resource.partition("/")[0]
        settings["spark.executor.resource.gpu.vendor"] = vendor
    return settings
