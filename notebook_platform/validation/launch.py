"""Checks the names of the parameters that a launch gives."""

from collections.abc import Collection

from notebook_platform.base.errors import ErrorCode, TaskError, suggest
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project
from notebook_platform.validation.task_code import CodeReader, TaskCode


def check_launch_names(
    project: Project, workflow: Workflow, names: Collection[str], *, is_alone: bool = False
) -> None:
    """Refuses a parameter that would reach nothing."""
    undeclared = sorted(set(names) - workflow.parameters.keys())
    reader = CodeReader(project)
    if not undeclared or (is_alone and _uses_widgets(reader.code_of(workflow.tasks[0]))):
        return
    known = {*workflow.parameters, *reader.parameter_names(workflow.tasks)}
    for name in undeclared:
        setters = [task for task in workflow.tasks if name in task.parameters]
        others = [task for task in workflow.tasks if name not in task.parameters]
        if setters and name not in reader.parameter_names(others):
            message = (
                f'"{name}" is set by the task "{setters[0].name}", which outranks a launch. '
                "Move it to the workflow's parameters: to make it changeable."
            )
        elif name not in known:
            message = f'"{workflow.name}" has no parameter "{name}". {suggest(name, known)}'
        else:
            continue
        raise TaskError(ErrorCode.INVALID_PARAMETER, message)


def _uses_widgets(code: TaskCode | None) -> bool:
    usages = code.usages if code else []
    return any(one.widgets or one.widget_reads or one.declares_unknown_widgets for one in usages)
