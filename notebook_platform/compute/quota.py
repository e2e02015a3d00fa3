"""Checks that a task's compute could ever fit its resource's quota."""

from notebook_platform.compute.ledger import place
from notebook_platform.compute.specification import Specification, amount


def excess(spec: Specification) -> tuple[str, str] | None:
    """Returns the cause and the remedy if a specification exceeds its resource's quota."""
    resource, executors = spec.resource, spec.executors
    if spec.total_gpu and not resource.gpu:
        owner = f'compute "{spec.resource_name}"' if spec.resource_name else "this machine"
        return (
            f"needs {amount(spec.total_gpu)} GPU, but the maximum of {owner} is 0 GPU.",
            "Remove the GPUs, or use a resource that has gpu: in platform.yaml.",
        )
    if spec.resource_name is None:
        return None
    executor_gpu = executors.gpu if executors else 0
    in_one_pod = max(spec.gpu_units(spec.gpu) * spec.copies, spec.gpu_units(executor_gpu))
    if resource.gpu_slices > 1 and in_one_pod > 1:
        # NVIDIA's plugin takes further slices from other cards, or refuses the pod.
        one_slice = amount(1000 // resource.gpu_slices / 1000)
        return (
            f'needs {in_one_pod} GPU slices in one pod, but on compute "{spec.resource_name}" '
            "a pod can have only one: more would not be a larger part of one card.",
            f"Ask for {one_slice} GPU or less, or use a resource without gpu_slices.",
        )
    if spec.total_cu > resource.cu:
        unit, total, maximum = "CU", float(spec.total_cu), float(resource.cu)
        each, own = float(executors.size.cu if executors else 0), float(spec.size.cu)
    elif spec.total_gpu > resource.gpu:
        unit, total, maximum = "GPU", spec.total_gpu, resource.gpu
        each = spec.rounded(executors.gpu) if executors else 0
        own = spec.gpu_each - (each * executors.most if executors else 0)
    elif resource.kind == "local" and place(spec.gpu_each, spec.copies, resource.gpu) is None:
        return "cannot pack its iterations onto the GPUs.", "Lower its concurrency."
    else:
        return None
    parts = []
    if executors:
        parts.append(f"executors {executors.most} x {amount(each)} + driver {amount(own)}")
    if unit == "GPU" and (own > spec.gpu + 1e-6 or (executors and each > executors.gpu)):
        parts.append("rounded up to what the cluster can allot")
    how = f" ({', '.join(parts)})" if parts else ""
    return (
        f"needs {amount(total)} {unit}{how}, "
        f'but the maximum of compute "{spec.resource_name}" is {amount(maximum)} {unit}.',
        f"Ask for less, or raise {unit.lower()}: in platform.yaml.",
    )
