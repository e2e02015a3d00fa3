"""Checks calls between workflows for cycles, and passes parameters to a child workflow."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError
from notebook_platform.registry.checks.chains import find_cycle
from notebook_platform.registry.checks.control import cycle_of_calls
from notebook_platform.registry.loader import load_workflow
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.scalars import Plain
from notebook_platform.registry.values import Argument, type_of


def refuse_cycles(
    project: Project,
    workflow: Workflow,
    callers: Sequence[str] = (),
    *,
    load: Callable[[Project, str], Workflow] = load_workflow,
) -> None:
    """Raises if the calls, with the waiting `callers`, form a cycle. Loads only called files."""
    calls = {caller: {called} for caller, called in pairwise([*callers, workflow.name])}
    workflows, seen = [workflow], {workflow.name}
    for current in workflows:
        called = current.called_workflows
        calls[current.name] = calls.get(current.name, set()) | called
        for name in sorted(called - seen):
            seen.add(name)
            # A workflow that cannot be loaded fails the task that runs it.
            with suppress(NbpError):
                workflows.append(load(project, name))
    if cycle := find_cycle(calls.items()):
        finding = cycle_of_calls((), cycle[::-1])
        raise TaskError(ErrorCode.INVALID_WORKFLOW, str(finding))


def child_parameters(
    caller: Workflow, child: Workflow, arguments: Mapping[str, Argument]
) -> dict[str, Any]:
    """Returns a child run's parameters: the task's own, and the caller's that the child declares.

    Under Databricks' rules all of the caller's go down.
    """
    takes_all = caller.conditions == "databricks"
    return {
        name: _handed_on(argument)
        for name, argument in arguments.items()
        if (argument.own or takes_all or name in child.parameters) and not argument.is_offered
    }


def _handed_on(argument: Argument) -> Any:
    """Returns the value as YAML would give it, so that a scalar keeps its text and its type."""
    if isinstance(argument.value, str | dict | list | None):
        return argument.value
    written = Plain(argument.text)
    return written if type_of(written.guess()) is type_of(argument.value) else argument.value
