"""The `notebook`, `script` and `ray` task types, which run a file in a supervised process."""

from notebook_platform.registry.models.sources import CodePath, RayScript
from notebook_platform.registry.task_types.spec import PROCESS_KEYS, TaskSpec


class _CodeSpec(TaskSpec[CodePath]):
    model = CodePath
    accepts = PROCESS_KEYS
    secret_keys = ("parameters", "env")
    has_process = True

    @property
    def code(self) -> CodePath:
        return self.value


class NotebookSpec(_CodeSpec):
    """The notebook to run: a path from the project root, or a file in a Git repository."""

    key = code_format = "notebook"
    accepts = _CodeSpec.accepts | {"config", "allow_shell_errors"}


class ScriptSpec(_CodeSpec):
    """The plain Python script to run."""

    key = code_format = "script"
    accepts = _CodeSpec.accepts | {"arguments"}


class RaySpec(_CodeSpec):
    """The Python script to run as a Ray job."""

    key = "ray"
    model = RayScript
    code_format = "script"
    accepts = ScriptSpec.accepts
    uses_ray = True
