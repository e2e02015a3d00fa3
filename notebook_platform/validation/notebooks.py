"""What `nbp validate` finds by reading the notebooks and scripts."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

from notebook_platform.base.errors import ErrorCode, TaskError, suggest
from notebook_platform.notebooks.formats.cells import DATABRICKS_KEY, authored_code, language_of
from notebook_platform.notebooks.formats.reader import read_plain
from notebook_platform.notebooks.parameters.defaults import declared_defaults
from notebook_platform.notebooks.parameters.injection import Binding, Problem
from notebook_platform.notebooks.parameters.languages import LANGUAGES
from notebook_platform.notebooks.parameters.system_names import asked_for
from notebook_platform.registry.findings import Finding, KeyPath, Severity
from notebook_platform.registry.loops import with_aliases
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.references import find_references, texts_in
from notebook_platform.registry.system_parameters import names_for
from notebook_platform.registry.values import Argument, untyped_argument
from notebook_platform.sources.source import Source
from notebook_platform.validation.task_code import CodeReader, TaskCode

# Stands for a value that only a run knows. It passes for any type.
_UNKNOWN = Argument("", None)


def check(workflow: Workflow, project: Project) -> Iterable[Finding]:
    reader = CodeReader(project)
    # A platform.yaml with mistakes is reported by itself.
    usable = not project.platform_file.errors
    heeded = asked_for(project, workflow.window is not None) if usable else frozenset()
    codes = {task.name: reader.code_of(task) for task in workflow.tasks}
    used = cache(partial(is_used, workflow, reader))
    for index, task in enumerate(workflow.tasks):
        place: KeyPath = ("tasks", index)
        yield from _unset_references(task, place, codes)
        if (code := codes[task.name]) is None or task.disabled:
            continue
        at_file = (*place, task.spec.key)
        for mistake in code.mistakes:
            yield Finding(at_file, mistake.code, mistake.message, mistake.hint, mistake.severity)
        yield from _parameters(workflow, task, place, code, heeded, used)
        yield from _unreachable(task, place, code)
        yield from _widgets(workflow, task, at_file, code)
        yield from _value_reads(workflow, task, at_file, code, codes)


def parameter_names(workflow: Workflow, project: Project) -> set[str]:
    """The names that the workflow's notebooks declare or read, which `-p` may therefore give."""
    reader, names = CodeReader(project), set[str]()
    for code in filter(None, map(reader.code_of, workflow.tasks)):
        for part in code.parts:
            names.update(part.usage.widgets, (read.name or "" for read in part.usage.widget_reads))
            if part.notebook:
                names.update(default.name for default in declared_defaults(part.notebook))
    return names - {""}


def check_overrides(workflow: Workflow, project: Project, names: Collection[str]) -> None:
    """Refuses a launch's value that one notebook would overwrite, and no other task would use."""
    reader = CodeReader(project)
    for name in names:
        if not is_used(workflow, reader, name):
            for task in workflow.tasks:
                if not task.disabled and (lost := _overwrite(task, reader.code_of(task), name)):
                    raise TaskError(ErrorCode.INVALID_PARAMETER, str(lost))


def is_used(workflow: Workflow, reader: CodeReader, name: str) -> bool:
    """Whether the value of a parameter that every task gets may take effect in one of them."""
    for task in workflow.tasks:
        code = reader.code_of(task)
        if _refers_to(task, name) or (code and _mentions(code, "notebook.run")):
            return True
        if (
            name not in task.parameters
            and _may_use(code, name)
            and not _overwrite(task, code, name)
        ):
            return True
    return False


def _overwrite(task: Task, code: TaskCode | None, name: str) -> Problem | None:
    if code is None or name in task.parameters:
        return None
    problems = _problems(code, {name: _UNKNOWN}, {}, ())
    return next((found for found in problems if found.code == "overwritten-parameter"), None)


def _refers_to(task: Task, name: str) -> bool:
    return any(
        name in found.path[1:] for _, text in task.texts() for found in find_references(text)
    )


def _may_use(code: TaskCode | None, name: str) -> bool:
    if code is None or not code.is_complete:
        return True
    return _mentions(code, name) or any(
        part.notebook is None or any(read.name is None for read in part.usage.widget_reads)
        for part in code.parts
    )


def _mentions(code: TaskCode, words: str) -> bool:
    return any(
        re.search(rf"\b{re.escape(words)}\b", cell["source"])
        for part in code.parts
        if part.notebook
        for _, cell in authored_code(part.notebook)
    )


def check_arguments(source: Source, parameters: Mapping[str, Argument]) -> None:
    """Raises what `bind` would. A notebook that cannot be read is left to fail its own task."""
    try:
        notebook = read_plain(source.as_pinned(source.path), source.label)
    except TaskError:
        return
    Binding(notebook, parameters, {}, source.label).require(on_notice=lambda message: None)


def _parameters(
    workflow: Workflow,
    task: Task,
    place: KeyPath,
    code: TaskCode,
    heeded: frozenset[str],
    used: Callable[[str], bool],
) -> Iterator[Finding]:
    arguments = dict.fromkeys(workflow.parameters, _UNKNOWN)
    for name, raw in task.parameters.items():
        is_dynamic = any(find_references(text) for _, text in texts_in(raw))
        arguments[name] = replace(_UNKNOWN if is_dynamic else untyped_argument(raw), own=True)
    for problem in _problems(code, arguments, dict.fromkeys(names_for(task)), heeded, used):
        at_name = problem.name in task.parameters
        path = (*place, "parameters", problem.name) if at_name else (*place, task.spec.key)
        severity = Severity.ERROR if problem.is_fatal else Severity.WARNING
        yield Finding(path, problem.code, problem.message, problem.hint, severity)


def _unreachable(task: Task, place: KeyPath, code: TaskCode) -> Iterator[Finding]:
    """A name that Python does not allow reaches only widgets, which this notebook never reads."""
    names = [name for name in task.parameters if not LANGUAGES["python"].is_name(name)]
    notebook = code.parts[0].notebook if names and code.is_complete else None
    if notebook is None or language_of(notebook) != "python":
        return
    # Databricks' jobs pass values that only a library reads, or nothing does.
    if DATABRICKS_KEY in notebook["metadata"] or any(
        part.usage.widget_reads or part.notebook is None for part in code.parts
    ):
        return
    if any(_mentions(code, word) for word in ("dbutils", "dlcutils", "getArgument")):
        return
    for name in names:
        message = f'"{name}" cannot be a variable in {code.parts[0].label}, which reads no widgets.'
        hint = "Give it a name that Python allows, or read it with dbutils.widgets.get."
        yield Finding((*place, "parameters", name), "unsupported-parameter", message, hint)


def _problems(
    code: TaskCode,
    arguments: Mapping[str, Argument],
    system: Mapping[str, None],
    heeded: Collection[str],
    used: Callable[[str], bool] = lambda name: True,
) -> Iterator[Problem]:
    bindings = {
        part.label: Binding(part.notebook, arguments, system, part.label, heeded, used)
        for part in code.parts
        if part.notebook
    }
    restored: dict[str, set[str]] = {}
    for label, binding in bindings.items():
        caller, target = code.callers.get(label, ("", ""))
        if caller in bindings:
            restored[label] = restored.get(caller, set()) | bindings[caller].restored_after(target)
        yield from binding.problems(restored.get(label, ()))


def _widgets(workflow: Workflow, task: Task, path: KeyPath, code: TaskCode) -> Iterator[Finding]:
    usages = [part.usage for part in code.parts]
    if not code.is_complete or any(usage.declares_unknown_widgets for usage in usages):
        return
    known = {*workflow.parameters, *task.parameters, *names_for(task)}
    for usage in usages:
        known.update(usage.widgets, *(inclusion.arguments for inclusion in usage.inclusions))
    reported = set[str]()
    for part in code.parts:
        for read in part.usage.widget_reads:
            if read.name is None or read.is_optional or read.name in known | reported:
                continue
            reported.add(read.name)
            message = (
                f'{part.place(read.cell)} reads the widget "{read.name}", '
                "which is neither declared nor passed."
            )
            hint = _near(read.name, known) or "Add it to the task's parameters, or declare it."
            yield Finding(path, "undefined-widget", message, hint, Severity.WARNING)


def _value_reads(
    workflow: Workflow,
    task: Task,
    path: KeyPath,
    code: TaskCode,
    codes: Mapping[str, TaskCode | None],
) -> Iterator[Finding]:
    reads = [(part, read) for part in code.parts for read in part.usage.value_reads]
    if not reads:
        return
    codes = with_aliases(workflow, codes)
    ancestors = with_aliases(workflow, dict.fromkeys(workflow.ancestors(task.name)))
    for part, read in reads:
        start = f'{part.place(read.cell)} reads the task value "{read.key}" of "{read.task}"'
        if read.task not in codes:
            cause, hint = "which is no task of this workflow", suggest(read.task, codes)
        elif read.task not in ancestors:
            cause, hint = f'which is not upstream of "{task.name}"', "Add it to depends_on."
        elif hint := _unset_hint(codes[read.task], read.key):
            cause = "which never sets it"
        else:
            continue
        yield Finding(path, "unset-task-value", f"{start}, {cause}.", hint, Severity.WARNING)


def _unset_references(
    task: Task, place: KeyPath, codes: Mapping[str, TaskCode | None]
) -> Iterator[Finding]:
    for path, text in task.texts():
        for reference in find_references(text):
            match reference.path:
                case ("tasks", name, "values", *keys) if keys:
                    # A key may hold dots, or be followed by a path into its value.
                    options = (".".join(keys[: end + 1]) for end in range(len(keys)))
                    hints = [_unset_hint(codes.get(name), key) for key in options]
                    if all(hints):
                        message = f'"{name}" never sets the task value "{keys[0]}".'
                        yield Finding(
                            (*place, *path),
                            "unset-task-value",
                            message,
                            hints[0],
                            Severity.WARNING,
                            reference.start,
                        )


def _unset_hint(code: TaskCode | None, key: str) -> str:
    """What to do about a value that a task never sets. Empty where it does, or might."""
    if code is None or not code.is_complete:
        return ""
    usages = [part.usage for part in code.parts]
    keys = {key for usage in usages for key in usage.values_set}
    if key in keys or any(usage.sets_unknown_values for usage in usages):
        return ""
    return _near(key, keys) or f'Call dbutils.jobs.taskValues.set("{key}", ...) there.'


def _near(name: str, known: Iterable[str]) -> str:
    hint = suggest(name, known)
    return hint if hint.startswith("Did you mean") else ""
