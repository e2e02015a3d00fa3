"""Writes a workflow's run config, and reads it into a `RunContext`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

import dagster as dg

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.orchestration.context.references import run_scope
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.records import as_config, from_config
from notebook_platform.registry.formulas import evaluate_parameters
from notebook_platform.registry.models.parameters import Parameter
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.project import Project
from notebook_platform.registry.references import render
from notebook_platform.registry.scalars import json_data
from notebook_platform.registry.values import (
    Argument,
    ValueType,
    keyed_like,
    to_text,
    typed_argument,
    untyped_argument,
)
from notebook_platform.validation.launch import check_launch_names

SETTINGS_SUFFIX = "_settings"
"""Ends the key of each workflow's settings resource."""

_PAIRS = "$pairs"

CONFIG_TYPES = {
    ValueType.INTEGER: int,
    ValueType.DOUBLE: float,
    ValueType.BOOLEAN: bool,
    ValueType.JSON: dg.Any,
}


@dataclass(frozen=True)
class LoadedWorkflow:
    """A workflow with the file that its job was built from."""

    project: Project
    workflow: Workflow
    file_name: str
    text: str
    error: str | None = None
    """Why the file cannot run. `workflow` is then a stand-in, whose only task reports this."""


def settings_key(workflow_name: str) -> str:
    """Returns the key of the resource that holds a workflow's run config."""
    key = safe_name(workflow_name) + SETTINGS_SUFFIX
    # Dagster needs an identifier here. No safe name has two underscores in a row, so none clashes.
    return f"workflow__{key}" if key[0].isdigit() else key


def run_config(
    workflow: Workflow,
    parameters: Mapping[str, Any],
    environment: str | None = None,
    compute: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Returns the run config for a launch. Text is converted by each parameter's declared type."""
    declared = {
        name: _config_value(name, workflow.parameters[name], value)
        for name, value in parameters.items()
        if name in workflow.parameters
    }
    others = {
        name: to_text(value) if isinstance(value, str) else _stored(untyped_argument(value).value)
        for name, value in parameters.items()
        if name not in declared
    }
    parts = {
        "parameters": declared,
        "notebook_parameters": others,
        "environment": environment,
        "compute": compute,
    }
    config = {key: value for key, value in parts.items() if value}
    return {"resources": {settings_key(workflow.name): {"config": config}}}


def settings_of(run: dg.DagsterRun, workflow_name: str) -> dict[str, Any]:
    """Returns one workflow's part of a stored run's config."""
    resources: Any = run.run_config.get("resources") or {}
    settings = dict((resources.get(settings_key(workflow_name)) or {}).get("config") or {})
    for key in settings.keys() & {"parameters", "notebook_parameters"}:
        settings[key] = {name: _restored(value) for name, value in (settings[key] or {}).items()}
    return settings


def run_context_of(
    instance: dg.DagsterInstance, run: dg.DagsterRun, project: Project, workflow: Workflow
) -> RunContext:
    """Returns a run's context without its parameters, which `with_parameters` adds."""
    family = [instance.get_run_record_by_id(run.run_id)]
    while family[-1] and (parent_id := family[-1].dagster_run.parent_run_id):
        family.append(instance.get_run_record_by_id(parent_id))
    records = [record for record in family if record]
    run_tags: dict[str, str] = {}
    for record in reversed(records):
        inherited = record.dagster_run.tags.items()
        run_tags |= {key: value for key, value in inherited if tags.is_kept_by_repairs(key)}
    run_tags |= run.tags
    first_created = records[-1].create_timestamp.astimezone(UTC)
    due = run_tags.get(tags.TRIGGER_TIME)
    trigger_time = datetime.fromisoformat(due) if due else first_created
    return RunContext(
        instance=instance,
        project=project,
        workflow=workflow,
        run_id=run.run_id,
        earlier_run_ids=tuple(record.dagster_run.run_id for record in records[1:]),
        tags=run_tags,
        settings=settings_of(run, workflow.name),
        created=records[0].create_timestamp.astimezone(UTC),
        first_created=first_created,
        trigger_time=trigger_time.astimezone(ZoneInfo(run_tags.get(tags.TRIGGER_ZONE, "UTC"))),
        parameters={},
    )


def with_parameters(run: RunContext) -> RunContext:
    """Returns the context with every parameter's value. It raises `TaskError`."""
    declared = run.workflow.parameters
    formulas = tags.gathered(run.tags, tags.FORMULAS)
    overrides = run.settings.get("parameters") or {}
    given = {
        name: _typed(name, parameter, render(parameter.default, run_scope(run)))
        for name, parameter in declared.items()
        if parameter.has_references and name not in overrides and name not in formulas
    }
    for name, value in overrides.items():
        given[name] = _given(name, declared[name], value)
    values = evaluate_parameters(declared, given, run.trigger_time, formulas)
    for name in declared.keys() - values.keys():
        raise TaskError(ErrorCode.INVALID_PARAMETER, missing_parameter(run.workflow, name))
    others = run.settings.get("notebook_parameters") or {}
    if others and not {tags.CALLER, tags.ALONE} & run.tags.keys():
        check_launch_names(run.project, run.workflow, others)
    own = tags.ALONE in run.tags
    loose = {name: untyped_argument(value, own=own) for name, value in others.items()}
    return replace(run, parameters=loose | values)


def _given(name: str, parameter: Parameter, value: Any) -> Argument:
    is_scalar_json = parameter.type is ValueType.JSON and not isinstance(value, dict | list)
    argument = _typed(name, parameter, json.dumps(value) if is_scalar_json else value)
    if not (default := fixed_default(parameter)):
        return argument
    # The Launchpad sends defaults back as values, which must not turn 1.10 into 1.1.
    if as_config(json_data(default.value)) == as_config(json_data(argument.value)):
        return default
    try:
        return replace(argument, value=keyed_like(argument.value, default.value))
    except ValueError as error:
        raise TaskError(ErrorCode.INVALID_PARAMETER, f'Parameter "{name}": {error}.') from None


def missing_parameter(workflow: Workflow, name: str) -> str:
    return (
        f'The parameter "{name}" of "{workflow.name}" has no default. '
        f"Give it a value, as with -p {name}=VALUE."
    )


def _typed(name: str, parameter: Parameter, value: Any) -> Argument:
    try:
        return typed_argument(value, parameter.type)
    except ValueError as error:
        raise TaskError(ErrorCode.INVALID_PARAMETER, f'Parameter "{name}": {error}.') from None


def fixed_default(parameter: Parameter) -> Argument | None:
    """Returns a parameter's default, unless it has none or that holds references."""
    is_fixed = parameter.default is not None and not parameter.has_references
    return typed_argument(parameter.default, parameter.type) if is_fixed else None


def _config_value(name: str, parameter: Parameter, value: Any) -> Any:
    argument = _typed(name, parameter, value)
    return _stored(argument.value) if parameter.type in CONFIG_TYPES else argument.text


def _stored(value: Any) -> Any:
    return as_config(_as_pairs(value))


def _restored(value: Any) -> Any:
    return _from_pairs(from_config(value))


def _as_pairs(value: Any) -> Any:
    """Returns data with a list of pairs for each mapping whose keys JSON would turn into text."""
    if isinstance(value, list):
        return list(map(_as_pairs, value))
    if not isinstance(value, dict):
        return value
    pairs = [[key, _as_pairs(item)] for key, item in value.items()]
    is_plain = all(isinstance(key, str) and key != _PAIRS for key in value)
    return dict(pairs) if is_plain else {_PAIRS: pairs}


def _from_pairs(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_from_pairs, value))
    if not isinstance(value, dict):
        return value
    pairs = value[_PAIRS] if value.keys() == {_PAIRS} else value.items()
    return {key: _from_pairs(item) for key, item in pairs}
