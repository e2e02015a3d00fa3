"""The `wheel` task type."""

from notebook_platform.registry.models.sources import CodePath
from notebook_platform.registry.models.wheel import Wheel
from notebook_platform.registry.task_types.spec import PROCESS_KEYS, TaskSpec


class WheelSpec(TaskSpec[Wheel]):
    """The entry point of a Python package to call."""

    key = "wheel"
    model = Wheel
    accepts = PROCESS_KEYS | {"arguments"}
    secret_keys = ("parameters", "env")
    code_format = "package"
    has_process = True

    @property
    def code(self) -> CodePath | None:
        return self.value.location
