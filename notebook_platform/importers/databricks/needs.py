"""Reads a job's code for the packages and the files that it needs, and adds them to its draft."""

import json
import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from notebook_platform.importers.databricks.code_paths import Locator
from notebook_platform.importers.databricks.libraries import declared_lines
from notebook_platform.importers.databricks.packages import entry_file
from notebook_platform.importers.databricks.preinstalled import OLDER_PANDAS, missing_packages
from notebook_platform.importers.databricks.schemas import used_schemas
from notebook_platform.importers.databricks.survey.findings import Findings
from notebook_platform.importers.databricks.survey.reader import CodeReader
from notebook_platform.importers.databricks.survey.values import UNKNOWN, as_text, is_known, item
from notebook_platform.importers.databricks.translation import Translation
from notebook_platform.importers.report import Kind, Notes
from notebook_platform.notebooks.formats.reader import find_notebook
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.references import find_references
from notebook_platform.registry.task_types.wheel import WheelSpec

MAX_ITERATIONS = 20


def survey_job(
    translation: Translation, workflow: Workflow, tasks: list[dict[str, Any]]
) -> list[Findings]:
    """Returns what the tasks' code uses, and adds to `tasks` the packages that they lack."""
    keys_of = {keys["name"]: keys for keys in tasks}
    task_values: dict[str, Any] = {}
    found: list[Findings] = []
    for task in (task for task in workflow.ordered_tasks if not task.disabled):
        translation.task = task.name
        _inherit_libraries(translation, workflow, keys_of[task.name])
        runs = list(_survey_task(translation, task, keys_of[task.name], task_values))
        if task.spec.code_format != "sql":
            _add_packages(translation, keys_of[task.name], runs)
        unknown = (schema for run in runs for schema in used_schemas(run) if not schema.is_known)
        if any(unknown) or not all(run.is_complete for run in runs):
            translation.note(
                Kind.TO_DO,
                "Some names of tables could not be worked out from the code. If a run misses a "
                "schema, add it under schemas: in platform.yaml.",
            )
        found += runs
    translation.task = None
    return found


def _inherit_libraries(translation: Translation, workflow: Workflow, keys: dict[str, Any]) -> None:
    """Adds the project's packages that upstream tasks leave installed on the task's cluster."""
    cluster, own = translation.libraries.get(keys["name"], ("", []))
    known = [*own, keys.get("wheel", {}).get("package")]
    left = (translation.libraries.get(name) for name in sorted(workflow.ancestors(keys["name"])))
    lines = (line for one in left if one and one[0] == cluster for line in one[1])
    if added := [one for one in dict.fromkeys(lines) if one.startswith("./") and one not in known]:
        keys["requirements"] = [*keys.get("requirements", ()), *added]
        text = f"Added {', '.join(added)}, which an upstream task installs on the same cluster."
        translation.note(Kind.CHANGED, text)


def _survey_task(
    translation: Translation, task: Task, keys: Mapping[str, Any], task_values: dict[str, Any]
) -> Iterator[Findings]:
    """Yields the findings for each iteration, or the one for a task that is no loop."""
    code, context = task.spec.code, translation.context
    # For code in Git, a file of the same path is most likely its working copy.
    file = code and find_notebook(context.project.resolve(code.path))
    if wheel := WheelSpec.of(task):
        file = entry_file(context.locator, wheel)
    scope = {"job": {"parameters": translation.parameters}, "workspace": {"file_path": UNKNOWN}}
    for value in _inputs(keys.get("for_each", {}).get("inputs"), scope, task_values):
        known = scope | {"input": value}
        parameters = translation.parameters | keys.get("parameters", {})
        findings = Findings(settings=_rendered_values(parameters, known, task_values))
        arguments = [as_text(_rendered(one, known, task_values)) for one in task.arguments]
        if wheel and not arguments:
            arguments = [f"--{name}={text}" for name, text in findings.settings.items()]
        if file:
            CodeReader(context.locator, findings, task_values).read(
                file,
                is_sql=task.spec.code_format == "sql",
                arguments=arguments,
                variables=_rendered_values(task.env, known, task_values),
            )
        yield findings


def _inputs(inputs: Any, scope: Mapping[str, Any], task_values: Mapping[str, Any]) -> list[Any]:
    inputs = _rendered(inputs, scope, task_values) if isinstance(inputs, str) else inputs
    with suppress(TypeError, ValueError, RecursionError):
        inputs = json.loads(inputs)
    return inputs[:MAX_ITERATIONS] if inputs and isinstance(inputs, list) else [UNKNOWN]


def _rendered_values(
    texts: Mapping[str, str], scope: Mapping[str, Any], task_values: Mapping[str, Any]
) -> dict[str, str]:
    return {name: as_text(_rendered(text, scope, task_values)) for name, text in texts.items()}


def _rendered(text: str, scope: Mapping[str, Any], task_values: Mapping[str, Any]) -> Any:
    """Returns a text with its references filled in, or the value of one that stands alone."""
    for reference in reversed(find_references(text)):
        is_task_value = reference.path[0] == "tasks"
        value: Any = task_values if is_task_value else scope
        for step in reference.path[3:] if is_task_value else reference.path:
            value = item(value, step)
        value = UNKNOWN if isinstance(value, str) and find_references(value) else value
        if (reference.start, reference.end) == (0, len(text)):
            return value
        text = text[: reference.start] + as_text(value) + text[reference.end :]
    return text


def _add_packages(translation: Translation, keys: dict[str, Any], runs: list[Findings]) -> None:
    own = [*keys.get("requirements", ()), *(line for run in runs for line in run.installs)]
    own += [keys["wheel"]["package"]] if "wheel" in keys else []
    declared = list(declared_lines(translation.context.project.root, own))
    imports = {module for run in runs for module in run.imports}
    needed, unknown = missing_packages(
        imports, declared, is_ml=translation.task in translation.ml_tasks
    )
    if needed:
        keys["requirements"] = [*keys.get("requirements", ()), *needed]
    if added := [line for line in needed if line != OLDER_PANDAS]:
        text = f"Added {', '.join(added)} to the requirements, which Databricks preinstalls."
        translation.note(Kind.CHANGED, text)
    if OLDER_PANDAS in needed:
        text = f"Added {OLDER_PANDAS} to the requirements, since pandas 3 gives other results."
        translation.note(Kind.CHANGED, text)
    # A package's modules may have any name, so nothing can be said of a task that installs some.
    if unknown and not own:
        text = f"The code imports {', '.join(unknown)}. Add the packages to the requirements."
        translation.note(Kind.TO_DO, text)


def note_files(
    locator: Locator, own: Collection[Findings], every: Collection[Findings], notes: Notes
) -> None:
    """Adds a to-do for each path that a job reads and that none of the imported jobs writes."""
    written = {_fixed_part(path) for findings in every for path in findings.paths_written}
    for path in sorted({path for findings in own for path in findings.paths_read}):
        fixed = _fixed_part(path)
        if any(fixed.is_relative_to(one) or one.is_relative_to(fixed) for one in written):
            continue
        files = locator.data_files_for(path)
        if not files and is_known(path):
            text = f"The code reads dbfs:{path}. Put the data there with `nbp files cp`."
            notes.add(Kind.TO_DO, text)
        for file in files:
            is_whole = file.name == PurePosixPath(path).name
            target = (
                f"dbfs:{path}" if is_whole else f"dbfs:{PurePosixPath(path).parent / file.name}"
            )
            words = ["nbp", "files", "cp", *["-r"] * file.is_dir(), locator.label(file), target]
            command = shlex.join(words).replace(UNKNOWN, "...")
            notes.add(Kind.TO_DO, f"The code reads data that the project holds. Run `{command}`.")


def _fixed_part(path: str) -> PurePosixPath:
    """Returns a path up to its first part that is a pattern or is not known."""
    parts = PurePosixPath(path).parts
    open_parts = (at for at, part in enumerate(parts) if set(part) & {UNKNOWN, *"*?[{"})
    return PurePosixPath(*parts[: next(open_parts, None)])
