"""Writes a workflow's run config, and reads it into a `RunContext`."""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from typing import Any
from zoneinfo import ZoneInfo

import dagster as dg

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.orchestration.context.references import run_scope
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.records import as_config, from_config, survives_launchpad
from notebook_platform.registry.environment_parameters import declared_in, offered_arguments
from notebook_platform.registry.formulas import evaluate_parameters
from notebook_platform.registry.models.parameters import Parameter
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.names import settings_key
from notebook_platform.registry.project import Project
from notebook_platform.registry.references import render
from notebook_platform.registry.scalars import Plain, json_data
from notebook_platform.registry.stored_values import from_stored, to_stored
from notebook_platform.registry.values import (
    Argument,
    ValueType,
    keyed_like,
    to_text,
    untyped_argument,
)
from notebook_platform.validation.launch import check_launch_names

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
    is_published: bool = False
    """The file is a version's, so its runs may have been launched with other parameters' types."""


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
        name: _loose_value(value) for name, value in parameters.items() if name not in declared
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
    if is_versioned := tags.VERSION in run.tags:
        run = replace(run, settings=fitted(run.settings, run.workflow))
    overrides = run.settings.get("parameters") or {}
    own_values = run.environment.settings.parameters
    declared = _declared(
        run, {name: one for name, one in own_values.items() if name not in overrides}
    )
    formulas = tags.gathered(run.tags, tags.FORMULAS)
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
    # A version's notebooks are checked once the run has them.
    if others and not (is_versioned or {tags.CALLER, tags.ALONE} & run.tags.keys()):
        check_launch_names(run.project, run.workflow, others)
    own = tags.ALONE in run.tags
    loose = {name: untyped_argument(value, own=own) for name, value in others.items()}
    for name in loose:
        loose[name] = replace(loose[name], is_typed_in=type(others[name]) is str)
    return replace(run, parameters=offered_arguments(run.workflow, own_values) | loose | values)


def _declared(run: RunContext, values: Mapping[str, Any]) -> dict[str, Parameter]:
    try:
        return declared_in(run.workflow, values)
    except ValueError as error:
        message = f'The environment "{run.environment.name}" gives the parameter {error}.'
        raise TaskError(ErrorCode.INVALID_PARAMETER, f"{message} Correct platform.yaml.") from None


def fitted(settings: Mapping[str, Any], workflow: Workflow) -> dict[str, Any]:
    """Returns the settings of a launch from the live job as a version's workflow takes them."""
    declared = workflow.parameters
    typed, loose = (settings.get(key) or {} for key in ("parameters", "notebook_parameters"))
    converted = {
        name: _restored(_config_value(name, declared[name], value))
        for name, value in loose.items()
        if name in declared
    }
    return {
        **settings,
        "parameters": converted | {name: one for name, one in typed.items() if name in declared},
        "notebook_parameters": {
            name: value for name, value in (loose | typed).items() if name not in declared
        },
    }


def _given(name: str, parameter: Parameter, value: Any) -> Argument:
    argument = _typed(name, parameter, as_launch_value(parameter, value))
    if not (default := parameter.fixed_default):
        return argument
    # The Launchpad sends defaults back as values, which must not turn 1.10 into 1.1.
    offered = None if isinstance(value, Plain) else launchpad_default(parameter)
    if offered is not None and _in_a_browser(offered) == _in_a_browser(argument.value):
        return default
    try:
        return replace(argument, value=keyed_like(argument.value, default.value))
    except ValueError as error:
        raise TaskError(ErrorCode.INVALID_PARAMETER, f'Parameter "{name}": {error}.') from None


def _in_a_browser(value: Any) -> str:
    """Returns a text that is the same for two values only if JavaScript cannot tell them apart."""
    text = json.dumps(json_data(value), default=to_text)
    return json.dumps(json.loads(text, parse_int=float))


def as_launch_value(parameter: Parameter, stored: Any) -> Any:
    """Returns a stored value as a launch would give it. There, text for JSON is JSON's text."""
    return (
        json.dumps(stored) if parameter.type is ValueType.JSON and type(stored) is str else stored
    )


def missing_parameter(workflow: Workflow, name: str) -> str:
    return (
        f'The parameter "{name}" of "{workflow.name}" has no default. '
        f"Give it a value, as with -p {name}=VALUE."
    )


def _typed(name: str, parameter: Parameter, value: Any) -> Argument:
    try:
        return parameter.argument(value)
    except ValueError as error:
        raise TaskError(ErrorCode.INVALID_PARAMETER, f'Parameter "{name}": {error}.') from None


def launchpad_default(parameter: Parameter) -> Any:
    """Returns the default to show in the Launchpad, or `None` if it would come back changed."""
    if (default := parameter.fixed_default) is None:
        return None
    value = json_data(default.value) if parameter.type in CONFIG_TYPES else default.text
    value = float(value) if isinstance(value, float) else value
    return value if survives_launchpad(value) else None


def _config_value(name: str, parameter: Parameter, value: Any) -> Any:
    argument = _typed(name, parameter, value)
    if parameter.takes_fractions and isinstance(argument.value, float):
        default = parameter.fixed_default
        # A number alone would lose its digits, or be taken for a default that has other ones.
        is_mistaken = default and default.value == argument.value and default.text != argument.text
        if is_mistaken or argument.text != repr(argument.value):
            return _stored(Plain(argument.text))
    if parameter.takes_fractions and abs(argument.value or 0) > sys.float_info.max:
        # Dagster would make a float of it.
        return _stored(Plain(argument.text))
    is_text = parameter.type not in CONFIG_TYPES and argument.value is not None
    return argument.text if is_text else _stored(argument.value)


def _loose_value(value: Any) -> Any:
    """Returns the stored form of a value that has no declared type."""
    argument = untyped_argument(value)
    if isinstance(value, Plain) and isinstance(argument.value, str):
        return argument.text
    is_date = isinstance(argument.value, date)
    is_spelled = isinstance(value, Plain) and argument.text != to_text(argument.value)
    return _stored(Plain(argument.text) if is_date or is_spelled else argument.value)


def _stored(value: Any) -> Any:
    return as_config(to_stored(value))


def _restored(value: Any) -> Any:
    return from_stored(from_config(value))
