"""Checks formulas, schedules and triggers."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice, pairwise

from notebook_platform.base.errors import suggest
from notebook_platform.registry.checks.chains import calls_among, shortest_chain
from notebook_platform.registry.checks.formulas import check_formulas
from notebook_platform.registry.conditions import rules_of
from notebook_platform.registry.environment_parameters import declared_in, values_in
from notebook_platform.registry.findings import Finding, KeyPath, Severity
from notebook_platform.registry.models.schedules import Automation, Schedule, Trigger
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.references import find_references, texts_in
from notebook_platform.registry.upstreams import find_upstream, readings
from notebook_platform.registry.values import untyped_argument
from notebook_platform.registry.windows import window_at


def automations(workflow: Workflow) -> Iterator[tuple[KeyPath, Schedule | Trigger]]:
    for index, schedule in enumerate(workflow.schedules):
        yield ("schedules", index), schedule
    for index, trigger in enumerate(workflow.triggers):
        yield ("triggers", index), trigger


def check(workflow: Workflow, project: Project) -> Iterable[Finding]:
    own = list(check_formulas(workflow.parameters))
    yield from own
    names = set()
    for path, automation in automations(workflow):
        if automation.name in names:
            message = f'Another schedule or trigger is also named "{automation.name}".'
            if "name" not in automation.model_fields_set:
                message = "With several schedules or triggers, each needs a name."
            yield Finding((*path, "name"), "duplicate-name", message, "Give it its own name:.")
        names.add(automation.name)
        # A version has parameters of its own, which only `nbp validate` and its runs can read.
        if automation.version is None:
            yield from check_values(workflow, project, automation, path, with_formulas=not own)
        yield from _check_references(automation, path)
        if isinstance(automation, Schedule):
            yield from _check_times(workflow, automation, path)
        else:
            yield from _check_condition(automation, path)


def _check_references(automation: Automation, path: KeyPath) -> Iterator[Finding]:
    for name, raw in automation.values.items():
        if any(find_references(text) for _, text in texts_in(raw)):
            message = "A reference here would reach the tasks as it is written."
            hint = "Put it in the parameter's default or in a task's parameters, or use a formula."
            yield Finding((*path, "parameters", name), "misplaced-reference", message, hint)


def check_values(
    workflow: Workflow,
    project: Project,
    automation: Automation,
    path: KeyPath,
    *,
    with_formulas: bool = True,
) -> Iterator[Finding]:
    """Checks the values that a schedule or a trigger gives against a workflow's parameters."""
    # A platform.yaml with mistakes is reported by itself.
    platform = project.platform_file.partial
    defaults = values_in(platform, automation.environment) if platform else {}
    given = {}
    for name, raw in automation.values.items():
        declared = workflow.parameters.get(name)
        if any(find_references(text) for _, text in texts_in(raw)):
            continue
        if raw is None and declared and declared.is_required:
            continue
        try:
            given[name] = declared.argument(raw) if declared else untyped_argument(raw)
        except ValueError as error:
            hint = 'Correct it, or compute it: {formula: "minusDays(current_date(), 1)"}.'
            yield Finding((*path, "parameters", name), "bad-value", f"{error}.", hint)
    for name, declared in workflow.parameters.items():
        if declared.is_required and {**defaults, **automation.parameters}.get(name) is None:
            message = f'The parameter "{name}" has no default, and "{automation.name}" gives none.'
            yield Finding(path, "missing-parameter", message, "Add it under parameters: here.")
    if with_formulas and automation.parameters:
        parameters = workflow.parameters
        with suppress(ValueError):
            parameters = declared_in(workflow, defaults)
        yield from check_formulas(parameters, given, automation.formulas, path)


def _check_times(workflow: Workflow, schedule: Schedule, path: KeyPath) -> Iterator[Finding]:
    times = schedule.times_after(datetime.now(UTC))
    upcoming = list(islice(times, 8 if workflow.window else 1))
    if not upcoming:
        message = f'"{schedule.name}" will not fire again: {schedule.in_words()}.'
        yield Finding(path, "never-fires", message, "Change or remove it.", Severity.WARNING)
    if not workflow.window or len(workflow.schedules) > 1:
        return
    for earlier, later in pairwise(upcoming):
        following = window_at(workflow, window_at(workflow, earlier).end)
        if following.end <= later:
            message = (
                f'"{schedule.name}" runs only the window that has just closed, and fires less '
                f"often than every {workflow.window.every}, so some windows never run."
            )
            hint = f"Run it every {workflow.window.every}, or make the window longer."
            yield Finding(path, "skipped-windows", message, hint, Severity.WARNING)
            return


def _check_condition(trigger: Trigger, path: KeyPath) -> Iterator[Finding]:
    rule, native = trigger.run_if.rule, rules_of("native")
    if rule and rule not in native:
        message = f"{rule} is not a condition for a trigger."
        yield Finding((*path, "run_if"), "bad-value", message, suggest(rule, native))
    for name in trigger.run_if.states.keys() - set(trigger.after):
        place = (*path, "run_if", "any" if trigger.run_if.any else "all", name)
        message = f'The condition names "{name}", which is not under after:.'
        yield Finding(place, "unknown-upstream", message, suggest(name, trigger.after), at_key=True)


def check_across_workflows(
    workflows: Mapping[str, Workflow], project: Project
) -> Iterable[tuple[str, Finding]]:
    writers = {
        output.key: name
        for name, workflow in workflows.items()
        for task in workflow.tasks
        for output in task.outputs
    }
    # A workflow leads to those that it calls and to those that it triggers.
    leads_to = calls_among(workflows)
    watched = []
    for name, workflow in workflows.items():
        for index, trigger in enumerate(workflow.triggers):
            for path, source in _watched_workflows(
                trigger, ("triggers", index), workflows, writers
            ):
                if isinstance(source, Finding):
                    yield name, source
                else:
                    leads_to[source].add(name)
                    watched.append((name, path, source))
    for name, path, source in watched:
        if chain := shortest_chain(leads_to, name, source):
            message = f"Workflows start each other in a cycle: {' -> '.join([*chain, name])}."
            yield name, Finding(path, "cycle", message, "Remove one of these triggers.")


def _watched_workflows(
    trigger: Trigger, path: KeyPath, workflows: Mapping[str, Workflow], writers: Mapping[str, str]
) -> Iterator[tuple[KeyPath, str | Finding]]:
    """Yields the workflow of each upstream and output that a trigger watches, or a finding."""
    for index, name in enumerate(trigger.after):
        place = (*path, "after", index)
        if upstream := find_upstream(name, workflows.get):
            yield place, upstream.workflow.name
        elif known := next(((w, t) for w, t in readings(name) if w in workflows), None):
            message = f'The workflow "{known[0]}" has no task "{known[1]}".'
            hint = suggest(known[1] or "", workflows[known[0]].task_by_name)
            yield place, Finding(place, "unknown-task", message, hint)
        else:
            message = f'The trigger follows "{name}", which is missing or cannot be read.'
            yield place, Finding(place, "unknown-workflow", message, suggest(name, workflows))
    for index, name in enumerate(trigger.output_update.outputs if trigger.output_update else ()):
        place = (*path, "output_update", "outputs", index)
        if name.lower() in writers:
            yield place, writers[name.lower()]
        else:
            message = f'No workflow declares the output "{name}".'
            yield place, Finding(place, "unknown-output", message, suggest(name, writers))
    for index, name in enumerate(trigger.table_update.tables if trigger.table_update else ()):
        if name.lower() in writers:
            place = (*path, "table_update", "tables", index)
            message = f'"{name}" is a managed output, and not a table of the catalog.'
            yield place, Finding(place, "bad-value", message, "Follow it with output_update:.")
