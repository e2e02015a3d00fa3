"""Gives a Ray task's script a private Ray of its size."""

from notebook_platform.execution.attempt import Attempt
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features.pinned_code import run_code_of
from notebook_platform.sources.source import mirrored

_EXTENSION = "notebook_platform.runtime.integrations.ray"


def prepare(context: TaskContext, attempt: Attempt) -> None:
    if not context.task.spec.uses_ray:
        return
    size, source, kept = None, attempt.source, []
    if grant := context.grant:
        is_local = not grant.spec.resource.offers_executors
        gpu = grant.spec.gpu_each if is_local else grant.spec.gpu
        size = {"cores": grant.cores, "memory": grant.memory, "gpu": gpu}
    # Only a version's copy of the code is whole enough for workers to import from.
    if source.pinned and run_code_of(context.run).version:
        kept = [str(mirrored(source.root, source.pinned, one)) for one in source.import_folders]
    attempt.extensions[_EXTENSION] = {"size": size, "version_folders": kept}
