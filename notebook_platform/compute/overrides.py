"""Reads a launch's changes to a workflow's compute, from run config or the command line."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError, suggest
from notebook_platform.registry.models.compute import PROPERTY_KEYS, PROPERTY_LIST, Compute
from notebook_platform.registry.models.platform import Platform
from notebook_platform.registry.models.workflow import Workflow

KEYS = ("resource", "mode", *PROPERTY_KEYS.values(), "json")


@dataclass(frozen=True)
class Overrides:
    every_task: Compute | None
    by_task: Mapping[str, Compute]

    def of(self, task: str) -> list[Compute]:
        """Returns the changes that apply to a task, weakest first."""
        return [change for change in (self.every_task, self.by_task.get(task)) if change]


def from_config(workflow: Workflow, config: Mapping[str, Any] | None) -> Overrides:
    """Reads the `compute` key of a launch's settings. Raises `TaskError`."""
    shared = dict(config or {})
    by_task, given = {}, shared.pop("tasks", None) or {}
    sized = {task.name for task in workflow.tasks if given and "compute" in task.spec.accepts}
    for name, keys in given.items():
        if name not in sized:
            hint = suggest(name, sized)
            message = f'The launch sizes "{name}", which is no task that uses compute. {hint}'
            raise TaskError(ErrorCode.INVALID_PARAMETER, message)
        if keys:
            by_task[name] = parse_compute(keys, f'The launch\'s compute for "{name}"')
    return Overrides(parse_compute(shared, "The launch's compute") if shared else None, by_task)


def parse_compute(keys: Mapping[str, Any], place: str) -> Compute:
    try:
        return Compute.model_validate(dict(keys))
    except ValidationError as error:
        found = error.errors()[0]
    if found["type"] == "value_error":
        cause = str(found["ctx"]["error"])
    else:
        key = next(step for step in reversed(found["loc"]) if isinstance(step, str))
        value = "" if found["type"] == "missing" else f' is "{found["input"]}"'
        cause = f"{key}{value}. {found['msg']}."
    raise TaskError(ErrorCode.INVALID_PARAMETER, f"{place}: {cause}")


def from_pairs(workflow: Workflow, platform: Platform, pairs: Mapping[str, str]) -> dict[str, Any]:
    """Turns `[TASK.]KEY=VALUE` pairs into run config."""
    config: dict[str, Any] = {}
    for target, value in pairs.items():
        task, _, key = target.rpartition(".")
        if key not in KEYS:
            hint = suggest(key.removeprefix("driver_"), KEYS)
            raise NbpError(f'--compute {target}: "{key}" is not a compute key. {hint}')
        keys = config.setdefault("tasks", {}).setdefault(task, {}) if task else config
        if key == "json":
            keys[PROPERTY_LIST] = _read_json_form(value)
        elif key == "resource" and value not in platform.compute:
            hint = suggest(value, platform.compute)
            raise NbpError(f'--compute {target}: "{value}" is not in platform.yaml. {hint}')
        else:
            keys[key] = value
    overrides = from_config(workflow, config)
    typed = _dump(overrides.every_task) if overrides.every_task else {}
    if overrides.by_task:
        typed["tasks"] = {name: _dump(change) for name, change in overrides.by_task.items()}
    return typed


def _dump(change: Compute) -> dict[str, Any]:
    return change.model_dump(mode="json", by_alias=True, exclude_none=True)


def _read_json_form(path: str) -> Any:
    try:
        document = json.loads(Path(path).read_bytes())
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise NbpError(f"--compute json: cannot read {path} as JSON: {cause}.") from None
    if not isinstance(document, dict) or list(document) != [PROPERTY_LIST]:
        raise NbpError(
            f'--compute json: {path} must hold the one key "{PROPERTY_LIST}". '
            "Start from what `nbp compute show WORKFLOW TASK --json` prints."
        )
    return document[PROPERTY_LIST]
