"""Translates one task of a job."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from notebook_platform.base.errors import TaskError
from notebook_platform.importers.databricks import automation, clusters, libraries
from notebook_platform.importers.databricks.fields import Fields
from notebook_platform.importers.databricks.translation import Translation
from notebook_platform.importers.report import Kind, Refusal
from notebook_platform.notebooks.formats.reader import is_script
from notebook_platform.registry.references import BRACES, find_references

Keys = dict[str, Any]

_REMEDIES = {
    "spark_jar_task": "Only Python runs here. Rewrite it as a notebook or a script.",
    "pipeline_task": "Declarative pipelines run only on Databricks. Rewrite it as notebooks.",
    "dbt_task": "Call dbt from a script, as a spark_python_task.",
}
_TASK_OVERRIDES = ("notebook_params", "python_params", "sql_params")


def task_type(task: Fields) -> str | None:
    types = [key for key in task if key.endswith("_task") and key in task]
    if len(types) > 1:
        raise Refusal(f"It is both a {types[0]} and a {types[1]}. Make it two tasks.")
    return types[0] if types else None


def translate_task(translation: Translation, task: Fields, name: str) -> Keys:
    keys: Keys = {"name": name, "description": task.text("description")}
    keys["depends_on"] = [_edge(edge) for edge in _edges(task)]
    if (rule := (task.text("run_if") or "ALL_SUCCESS").upper()) != "ALL_SUCCESS":
        keys["run_if"] = rule
    keys["disabled"] = task.flag("disabled")
    body = task
    if task_type(task) == "for_each_task":
        loop = task.section("for_each_task")
        keys["for_each"] = _loop(translation, loop)
        body = loop.section("task")
        body.skip("run_if")
        if (inner := body.text("task_key")) in translation.loop_names:
            keys["for_each"]["alias"] = inner
        body.place = ""
        keys["description"] = keys["description"] or body.text("description")
    kind = task_type(body)
    if kind is None:
        raise Refusal("It has nothing to run, such as a notebook_task.")
    if kind not in _TRANSLATORS:
        remedy = _REMEDIES.get(kind, "Replace it with a notebook or a script, or remove it.")
        raise Refusal(f"It is a {kind}, which cannot run here. {remedy}")
    keys |= _TRANSLATORS[kind](translation, body.section(kind))
    if kind in ("notebook_task", "spark_python_task", "python_wheel_task"):
        keys["requirements"] = lines = libraries.requirements(translation, body)
        installed = list(lines)
        if wheel := keys.get("wheel"):
            package = libraries.take_package(translation, lines, wheel["package_name"])
            keys["wheel"] = {"package": package, **wheel}
        # The id may be a variable with no value, which still names one cluster.
        if cluster := body.raw("job_cluster_key") or body.raw("existing_cluster_id"):
            translation.libraries[name] = str(cluster), installed
        keys |= clusters.cluster_keys(translation, body)
    keys |= _limits(translation, body)
    keys["alerts"] = automation.alerts(translation, task)
    if body is not task and (inner_alerts := automation.alerts(translation, body)):
        keys["alerts"] += [alert for alert in inner_alerts if alert not in keys["alerts"]]
        translation.note(Kind.CHANGED, "The iterations' alerts are sent once, for the whole loop.")
    return {key: value for key, value in keys.items() if value}


def _edges(task: Fields) -> list[Fields]:
    listed = task.raw("depends_on")
    if isinstance(listed, list):
        edges = [{"task_key": edge} if isinstance(edge, str) else edge for edge in listed]
        return task.adopt({"depends_on": edges}, "").sections("depends_on")
    return task.sections("depends_on")


def _edge(edge: Fields) -> Any:
    upstream, outcome = edge.required("task_key"), edge.flag("outcome")
    return upstream if outcome is None else {"task": upstream, "outcome": outcome}


def _limits(translation: Translation, task: Fields) -> Keys:
    keys: Keys = {"retries": task.number("max_retries")}
    delay, on_timeout = task.number("min_retry_interval_millis"), task.flag("retry_on_timeout")
    if keys["retries"]:
        keys["retry_on_timeout"] = on_timeout
        if delay:
            keys["retry_delay"] = automation.duration(delay / 1000)
            text = "The retry delay counts from an attempt's failure, not from its start."
            translation.note(Kind.CHANGED, text)
    if timeout := task.number("timeout_seconds"):
        keys["timeout"] = automation.duration(timeout)
    return keys


def _loop(translation: Translation, loop: Fields) -> Keys:
    inputs: Any = loop.raw("inputs")
    if isinstance(inputs, list):
        # Its scalars were read as text, which is how they reach a widget anyway.
        inputs = _require_texts(inputs, loop.place)
    else:
        inputs = _rewrite_references(translation, loop.required("inputs")).strip()
        if not find_references(inputs):
            inputs = _as_flat_list(inputs)
    concurrency = loop.number("concurrency") or 1
    return {"inputs": inputs} | ({"concurrency": concurrency} if concurrency != 1 else {})


def _require_texts(value: Any, place: str) -> Any:
    if isinstance(value, dict):
        return {key: _require_texts(item, place) for key, item in value.items()}
    if isinstance(value, list):
        return [_require_texts(item, place) for item in value]
    return Fields({"inputs": value}, place).text("inputs")


def _as_flat_list(inputs: str) -> Any:
    """Returns the list in a JSON text if it holds only texts and integers, or else the text."""
    try:
        items = json.loads(inputs)
    except (ValueError, RecursionError):
        return inputs
    is_flat = isinstance(items, list) and all(isinstance(item, str | int) for item in items)
    return items if is_flat else inputs


def _rewrite_references(translation: Translation, text: str) -> str:
    """Respells references, and inlines the job parameters that moved into tasks."""
    text = BRACES.sub(lambda braces: re.sub(r"\.\[([^\]`]+)\]", r".`\1`", braces[0]), text)
    for reference in reversed(find_references(text)):
        name = ".".join(reference.path[2:])
        if reference.path[:2] == ("job", "parameters") and name in translation.task_parameters:
            moved = translation.task_parameters[name]
            text = text[: reference.start] + moved + text[reference.end :]
        elif path := _task_path(translation, reference.path):
            steps = (step if re.fullmatch(r"[\w-]+", step) else f"`{step}`" for step in path)
            text = f"{text[: reference.start]}{{{{{'.'.join(steps)}}}}}{text[reference.end :]}"
    return text


def _task_path(translation: Translation, path: tuple[str, ...]) -> tuple[str, ...] | None:
    """Returns a new path for a reference to a loop's inner task, or to the task that holds it."""
    if path[0] != "tasks" or len(path) < 3:
        return None
    name = translation.loop_names.get(path[1], path[1])
    if name == translation.task and path[2] in ("run_id", "execution_count", "notebook_path"):
        return ("task", *path[2:])
    return ("tasks", name, *path[2:]) if name != path[1] else None


def _parameters(translation: Translation, body: Fields, key: str) -> dict[str, str]:
    given, own = body.section(key), {}
    # The jobs page saves a row that was left blank as {"": ""}.
    for name in filter(str.strip, given):
        if name not in translation.parameters | translation.task_parameters:
            own[name] = _rewrite_references(translation, given.text(name) or "")
            continue
        value = given.raw(name)
        pattern = rf"\{{\{{\s*job\.parameters\.`?{re.escape(name)}`?\s*\}}\}}"
        if not (isinstance(value, str) and re.fullmatch(pattern, value)):
            translation.note(
                Kind.CHANGED,
                f'The task\'s own value for "{name}" is dropped: on Databricks the job parameter '
                "of that name outranks it.",
            )
    return own | translation.task_parameters


def _code(translation: Translation, body: Fields, key: str) -> Any:
    written, source = body.required(key), (body.text("source") or "").upper()
    has_git = "git_source" in translation.settings
    if has_git and (source == "GIT" or (not source and not written.startswith(("/", "{{")))):
        return _git_source(translation) | {"path": written.strip().removeprefix("./").lstrip("/")}
    locator = translation.context.locator
    located = locator.locate(written, translation.job.folder, is_notebook=key == "notebook_path")
    if find_references(located.path):
        raise Refusal(f"Its path, {written}, holds a reference. Name one file.")
    if located.exists and located.path.startswith("../"):
        text = (
            "The code lies outside the project, so modules at the bundle's root are not on its "
            "import path. To have them there, make the bundle's folder the project."
        )
        translation.notes.add(Kind.CHANGED, text)
    if located.is_guess:
        text = f"{written} is taken to be {located.path}. Check that it is the same file."
        translation.note(Kind.CHANGED, text)
    elif not located.exists:
        text = f"{written} is not in the project. Export it to {located.path}, or correct the path."
        if same_name := locator.files_named_like(written):
            text += f" Files of that name: {', '.join(same_name)}."
        translation.note(Kind.TO_DO, text)
    return located.path


def _git_source(translation: Translation) -> Keys:
    git = translation.settings.section("git_source")
    git.skip("git_provider", "git_snapshot")
    written = git.required("git_url").strip()
    url = re.sub(r"^(https?://)[^/]*@", r"\1", written)
    if url != written:
        text = "The credentials in git_url. Give them to git, or to an account in platform.yaml."
        translation.notes.add(Kind.LEFT_OUT, text)
    refs = [git.text(key) for key in ("git_commit", "git_tag", "git_branch")]
    keys = {
        "git": translation.context.connections.name_for(url),
        "ref": next(filter(None, refs), ""),
    }
    return {key: value for key, value in keys.items() if value}


def _notebook(translation: Translation, body: Fields) -> Keys:
    notebook = _code(translation, body, "notebook_path")
    keys = {"parameters": _parameters(translation, body, "base_parameters")}
    with suppress(TaskError):
        if isinstance(notebook, str) and is_script(translation.context.project.resolve(notebook)):
            translation.note(Kind.CHANGED, f"{notebook} is plain Python, so it runs as a script.")
            return {"script": notebook, **keys}
    return {"notebook": notebook, **keys}


def _arguments(translation: Translation, body: Fields) -> list[str]:
    return [_rewrite_references(translation, argument) for argument in body.texts("parameters")]


def _script(translation: Translation, body: Fields) -> Keys:
    arguments = _arguments(translation, body)
    return {"script": _code(translation, body, "python_file"), "arguments": arguments}


def _wheel(translation: Translation, body: Fields) -> Keys:
    wheel = {key: body.required(key).strip() for key in ("package_name", "entry_point")}
    if not (arguments := _arguments(translation, body)):
        return {"wheel": wheel, "parameters": _parameters(translation, body, "named_parameters")}
    if any(map(str.strip, body.section("named_parameters"))):
        raise Refusal("It has both parameters and named_parameters. Keep one of them.")
    return {"wheel": wheel, "arguments": arguments}


def _sql(translation: Translation, body: Fields) -> Keys:
    if "file" not in body:
        saved = next((key for key in ("query", "alert", "dashboard") if key in body), "query")
        raise Refusal(
            f"It is a sql_task whose {saved} is saved in the workspace. "
            "Save its SQL as a file, and name that under sql_task.file."
        )
    body.skip("warehouse_id")
    translation.note(Kind.CHANGED, "The SQL runs on the task's own Spark, not in a warehouse.")
    file = _code(translation, body.section("file"), "path")
    sql = {"file": file, "dialect": "databricks"}
    return {"sql": sql, "parameters": _parameters(translation, body, "parameters")}


def _condition(translation: Translation, body: Fields) -> Keys:
    left, right = (
        _rewrite_references(translation, body.text(side) or "") for side in ("left", "right")
    )
    return {"condition": {"left": left, "op": body.required("op"), "right": right}}


def _child(translation: Translation, body: Fields) -> Keys:
    called = body.required("job_id")
    if called not in translation.context.workflow_names:
        raise Refusal(
            f"It runs the job {called}, which is neither in this import nor in the project. "
            "Import that job first, from an export that has its job_id."
        )
    if older := next((key for key in _TASK_OVERRIDES if body.raw(key)), None):
        raise Refusal(
            f"It passes {older}, which would be lost here. Declare them as parameters of the job "
            "that it runs, and pass job_parameters."
        )
    parameters = _parameters(translation, body, "job_parameters")
    return {"workflow": translation.context.workflow_names[called], "parameters": parameters}


_TRANSLATORS: dict[str, Callable[[Translation, Fields], Keys]] = {
    "notebook_task": _notebook,
    "spark_python_task": _script,
    "python_wheel_task": _wheel,
    "sql_task": _sql,
    "condition_task": _condition,
    "run_job_task": _child,
}
