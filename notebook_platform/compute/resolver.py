"""Works out a task's specification from its resource, its workflow, its notebook and the launch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from notebook_platform.base.errors import ErrorCode, TaskError, suggest
from notebook_platform.compute.overrides import Overrides
from notebook_platform.compute.quota import excess
from notebook_platform.compute.specification import UNLIMITED, Executors, Specification
from notebook_platform.registry.models.compute import (
    EXECUTOR_KEYS,
    Compute,
    ComputeResource,
    Mode,
    Size,
)
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project

Layer = Mapping[str, Any]


class WrongResource(TaskError):
    """A task names a resource that cannot run its type."""


def specify(
    project: Project, workflow: Workflow, task: Task, overrides: Overrides | None = None
) -> Specification | None:
    """Returns what a task asks for, or `None` if it reserves nothing. It raises `TaskError`."""
    if (chosen := choose_resource(project, workflow, task, overrides)) is None:
        return None
    name, resource = chosen
    if resource.kind == "ray" and not (task.spec.uses_ray or task.is_unreadable):
        raise WrongResource(
            ErrorCode.INVALID_WORKFLOW,
            f'"{task.name}" is a {task.spec.key} task, and compute "{name}" is a Ray cluster, '
            "which runs only ray tasks. Give the task another resource.",
        )
    own = task.compute or workflow.compute
    changes = overrides.of(task.name) if overrides else []
    defaults, written = resource.defaults.given(), own.given() if own else {}
    asked = [written, *(change.given() for change in changes)]
    mode = next(filter(None, map(_stated_mode, reversed(asked))), None)
    if mode is None:
        # A size with no executors beside it describes a single node.
        mode = Mode.SINGLE if written else _default_mode(project, task, resource)
    keys = _merge([defaults, *asked])
    if "spark" not in task.spec.accepts:
        # It would leave idle the executors and GPUs that the workflow's notebooks ask for.
        mode, keys["gpu"] = Mode.SINGLE, 0
    return _specification(
        name, resource, keys, mode, task.for_each.concurrency if task.for_each else 1
    )


def specify_asset(project: Project, name: str, compute: Compute) -> Specification:
    """Returns the specification of a team's own asset. It raises `TaskError`."""
    resource_name, resource = _resource(project, name, [compute])
    keys = _merge([resource.defaults.given(), compute.given()])
    mode = _stated_mode(compute.given()) or Mode.SINGLE
    return _specification(resource_name, resource, keys, mode, 1)


def _specification(
    name: str | None, resource: ComputeResource, keys: Layer, mode: Mode, copies: int
) -> Specification:
    spec = Specification(
        resource_name=name,
        resource=resource,
        size=keys.get("size", Size.SMALL),
        gpu=keys.get("gpu", 0),
        executors=_executors(keys) if mode is Mode.DISTRIBUTED else None,
        copies=copies,
    )
    if "size" not in keys and not spec.executors:
        sizes = (size for size in (Size.LARGE, Size.MEDIUM) if size.cu * spec.copies <= resource.cu)
        spec = replace(spec, size=next(sizes, Size.SMALL))
    while spec.copies > 1 and excess(spec):
        spec = replace(spec, copies=spec.copies - 1)
    return spec


def choose_resource(
    project: Project, workflow: Workflow, task: Task, overrides: Overrides | None
) -> tuple[str | None, ComputeResource] | None:
    """Returns the name and the settings of the resource that a task runs on, if it has one."""
    layers = [workflow.compute, task.compute, *(overrides.of(task.name) if overrides else ())]
    if not any(layers) or "compute" not in task.spec.accepts:
        return None
    return _resource(project, task.name, layers)


def _resource(
    project: Project, task: str, layers: Sequence[Compute | None]
) -> tuple[str | None, ComputeResource]:
    known = project.platform.compute
    name = next((layer.resource for layer in reversed(layers) if layer and layer.resource), None)
    if name is None:
        if len(known) <= 1:
            return next(iter(known.items()), (None, UNLIMITED))
        message = f'Task "{task}" has a size but no resource. Set resource to one of: '
        raise TaskError(ErrorCode.INVALID_WORKFLOW, f"{message}{', '.join(known)}.")
    if name not in known:
        message = f'Compute "{name}" is not in platform.yaml. {suggest(name, known)}'
        raise TaskError(ErrorCode.INVALID_WORKFLOW, message)
    return name, known[name]


def _stated_mode(layer: Layer) -> Mode | None:
    return layer.get("mode") or (Mode.DISTRIBUTED if layer.keys() & EXECUTOR_KEYS else None)


def _default_mode(project: Project, task: Task, resource: ComputeResource) -> Mode:
    by_default = _stated_mode(resource.defaults.given())
    code = task.spec.code if task.spec.code_format == "notebook" else None
    if code is None or not resource.offers_executors:
        return by_default or Mode.SINGLE
    if code.git:
        return by_default or Mode.DISTRIBUTED
    return _notebook_mode(project, code.path) or by_default or Mode.SINGLE


def _notebook_mode(project: Project, path: str) -> Mode | None:
    from notebook_platform.notebooks.formats.reader import find_notebook, read_plain

    # A missing or unreadable notebook is reported by its own task, not by the whole launch.
    if (file := find_notebook(project.resolve(path))) is None:
        return None
    try:
        settings = read_plain(file, path)["metadata"].get("compute")
    except TaskError:
        return None
    mode = settings.get("mode") if isinstance(settings, dict) else None
    try:
        return None if mode is None else Mode(str(mode).lower())
    except ValueError:
        message = f'{path}: "{mode}" in its metadata is not a compute mode.'
        raise TaskError(
            ErrorCode.INVALID_NOTEBOOK, f"{message} {suggest(str(mode), map(str, Mode))}"
        ) from None


def _merge(layers: Sequence[Layer]) -> dict[str, Any]:
    """Later layers win, and displace the earlier counts that would contradict them."""
    keys: dict[str, Any] = {}
    for layer in layers:
        if layer.keys() & {"min_executors", "max_executors"}:
            keys.pop("executors", None)
        if keys.get("min_executors", 0) > layer.get("max_executors", float("inf")):
            keys["min_executors"] = layer["max_executors"]
        keys.update(layer)
    return keys


def _executors(keys: Layer) -> Executors:
    size, gpu = keys.get("executor_size", Size.SMALL), keys.get("executor_gpu", 0)
    if count := keys.get("executors"):
        return Executors(size, gpu, count, count, dynamic=False)
    fewest = keys.get("min_executors", 1)
    return Executors(size, gpu, fewest, max(fewest, keys.get("max_executors", 1)))
