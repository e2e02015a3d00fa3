"""The models of compute resources and of a task's compute settings."""

import re
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    ValidationError,
    model_validator,
)

from notebook_platform.base.errors import suggest
from notebook_platform.registry.models.base import Abbreviated, Duration, Lower, Many, Model, Name
from notebook_platform.registry.models.secrets import Secret

GIB = 2**30
GPU_VARIABLE, GPU_ORDER_VARIABLE = "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"
GPU_ORDER = "PCI_BUS_ID"
"""The order in which nvidia-smi numbers cards. CUDA's own puts the fastest first."""
_BYTES = {"m": 2**20, "g": GIB, "t": 2**40}


class Size(StrEnum):
    SMALL = "small"
    MEDIUM = "medium"
    LARGE = "large"
    XLARGE = "xlarge"
    XLARGE_4 = "4xlarge"

    @property
    def cu(self) -> int:
        return 1 << list(Size).index(self)


class Mode(StrEnum):
    SINGLE = "single"
    DISTRIBUTED = "distributed"


def _thousandths(amount: float) -> float:
    if round(amount, 3) != amount:
        raise ValueError(f"{amount} has more than three decimals. Round it to {amount:.3f}.")
    return amount


def _bytes(value: Any) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *([mgt])i?b?", str(value).strip().lower())
    if not found or float(found[1]) * _BYTES[found[2]] < 64 * 2**20:
        raise ValueError(f'"{value}" is not 64 MB of memory or more. Write it like 512MB or 4GB.')
    if (size := float(found[1]) * _BYTES[found[2]]) >= 2**63:
        raise ValueError("No machine has that much memory. Write it like 512MB or 4GB.")
    return int(size)


Amount = Annotated[float, Field(ge=0, le=10**6, allow_inf_nan=False), AfterValidator(_thousandths)]
Count = Annotated[int, Field(ge=1, le=10**6)]
Memory = Annotated[
    int,
    BeforeValidator(_bytes, json_schema_input_type=str),
    PlainSerializer(lambda memory: f"{memory // 2**20}MB"),
]

EXECUTOR_KEYS = ("executor_size", "executor_gpu", "executors", "min_executors", "max_executors")
PROPERTY_LIST = "RuntimePropertyList"
PROPERTY_KEYS = {
    "DriverCU": "size",
    "DriverGPU": "gpu",
    "ExecutorCU": "executor_size",
    "ExecutorGPU": "executor_gpu",
    "ExecutorFixedNum": "executors",
    "ExecutorMinNum": "min_executors",
    "ExecutorMaxNum": "max_executors",
}
"""The setting that each of these keys of the JSON form stands for."""
_PROPERTY_CHOICES = {
    "ResourceMode": ("1", "2"),
    "ConfigType": ("DEFAULT", "CUSTOM"),
    "ExecutorAllocation": ("DYNAMIC", "FIXED"),
    "Style": ("UI", "JSON"),
}


class RuntimeProperty(Model):
    """One item of `RuntimePropertyList`, the JSON form of compute settings."""

    key: str = Field(alias="PropertyKey")
    """One of the form's eleven keys."""
    value: str = Field(alias="PropertyValue", coerce_numbers_to_str=True)
    """Its value, as text."""

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        if self.key in _PROPERTY_CHOICES:
            if self.value not in (choices := _PROPERTY_CHOICES[self.key]):
                hint = f"Write {' or '.join(choices)}."
                raise ValueError(f'"{self.value}" is not a value for {self.key}. {hint}')
        elif self.key in PROPERTY_KEYS:
            try:
                ComputeSettings.model_validate({PROPERTY_KEYS[self.key]: self.value})
            except ValidationError as error:
                hint = error.errors()[0]["msg"].removeprefix("Value error, ").rstrip(".")
                raise ValueError(f'"{self.value}" is not a value for {self.key}. {hint}.') from None
        else:
            hint = suggest(self.key, [*PROPERTY_KEYS, *_PROPERTY_CHOICES])
            raise ValueError(
                f'"{self.key}" is not a key of {PROPERTY_LIST}, whose keys are fixed. {hint}'
            )
        return self


def _from_properties(properties: Iterable[RuntimeProperty]) -> dict[str, str]:
    given: dict[str, str] = {}
    for item in properties:
        if item.key in given:
            raise ValueError(f"{item.key} is in {PROPERTY_LIST} twice. Remove one.")
        given[item.key] = item.value
    keys = {name: given[key] for key, name in PROPERTY_KEYS.items() if key in given}
    # The form lists every key, so its switches say which of them count.
    unused: tuple[str, ...] = ()
    if given.get("ExecutorAllocation") == "FIXED":
        unused = ("min_executors", "max_executors")
        keys.setdefault("executors", "1")
    elif given.get("ExecutorAllocation") == "DYNAMIC":
        unused = ("executors",)
        keys.setdefault("min_executors", "1")
    if given.get("ResourceMode") == "2":
        unused, keys["mode"] = EXECUTOR_KEYS, Mode.SINGLE
    elif given.get("ResourceMode") == "1":
        keys["mode"] = Mode.DISTRIBUTED
    return {name: value for name, value in keys.items() if name not in unused}


class ComputeSettings(Model):
    """The size of a task's compute. A CU is 1 core and 4 GB; the sizes are 1, 2, 4, 8 and 16 CU."""

    mode: Annotated[Mode, Lower] | None = None
    """`single` for one process, `distributed` for a Spark driver with executors."""
    size: Annotated[Size, Lower] | None = None
    """The single node, or the driver. A node is by default large, or the largest that fits."""
    gpu: Amount | None = None
    """GPUs for the single node or the driver. May be decimal."""
    executor_size: Annotated[Size, Lower] | None = None
    """The size of each executor. By default small."""
    executor_gpu: Amount | None = None
    """GPUs for each executor. May be decimal."""
    executors: Count | None = None
    """A fixed number of executors."""
    min_executors: Count | None = None
    """The fewest executors under dynamic allocation. By default 1."""
    max_executors: Count | None = None
    """The most executors under dynamic allocation. The quota counts this many."""
    properties: tuple[RuntimeProperty, ...] | None = Field(
        default=None, alias="RuntimePropertyList"
    )
    """The JSON form, in place of the keys above."""

    @model_validator(mode="before")
    @classmethod
    def _has_no_driver_keys(cls, data: Any) -> Any:
        for key in ("size", "gpu"):
            if isinstance(data, dict) and f"driver_{key}" in data:
                raise ValueError(f"There is no driver_{key}. Write {key}, which is the driver's.")
        return data

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.properties is not None and (beside := self._own_keys()):
            raise ValueError(f"{min(beside)} is set beside {PROPERTY_LIST}. Keep one form.")
        given = self.given()
        if "executors" in given and given.keys() & {"min_executors", "max_executors"}:
            raise ValueError(
                "The number of executors is both fixed and dynamic. "
                "Keep executors, or min_executors and max_executors."
            )
        fewest, most = given.get("min_executors"), given.get("max_executors")
        if fewest and most and fewest > most:
            raise ValueError(f"min_executors is {fewest}, above max_executors, {most}. Lower it.")
        return self

    def _own_keys(self) -> dict[str, Any]:
        names = ("mode", *PROPERTY_KEYS.values())
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def given(self) -> dict[str, Any]:
        """Returns the settings that are given, whether as keys or in the JSON form."""
        if self.properties is None:
            return self._own_keys()
        return ComputeSettings.model_validate(_from_properties(self.properties)).given()


class Compute(ComputeSettings, Abbreviated):
    """What a task runs on. Bare text is short for `{resource: text}`."""

    bare_key = "resource"

    resource: Name | None = None
    """A resource in platform.yaml. By default the workflow's, or the only one."""

    @model_validator(mode="after")
    def _has_executors_only_if_distributed(self) -> Self:
        if self.mode is Mode.SINGLE and (keys := self.given().keys() & EXECUTOR_KEYS):
            raise ValueError(f"A single node has no {min(keys)}. Remove it, or remove mode.")
        return self


_KEYS_OF_KIND = {
    "local": ("gpu_devices",),
    "spark": ("master",),
    "ray": ("address", "token"),
    "kubernetes": ("namespace", "image", "service_account", "gpu_resource", "gpu_slices", "pod"),
}
KubernetesName = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)]


class ComputeResource(Model):
    """A place to run tasks, with a quota that all runs share."""

    kind: Annotated[Literal["local", "spark", "kubernetes", "ray"], Lower] = "local"
    """This machine, a Spark standalone cluster, Kubernetes, or a Ray cluster."""
    cu: Count
    """The quota in CU. It may exceed the machine's cores."""
    gpu: Amount = 0
    """The quota in GPUs."""
    defaults: ComputeSettings = Field(default_factory=ComputeSettings)
    """The sizes of tasks that set none."""
    cores_per_cu: Annotated[Amount, Field(gt=0)] = 1
    """The cores in one CU."""
    memory_per_cu: Memory = 4 * GIB
    """The memory in one CU, such as `8GB`."""
    start_timeout: Duration = 300
    """How long a pod, a Ray job, or a Spark session's first executors, may take to start."""
    gpu_devices: Many[str] = ()
    """Local: the GPUs' UUIDs, or their indexes in nvidia-smi. By default the first visible."""
    master: str | None = None
    """Spark: the master's address, `spark://host:7077`."""
    address: str | None = None
    """Ray: the address of the Jobs API, `http://host:8265`."""
    # A task's grant stores its resource in the run's folder.
    token: Secret | None = Field(default=None, exclude=True)
    """Ray: the cluster's authentication token."""
    namespace: KubernetesName | None = None
    """Kubernetes: where task pods run. By default the run launcher's namespace."""
    image: str | None = None
    """Kubernetes: the image of task pods and executors. By default the run's."""
    service_account: KubernetesName | None = None
    """Kubernetes: the identity of task pods without `run_as`. By default the run launcher's."""
    gpu_resource: str = Field(default="nvidia.com/gpu", pattern=r"^[^/\s]+/[^/\s]+$")
    """Kubernetes: the name under which nodes offer GPUs."""
    gpu_slices: Count = 1
    """Kubernetes: the units that nodes offer for each GPU, if time-sliced. A pod gets one."""
    pod: dict[str, Any] = {}
    """Kubernetes: more of the pod's `spec`, such as `nodeSelector` and `tolerations`."""

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        for kind, keys in _KEYS_OF_KIND.items():
            if kind != self.kind and (foreign := self.model_fields_set.intersection(keys)):
                raise ValueError(
                    f"{min(foreign)} does not apply to a {self.kind} resource. "
                    f"Remove it, or set kind: {kind}."
                )
        if self.kind == "spark" and not (self.master or "").startswith("spark://"):
            raise ValueError("A Spark resource needs its master. Add master: spark://host:7077.")
        if self.kind == "ray" and not re.fullmatch(r"https?://[^\s@?#]+", self.address or ""):
            raise ValueError(
                "A Ray resource needs the address of its Jobs API, with no password in it. "
                "Write address: http://host:8265."
            )
        if self.gpu_devices and len(set(self.gpu_devices)) < max(self.gpu, len(self.gpu_devices)):
            raise ValueError(f"gpu is {self.gpu:g}. List that many different gpu_devices.")
        return self

    @property
    def offers_executors(self) -> bool:
        return self.kind in ("spark", "kubernetes")


def has_gpu_quota(resources: Mapping[str, ComputeResource]) -> bool:
    """Returns whether GPUs are under a resource, so that a task must ask for any that it uses."""
    return any(resource.gpu for resource in resources.values())
