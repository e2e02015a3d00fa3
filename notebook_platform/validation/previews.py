"""Previews the values of a workflow's parameters, and the tasks that would use them."""

import re
from datetime import datetime
from typing import Any

from notebook_platform.base.sql_lexer import DUCKDB
from notebook_platform.registry.formulas import Formula, evaluate_parameters
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.references import find_references
from notebook_platform.validation.task_code import CodeReader


def preview_parameters(
    project: Project, workflow: Workflow, moment: datetime
) -> dict[str, dict[str, Any]]:
    knowable = {
        name: one.model_copy(update={"default": None}) if one.has_references else one
        for name, one in workflow.parameters.items()
    }
    values = evaluate_parameters(knowable, {}, moment)
    reader = CodeReader(project)
    used = {task.name: _used_by(reader, workflow, task) for task in workflow.tasks}
    return {
        name: {
            "type": parameter.type,
            "description": parameter.description,
            "formula": parameter.formula
            or (parameter.default if parameter.has_references else None),
            "value": values[name].value if name in values else None,
            "text": values[name].text if name in values else None,
            "used_by": [task for task, names in used.items() if name in names],
        }
        for name, parameter in workflow.parameters.items()
    }


def names_read(reader: CodeReader, task: Task) -> set[str]:
    """Returns the parameters that a task's code or its query declares or reads."""
    names = reader.parameter_names([task])
    if sql := task.spec.source_sql or (task.spec.query and task.spec.query.query):
        names |= set(re.findall(r"[$:]\{?(\w+)", DUCKDB.without_comments(sql)))
    return names


def _used_by(reader: CodeReader, workflow: Workflow, task: Task) -> set[str]:
    if not workflow.parameters:
        return set()
    names = names_read(reader, task) - task.parameters.keys()
    for _, text in task.texts():
        for reference in find_references(text):
            if reference.path[0] in ("job", "workflow") and reference.path[1:2] == ("parameters",):
                names.update((".".join(reference.path[2:]), *reference.path[2:3]))
    waiting = list(names & workflow.parameters.keys())
    while waiting:
        name = waiting.pop()
        if formula := workflow.parameters[name].formula:
            fresh = Formula(name, formula).uses.keys() - names
            names |= fresh
            waiting.extend(fresh)
    return names
