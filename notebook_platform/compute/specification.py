"""The compute that a task asks for, once its defaults and a launch's changes are applied."""

import math
from dataclasses import dataclass

from notebook_platform.registry.models.compute import PROPERTY_LIST, ComputeResource, Mode, Size

UNLIMITED = ComputeResource.model_construct(cu=Size.XLARGE_4.cu)
"""The resource of a task that has a size, in a project that declares no resource."""


@dataclass(frozen=True)
class Executors:
    size: Size = Size.SMALL
    gpu: float = 0
    fewest: int = 1
    most: int = 1
    dynamic: bool = True


@dataclass(frozen=True)
class Specification:
    resource_name: str | None
    """The resource's name, or `None` for this machine with no quota."""
    resource: ComputeResource
    size: Size
    """The size of the single node, or of the driver."""
    gpu: float = 0
    executors: Executors | None = None
    copies: int = 1
    """How many of a loop's iterations run at once, each with these sizes."""

    @property
    def mode(self) -> Mode:
        return Mode.DISTRIBUTED if self.executors else Mode.SINGLE

    @property
    def cu_each(self) -> int:
        executors = self.executors
        return self.size.cu + (executors.size.cu * executors.most if executors else 0)

    @property
    def gpu_each(self) -> float:
        """The GPUs that one copy takes. A cluster rounds a decimal amount up."""
        total = self.gpu if self.resource.kind == "spark" else self.rounded(self.gpu)
        if self.executors:
            total += self.rounded(self.executors.gpu) * self.executors.most
        return round(total, 6)

    @property
    def total_cu(self) -> int:
        return self.cu_each * self.copies

    @property
    def total_gpu(self) -> float:
        return round(self.gpu_each * self.copies, 6)

    @property
    def process_cu(self) -> int:
        """The CU of the task's own processes. On one machine that includes the executors'."""
        return self.size.cu if self.resource.offers_executors else self.cu_each

    def gpu_units(self, gpu: float) -> int:
        """Returns how many whole devices, or slices of devices, cover an amount of GPU."""
        return math.ceil(round(gpu * self.resource.gpu_slices, 6))

    def rounded(self, gpu: float) -> float:
        if self.resource.kind in ("local", "ray"):
            return gpu
        return self.gpu_units(gpu) / self.resource.gpu_slices

    def cores(self, cu: int) -> float:
        return round(cu * self.resource.cores_per_cu, 3)

    def threads(self, cu: int) -> int:
        return math.ceil(self.cores(cu))

    def memory(self, cu: int) -> int:
        return cu * self.resource.memory_per_cu

    def in_words(self) -> str:
        words = _sized(self.size, self.gpu)
        if executors := self.executors:
            count = str(executors.most)
            if executors.fewest != executors.most:
                count = f"{executors.fewest} to {count}"
            noun = "executor" if executors.most == 1 else "executors"
            words = f"driver {words}, {count} {noun} {_sized(executors.size, executors.gpu)}"
        return words if self.copies == 1 else f"{self.copies} at once, each {words}"

    def json_form(self) -> dict[str, list[dict[str, str]]]:
        """Returns the JSON form, with every key, so that a user need only change values."""
        executors = self.executors or Executors()
        values = {
            "ResourceMode": 1 if self.executors else 2,
            "ConfigType": "CUSTOM",
            "DriverCU": self.size,
            "DriverGPU": amount(self.gpu),
            "ExecutorCU": executors.size,
            "ExecutorGPU": amount(executors.gpu),
            "ExecutorAllocation": "DYNAMIC" if executors.dynamic else "FIXED",
            "ExecutorMinNum": executors.fewest,
            "ExecutorMaxNum": executors.most,
            "ExecutorFixedNum": executors.most,
            "Style": "JSON",
        }
        items = [{"PropertyKey": key, "PropertyValue": str(value)} for key, value in values.items()]
        return {PROPERTY_LIST: items}


def amount(number: float) -> str:
    return f"{number:.3f}".rstrip("0").rstrip(".")


def _sized(size: Size, gpu: float) -> str:
    return f"{size} ({size.cu} CU, {amount(gpu)} GPU)" if gpu else f"{size} ({size.cu} CU)"
