"""Predicts how each task of a workflow would end, without running any."""

from collections.abc import Mapping
from dataclasses import replace

from notebook_platform.base.errors import NbpError, suggest
from notebook_platform.registry.conditions import Decision, Standing, decide_task
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.states import TaskState

_OUTCOMES = {"TRUE": True, "FALSE": False}


def explain(workflow: Workflow, assumed: Mapping[str, str]) -> dict[str, Decision]:
    """Returns how each task ends. Unless assumed otherwise, tasks succeed and conditions are true.

    An assumed state holds whatever the upstreams did. An assumed outcome holds if the task runs.
    """
    for name in assumed.keys() - workflow.task_by_name.keys():
        hint = suggest(name, workflow.task_by_name)
        raise NbpError(f'"{workflow.name}" has no task "{name}". {hint}')
    standings: dict[str, Standing] = {}
    decisions: dict[str, Decision] = {}
    for task in workflow.ordered_tasks:
        choices = [state.value for state in TaskState if state.is_final]
        choices += list(_OUTCOMES) if task.spec.has_outcome else []
        word = assumed.get(task.name, "SUCCESS").strip().upper()
        if word not in choices:
            raise NbpError(f'"{task.name}" cannot end as "{word}". {suggest(word, choices)}')
        outcome = _OUTCOMES.get(word, True)
        decision = decide_task(workflow, task, standings)
        if task.name in assumed and word not in _OUTCOMES:
            decision = Decision(TaskState(word), "assumed")
        elif decision.state is TaskState.RUNNING:
            note = f"; taken as {str(outcome).lower()}" if task.spec.has_outcome else ""
            decision = replace(decision, state=TaskState.SUCCESS, reason=decision.reason + note)
        decisions[task.name] = decision
        standings[task.name] = Standing(decision.state, decision.error_code, outcome)
    return decisions
