"""Checks a workflow's tasks and the edges between them."""

from collections.abc import Iterator

from notebook_platform.base.errors import suggest
from notebook_platform.registry.checks.chains import find_cycle
from notebook_platform.registry.conditions import rules_of
from notebook_platform.registry.findings import Finding, KeyPath
from notebook_platform.registry.models.conditions import Rule
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project

_TRUE_OF_NO_UPSTREAM = (Rule.ALL_SUCCESS, Rule.ALL_DONE, Rule.NONE_FAILED, Rule.NONE_SKIPPED)


def check(workflow: Workflow, project: Project) -> Iterator[Finding]:
    seen: set[str] = set()
    for index, task in enumerate(workflow.tasks):
        path = ("tasks", index)
        if task.name in seen:
            message = f'Another task is already named "{task.name}".'
            yield Finding((*path, "name"), "duplicate-task", message, "Rename one of them.")
        seen.add(task.name)
        yield from _check_edges(workflow, task, path)
        yield from _check_run_if(workflow, task, (*path, "run_if"))
    yield from _check_cycles(workflow)


def _check_edges(workflow: Workflow, task: Task, path: KeyPath) -> Iterator[Finding]:
    for position, edge in enumerate(task.depends_on):
        place = (*path, "depends_on", position)
        upstream = workflow.task_by_name.get(edge.task)
        if upstream is None:
            message = f'"{task.name}" depends on "{edge.task}", which does not exist.'
            others = workflow.task_by_name.keys() - {task.name}
            is_list = others.issuperset(name.strip() for name in edge.task.split(","))
            hint = f"Write a list: [{edge.task}]." if is_list else suggest(edge.task, others)
            yield Finding(place, "unknown-task", message, hint)
        elif edge.outcome is not None and not (upstream.spec.has_outcome or upstream.is_unreadable):
            message = f'"{edge.task}" is not a condition task, so it has no outcome.'
            yield Finding((*place, "outcome"), "bad-outcome", message, "Remove outcome:.")


def _check_run_if(workflow: Workflow, task: Task, path: KeyPath) -> Iterator[Finding]:
    rule, rules = task.run_if.rule, rules_of(workflow.conditions)
    needs_upstream = rule and workflow.conditions == "native" and rule not in _TRUE_OF_NO_UPSTREAM
    if rule and rule not in rules:
        message = f"{rule} is not one of the {workflow.conditions} run conditions."
        yield Finding(path, "bad-value", message, suggest(rule, rules))
    elif needs_upstream and not task.depends_on:
        message = f'"{task.name}" has no upstream that {rule} could apply to.'
        yield Finding(path, "no-upstream", message, "Add depends_on:, or remove run_if:.")
    for name in task.run_if.states:
        if name not in task.upstreams:
            message = f'run_if names "{name}", which is not in the depends_on of "{task.name}".'
            exists = name in workflow.task_by_name
            hint = "Add it there." if exists else suggest(name, workflow.task_by_name)
            place = (*path, "any" if task.run_if.any else "all", name)
            yield Finding(place, "unknown-task", message, hint, at_key=True)


def _check_cycles(workflow: Workflow) -> Iterator[Finding]:
    graph = {task.name: list(task.upstreams) for task in workflow.tasks}
    positions = {task.name: index for index, task in enumerate(workflow.tasks)}
    for _ in range(20):
        if not (cycle := find_cycle(graph.items())):
            return
        message = f"The tasks form a cycle: {' -> '.join(cycle)}."
        hint = f'Remove one link, such as "{cycle[-2]}" from the depends_on of "{cycle[-1]}".'
        yield Finding(("tasks", positions[cycle[-1]], "depends_on"), "cycle", message, hint)
        graph[cycle[-1]].remove(cycle[-2])
