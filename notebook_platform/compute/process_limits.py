"""The environment variables that hold a task's libraries to its size."""

from collections.abc import Iterable, Mapping

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.compute.specification import Specification
from notebook_platform.registry.models.compute import GPU_ORDER, GPU_ORDER_VARIABLE, GPU_VARIABLE

NO_GPU = {GPU_VARIABLE: ""}
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",  # Also read by Arrow, PyTorch and XGBoost.
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_MAX_THREADS",
    "NUMBA_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",  # joblib, and so scikit-learn's n_jobs=-1.
    "PYTHON_CPU_COUNT",
)


def thread_variables(spec: Specification) -> dict[str, str]:
    return dict.fromkeys(_THREAD_VARIABLES, str(spec.threads(spec.process_cu)))


def gpu_variables(
    spec: Specification, positions: Iterable[str], inherited: Mapping[str, str]
) -> dict[str, str]:
    """Returns the variables that show a task only the GPUs at `positions`, in that order."""
    if spec.resource.kind != "local":
        # The cluster, not the ledger, chooses the devices of a task that has some.
        return {} if spec.gpu else dict(NO_GPU)
    if not (chosen := list(map(int, positions))):
        return dict(NO_GPU)
    devices, order = list(spec.resource.gpu_devices), GPU_ORDER
    if not devices and GPU_VARIABLE in inherited:
        devices = [name.strip() for name in inherited[GPU_VARIABLE].split(",") if name.strip()]
        order = inherited.get(GPU_ORDER_VARIABLE, order)
        if max(chosen) >= len(devices):
            raise TaskError(
                ErrorCode.ENVIRONMENT_ERROR,
                f'Compute "{spec.resource_name}" has more GPUs than {GPU_VARIABLE}='
                f'"{inherited[GPU_VARIABLE]}" shows. Unset that, or lower gpu: in platform.yaml.',
            )
    visible = ",".join(devices[at] if devices else str(at) for at in chosen)
    return {GPU_VARIABLE: visible, GPU_ORDER_VARIABLE: order}
