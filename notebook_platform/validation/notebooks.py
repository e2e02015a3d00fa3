"""Checks the parameters, widgets and task values that notebooks and scripts use."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

from notebook_platform.base.errors import ErrorCode, TaskError, suggest
from notebook_platform.notebooks.formats.cells import DATABRICKS_KEY, code_text, language_of
from notebook_platform.notebooks.formats.reader import read_plain
from notebook_platform.notebooks.parameters.injection import Binding
from notebook_platform.notebooks.parameters.languages import LANGUAGES
from notebook_platform.notebooks.parameters.system_names import asked_for
from notebook_platform.registry.findings import Finding, KeyPath, Severity
from notebook_platform.registry.loops import with_aliases
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.references import find_references, texts_in
from notebook_platform.registry.system_parameters import names_for
from notebook_platform.registry.values import Argument, ValueType, untyped_argument
from notebook_platform.sources.source import Source
from notebook_platform.validation.task_code import CodeReader, TaskCode

# Stands for a value that only a run knows. It passes for any type.
_UNKNOWN = Argument("", None)
_Codes = Mapping[str, TaskCode | None]


def check(
    workflow: Workflow, project: Project, reader: CodeReader | None = None
) -> Iterable[Finding]:
    reader = reader or CodeReader(project)
    # A platform.yaml with mistakes is reported by itself.
    usable = not project.platform_file.errors
    heeded = asked_for(project, workflow.window is not None) if usable else frozenset()
    codes = {task.name: reader.code_of(task) for task in workflow.tasks}
    used = cache(partial(is_used, workflow, reader))
    for index, task in enumerate(workflow.tasks):
        findings = [*_unset_references(task, codes)]
        if (code := codes[task.name]) and not task.disabled:
            findings += (found.under(task.spec.key) for found in code.findings)
            findings += _parameters(workflow, task, code, heeded, used)
            findings += _unreachable_parameters(task, code)
            findings += _undefined_widgets(workflow, task, code)
            findings += _unset_value_reads(workflow, task, code, codes)
        yield from (found.under("tasks", index) for found in findings)


def parameter_names(workflow: Workflow, project: Project) -> set[str]:
    """Returns the names that the workflow's code declares or reads, which `-p` may give."""
    return CodeReader(project).parameter_names(workflow.tasks)


def check_overrides(workflow: Workflow, project: Project, names: Collection[str]) -> None:
    """Refuses a launch's value that one notebook would overwrite, and no other task would use."""
    reader = CodeReader(project)
    for name in names:
        if not is_used(workflow, reader, name):
            for task in workflow.tasks:
                if not task.disabled and (lost := _overwrite(task, reader.code_of(task), name)):
                    raise TaskError(ErrorCode.INVALID_PARAMETER, str(lost))


def is_used(workflow: Workflow, reader: CodeReader, name: str) -> bool:
    """Returns whether a parameter that every task gets may take effect in one of them."""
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


def _overwrite(task: Task, code: TaskCode | None, name: str) -> Finding | None:
    if code is None or name in task.parameters:
        return None
    findings = _binding_findings(code, {name: _UNKNOWN}, {}, ())
    return next((found for found in findings if found.code == "overwritten-parameter"), None)


def _refers_to(task: Task, name: str) -> bool:
    return any(
        name in found.path[1:] for _, text in task.texts() for found in find_references(text)
    )


def _may_use(code: TaskCode | None, name: str) -> bool:
    if code is None or not code.is_complete:
        return True
    has_script = any(file.notebook is None for file in code.files)
    return has_script or _mentions(code, name) or any(one.name is None for one in code.widget_reads)


def _mentions(code: TaskCode, words: str) -> bool:
    pattern = re.compile(rf"\b{re.escape(words)}\b")
    return any(pattern.search(code_text(notebook)) for notebook in code.notebooks.values())


def check_arguments(source: Source, parameters: Mapping[str, Argument]) -> None:
    """Raises `TaskError` for a parameter that the notebook could not take."""
    try:
        notebook = read_plain(source.as_pinned(source.path), source.label)
    except TaskError:
        return  # It will fail its own task.
    Binding(notebook, parameters, {}, source.label).require(on_notice=lambda message: None)


def _parameters(
    workflow: Workflow,
    task: Task,
    code: TaskCode,
    heeded: frozenset[str],
    used: Callable[[str], bool],
) -> Iterator[Finding]:
    arguments = dict.fromkeys(workflow.parameters, _UNKNOWN)
    for name, one in workflow.parameters.items():
        # Only these can hold a number that was perhaps meant as text.
        if one.type in (ValueType.DOUBLE, ValueType.JSON) and (default := one.fixed_default):
            arguments[name] = default
    for name, raw in task.parameters.items():
        is_dynamic = any(find_references(text) for _, text in texts_in(raw))
        arguments[name] = replace(_UNKNOWN if is_dynamic else untyped_argument(raw), own=True)
    for found in _binding_findings(code, arguments, dict.fromkeys(names_for(task)), heeded, used):
        yield found if found.path[-1] in task.parameters else replace(found, path=(task.spec.key,))


def _unreachable_parameters(task: Task, code: TaskCode) -> Iterator[Finding]:
    # A name that Python does not allow reaches only widgets, which a notebook may never read.
    names = [name for name in task.parameters if not LANGUAGES["python"].is_name(name)]
    notebook = code.files[0].notebook if names and code.is_complete else None
    if notebook is None or language_of(notebook) != "python":
        return
    # Databricks' jobs pass values that only a library reads, or nothing does.
    if DATABRICKS_KEY in notebook["metadata"]:
        return
    if code.widget_reads or any(file.notebook is None for file in code.files):
        return
    if any(_mentions(code, word) for word in ("dbutils", "dlcutils", "getArgument")):
        return
    for name in names:
        message = f'"{name}" cannot be a variable in {code.files[0].label}, which reads no widgets.'
        hint = "Give it a name that Python allows, or read it with dbutils.widgets.get."
        yield Finding(("parameters", name), "unsupported-parameter", message, hint)


def _binding_findings(
    code: TaskCode,
    arguments: Mapping[str, Argument],
    system: Mapping[str, None],
    heeded: Collection[str],
    used: Callable[[str], bool] = lambda name: True,
) -> Iterator[Finding]:
    bindings = {
        label: Binding(notebook, arguments, system, label, heeded, used)
        for label, notebook in code.notebooks.items()
    }
    restored: dict[str, set[str]] = {}
    for label, binding in bindings.items():
        caller, target = code.callers.get(label, ("", ""))
        if caller in bindings:
            restored[label] = restored.get(caller, set()) | bindings[caller].restored_after(target)
        yield from binding.findings(restored.get(label, ()))


def _undefined_widgets(workflow: Workflow, task: Task, code: TaskCode) -> Iterator[Finding]:
    if not code.is_complete or any(usage.declares_unknown_widgets for usage in code.usages):
        return
    known = {*workflow.parameters, *task.parameters, *names_for(task)}
    for usage in code.usages:
        known.update(usage.widgets, *(inclusion.arguments for inclusion in usage.inclusions))
    reported = set[str]()
    for file in code.files:
        for read in file.usage.widget_reads:
            if read.name is None or read.is_optional or read.name in known | reported:
                continue
            reported.add(read.name)
            message = (
                f'{file.place(read.cell)} reads the widget "{read.name}", '
                "which is neither declared nor passed."
            )
            hint = _near(read.name, known) or "Add it to the task's parameters, or declare it."
            yield Finding((task.spec.key,), "undefined-widget", message, hint, Severity.WARNING)


def _unset_value_reads(
    workflow: Workflow, task: Task, code: TaskCode, codes: _Codes
) -> Iterator[Finding]:
    reads = [(file, read) for file in code.files for read in file.usage.value_reads]
    if not reads:
        return
    codes = with_aliases(workflow, codes)
    ancestors = with_aliases(workflow, dict.fromkeys(workflow.ancestors(task.name)))
    for file, read in reads:
        start = f'{file.place(read.cell)} reads the task value "{read.key}" of "{read.task}"'
        if read.task not in codes:
            cause, hint = "which is no task of this workflow", suggest(read.task, codes)
        elif read.task not in ancestors:
            cause, hint = f'which is not upstream of "{task.name}"', "Add it to depends_on."
        elif hint := _unset_hint(codes[read.task], read.key):
            cause = "which never sets it"
        else:
            continue
        yield _unset_value((task.spec.key,), f"{start}, {cause}.", hint)


def _unset_references(task: Task, codes: _Codes) -> Iterator[Finding]:
    for path, text in task.texts():
        for reference in find_references(text):
            match reference.path:
                case ("tasks", name, "values", *keys) if keys:
                    # A key may hold dots, or be followed by a path into its value.
                    options = (".".join(keys[: end + 1]) for end in range(len(keys)))
                    hints = [_unset_hint(codes.get(name), key) for key in options]
                    if all(hints):
                        message = f'"{name}" never sets the task value "{keys[0]}".'
                        yield _unset_value(path, message, hints[0], reference.start)


def _unset_value(path: KeyPath, message: str, hint: str, offset: int = 0) -> Finding:
    return Finding(path, "unset-task-value", message, hint, Severity.WARNING, offset)


def _unset_hint(code: TaskCode | None, key: str) -> str:
    """Returns the remedy for a value that a task never sets, or nothing if it may set it."""
    if code is None or not code.is_complete:
        return ""
    keys = {key for usage in code.usages for key in usage.values_set}
    if key in keys or any(usage.sets_unknown_values for usage in code.usages):
        return ""
    return _near(key, keys) or f'Call dbutils.jobs.taskValues.set("{key}", ...) there.'


def _near(name: str, known: Iterable[str]) -> str:
    hint = suggest(name, known)
    return hint if hint.startswith("Did you mean") else ""
